"""What a reward changed: the model before it and after it, measured in the same ways.

Does reinforcement learning teach a model a new algorithm, or only sharpen one that it had? Accuracies
cannot tell, so the model's notes and its program are set side by side too. The program after the
reward is the run's own, and this measurement finds the one before.
"""

from collections import defaultdict
from collections.abc import Iterator

from graphmech.measurements import Findings, Measurement, Metric, Result, Subject, Verdict
from graphmech.measurements.accuracy import scratchpad
from graphmech.measurements.blocks import Abreast, Block, Grid, Panel, Picture, Series
from graphmech.measurements.program import Program, stored_listing
from graphmech.measurements.reward import notes, sampled
from graphmech.measurements.significance import is_higher
from graphmech.measurements.tally import Scalars, Table, mean_of
from graphmech.rules.record import PROGRAM_FILE
from graphmech.words import counted

BEFORE_FILE = "program_before_reward.json"
_SAMPLED_PROMPTS = 200
_LEAST_CHANGE, _LEAST_TURN = 0.05, 0.15
"""The least changes in the accuracy, and in the share of backward notes, that the verdict speaks of."""
_FEWEST_SHOWN = 10
_OF_THE_PROGRAM = ("confirmed", "partly_confirmed", "rules", "forward_steps", "backward_steps")
_SIDE_BY_SIDE = {
    "accuracy": "Right answers",
    "pass_at_1": "pass@1",
    "pass_at_8": "pass@8",
    "notes/backward": "Steps of the notes that go backward along an edge",
    "notes/backward/chance": "The same for a walk with no aim",
    "notes/arrive": "Notes that come next to the start",
    "followed": "Paths that follow another goal's notes",
    "followed/unedited": "The same with their own goal's notes",
}


class Reward(Measurement):
    """What did the reward change?"""

    title = "Before and after the reward"
    needs = ("reward",)
    metrics = (
        Metric(
            "reward/after/accuracy",
            "Accuracy after the reward",
            "the share of greedy answers that are right",
            ("reward/examples", "answer"),
            {"the model before the reward": "reward/before/accuracy"},
        ),
        Metric(
            "reward/after/pass_at_8",
            "pass@8",
            "how often one of eight sampled answers is right",
            ("reward/sampled_prompts", "prompt"),
            {
                "a guesser": "reward/guesser/pass_at_8",
                "the model before the reward": "reward/before/pass_at_8",
            },
        ),
    )

    def measure(self, subject: Subject) -> Result:
        assert subject.before_reward is not None
        before = Subject(subject.setup, subject.before_reward, None, subject.split, subject.count)
        models = {"before": before, "after": subject}
        prompts, rng = subject.examples[:_SAMPLED_PROMPTS], subject.setup.source.rng("pass at k")
        seed = rng.getrandbits(62)
        right = {
            name: sampled.right_samples(model, prompts, seed) for name, model in models.items()
        }
        right["guesser"] = sampled.right_guesses(subject.task, prompts, subject.examples, rng)

        figures: Scalars = {"examples": len(subject.examples), "sampled_prompts": len(prompts)}
        for name, counts in right.items():
            figures |= {f"{name}/pass_at_{k}": sampled.pass_at(k, counts) for k in sampled.KS}
        for name, model in models.items():
            figures |= {f"{name}/{key}": value for key, value in _of_one_model(model).items()}
        files = {}
        if "program" in subject.settings.chosen_measurements:
            program = Program().take(before)
            figures |= {
                f"before/program/{key}": program.figures[f"program/{key}"]
                for key in _OF_THE_PROGRAM
            }
            files = {BEFORE_FILE: program.files[PROGRAM_FILE]} if program.files else {}
        tables = {"reward_difficulty": _by_difficulty(before, subject)}
        return Result(
            {f"reward/{key}": value for key, value in figures.items()}, tables, files=files
        )

    def verdicts(self, found: Findings) -> Iterator[Verdict]:
        before, after = found["reward/before/accuracy"], found["reward/after/accuracy"]
        cases = found["reward/examples"]
        evidence = [
            f"Right answers go from {before:.2f} to {after:.2f} of {cases:,}, and pass@8 from "
            f"{found['reward/before/pass_at_8']:.2f} to {found['reward/after/pass_at_8']:.2f}, where a "
            f"guesser has {found['reward/guesser/pass_at_8']:.2f}."
        ]
        has_notes = all(f"reward/{when}/notes/backward" in found for when in ("before", "after"))
        if has_notes:
            evidence.append(
                f"Steps of its notes that go backward along an edge go from "
                f"{found['reward/before/notes/backward']:.2f} to {found['reward/after/notes/backward']:.2f} "
                f"({found['reward/after/notes/backward/chance']:.2f} for a walk with no aim)."
            )
        if is_higher(before, after, cases, _LEAST_CHANGE):
            answer = "The reward made its answers worse."
        elif not is_higher(after, before, cases, _LEAST_CHANGE):
            answer = "The reward is not shown to change how often it is right."
        elif has_notes and _notes_turned_backward(found):
            answer = (
                "The reward turned its notes into a search from the goal, which its path follows."
            )
        else:
            answer = "The reward made more of its answers right, and no new way to search is shown."
        yield Verdict("plain", answer, " ".join(evidence), cases)

    def describe(self, found: Findings) -> Iterator[Block]:
        yield _picture(found)
        rows = [
            [label, found.get(f"reward/before/{key}"), found.get(f"reward/after/{key}")]
            for key, label in _SIDE_BY_SIDE.items()
            if f"reward/before/{key}" in found or f"reward/after/{key}" in found
        ]
        yield Grid("reward-figures", ["", "Before", "After"], rows)
        if found.get("reward/after/notes/steps"):
            yield (
                f"The notes take {counted(found['reward/before/notes/steps'], 'step')} before the reward "
                f"and {found['reward/after/notes/steps']:,} after it, until they come next to the start."
            )
        programs = {
            "The program before the reward": ("reward/before/program/rules", BEFORE_FILE),
            "The program after the reward": ("program/rules", PROGRAM_FILE),
        }
        listings = {
            title: listing
            for title, (figure, file) in programs.items()
            if figure in found
            and (listing := stored_listing(found, file, figure.removesuffix("rules")))
        }
        if listings:
            yield Abreast(listings)


