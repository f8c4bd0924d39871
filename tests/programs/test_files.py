"""program.json, program.py, and the API that serves them."""

import json
import runpy
import shutil
import subprocess
import sys

import pytest

import graphmech
from graphmech import GraphmechError
from graphmech.api.program import Program
from graphmech.models.reasoner import Reasoner
from graphmech.programs.batch import Batch
from graphmech.programs.fitting import fit_program
from graphmech.programs.interpreter import Machine
from graphmech.programs.record import Record
from graphmech.programs.script import script
from graphmech.report.run_report import as_text
from graphmech.tasks.parsing import parse_prompt
from tests.programs.by_hand import FORWARD, assert_program_py_computes_the_same
from tests.support import ROOT, setup_of, slow_after, tiny_model

PROMPT = "4 5 | 1 3 | 4 2 | 5 7 | 3 6 | 2 1 S 4 E 7 PATH 4"
EXAMPLES = ROOT / "docs" / "examples"


def function_of(program):
    return str(program).split("\n\n\n")[0]


def test_the_shipped_program_reads_well_and_answers_as_the_model_does(learned_run):
    program = learned_run.program()
    assert len(program.lines) + len(program.outputs) <= 10
    [search] = [line for line in program.lines if line.made[0].name == "successors"]
    assert (search.layer, search.head, search.role) == (3, 1, "answer")
    assert search.conditions[0].its == ("target", "source")
    first, *_, last = program.rules
    assert (first.heads, first.role, first.confirmed, first.repeats) == (
        ((3, 1),),
        "answer",
        True,
        1,
    )
    assert "leave the current node" in first.sentence
    assert (first.edges(PROMPT), last.edges(PROMPT), last.edges(PROMPT[:-2])) == ([0, 2], [3], None)
    assert set(program.variables(PROMPT)["successors"][-1]) == {"5", "2"}
    for so_far, said in [("", "4"), ("4", "5"), ("4 5", "7"), ("4 5 7", "<END>")]:
        prompt = f"{PROMPT[:-1]} {so_far}"
        assert program.say(prompt) == {said}
        assert (
            next(iter(program.predict(prompt))) == next(iter(learned_run.predict(prompt))) == said
        )
    assert last.sentence in " ".join(as_text(learned_run.folder, learned_run.setup).split())


def test_the_readme_opens_with_the_shipped_program(learned_run):
    assert function_of(learned_run.program()) in (ROOT / "README.md").read_text("utf-8")


def test_program_py_runs_with_numpy_alone(learned_run, demo_folder):
    blocked = (
        "import sys; sys.modules.update(torch=None, graphmech=None, scipy=None, networkx=None)"
    )
    predict = "runpy.run_path(sys.argv[1])['predict']"
    code = f"{blocked}; import json, runpy; print(json.dumps({predict}(sys.argv[2])))"
    command = [
        sys.executable,
        "-c",
        code,
        demo_folder / "program.py",
        "4 5 | 4 2 | 2 1 S 4 E 7 PATH 4",
    ]
    said = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ours = learned_run.program().predict(command[-1])
    assert {word: said[word] for word in ours} == pytest.approx(ours, abs=1e-4)
    assert (demo_folder / "program.py").read_text() == script(
        learned_run.program().code, learned_run.program().ruled, learned_run.task
    )


def predict_of(code, task, folder):
    (folder / "program.py").write_text(script(code, None, task), "utf-8")
    return runpy.run_path(str(folder / "program.py"))["predict"]


def said_by(code, task, text):
    batch = Batch.of(task, [parse_prompt(task, text)], last_only=True)
    return dict(
        zip(task.vocab.words, Machine(batch).run(code)[0, 0].softmax(0).tolist(), strict=True)
    )


