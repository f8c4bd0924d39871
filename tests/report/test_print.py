"""Figures and tables for a paper."""

import logging
import re
import shutil
import subprocess

import pandas
import pytest

from graphmech import Panel, Picture, Series
from graphmech.report import latex, style
from graphmech.report.charts import draw
from tests.support import command_here, with_one_example


@pytest.fixture(scope="module")
def printed(demo_folder, tmp_path_factory):
    folder = shutil.copytree(demo_folder, tmp_path_factory.mktemp("print") / "run")
    command_here("report", with_one_example(folder), "--format", "pdf")
    return folder


def test_every_figure_is_a_vector_of_a_papers_width_with_its_numbers(printed, learned_run):
    pictures = {file.stem for file in printed.glob("figures/*.png")} | {"trace_1", "circuit_1"}
    assert pictures <= {file.stem for file in printed.glob("figures/*.pdf")}
    for file in printed.glob("figures/*.pdf"):
        content = file.read_bytes()
        assert (
            float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", content)[1])
            <= 72 * style.PAGE_INCHES + 0.1
        )
        assert b"/FontFile2" in content and b"/Type3" not in content
        assert len(pandas.read_csv(file.with_suffix(".csv")))
    drawn = pandas.read_csv(printed / "figures" / "look_ahead.csv").query("series == 'Model'")
    assert drawn["y"].tolist()[:3] == pytest.approx(
        [learned_run.metrics[f"look_ahead/{n}"] for n in (1, 2, 3)]
    )


def test_every_table_and_the_program_are_latex(printed):
    names = re.findall(r'<table id="([^"]+)"', (printed / "report.html").read_text("utf-8"))
    assert {*names, "program"} == {file.stem for file in printed.glob("tables/*.tex")}
    assert (
        r"else \textless{}END\textgreater{} if" in (printed / "tables" / "program.tex").read_text()
    )


def test_users_text_is_escaped():
    assert latex.table(["a_b"], [[r"[50% \input{x} & $#~"]]).splitlines()[2:5:2] == [
        r"a\_b \\",
        r"{[}50\% \textbackslash{}input\{x\} \& \$\#\textasciitilde{} \\",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_they_compile(printed):
    parts = [rf"\input{{{file}}}\clearpage" for file in printed.glob("tables/*.tex")]
    parts += [rf"\includegraphics{{{file}}}\clearpage" for file in printed.glob("figures/*.pdf")]
    opening = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (printed / "paper.tex").write_text("\n".join([opening, *parts, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=printed, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]


def test_a_label_is_never_lost_in_silence_and_a_share_keeps_its_range(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("graphmech"), "propagate", True)
    monkeypatch.setattr(style, "_fonts", lambda: ["DejaVu Sans"])
    series = [Series(label, [0, 1], [0.901, 0.902]) for label in ("_old", "東京")]
    draw(Picture("p", "", [Panel("", series)]), tmp_path / "p.svg")
    texts = re.findall(r"<!-- (.*?) -->", (tmp_path / "p.svg").read_text("utf-8"))
    assert "\u2060_old" in texts and {"0.0", "1.0"} <= set(texts) and "shows boxes" in caplog.text
