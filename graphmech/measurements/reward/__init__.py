"""What a reward changed: the model before it and after it, measured in the same ways.

Does reinforcement learning teach a model a new algorithm, or only sharpen one that it had? Accuracies
cannot tell, so the model's notes and its program are set side by side too. Its *notes* are the nodes
that it writes on its scratchpad, as a chain of thought. The program after the reward is the run's own,
and this measurement finds the one before.

- `sampled.py` measures pass@k, for a model and for a *guesser* that walks listed edges at random.
- `notes.py` measures whether the notes search backward from the goal.
- This file runs both on the two models, and writes the verdict and the report's section.
"""

from collections import defaultdict
from collections.abc import Iterator

from graphmech.measurements import (
    Findings,
    Measurement,
    Metric,
    Result,
    Scalars,
    Subject,
    Table,
    Verdict,
    under,
)
from graphmech.measurements.accuracy import scratchpad
from graphmech.measurements.accuracy.grades import share_right
from graphmech.measurements.blocks import Block, Grid, Listing, Panel, Picture, Series, SideBySide
from graphmech.measurements.program import SUMMARY_METRICS, Program, stored_listing
from graphmech.measurements.reward import notes, sampled
from graphmech.measurements.significance import is_higher
from graphmech.rules.record import PROGRAM_FILE
from graphmech.words import counted

_PROGRAM_BEFORE_FILE = "program_before_reward.json"
_SAMPLED_PROMPTS = 200
_MIN_ACCURACY_CHANGE = 0.05
"""The verdict does not speak of a smaller change."""
_MIN_BACKWARD_GAIN = 0.15
"""By how much the share of backward steps in the notes must rise to count as a new search."""
_MIN_EXAMPLES_SHOWN = 10
"""A difficulty with fewer examples is left out of the picture."""
_ROW_LABELS = {
    "accuracy": "Right answers",
    "pass_at_1": "pass@1",
    "pass_at_8": "pass@8",
    "notes/backward": "Steps of the notes that go backward along an edge",
    "notes/backward/chance": "The same for a walk with no aim",
    "notes/arrive": "Notes that come next to the start",
    "followed": "Paths that follow another goal's notes",
    "followed/unedited": "The same with their own goal's notes",
}
"""The metrics that the report shows side by side for the two models."""


class Reward(Measurement):
    """What did the reward change?"""

    title = "Before and after the reward"
    needs = ("reward",)
    metrics = (
        Metric(
            "reward/after/accuracy",
            "Accuracy after the reward",
            "the share of greedy answers that are right",
            cases=("reward/examples", "answer"),
            controls={"the model before the reward": "reward/before/accuracy"},
        ),
        Metric(
            "reward/after/pass_at_8",
            "pass@8",
            "how often one of eight sampled answers is right",
            cases=("reward/sampled_prompts", "prompt"),
            controls={
                "a guesser": "reward/guesser/pass_at_8",
                "the model before the reward": "reward/before/pass_at_8",
            },
        ),
    )

    def measure(self, subject: Subject) -> Result:
        assert subject.before_reward is not None
        before = Subject(subject.setup, subject.before_reward, None, subject.split, subject.count)
        after = subject

        metrics: Scalars = {"examples": len(subject.examples)}
        metrics |= _pass_at_k_metrics(before, after)
        metrics |= _greedy_metrics(before, "before")
        metrics |= _greedy_metrics(after, "after")
        files = {}
        if "program" in subject.settings.chosen_measurements:
            program = Program().take(before)
            metrics |= {f"before/{name}": program.figures[name] for name in SUMMARY_METRICS}
            if program.files:
                files[_PROGRAM_BEFORE_FILE] = program.files[PROGRAM_FILE]
        tables = {"reward_difficulty": _accuracy_by_difficulty(before, after)}
        prefixed = {f"reward/{name}": value for name, value in metrics.items()}
        return Result(prefixed, tables, files=files)

    def verdicts(self, findings: Findings) -> Iterator[Verdict]:
        before = findings["reward/before/accuracy"]
        after = findings["reward/after/accuracy"]
        cases = findings["reward/examples"]
        if is_higher(before, after, cases, _MIN_ACCURACY_CHANGE):
            answer = "The reward made its answers worse."
        elif not is_higher(after, before, cases, _MIN_ACCURACY_CHANGE):
            answer = "The reward is not shown to change how often it is right."
        elif _both_write_notes(findings) and _notes_became_a_backward_search(findings):
            answer = (
                "The reward turned its notes into a search from the goal, which its path follows."
            )
        else:
            answer = "The reward made more of its answers right, and no new way to search is shown."
        yield Verdict("plain", answer, _evidence(findings), cases)

    def describe(self, findings: Findings) -> Iterator[Block]:
        before = under("reward/before/", findings)
        after = under("reward/after/", findings)
        yield _picture(findings)
        rows = [
            [label, before.get(name), after.get(name)]
            for name, label in _ROW_LABELS.items()
            if name in before or name in after
        ]
        yield Grid("reward-figures", ["", "Before", "After"], rows)
        if after.get("notes/steps"):
            yield (
                f"The notes take {counted(before['notes/steps'], 'step')} before the reward "
                f"and {after['notes/steps']:,} after it, until they come next to the start."
            )
        if programs := _programs_by_title(findings):
            yield SideBySide(programs)