@pytest.mark.parametrize(
    "overrides",
    slow_after(
        2,
        [
            ("experiment=attributed_dropped",),
            ("experiment=substructure_dropped", "task.patterns=[T,C]"),
            ("task=reachability",),
            ("task=reversed_path", "graph.directed=false", "data.max_nodes=6"),
            ("task=common_neighbour", "data.max_nodes=6"),
        ],
    ),
    ids=" ".join,
)
def test_any_task_gets_a_program_whose_file_computes_the_same(overrides, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    setup = setup_of(*overrides, config_dir=EXAMPLES)
    task, model = setup.task, tiny_model(setup.task).requires_grad_(False)
    for weights in model.parameters():
        weights *= 3  # so that its heads matter, and it gets lines
    examples = setup.source.examples("val", 16)
    record = fit_program(
        Reasoner(model, task), examples[:8] + Reasoner(model, task).with_answers(examples[8:]), 12
    )
    assert record.code.lines and Record(**json.loads(record.model_dump_json())) == record
    assert_program_py_computes_the_same(record, task, examples[:4], tmp_path)


def test_program_py_reads_prompts_as_graphmech_does(tmp_path):
    labels = ["a b", "path", 'x"""y', "é", "\\", "5", "6", "7"]
    edges = [(u, v) for u in labels for v in labels if u != v]
    (tmp_path / "world.json").write_text(
        json.dumps(
            {
                "directed": True,
                "nodes": [{"id": one} for one in labels],
                "edges": [{"source": u, "target": v} for u, v in edges],
            }
        )
    )
    task = setup_of(f"graph.file={tmp_path / 'world.json'}", "data.max_nodes=6").task
    code = FORWARD.with_weights(weight / 10 for weight in FORWARD.weights)
    predict = predict_of(code, task, tmp_path)
    listed = '"a b" "path"|| "path" "x\\"\\"\\"y" | é \\ |'
    for text in (f'<start> {listed} s "a b" e é', f'{listed} S "a b" E "x\\"\\"\\"y" "a b"'):
        assert predict(text) == pytest.approx(said_by(code, task, text), abs=1e-5)
    for text, cause in [
        ("5 9 S 5 E 6", "unknown token"),
        ("5 6 7 S 5 E 6", "not an edge"),
        ("5 6 S 5", "query"),
    ]:
        with pytest.raises(ValueError, match=cause):
            predict(text)


def test_a_run_without_a_confirmed_program_says_so(smoke_run):
    assert smoke_run.program() is None and not (smoke_run.path / "program.py").exists()
    page = " ".join((smoke_run.path / "report.html").read_text().split())
    assert "No program was found" in page and f"{smoke_run.metrics['program/overlap']:.3f}" in page
    assert "The model's program" not in as_text(smoke_run.folder, smoke_run.setup)


@pytest.mark.slow
def test_an_older_run_gets_a_new_fit(released_run):
    run = graphmech.load_run(released_run.path)
    few = run.settings.analysis.model_copy(
        update={"program_examples": 120, "examples": 100, "pairs": 45}
    )
    run.setup = type(run.setup)(run.settings.model_copy(update={"analysis": few}), run.task)
    run.settings = run.setup.settings
    assert isinstance(run.program(), Program) and next(iter(run.program().predict(PROMPT))) == "5"
    assert not (run.path / "program.json").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"successors"]', '"nothing"]'),
        ('"copy"', '"exec"'),
        ('"lines"', '"lines'),
        ('"weight": 7.', '"weight": NaN, "x": 7.'),
    ],
)
def test_a_damaged_program_is_named_and_program_py_is_never_run(learned_run, tmp_path, old, new):
    folder = shutil.copytree(learned_run.path, tmp_path / "run")
    (folder / "program.py").write_text("raise SystemExit")
    assert str(graphmech.load_run(folder).program()) == str(learned_run.program())
    text = (folder / "program.json").read_text()
    assert old in text
    (folder / "program.json").write_text(text.replace(old, new))
    with pytest.raises(GraphmechError, match=r"program\.json is damaged"):
        graphmech.load_run(folder).program()


def test_a_program_stored_before_rules_keeps_its_formulas_and_shows_no_sentence(
    learned_run, tmp_path
):
    folder = shutil.copytree(learned_run.path, tmp_path / "run")
    shutil.copy(
        ROOT / "tests" / "data" / "format_3_confirmed_program.json", folder / "program.json"
    )
    program = graphmech.load_run(folder).program()
    assert (
        program.rules == []
        and "direct_b, via = " in str(program)
        and "looks for" not in str(program)
    )
    assert next(iter(program.predict(PROMPT))) == "5"
    with pytest.raises(GraphmechError, match=r"analysis\.refit=true"):
        program.say(PROMPT)


def test_an_evaluation_tests_the_stored_program_and_fits_none(learned_run, tmp_path, monkeypatch):
    monkeypatch.setattr("graphmech.measurements.program.fit_program", None)
    few = "analysis.only=[program]", "analysis.examples=40", "analysis.pairs=24"
    run = graphmech.evaluate(learned_run.path, "data.edge_drop=0.7", *few, out=tmp_path / "run")
    stored, tested = (
        json.loads((one.path / "program.json").read_text()) for one in (learned_run, run)
    )
    assert (
        tested["code"] == stored["code"]
        and tested["rules"]["answers"] == stored["rules"]["answers"]
    )
    assert run.metrics["program/stored"] == 1 and run.metrics["program/transplant"] > 0.9
    assert run.metrics["program/overlap"] != learned_run.metrics["program/overlap"]


def test_a_refit_fits_anew(smoke_run, tmp_path):
    few = "analysis.examples=10", "analysis.program_examples=6"
    run = graphmech.evaluate(smoke_run.path, "analysis.refit=true", *few, out=tmp_path / "run")
    assert run.metrics["program/stored"] == 0
    assert (run.path / "program.json").read_text() != (smoke_run.path / "program.json").read_text()
