"""Measures a trained model and writes its report, in two passes.

The first pass takes only the headline measurements, which are the accuracy and the program, so that the
user can read them while the transcoders train. The second takes all the others.
"""

import logging
from collections.abc import Mapping

from graphmech.api.run import Run
from graphmech.console import progress_bar
from graphmech.explorer.examples import sample_of, write_report_with_examples
from graphmech.measurements import Measurement, Result, Subject
from graphmech.measurements.stored import StoredFindings, write_results
from graphmech.report.pages import PictureOptions
from graphmech.report.run_report import terminal_summary, write_run_report
from graphmech.store import RunFolder
from graphmech.training.loggers import JobLog

logger = logging.getLogger(__name__)


class Analysis:
    """Takes a job's measurements of `subject`, which is the trained model with its test examples."""

    def __init__(
        self, folder: RunFolder, measurements: Mapping[str, Measurement], subject: Subject
    ) -> None:
        self.folder = folder
        self.measurements = measurements
        self.subject = subject
        self.results: dict[str, Result] = {}
        self.already_printed: list[str] = []
        """The measurements that the first pass printed, and that the final summary leaves out."""

    def measure_headlines(self) -> None:
        """Takes the measurements that come first and, if others remain, gives an early report."""
        for name, measurement in self.measurements.items():
            if measurement.comes_first:
                self.results[name] = measurement.take(self.subject)
        others_remain = len(self.results) < len(self.measurements)
        if self.results and others_remain:
            self._report_early()

    def _report_early(self) -> None:
        """Stores and prints the results so far, and writes a report of them without pictures."""
        setup = self.subject.setup
        write_results(self.folder, self.measurements, self.results)
        findings = StoredFindings(self.folder, setup.task)
        sample = sample_of(self.subject, setup)
        write_run_report(findings, setup, sample, (), PictureOptions(pictures=False))
        self.already_printed = list(self.results)
        logger.info("\n%s\n", terminal_summary(self.folder, setup))

    def finish(self, log: JobLog) -> None:
        """Takes the remaining measurements, and writes all the results and the full report."""
        settings = self.subject.settings
        run = Run(self.folder.path, self.subject.model.device)
        has_mlps = settings.model.d_mlp > 0
        skipped_transcoders = "transcoder" in self.folder.status().skipped
        if has_mlps and not skipped_transcoders:
            # These are the trained transcoders or, under transcoder=neurons, the MLP neurons.
            self.subject.transcoder = run.transcoder

        remaining = [name for name in self.measurements if name not in self.results]
        steps = len(remaining) + 1  # the last step is the report
        shows_progress = settings.trainer.get("enable_progress_bar", True)
        with progress_bar("analysis", steps, shows_progress) as bar:
            for name in remaining:
                self.results[name] = self.measurements[name].take(self.subject)
                bar.update()
            self._report_in_full(run, log)
            bar.update()

    def _report_in_full(self, run: Run, log: JobLog) -> None:
        """Stores all results, writes the report, and logs its metrics, tables and pictures."""
        in_config_order = {name: self.results[name] for name in self.measurements}
        metrics = write_results(self.folder, self.measurements, in_config_order)
        log.log_results(metrics)

        tables = {
            name: rows
            for result in in_config_order.values()
            for name, rows in result.tables.items()
        }
        draws_pictures = self.subject.settings.analysis.pictures is not False  # None means yes
        pictures = write_report_with_examples(run, PictureOptions(pictures=draws_pictures))
        log.log_media(tables, pictures)