def _pass_at_k_metrics(before: Subject, after: Subject) -> Scalars:
    """Returns pass@k for both models and for the guesser, on the same prompts."""
    prompts = after.examples[:_SAMPLED_PROMPTS]
    rng = after.setup.source.rng("pass at k")
    seed = rng.getrandbits(62)  # both models sample with the same noise
    right_counts = {
        "before": sampled.right_samples(before, prompts, seed),
        "after": sampled.right_samples(after, prompts, seed),
        "guesser": sampled.right_guesses(after.task, prompts, after.examples, rng),
    }
    metrics: Scalars = {"sampled_prompts": len(prompts)}
    for name, counts in right_counts.items():
        for k in sampled.K_VALUES:
            metrics[f"{name}/pass_at_{k}"] = sampled.pass_at(k, counts)
    return metrics


def _greedy_metrics(subject: Subject, when: str) -> Scalars:
    """Returns one model's accuracy, and what it does with its notes. `when` is "before" or "after"."""
    metrics: Scalars = {"accuracy": share_right(subject.task, subject.answered)}
    if swapped_notes := scratchpad.measure(subject):
        metrics["followed"] = swapped_notes["scratchpad/followed"]
        metrics["followed/unedited"] = swapped_notes["scratchpad/followed/unedited"]
        metrics["followed/examples"] = swapped_notes["scratchpad/examples"]
    metrics |= notes.measure(subject.task, subject.answered)
    return {f"{when}/{name}": value for name, value in metrics.items()}


def _accuracy_by_difficulty(before: Subject, after: Subject) -> Table:
    """Returns the accuracy of both models and of the guesser, at each difficulty."""
    task = after.task
    indices_by_difficulty = defaultdict(list)
    for index, reference in enumerate(after.examples):
        indices_by_difficulty[task.difficulty(reference)].append(index)

    rng = after.setup.source.rng("guesses")
    rows = []
    for difficulty, indices in sorted(indices_by_difficulty.items()):
        references = [after.examples[index] for index in indices]
        right_guesses = sampled.right_guesses(task, references, after.examples, rng)
        rows.append(
            {
                "difficulty": difficulty,
                "examples": len(indices),
                "guesser": sampled.pass_at(1, right_guesses),
                "before": share_right(task, [before.answered[index] for index in indices]),
                "after": share_right(task, [after.answered[index] for index in indices]),
            }
        )
    return rows


def _both_write_notes(findings: Findings) -> bool:
    return "reward/before/notes/backward" in findings and "reward/after/notes/backward" in findings


def _notes_became_a_backward_search(findings: Findings) -> bool:
    """Tells whether the notes go backward more than before and than by chance, and the path follows."""
    after = under("reward/after/", findings)
    baseline = max(findings["reward/before/notes/backward"], after["notes/backward/chance"])
    goes_backward = is_higher(
        after["notes/backward"], baseline, after["notes/steps"], _MIN_BACKWARD_GAIN
    )
    following_gain = after.get("followed", 0) - after.get("followed/unedited", 0)
    return goes_backward and following_gain >= scratchpad.MIN_FOLLOWING_GAIN


def _evidence(findings: Findings) -> str:
    before = under("reward/before/", findings)
    after = under("reward/after/", findings)
    evidence = (
        f"Right answers go from {before['accuracy']:.2f} to {after['accuracy']:.2f} of "
        f"{findings['reward/examples']:,}, and pass@8 from {before['pass_at_8']:.2f} to "
        f"{after['pass_at_8']:.2f}, where a guesser has {findings['reward/guesser/pass_at_8']:.2f}."
    )
    if _both_write_notes(findings):
        evidence += (
            " Steps of its notes that go backward along an edge go from "
            f"{before['notes/backward']:.2f} to {after['notes/backward']:.2f} "
            f"({after['notes/backward/chance']:.2f} for a walk with no aim)."
        )
    return evidence


def _picture(findings: Findings) -> Picture:
    """Returns the accuracy by difficulty beside pass@k, for both models and the guesser."""
    rows = findings.table("reward_difficulty")
    rows = rows[rows.examples >= _MIN_EXAMPLES_SHOWN]
    difficulty_ticks = list(map(str, rows.difficulty))
    k_ticks = list(map(str, sampled.K_VALUES))
    labels = {"after": "After the reward", "before": "Before the reward", "guesser": "A guesser"}
    by_difficulty = []
    by_k = []
    for name, label in labels.items():
        by_difficulty.append(Series(label, difficulty_ticks, rows[name]))
        pass_at_k = [findings[f"reward/{name}/pass_at_{k}"] for k in sampled.K_VALUES]
        by_k.append(Series(label, k_ticks, pass_at_k))

    is_path_task = findings.task is None or findings.task.answers_are_paths
    difficulty_label = "Look-ahead" if is_path_task else "Difficulty"
    panels = [
        Panel("Greedy answers", by_difficulty, difficulty_label, "Accuracy"),
        Panel("Sampled answers", by_k, "k", "pass@k"),
    ]
    caption = (
        f"Whole answers to {counted(findings['reward/examples'], 'test prompt')}. pass@k is how often "
        f"one of k sampled answers is right, from {sampled.SAMPLES} samples for each of "
        f"{counted(findings['reward/sampled_prompts'], 'prompt')}."
    )
    return Picture("reward", caption, panels)


def _programs_by_title(findings: Findings) -> dict[str, Listing]:
    """Returns the programs from before and after the reward, as far as they were fitted."""
    stored_programs = [
        ("The program before the reward", _PROGRAM_BEFORE_FILE, "reward/before/program/"),
        ("The program after the reward", PROGRAM_FILE, "program/"),
    ]
    listings = {}
    for title, file, prefix in stored_programs:
        if f"{prefix}rules" not in findings:
            continue
        if listing := stored_listing(findings, file, prefix):
            listings[title] = listing
    return listings
