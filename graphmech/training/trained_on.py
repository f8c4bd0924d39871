"""Finds the examples that a model was trained on, so that none of them is measured.

Examples from a file are listed in the run folder. Sampled ones are not, but each batch follows from
the run's settings, so they are drawn again.
"""

from dataclasses import dataclass

import numpy
from jaxtyping import Bool

from graphmech.console import if_slow
from graphmech.errors import GraphmechError
from graphmech.graphs.subgraphs import split_of
from graphmech.store import RunFolder, read_json
from graphmech.tasks import Setup
from graphmech.tasks.example import NO_MARKS, Marks

Mask = Bool[numpy.ndarray, " example"]
_MOST_RANKS = 8
"""Taken where `trainer.devices` left their number to the machine."""


def may_be_sampled_for_training(marks: Marks) -> Mask:
    """Whether the hash of each graph sends it to the training split."""
    return numpy.array([split_of(mark) == "train" for mark in marks.tolist()], bool)


@dataclass(frozen=True)
class Gap:
    """A part of the training whose examples cannot be found, since a file or a folder is lost."""

    setup: Setup
    """The setup of the run that lost it. What that run keeps out of training is still known."""
    cause: str
    fix: str

    def may_hold(self, marks: Marks) -> Mask:
        """Whether each example may have been trained on in this part."""
        pools = self.setup.source.pools
        may_hold = numpy.ones(len(marks), bool)
        if "train" not in pools:
            may_hold &= may_be_sampled_for_training(marks)
        for split, pool in pools.items():
            if split != "train":
                may_hold &= ~numpy.isin(marks, pool.marks)
        return may_hold


@dataclass(frozen=True)
class TrainedOn:
    """What a model was trained on, in its own run and in all the runs before that."""

    marks: Marks
    gaps: list[Gap]

    def holds(self, marks: Marks) -> Mask:
        """Whether the model was trained on each example. Raises if that cannot be told for one."""
        self.refuse_doubtful(marks)
        return numpy.isin(marks, self.marks)

    def refuse_doubtful(self, marks: Marks) -> None:
        """Raise if an example is not known to be trained on, and may have been so in a gap."""
        for gap in self.gaps:
            is_doubtful = gap.may_hold(marks) & ~numpy.isin(marks, self.marks)
            if is_doubtful.any():
                raise GraphmechError(
                    f"{is_doubtful.sum():,} of the {len(marks):,} given examples may have been "
                    f"trained on, which cannot be checked since {gap.cause}; {gap.fix}, or measure "
                    "the run's own test examples"
                )


def trained_on(folder: RunFolder, with_samples: bool) -> TrainedOn:
    """What the folder's model was trained on. Only `with_samples` takes time to draw batches again."""
    runs = folder.lineage()
    marks, gaps = [], []
    for run in runs:
        setup = run.setup()
        marks += [setup.seen, listed_for_training(setup)]
        if run is runs[-1] and _has_lost_its_parent(run, setup):
            cause = f"the run that the model came from is no longer at {setup.settings.origin.run}"
            gaps.append(Gap(setup, cause, "put it back there"))
        if not setup.settings.origin.trains or "train" in setup.source.pools:
            continue
        if setup.settings.train.curriculum.mastery and not run.curriculum_file.exists():
            cause = f"{run.curriculum_file} is missing"
            gaps.append(Gap(setup, cause, "restore it or let the training finish"))
        elif with_samples:
            marks.append(_drawn_again(setup, run))
    return TrainedOn(numpy.unique(numpy.concatenate(marks)), gaps)


def listed_for_training(setup: Setup) -> Marks:
    """The examples that one run trains on, where they come from a file or another finite supply."""
    origin = setup.settings.origin
    if origin.trains and "train" in setup.source.pools:
        return setup.source.pools["train"].marks
    if origin.kind == "imported" and "train_file" in setup.files:
        return setup.files["train_file"].marks
    return NO_MARKS


def _has_lost_its_parent(earliest: RunFolder, setup: Setup) -> bool:
    """Whether the earliest run that can be found had a parent, and lacks the list of its examples."""
    settings = setup.settings
    if settings.origin.run is None:
        return False
    # Format 4 kept no copy of the parent. It listed all its examples unless it measured only samples.
    has_prompts = bool(settings.evaluates and settings.evaluates.prompts)
    has_the_list = earliest.format_version() == 4 and (has_prompts or bool(setup.source.pools))
    return not has_the_list


def _drawn_again(setup: Setup, folder: RunFolder) -> Marks:
    # Imported only now, since it loads torch.
    from graphmech.training.batches import BatchMaker

    settings = setup.settings
    devices = settings.trainer.get("devices", 1)
    ranks = len(devices) if isinstance(devices, list) else devices
    ranks = ranks if isinstance(ranks, int) and ranks > 0 else _MOST_RANKS
    batches_in_a_step = settings.trainer.get("accumulate_grad_batches", 1)
    total = settings.train.steps * batches_in_a_step
    mastered = read_json(folder.curriculum_file) if settings.train.curriculum.mastery else ()
    batches = BatchMaker.of(setup, mastered)
    marks = {
        row[0].mark
        for index in if_slow(range(total), "finding what the model was trained on")
        for rank in range(ranks)
        for row in batches.backbone_examples(index, rank, index / total)
    }
    marks |= {
        example.mark
        for index in range(total, settings.train.all_steps * batches_in_a_step)
        for rank in range(ranks)
        for example in batches.reward_prompts(index, rank).references
    }
    return numpy.fromiter(marks, numpy.uint64)
