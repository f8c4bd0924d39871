"""program.json, program.py, and the API that serves them."""

import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import graphmech
from graphmech import GraphmechError
from graphmech.api.program import Program
from graphmech.report.run_report import terminal_summary
from graphmech.rules.language import Guard
from graphmech.rules.record import Record
from graphmech.rules.script import script
from tests.rules.by_hand import FORWARD, program_of
from tests.support import ROOT, setup_of, with_one_example

PROMPT = "4 5 | 1 3 | 4 2 | 5 7 | 3 6 | 2 1 S 4 E 7 PATH 4"


def test_the_shipped_program_reads_well_and_answers_as_the_model_does(learned_run):
    program = learned_run.program()
    first, last = program.rules
    assert program.confirmed and not program.by_earlier_tests and "It holds while" in str(program)
    assert (first.heads, first.role, first.repeats) == (((3, 1), (4, 0)), "answer", 1)
    assert first.confirmed and "leave the current node" in first.sentence
    assert (first.edges(PROMPT), last.edges(PROMPT), last.edges(PROMPT[:-2])) == ([0, 2], [3], None)
    for so_far, said in [("", "4"), ("4", "5"), ("4 5", "7"), ("4 5 7", "<END>")]:
        prompt = f"{PROMPT[:-1]} {so_far}"
        assert program.say(prompt) == {said} == {next(iter(learned_run.predict(prompt)))}
    assert last.sentence in " ".join(
        terminal_summary(learned_run.folder, learned_run.setup).split()
    )


def test_the_first_afternoon_shows_the_shipped_program(learned_run):
    function = str(learned_run.program()).split("\n\n\n")[0]
    assert function in (ROOT / "docs" / "first-afternoon.md").read_text("utf-8")


def test_program_py_runs_with_python_alone(learned_run, demo_folder):
    file = demo_folder / "program.py"
    command = [sys.executable, "-I", "-S", file, "4 5 | 4 2 | 2 1 | 5 3 S 4 E 7 PATH 4"]
    assert subprocess.run(command, capture_output=True, check=True).stdout.split() == [b"2", b"5"]
    assert file.read_text() == script(learned_run.program().record, learned_run.task)


def test_a_new_report_keeps_an_edited_program_py(demo_folder, tmp_path, unrendered):
    folder = with_one_example(shutil.copytree(demo_folder, tmp_path / "run"))
    (folder / "program.py").write_text("raise SystemExit('mine')")
    graphmech.write_report(folder)
    assert (folder / "program.py").read_text() == "raise SystemExit('mine')"


def test_program_py_reads_prompts_as_graphmech_does(tmp_path):
    labels = ["a b", "path", 'x"""y', "é", "\\", "<END>", "s", "(0,1)"]
    edges = [{"source": u, "target": v} for u in labels for v in labels if u != v]
    world = {"directed": True, "nodes": [{"id": one} for one in labels], "edges": edges}
    (tmp_path / "world.json").write_text(json.dumps(world))
    task = setup_of(f"graph.file={tmp_path / 'world.json'}", "data.max_nodes=6").task
    program = program_of(task, FORWARD)
    (tmp_path / "program.py").write_text(script(program.record, task), "utf-8")
    say = runpy.run_path(str(tmp_path / "program.py"))["say"]
    listed = '"a b" "path"|| "path" "x\\"\\"\\"y" | é \\ | é "<END>" | "<END>" s | s (0, 1), |'
    for text, said in [
        (f'<start> {listed} S "a b" e "x\\"\\"\\"y" PATH "a b"', {'"path"'}),
        (f"{listed} S é E s PATH é", {'"<END>"'}),
        (f'{listed} S "<END>" E (0,1) PATH "<END>"', {'"s"'}),
        (f"{listed} S é E s PATH s", {"<END>"}),
    ]:
        assert say(text) == program.say(text) == said
    for text, cause in [("é 9 S é E s", "unknown token"), ("é s é S é E s", "not an edge")]:
        with pytest.raises(ValueError, match=cause):
            say(text)


def test_a_run_without_a_confirmed_program_says_so(smoke_run):
    assert smoke_run.program() is None and not (smoke_run.path / "program.py").exists()
    page = " ".join((smoke_run.path / "report.html").read_text().split())
    assert "No program was found" in page and f"{smoke_run.metrics['program/said']:.3f}" in page
    assert "The model's program" not in terminal_summary(smoke_run.folder, smoke_run.setup)
    assert smoke_run.folder.table("shapes").exists()


@pytest.mark.slow
def test_an_older_run_gets_a_new_fit(released_run):
    run = graphmech.load_run(released_run.path)
    assert isinstance(run.program(), Program) and run.program().say(PROMPT) == {"5"}
    assert not (run.path / "program.json").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"successors"]', '"nothing"]'),
        ("[4, 1]", "[4, 0]"),
        ('"rules"', '"rules'),
        ('"digest"', '"x"'),
    ],
)
def test_an_edited_program_is_named_and_program_py_is_never_run(learned_run, tmp_path, old, new):
    folder = shutil.copytree(learned_run.path, tmp_path / "run")
    (folder / "program.py").write_text("raise SystemExit")
    assert str(graphmech.load_run(folder).program()) == str(learned_run.program())
    text = (folder / "program.json").read_text()
    assert old in text
    (folder / "program.json").write_text(text.replace(old, new))
    with pytest.raises(GraphmechError, match=r"program\.json is damaged"):
        graphmech.load_run(folder).program()


def test_a_keyword_of_any_text_stays_text_in_the_printed_program():
    word = "'}\nraise SystemExit\r#\"\\\x00"
    [answer] = FORWARD.answers
    guards = (Guard(("current", "goal"), False, f"'{word}'"),)
    rules = FORWARD.with_answer(replace(answer, guards=guards))
    record = Record.model_construct(
        rules=rules, confirmed=True, partly_confirmed=True, scope=word, by_earlier_tests=False
    )
    defined = {"__name__": "program"}
    exec(script(record, setup_of().task), defined)
    assert defined["say"]("4 7 S 4 E 7 PATH 4 7") == {word}


def test_an_evaluation_tests_the_stored_program_and_fits_none(learned_run, tmp_path, monkeypatch):
    monkeypatch.setattr("graphmech.measurements.program.fit_rules", None)
    few = "analysis.only=[program]", "analysis.examples=40"
    run = graphmech.evaluate(learned_run.path, "data.edge_drop=0.7", *few, out=tmp_path / "run")
    stored, tested = (
        json.loads((one.path / "program.json").read_text()) for one in (learned_run, run)
    )
    assert tested["rules"]["answers"] == stored["rules"]["answers"]
    assert run.metrics["program/stored"] == 1 and run.metrics["program/alone"] > 0.9
    assert run.metrics["program/attention"] != learned_run.metrics["program/attention"]
    # The job tested the very text that it wrote, by the code that tests anyone's theory.
    again = run.check(run.path / "program.py").figures
    assert again == {name: run.metrics[f"program/{name}"] for name in again}


def test_a_refit_fits_anew(smoke_run, tmp_path):
    few = "analysis.examples=10", "analysis.program_examples=6"
    run = graphmech.evaluate(smoke_run.path, "analysis.refit=true", *few, out=tmp_path / "run")
    assert run.metrics["program/stored"] == 0
    assert (run.path / "program.json").read_text() != (smoke_run.path / "program.json").read_text()
