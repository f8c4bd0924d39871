"""A run's report, with the steps that it shows as examples traced anew."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from graphmech.api.explanation import Explanation
from graphmech.api.prediction import Prediction
from graphmech.api.run import Run
from graphmech.api.trace import Trace
from graphmech.errors import GraphmechError
from graphmech.explorer.prompt_scene import graph_scene
from graphmech.explorer.steps import answer_in_words
from graphmech.explorer.trace_files import write_for_print, write_trace_files
from graphmech.measurements.blocks import Block, Drawn, Heading, Link
from graphmech.measurements.examples import PROMPTS_FILE
from graphmech.measurements.stored import StoredFindings
from graphmech.models import Reasoner
from graphmech.report.pages import Drawing
from graphmech.report.run_report import Sample, write_run_report
from graphmech.rules.record import SCRIPT_FILE
from graphmech.rules.script import script
from graphmech.store import read_json, write_atomically
from graphmech.tasks import Setup
from graphmech.tasks.mistakes import explain_slip
from graphmech.tasks.parsing import parse_prompt

_FIRST_EXAMPLES = 20
_CIRCUIT = (
    "The step's circuit, its hand-off map and the prompt's graph. These sites carry an edit of one "
    "edge to the answer. A head's query and key decide where it looks, and its value is what it copies."
)


def report_with_examples(run: Run, how: Drawing) -> dict[str, Path]:
    """Made anew from the run's stored results. Returns the pictures, by name."""
    if not run.folder.metrics_file.exists():
        raise GraphmechError(f"{run.path} has no results yet; run `graphmech resume {run.path}`")
    found = StoredFindings(run.folder, run.task)
    # A run may ship without its script, or have lost it. One that is there may have been edited.
    if (program := run.known_program()) and not (run.path / SCRIPT_FILE).exists():
        write_atomically(run.path / SCRIPT_FILE, script(program.record, run.task))
    has_examples = "examples" in found.notes and found.has_results("examples")
    examples = list(_examples(run, how)) if has_examples else []
    return write_run_report(found, run.setup, sample_of(run, run.setup), examples, how)


def sample_of(reasoner: Reasoner, setup: Setup) -> Sample:
    """The shortest of the first test prompts that one edge does not settle, right or wrong."""
    task, examples = reasoner.task, setup.source.examples("test", _FIRST_EXAMPLES)
    shown = min(examples, key=lambda one: (len(task.walked(one)) == 1, len(one.prompt)))
    [answered] = reasoner.with_answers([shown])
    slip = explain_slip(task, answered)
    walked, wrong = task.walked(answered), slip.edge if slip else None
    scene = graph_scene(task, answered, None, walked, "The model's answer", wrong)
    prompt, answer = map(task.vocab.decode, (answered.prompt, answered.answer))
    grade = f"wrong: {slip.why}" if slip else "right" if task.is_right(answered) else "wrong"
    return Sample(scene.svg("graph", "The prompt's graph", 0), prompt, answer, grade)


def _examples(run: Run, how: Drawing) -> Iterator[Block]:
    yield (
        "Each is one step of one answer. Orange marks the ground truth: the edges that a right answer "
        "rests on, by the task's rules. What the model itself does is in the other colours."
    )
    for place, prompt in enumerate(read_json(run.path / PROMPTS_FILE), start=1):
        yield from _example(run, place, prompt, how)


def _example(run: Run, place: int, prompt: str, how: Drawing) -> Iterator[Block]:
    trace, out = _at_first_slip(run, prompt), run.path / "traces" / str(place)
    write_trace_files(trace, out, f"../../report.html#example-{place}", how.pictures)
    if how.printed:
        write_for_print(trace, run.path / "figures", f"{place}.{how.printed}")
    question = run.task.layout.question_text(trace.example)
    yield Heading(f"{place}. `… {question}`", f"example-{place}")
    yield f"The model answers `{trace.answer.text}`, {answer_in_words(trace)}"
    yield Link(f"traces/{place}/trace.html", "Explore this step")
    if place == 1 and isinstance(trace.explanation, Explanation):
        about = f"{_CIRCUIT} {trace.explanation.caveat}"
        yield Drawn(f"circuit_{place}", about, out / "circuit.png")
    if isinstance(trace, Trace) and (place == 1 or not trace.answer.correct):
        caption = (
            "The step's trace. A dot stands for the features that are kept at one layer and "
            "position, and bolder means more influence. They have a replacement score of "
            f"{trace.pruned_scores.replacement:.2f}: that share of the influence starts at "
            "tokens and passes only through them."
        )
        yield Drawn(f"trace_{place}", caption, out / "trace.png")


def _at_first_slip(run: Run, prompt: str) -> Prediction:
    """For a wrong answer, format 1 stored the step at which it left the shortest ones."""
    answered = parse_prompt(run.task, prompt)
    answered = replace(answered, answer=run.task.vocab.encode(run.answer(prompt).text))
    if (slip := run.task.first_slip(answered)) is not None:
        prompt = run.task.vocab.decode(answered.prompt + answered.answer[:slip])
    if run.model.settings.feeds_back:
        return run.next_token(prompt)
    return run.trace(prompt, neurons=bool(run.status["skipped"]))