def _of_one_model(subject: Subject) -> Scalars:
    figures: Scalars = {"accuracy": mean_of(map(subject.task.is_right, subject.answered))}
    if followed := scratchpad.measure(subject):
        figures["followed"] = followed["scratchpad/followed"]
        figures["followed/unedited"] = followed["scratchpad/followed/unedited"]
        figures["followed/examples"] = followed["scratchpad/examples"]
    return figures | notes.figures(subject.task, subject.answered)


def _notes_turned_backward(found: Findings) -> bool:
    """Tells whether the notes go backward more than before and more than by chance, and the path follows."""
    after, steps = found["reward/after/notes/backward"], found["reward/after/notes/steps"]
    rivals = found["reward/before/notes/backward"], found["reward/after/notes/backward/chance"]
    follows = found.get("reward/after/followed", 0) - found.get("reward/after/followed/unedited", 0)
    return is_higher(after, max(rivals), steps, _LEAST_TURN) and follows >= scratchpad.FOLLOWS_FROM


def _by_difficulty(before: Subject, after: Subject) -> Table:
    task, of_difficulty = after.task, defaultdict(list)
    for reference, *answers in zip(after.examples, before.answered, after.answered, strict=True):
        of_difficulty[task.difficulty(reference)].append((reference, *map(task.is_right, answers)))
    rng, rows = after.setup.source.rng("guesses"), []
    for difficulty, cases in sorted(of_difficulty.items()):
        references, right_before, right_after = zip(*cases, strict=True)
        guessed = sampled.pass_at(1, sampled.right_guesses(task, references, after.examples, rng))
        rows.append(
            {"difficulty": difficulty, "examples": len(cases), "guesser": guessed}
            | {"before": mean_of(right_before), "after": mean_of(right_after)}
        )
    return rows


def _picture(found: Findings) -> Picture:
    rows = found.table("reward_difficulty").query(f"examples >= {_FEWEST_SHOWN}")
    levels, ks = list(map(str, rows.difficulty)), list(map(str, sampled.KS))
    labels = {"after": "After the reward", "before": "Before the reward", "guesser": "A guesser"}
    by_difficulty = [Series(label, levels, rows[name]) for name, label in labels.items()]
    by_k = [
        Series(label, ks, [found[f"reward/{name}/pass_at_{k}"] for k in sampled.KS])
        for name, label in labels.items()
    ]
    is_path = found.task is None or found.task.answers_are_paths
    panels = [
        Panel(
            "Greedy answers", by_difficulty, "Look-ahead" if is_path else "Difficulty", "Accuracy"
        ),
        Panel("Sampled answers", by_k, "k", "pass@k"),
    ]
    caption = (
        f"Whole answers to {counted(found['reward/examples'], 'test prompt')}. pass@k is how often one of "
        f"k sampled answers is right, from {sampled.SAMPLES} samples for each of "
        f"{counted(found['reward/sampled_prompts'], 'prompt')}."
    )
    return Picture("reward", caption, panels)
