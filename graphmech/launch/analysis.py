"""Measuring a trained model: the answer first, and then all the rest."""

import logging
from collections.abc import Mapping
from functools import partial
from itertools import chain

from graphmech.api.run import Run
from graphmech.console import progress_bar
from graphmech.explorer.examples import report_with_examples
from graphmech.measurements import Measurement, Result, Subject, TracedMeasurement
from graphmech.measurements.catalog import BUILT_IN
from graphmech.measurements.stored import StoredFindings, write_results
from graphmech.models.devices import processes_for, started
from graphmech.report.pages import Drawing
from graphmech.report.run_report import as_text, write_run_report
from graphmech.store import RunFolder
from graphmech.training.loggers import JobLog

logger = logging.getLogger(__name__)


class Analysis:
    def __init__(
        self, folder: RunFolder, measurements: Mapping[str, Measurement], subject: Subject
    ) -> None:
        self.folder, self.measurements, self.subject = folder, measurements, subject
        self.setup, self.settings = subject.setup, subject.settings
        self.processes = processes_for(self.settings.model.d_model)
        self.results: dict[str, Result] = {}

    def _take(self, name: str) -> Result:
        return self.measurements[name].take(self.subject)

    def answer_first(self) -> None:
        """The accuracy and the program, printed and in a report, if more is to come."""
        names = [name for name, measurement in self.measurements.items() if measurement.comes_first]
        # The first stays in this process, so that all later ones inherit the answers that it works out.
        others = [partial(self._take, name) for name in names[1:]]
        with started(others, self.processes - 1) as later:
            self.results |= zip(names, chain(map(self._take, names[:1]), later), strict=True)
        if 0 < len(self.results) < len(self.measurements):
            write_results(self.folder, self.measurements, self.results)
            found = StoredFindings(self.folder, self.setup.task)
            write_run_report(found, self.setup, {}, Drawing(pictures=False))
            logger.info("\n%s\n", as_text(self.folder, self.setup))

    def finish(self, log: JobLog) -> None:
        run, settings = Run(self.folder.path, self.subject.model.device), self.settings
        if settings.model.d_mlp and not self.folder.status().skipped:
            self.subject.transcoder = run.transcoder
        left = [name for name in self.measurements if name not in self.results]
        # Those that trace take longest, so they start first.
        left.sort(key=lambda name: not isinstance(self.measurements[name], TracedMeasurement))
        ours = [name for name in left if type(self.measurements[name]) is type(BUILT_IN.get(name))]
        # A user's own stay in this process, since they may keep what they find in it.
        theirs = [name for name in left if name not in ours]
        shown = settings.trainer.get("enable_progress_bar", True)
        with progress_bar("analysis", len(left) + 1, shown) as bar:
            for names, forks in ((ours, self.processes * (self.processes > 1)), (theirs, 0)):
                with started([partial(self._take, name) for name in names], forks) as found:
                    for name, result in zip(names, found, strict=True):
                        self.results[name] = result
                        bar.update()
            results = {name: self.results[name] for name in self.measurements}
            log.log_results(write_results(self.folder, self.measurements, results))
            tables = {name: rows for one in results.values() for name, rows in one.tables.items()}
            drawn = report_with_examples(run, Drawing(settings.analysis.pictures is not False))
            log.log_media(tables, drawn)
            bar.update()
