"""Measuring a trained model: the answer first, and then all the rest."""

import logging
from collections.abc import Mapping

from graphmech.api.run import Run
from graphmech.console import progress_bar
from graphmech.explorer.examples import report_with_examples, sample_of
from graphmech.measurements import Measurement, Result, Subject
from graphmech.measurements.stored import StoredFindings, write_results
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
        self.results: dict[str, Result] = {}
        self.printed: list[str] = []

    def _take(self, name: str) -> Result:
        return self.measurements[name].take(self.subject)

    def answer_first(self) -> None:
        """The accuracy and the program, printed and in a report, if more is to come."""
        first = (name for name, measurement in self.measurements.items() if measurement.comes_first)
        self.results |= {name: self._take(name) for name in first}
        if 0 < len(self.results) < len(self.measurements):
            write_results(self.folder, self.measurements, self.results)
            found = StoredFindings(self.folder, self.setup.task)
            sample = sample_of(self.subject, self.setup)
            write_run_report(found, self.setup, sample, (), Drawing(pictures=False))
            self.printed = list(self.results)
            logger.info("\n%s\n", as_text(self.folder, self.setup))

    def finish(self, log: JobLog) -> None:
        run, settings = Run(self.folder.path, self.subject.model.device), self.settings
        if settings.model.d_mlp and not self.folder.status().skipped:
            self.subject.transcoder = run.transcoder
        left = [name for name in self.measurements if name not in self.results]
        shown = settings.trainer.get("enable_progress_bar", True)
        with progress_bar("analysis", len(left) + 1, shown) as bar:
            for name in left:
                self.results[name] = self._take(name)
                bar.update()
            results = {name: self.results[name] for name in self.measurements}
            log.log_results(write_results(self.folder, self.measurements, results))
            tables = {name: rows for one in results.values() for name, rows in one.tables.items()}
            drawn = report_with_examples(run, Drawing(settings.analysis.pictures is not False))
            log.log_media(tables, drawn)
            bar.update()
