"""Lays out what the measurements found, as pages, pictures and LaTeX. It runs no model.

A measurement hands over verdicts and blocks, which are paragraphs, tables and pictures as plain data
(`measurements/blocks.py`). Each kind of report arranges those in sections, and `pages.py` writes them.

What all reports share, in the order to read it:

    verdicts.py          Collects the measurements' verdicts, and groups them by question
    pages.py             Writes a report.html from its sections, through the templates in assets/
    charts.py            Draws a `Picture` with matplotlib
    style.py             The colours, fonts and sizes of all pictures
    latex.py             Tables and programs for a paper

The four kinds of report:

    run_report.py        One run, as a page and in short for the terminal
      run_description.py   Its opening paragraphs, on the task, the model and where that came from
    sweep_report.py      The jobs of a sweep, or several runs that are compared
      comparisons.py       Compares one metric between the values of each swept key
      changes.py           Tests whether such a change is significant, and puts it in words
      sweep_findings.py    The box that opens the page, on which keys matter
      sweep_pictures.py    Pictures of a metric or a curve over the swept keys
    timeline.py          The snapshots of one run, by training step
    check_report.py      The theories that `graphmech check` has tested against a model

Terms:

    figure     A named number, such as `accuracy/task`. A plot is a "picture". Only matplotlib's
               `Figure`, and the folder `figures/` in which pictures are saved, use the word for a plot.
    findings   One model's figures and tables.
    control    A baseline that is shown beside a metric, such as chance.
    verdict    A measurement's answer to one question. Its tone says whether that is good or bad news.
    key        A config key, such as `model.heads`. A sweep runs a job for each combination of values.
    listing    A program that describes the model, laid out as a numbered list of rules.
"""
