"""Writes a run's report together with its examples.

The `report` package runs no model, so the parts of a report that need one are made here. They are the
sample prompt at its top, and the section of examples. Each example is one token of an answer, traced
anew from a stored prompt, with its own page and pictures in `traces/<number>/`.
"""

from dataclasses import replace
from pathlib import Path

from graphmech.api.explanation import Explanation
from graphmech.api.prediction import Prediction
from graphmech.api.run import Run
from graphmech.api.trace import Trace
from graphmech.errors import GraphmechError
from graphmech.explorer.counterexamples import draw_smallest_failures
from graphmech.explorer.graph_scene import graph_with_answer
from graphmech.explorer.sentences import grade_clause
from graphmech.explorer.trace_files import write_for_print, write_step_files
from graphmech.measurements import under
from graphmech.measurements.blocks import Block, Drawn, Heading, Link
from graphmech.measurements.examples import PROMPTS_FILE
from graphmech.measurements.mechanism.section import finds_circuit
from graphmech.measurements.stored import StoredFindings
from graphmech.models import Reasoner
from graphmech.report.pages import PictureOptions
from graphmech.report.run_report import OpeningExample, write_run_report
from graphmech.rules.record import SCRIPT_FILE
from graphmech.rules.script import script
from graphmech.store import read_json, write_atomically
from graphmech.tasks import Example, Setup, Task
from graphmech.tasks.mistakes import explain_slip
from graphmech.tasks.parsing import parse_prompt

_SAMPLE_CANDIDATES = 20
"""The sample prompt is chosen from this many test examples."""
_INTRODUCTION = (
    "Each is one step of one answer. Orange marks the ground truth: the edges that a right answer "
    "rests on, by the task's rules. What the model itself does is in the other colours."
)
_CIRCUIT_CAPTION = (
    "The step's circuit, its hand-off map and the prompt's graph. These sites carry an edit of one "
    "edge to the answer. A head's query and key decide where it looks, and its value is what it copies."
)


def write_report_with_examples(run: Run, how: PictureOptions) -> dict[str, Path]:
    """Writes a run's report anew from its stored results, and returns the pictures' paths by name."""
    if not run.folder.metrics_file.exists():
        raise GraphmechError(f"{run.path} has no results yet; run `graphmech resume {run.path}`")
    findings = StoredFindings(run.folder, run.task)
    _write_script_if_missing(run)
    draw_smallest_failures(findings, run.task, how)
    examples = []
    if "examples" in findings.notes and findings.has_results("examples"):
        examples = _write_examples(run, findings, how)
    return write_run_report(findings, run.setup, sample_of(run, run.setup), examples, how)


def _write_script_if_missing(run: Run) -> None:
    """Writes the run's program as a script. One that is there may have been edited, and is left alone."""
    program = run.known_program()
    path = run.path / SCRIPT_FILE
    if program and not path.exists():
        write_atomically(path, script(program.record, run.task))


def sample_of(reasoner: Reasoner, setup: Setup) -> OpeningExample:
    """Returns the prompt that introduces the task in a report, with the model's answer, right or wrong.

    It is a short test prompt. If possible, its right answer takes more than a single edge.
    """
    task = reasoner.task
    candidates = setup.source.examples("test", _SAMPLE_CANDIDATES)
    nontrivial = [example for example in candidates if len(task.walked(example)) != 1]
    shortest = min(nontrivial or candidates, key=lambda example: len(example.prompt))
    [answered] = reasoner.with_answers([shortest])

    scene = graph_with_answer(task, answered, evidence=None)
    picture = scene.svg("graph", "The prompt's graph", min_scale=0)
    prompt = task.vocab.decode(answered.prompt)
    answer = task.vocab.decode(answered.answer)
    return OpeningExample(picture, prompt, answer, _short_grade(task, answered))


def _short_grade(task: Task, answered: Example) -> str:
    """Returns "right" or "wrong", with any reason. A test prompt always has a right answer."""
    if slip := explain_slip(task, answered):
        return f"wrong: {slip.why}"
    return "right" if task.is_right(answered) else "wrong"


def _write_examples(run: Run, findings: StoredFindings, how: PictureOptions) -> list[Block]:
    """Traces each stored prompt and writes its files. Returns the report's section about them."""
    blocks: list[Block] = [_INTRODUCTION]
    # No example is drawn as a circuit if patching over many pairs has found that there is none.
    patching_metrics = under("mechanism/", findings)
    patching_was_measured = "pairs" in patching_metrics
    may_draw_circuit = not patching_was_measured or finds_circuit(patching_metrics)
    for number, prompt in enumerate(read_json(run.path / PROMPTS_FILE), start=1):
        step = _step_to_show(run, prompt)
        folder = run.path / "traces" / str(number)
        link_to_report = f"../../report.html#example-{number}"
        write_step_files(step, folder, link_to_report, with_pictures=how.pictures)
        if how.printed:
            write_for_print(step, run.path / "figures", number, file_format=how.printed)
        blocks.extend(_example_blocks(step, number, folder, may_draw_circuit))
    return blocks


def _step_to_show(run: Run, prompt: str) -> Prediction:
    """Returns the token after a stored prompt or, if the model's answer is wrong, its first wrong token."""
    answer = run.task.vocab.encode(run.answer(prompt).text)
    answered = replace(parse_prompt(run.task, prompt), answer=answer)
    # A stored prompt mostly ends before the first wrong token already. In run folders of format 1, it
    # ends where the answer leaves the shortest paths, which may be a harmless detour.
    first_wrong_index = run.task.first_slip(answered)
    if first_wrong_index is not None:
        prompt = run.task.vocab.decode(answered.prompt + answer[:first_wrong_index])

    if run.model.settings.feeds_back:  # latent thoughts have no attribution graph
        return run.next_token(prompt)
    # The only stage that a job can skip is the training of transcoders.
    has_no_transcoders = bool(run.status["skipped"])
    return run.trace(prompt, neurons=has_no_transcoders)


def _example_blocks(
    step: Prediction, number: int, folder: Path, may_draw_circuit: bool
) -> list[Block]:
    """Returns what the report shows of one example. Only the first, and wrong answers, get pictures.

    Any two prompts have some sites that differ most. Those are drawn as a circuit only if the model is
    right on both prompts, and the report's verdict is not that patching finds none.
    """
    question = step.task.layout.question_text(step.example)
    blocks: list[Block] = [
        Heading(f"{number}. `… {question}`", f"example-{number}"),
        f"The model answers `{step.answer.text}`, {grade_clause(step)}",
        Link(f"traces/{number}/trace.html", "Explore this step"),
    ]
    is_first = number == 1
    explanation = step.explanation if is_first and may_draw_circuit else None
    if isinstance(explanation, Explanation) and explanation.followed:
        caption = f"{_CIRCUIT_CAPTION} {explanation.caveat}"
        blocks.append(Drawn(f"circuit_{number}", caption, folder / "circuit.png"))
    if isinstance(step, Trace) and (is_first or not step.answer.correct):
        caption = (
            "The step's trace. A dot stands for the features that are kept at one layer and "
            "position, and bolder means more influence. They have a replacement score of "
            f"{step.pruned_scores.replacement:.2f}: that share of the influence starts at "
            "tokens and passes only through them."
        )
        blocks.append(Drawn(f"trace_{number}", caption, folder / "trace.png"))
    return blocks
