"""Measuring a trained model: the answer first, and then all the rest."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import torch

from graphmech.api.run import Run
from graphmech.config.settings import BUILT_IN_MEASUREMENTS
from graphmech.console import progress_bar
from graphmech.explorer.examples import report_with_examples
from graphmech.forks import Fork, processes_for, side_by_side, threads
from graphmech.measurements.measurement import Measurement, Result
from graphmech.measurements.program import Program
from graphmech.measurements.subject import Subject
from graphmech.measurements.traced import TracedMeasurement
from graphmech.report.run_report import as_text, write_run_report
from graphmech.store.folder import RunFolder
from graphmech.store.results import StoredFindings, write_results
from graphmech.store.weights import load_backbone
from graphmech.tasks.example import Example
from graphmech.tasks.setup import Setup
from graphmech.training.control import untrained_control
from graphmech.training.loggers import JobLog

logger = logging.getLogger(__name__)


class Analysis:
    def __init__(
        self,
        folder: RunFolder,
        setup: Setup,
        measurements: Mapping[str, Measurement],
        device: torch.device,
        prompts: Sequence[Example],
    ) -> None:
        self.folder, self.setup, self.measurements = folder, setup, measurements
        self.device, self.settings = device, setup.settings
        self.subject = Subject(
            setup,
            load_backbone(folder, setup).to(device),
            None,
            "test",
            self.settings.analysis.examples,
            untrained_control=partial(untrained_control, setup, device),
            given=prompts,
        )
        self.processes = processes_for(self.settings.model.d_model)
        self.results: dict[str, Result] = {}

    def _take(self, name: str) -> Result:
        return self.measurements[name].take(self.subject)

    def answer_first(self) -> None:
        """The accuracy and the program, printed and in a report, if more is to come."""
        with ExitStack() as stack:
            fitting = None
            if isinstance(self.measurements.get("program"), Program) and self.processes > 1:
                fitting = stack.enter_context(Fork(lambda: self.subject.code))
                fitting.ask()
                stack.enter_context(threads(torch.get_num_threads() - 1))
            if "accuracy" in self.measurements:
                self.results["accuracy"] = self._take("accuracy")
            if fitting:
                self.subject.code = fitting.answer()
        if "program" in self.measurements:
            self.results["program"] = self._take("program")
        if 0 < len(self.results) < len(self.measurements):
            write_results(self.folder, self.measurements, self.results)
            found = StoredFindings(self.folder, self.setup.task)
            write_run_report(found, self.setup, {}, pictures=False)
            logger.info("\n%s\n", as_text(self.folder, self.setup))

    def finish(self, log: JobLog) -> None:
        run, settings = Run(self.folder.path, self.device), self.settings
        if settings.model.d_mlp and not self.folder.status().skipped:
            self.subject.transcoder = run.transcoder
        left = [name for name in self.measurements if name not in self.results]
        # Those that trace take longest, so they start first.
        left.sort(key=lambda name: not isinstance(self.measurements[name], TracedMeasurement))
        ours = [one for one in left if settings.measurements[one] == BUILT_IN_MEASUREMENTS.get(one)]
        # A user's own stay in this process, since they may keep what they find in it.
        theirs = [one for one in left if one not in ours]
        shown = settings.trainer.get("enable_progress_bar", True)
        with progress_bar("analysis", len(left) + 1, shown) as bar:
            for names, processes in ((ours, self.processes), (theirs, 1)):
                works = [partial(self._take, name) for name in names]
                self.results |= zip(names, side_by_side(works, processes, bar.update), strict=True)
            results = {name: self.results[name] for name in self.measurements}
            log.log_results(write_results(self.folder, self.measurements, results))
            tables = {name: rows for one in results.values() for name, rows in one.tables.items()}
            drawn = report_with_examples(run, settings.analysis.pictures is not False)
            log.log_media(tables, drawn)
            bar.update()
