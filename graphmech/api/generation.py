"""What `run.answer` and `run.ablate` need beyond greedy decoding: sampling, and interventions."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral, Real

from graphmech.errors import GraphmechError
from graphmech.models import Reasoner
from graphmech.models.decoding import Sampling, next_tokens
from graphmech.patching.activations import Intervene, next_logits
from graphmech.tasks import Example

_MAX_SEED = 2**63 - 1
"""The largest signed 64-bit integer."""
_RANDOM_SEED_BITS = 62


def choose_sampling(temperature: float | None, seed: int | None) -> Sampling | None:
    """Checks a user's temperature and seed, and returns how to sample, or None for greedy decoding."""
    if temperature is None:
        if seed is not None:
            raise GraphmechError(
                "seed= has no effect on greedy answers; drop it, or give temperature=1"
            )
        return None
    if not isinstance(temperature, Real) or not 0 <= temperature < math.inf:
        raise GraphmechError(f"temperature={temperature!r} is not allowed; use a number from 0 up")
    if seed is not None and not (isinstance(seed, Integral) and 0 <= seed <= _MAX_SEED):
        raise GraphmechError(f"seed={seed!r} is not allowed; use a whole number from 0 up")
    if temperature == 0:
        return None
    if seed is None:
        seed = random.getrandbits(_RANDOM_SEED_BITS)
    return Sampling.seeded(float(temperature), int(seed))


def generate_with_interventions(
    reasoner: Reasoner,
    examples: Sequence[Example],
    references: Sequence[Example],
    interventions_for: Callable[[Sequence[Example]], Intervene],
    sampling: Sampling | None = None,
) -> list[Example]:
    """Returns the examples with their answers written to the end, by a model that is intervened on.

    Unlike `Reasoner.continued`, this keeps no key-value cache. Each token comes from a whole new
    forward pass, so that an intervention sees all the positions so far.

    Args:
        examples: The prompts, each with any start of its answer. Each gains at least one token.
        references: The same prompts with right answers. They only set how long an answer may grow.
        interventions_for: Is called before each pass with the examples that are still unfinished.
    """
    model, layout = reasoner.model, reasoner.task.layout
    max_lengths = [layout.answer_limit(reference) for reference in references]
    answered = list(examples)

    def is_finished(row: int) -> bool:
        answer = answered[row].answer
        has_ended = answer[-len(layout.end) :] == layout.end
        return has_ended or len(answer) >= max_lengths[row]

    unfinished_rows = list(range(len(examples)))
    while unfinished_rows:
        unfinished = [answered[row] for row in unfinished_rows]
        inputs = [example.tokens for example in unfinished]
        logits = next_logits(model, inputs, interventions_for(unfinished))
        new_tokens = next_tokens(model, logits, sampling).tolist()
        for row, token in zip(unfinished_rows, new_tokens, strict=True):
            answered[row] = replace(answered[row], answer=(*answered[row].answer, token))
        unfinished_rows = [row for row in unfinished_rows if not is_finished(row)]
    return answered
