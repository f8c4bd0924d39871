"""What the measurements that trace or patch share."""

from graphmech.errors import GraphmechError
from graphmech.measurements.measurement import Measurement
from graphmech.tasks.setup import Setup
from graphmech.tracing.frozen import MAX_TRACE_TOKENS

_FIRST_LOOK = 50
_VALIDATION_EXAMPLES = 200


class TracedMeasurement(Measurement):
    def check(self, setup: Setup) -> None:
        def longest(val: int, test: int) -> int:
            examples = setup.source.examples("val", val) + setup.source.examples("test", test)
            return max(
                len(example.prompt) + setup.task.layout.answer_limit(example)
                for example in examples
            )

        tokens = longest(0, _FIRST_LOOK)
        if MAX_TRACE_TOKENS / 4 < tokens <= MAX_TRACE_TOKENS:
            tokens = longest(_VALIDATION_EXAMPLES, setup.settings.analysis.examples)
        if tokens > MAX_TRACE_TOKENS:
            raise GraphmechError(
                f"a prompt and its answer may take {tokens:,} tokens, and at most {MAX_TRACE_TOKENS:,} "
                "are traced or patched; lower data.max_nodes, raise data.edge_drop, or set "
                "analysis.only=[accuracy,reliance,memorization]"
            )
