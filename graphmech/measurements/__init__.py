"""The questions that a job asks of its model, one file or folder for each.

A `Measurement` is handed a `Subject`, which is a model with the examples to test it on, and returns
a `Result` of named numbers and tables. These are stored in the run folder, and read back as
`Findings`. From those alone, with no model, the measurement gives its `Verdict`s and describes its
section of the report.

What all measurements share, in the order to read it:

    measurement.py    The base class, and what its `measure` returns
    subject.py        The model and examples that are measured
    findings.py       Metrics, verdicts, and the findings that verdicts are drawn from
    blocks.py         The paragraphs, tables and pictures that a section is made of
    tally.py          Means and sums of numbers that may be undefined
    significance.py   Confidence intervals and significance tests
    catalog.py        The built-in measurements, and those that a config chooses
    stored.py         Writes results to a run folder, and reads them back

The measurements of the model itself:

    accuracy/         Did it learn the task, and where does it fail?
    reward/           What did training on a reward change?
    frontier/         What does each latent thought or loop hold?
    program/          Which short program does what the model does?
    mechanism/        Which heads and MLPs does activation patching find?
    reliance.py       Does it read the prompt's edges, or recall them?
    memorization.py   Does it know each node's neighbours by heart?
    answers.py        Its answer to each prompt, for `graphmech evaluate`

The measurements of its transcoders and attribution graphs:

    fidelity.py       How well do the transcoders reconstruct the MLPs?
    circuits.py       How much do the attribution graphs explain?
    merging/          Where are the two tokens of an edge merged?
    cards.py          What does each feature stand for?
    examples.py       Which steps does the report draw?

Terms:

    figure       A named number, such as `accuracy/task`, and never a plot, which is a "picture".
                 A `Metric` declares how a figure is labelled and compared.
    share        A fraction from 0 to 1.
    control      A baseline that is shown beside a metric, such as chance.
    cases        The size of the sample behind a figure.
    world        The one large graph from which every prompt's edges are drawn, if the run has one.
    reference    The task's own right answer, as opposed to the model's.
    step         The prediction of one token of an answer.
    evidence     The listed edges that a step rests on. A verdict's `evidence` is a sentence.
    trace        The attribution graph of one step, through the transcoders' features.
"""

from graphmech.measurements.findings import Findings, Metric, Verdict, counted
from graphmech.measurements.measurement import Measurement, Result, TracedMeasurement
from graphmech.measurements.subject import Subject
from graphmech.measurements.tally import Scalars, Table, mean_of, under
