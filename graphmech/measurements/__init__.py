"""One file for each question that a job asks of its model."""

from graphmech.measurements.findings import Findings, Metric, Verdict, counted
from graphmech.measurements.measurement import Measurement, Result, TracedMeasurement
from graphmech.measurements.subject import Subject
from graphmech.measurements.tally import Scalars, Table, mean_of, under
