"""Finds the examples that a model was trained on, so that none of them is measured.

Examples from a file are listed in the run folder. Sampled ones are not, but each batch follows from
the run's settings, so they are drawn again.

Examples are compared by their marks. A mark is the hash of an example's graph or, if its prompt lists
no edges, of its query. The same hash assigns a sampled graph to a split.
"""

from dataclasses import dataclass

import numpy
from jaxtyping import Bool

from graphmech.config.settings import Settings
from graphmech.console import with_progress_if_slow
from graphmech.errors import GraphmechError
from graphmech.graphs.subgraphs import split_of
from graphmech.store import RunFolder, read_json
from graphmech.tasks import Setup
from graphmech.tasks.example import NO_HASHES, Hashes

Mask = Bool[numpy.ndarray, " example"]

_ASSUMED_RANKS = 8
"""The most DDP ranks that a run is taken to have had, if `trainer.devices` left that to the machine."""


def may_be_sampled_for_training(marks: Hashes) -> Mask:
    """Returns whether each mark assigns its graph to the training split."""
    return numpy.array([split_of(mark) == "train" for mark in marks.tolist()], dtype=bool)


@dataclass(frozen=True)
class Gap:
    """A part of the training whose examples cannot be found, since a file or a folder is lost."""

    setup: Setup
    """The setup of the run that lost it. What that run keeps out of training is still known."""
    cause: str
    fix: str

    def may_contain(self, marks: Hashes) -> Mask:
        """Returns whether each example may have been trained on in this part."""
        # These are the splits that have a finite dataset, and are not sampled.
        pools = self.setup.source.pools
        if "train" in pools:
            is_possible = numpy.ones(len(marks), dtype=bool)
        else:
            is_possible = may_be_sampled_for_training(marks)
        for split, pool in pools.items():
            if split != "train":
                is_possible &= ~numpy.isin(marks, pool.marks)
        return is_possible


@dataclass(frozen=True)
class TrainedOn:
    """What a model was trained on, in its own run and in all the runs before that."""

    marks: Hashes
    gaps: list[Gap]

    def holds(self, marks: Hashes) -> Mask:
        """Returns whether the model was trained on each example. Raises if that is unknown for one."""
        self.refuse_doubtful(marks)
        return numpy.isin(marks, self.marks)

    def refuse_doubtful(self, marks: Hashes) -> None:
        """Raises if an example is not known to have been trained on, but may have been in a gap."""
        for gap in self.gaps:
            is_doubtful = gap.may_contain(marks) & ~numpy.isin(marks, self.marks)
            if is_doubtful.any():
                raise GraphmechError(
                    f"{is_doubtful.sum():,} of the {len(marks):,} given examples may have been "
                    f"trained on, which cannot be checked since {gap.cause}; {gap.fix}, or measure "
                    "the run's own test examples"
                )


def trained_on(folder: RunFolder, with_samples: bool) -> TrainedOn:
    """Returns what the folder's model was trained on.

    Sampled examples are included only `with_samples`, since it takes time to draw them again.
    """
    runs = folder.lineage()  # this run, its parent, and so on
    marks: list[Hashes] = []
    gaps: list[Gap] = []
    for run in runs:
        setup = run.setup()
        settings = setup.settings
        marks.append(setup.seen)  # what the run stored about the training before its own
        marks.append(listed_for_training(setup))
        if run is runs[-1] and _has_lost_its_parent(run, setup):
            cause = f"the run that the model came from is no longer at {settings.origin.run}"
            gaps.append(Gap(setup, cause, fix="put it back there"))

        trained_the_model = settings.origin.trains  # and did not just reuse or measure it
        trained_on_samples = trained_the_model and "train" not in setup.source.pools
        if not trained_on_samples:
            continue
        # Under a curriculum by mastery, the batches also depend on when each level was passed.
        if settings.train.curriculum.mastery and not run.curriculum_file.exists():
            cause = f"{run.curriculum_file} is missing"
            gaps.append(Gap(setup, cause, fix="restore it or let the training finish"))
        elif with_samples:
            marks.append(_redraw_samples(setup, run))
    return TrainedOn(numpy.unique(numpy.concatenate(marks)), gaps)


def listed_for_training(setup: Setup) -> Hashes:
    """Returns the marks of one run's training examples, if those are a finite dataset such as a file."""
    origin = setup.settings.origin
    if origin.trains and "train" in setup.source.pools:
        return setup.source.pools["train"].marks
    if origin.kind == "imported" and "train_file" in setup.files:
        return setup.files["train_file"].marks
    return NO_HASHES


def _has_lost_its_parent(earliest: RunFolder, setup: Setup) -> bool:
    """Returns whether the earliest run that can be found had a parent whose examples are now unknown."""
    settings = setup.settings
    if settings.origin.run is None:
        return False
    # The run has a parent, and it was not found. Only one kind of folder makes up for that: in format
    # 4, a run with fixed examples to measure stored the marks of all that its parent was trained on.
    if earliest.format_version() != 4:
        return True
    has_given_prompts = bool(settings.evaluates and settings.evaluates.prompts)
    return not has_given_prompts and not setup.source.pools


def _redraw_samples(setup: Setup, folder: RunFolder) -> Hashes:
    """Draws every training batch of one run again, and returns the marks of their examples."""
    # Imported only now, since it loads torch.
    from graphmech.training.batches import BatchMaker

    train = setup.settings.train
    mastered = read_json(folder.curriculum_file) if train.curriculum.mastery else ()
    batches = BatchMaker.of(setup, mastered)
    ranks = range(_rank_count(setup.settings))
    batches_per_step = setup.settings.trainer.get("accumulate_grad_batches", 1)
    supervised_batches = train.steps * batches_per_step
    all_batches = train.all_steps * batches_per_step

    marks: set[int] = set()
    for index in with_progress_if_slow(
        range(supervised_batches), "finding what the model was trained on"
    ):
        progress = index / supervised_batches
        for rank in ranks:
            rows = batches.backbone_examples(index, rank, progress)
            marks.update(row[0].split_hash for row in rows)  # a row's examples have one graph
    for index in range(supervised_batches, all_batches):
        for rank in ranks:
            prompts = batches.reward_prompts(index, rank)
            marks.update(example.split_hash for example in prompts.references)
    return numpy.fromiter(marks, numpy.uint64)


def _rank_count(settings: Settings) -> int:
    """Returns the number of DDP ranks of a run, each of which drew batches of its own."""
    devices = settings.trainer.get("devices", 1)
    count = len(devices) if isinstance(devices, list) else devices
    if isinstance(count, int) and count > 0:
        return count
    return _ASSUMED_RANKS  # for "auto" or -1
