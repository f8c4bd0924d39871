"""The two promises: what the docs show keeps working, and a release's folders open whole."""

import inspect
import json
import re
import runpy
import shlex
import shutil

import pandas
import pytest
import yaml

import graphmech
from graphmech import GraphmechError, cli
from graphmech.config import settings
from graphmech.launch.composing import Request, compose
from tests.support import QUICK, ROOT, command_here, with_one_example

DATA = ROOT / "tests" / "data"
PROMPT = "1 5 | 4 5 | 5 7 | 2 3 S 4 E 7 PATH 4"


@pytest.fixture(autouse=True)
def _few_cases(monkeypatch, unrendered):
    """An old config names no size for what came after it, and the default sizes take long."""
    checked = settings.validate_section

    def with_few(section, name, config):
        if "analysis" in config:
            config = config | {
                "analysis": {"program_examples": 6, "pairs": 10} | config["analysis"]
            }
        return checked(section, name, config)

    monkeypatch.setattr(settings, "validate_section", with_few)


PAGES = {
    path.name: path.read_text("utf-8") for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}


RELEASES = [json.loads((DATA / f"release_{number}.json").read_text()) for number in (1, 2, 3, 4)]
"""The names that each release's docs showed."""
UPGRADE_STEPS = "\n".join(
    part.partition("\n## ")[0]
    for part in (ROOT / "CHANGELOG.md").read_text("utf-8").split("### To upgrade")[1:]
)


def has_an_upgrade_step(name):
    """A method is named without its class, and a figure's controls go with the figure."""
    if "/" in name:
        name = "/".join(name.split("/")[:2])
    elif name[0].isupper():
        name = name.rpartition(".")[2]
    return re.search(rf"[`.]{re.escape(name)}[`(]", UPGRADE_STEPS) is not None


@pytest.mark.parametrize("release", RELEASES, ids=["1", "2", "3", "4"])
def test_what_a_releases_docs_showed_is_there_or_has_an_upgrade_step(release, learned_run):
    gone = []
    for name, arguments in release["names"].items():
        owner, _, attribute = name.rpartition(".")
        with_instance_attributes = {"": graphmech, "Task": learned_run.task, "Run": learned_run}
        owner = with_instance_attributes.get(owner) or getattr(graphmech, owner)
        if not hasattr(owner, attribute):
            gone.append(name)
        elif arguments is not None:
            assert_takes(getattr(owner, attribute), arguments)
    keys = settings.flattened(compose([]))
    gone += [key for key in release["keys"] if key not in keys]
    files = {
        choice: ROOT / "conf" / f"{choice.replace('=', '/')}.yaml" for choice in release["choices"]
    }
    gone += [choice for choice, file in files.items() if not file.exists()]
    gone += [name for name in release["metrics"] if name not in learned_run.metrics]
    gone += [name for name in release["commands"] if name not in cli._COMMANDS]
    assert [name for name in gone if not has_an_upgrade_step(name)] == []


def assert_takes(function, released):
    """The released arguments keep their order and defaults, and any new one is optional."""
    variable = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    taken = [p for p in inspect.signature(function).parameters.values() if p.kind not in variable]
    now = [p.name + "=" * (p.default is not p.empty) for p in taken if p.name != "self"]
    assert [name.rstrip("=") for name in now[: len(released)]] == [n.rstrip("=") for n in released]
    assert {name for name in released if name.endswith("=")} <= set(now), function
    assert all(name.endswith("=") for name in now[len(released) :]), function


def test_a_name_that_goes_without_an_upgrade_step_is_noticed():
    assert has_an_upgrade_step("Run.errors") and has_an_upgrade_step("program/overlap/solver")
    assert not has_an_upgrade_step("Run.patch") and not has_an_upgrade_step("accuracy/task")


def test_every_function_that_the_docs_show_takes_the_arguments_shown():
    shown = re.findall(r"`(\w+)\(([^`]*)\)`", PAGES["python.md"].partition("## Runs")[0])
    assert len(shown) > 12
    for name, arguments in shown:
        names = [word.partition("=")[0].strip("* ") for word in arguments.split(",") if word]
        assert names == list(inspect.signature(getattr(graphmech, name)).parameters)[: len(names)]


def test_every_documented_attribute_is_there(released_run):
    run, trace = released_run, released_run.trace(PROMPT)
    node, feature = next(iter(trace.top_features(1).items()))
    logit = int(trace.graph.nodes.where(graphmech.Kind.LOGIT)[0])
    example = trace.example
    for thing, names in [
        (run, "metrics history config settings status world task model transcoder path"),
        (run.answer(PROMPT), "text correct grades"),
        (trace, "prediction scores pruned_scores context_reliance graph pruned"),
        (trace.graph, "nodes influence incoming adjacency"),
        (trace.graph.nodes, "kind layer position feature activation"),
        (trace.pruned, "node_mask sources targets weights scores"),
        (trace.summary(), "boxes"),
        (run.card(feature), "label f1 chance_f1 rate top"),
        (trace.attention(1, 0, 17, 5), "strongest matrix score"),
        (trace.heads(node, logit), "direct by_head by_key"),
        (graphmech.explore(trace), "html"),
        (graphmech.sample("format=no_edges", n=2), "examples audit"),
        (example, "graph query answer"),
        (example.graph, "edges nodes successors predecessors index distances_to"),
        (
            run.task,
            "vocab world query_forms grades headline strictest symbols node_names smallest_subgraph",
        ),
    ]:
        assert [name for name in names.split() if not hasattr(thing, name)] == []
    assert run.status["state"] == "done" and run.config["seed"] == run.settings.seed == 1
    assert (run.settings.graph.density, run.settings.graph.file) == (0.8, None)


def test_every_job_that_the_docs_show_composes(monkeypatch):
    monkeypatch.chdir(ROOT / "docs" / "examples")
    lines = re.findall(r"^graphmech ((?:-m )?['+\w.]+=[^#&\n]*)", "\n".join(PAGES.values()), re.M)
    assert len(lines) > 15
    for words in map(shlex.split, lines):
        assert Request([word for word in words if word != "-m"], "-m" in words).composed


def test_every_released_metric_and_file_is_still_written(smoke_run):
    old = graphmech.load_run(DATA / "format_1")
    named = {name for name in old.metrics if "/hops_" not in name}
    assert named <= smoke_run.metrics.keys()
    for table in (old.path / "tables").iterdir():
        columns = set(pandas.read_csv(table))
        assert columns <= set(pandas.read_csv(smoke_run.path / "tables" / table.name))
    curves = old.history.query("stage != 'analysis'")["metric"]
    always_defined = {
        name for name in curves if name.startswith(("train/", "transcoder/", "memorization/"))
    }
    assert always_defined | {"accuracy/task"} <= set(smoke_run.history["metric"])


def test_a_format_1_folder_opens_whole(tmp_path):
    folder = shutil.copytree(DATA / "format_1", tmp_path / "run")
    expected = json.loads((folder / "expected.json").read_text())
    run = graphmech.load_run(folder)
    assert run.status["state"] == "done"
    assert run.metrics == json.loads((folder / "metrics.json").read_text())
    assert set(run.history["stage"]) >= {"backbone", "transcoder"}
    trace = run.trace(PROMPT)
    assert trace.prediction == pytest.approx(expected["prediction"], abs=1e-4)
    assert trace.scores.replacement == pytest.approx(expected["replacement"], abs=1e-3)
    assert run.card(next(iter(trace.top_features(1).values()))).label == expected["label"]
    graphmech.write_report(folder)
    assert "Local accuracy" in (folder / "report.html").read_text()
    graphmech.run_job(f"from_run={folder}", *QUICK[:2], *QUICK[4:], f"out={tmp_path / 'reused'}")


def test_a_format_2_folder_opens_whole_and_can_be_given_a_program(tmp_path):
    folder = shutil.copytree(DATA / "format_2", tmp_path / "run")
    run = graphmech.load_run(folder)
    assert run.metrics == json.loads((folder / "metrics.json").read_text())
    assert "Local accuracy" in graphmech.write_report(folder).read_text()
    few = ("analysis.only=[program]", "analysis.program_examples=20")
    assert graphmech.evaluate(folder, *few, out=tmp_path / "new").metrics["program/confirmed"] == 0


def test_a_format_3_folder_opens_whole(tmp_path):
    folder = shutil.copytree(DATA / "format_3", tmp_path / "run")
    run = graphmech.load_run(folder)
    assert run.metrics == json.loads((folder / "metrics.json").read_text())
    assert "No program was found" in graphmech.write_report(folder).read_text()
    assert "AccuracyCallback" in (folder / "config.yaml").read_text()
    assert run.settings.callbacks["backbone"]["accuracy"]["measurement"] == "accuracy"


def test_a_format_4_folder_opens_whole(tmp_path):
    folder = shutil.copytree(DATA / "format_4", tmp_path / "run")
    run, stored = graphmech.load_run(folder), (folder / "program.json").read_bytes()
    assert run.metrics == json.loads((folder / "metrics.json").read_text())
    assert "program_lines" in (folder / "config.yaml").read_text() and run.program() is None
    page = graphmech.write_report(folder).read_text()
    assert "No program was found" in page and f"{run.metrics['program/overlap']:.3f}" in page
    assert (folder / "program.json").read_bytes() == stored


@pytest.fixture
def confirmed_in_format_4(learned_run, tmp_path):
    """The shipped model, with the results that format 4 stored for it."""
    folder = with_one_example(shutil.copytree(learned_run.path, tmp_path / "run"))
    shutil.copytree(DATA / "format_4_confirmed", folder, dirs_exist_ok=True)
    (folder / "program.py.txt").rename(folder / "program.py")
    return folder


def test_a_program_of_format_4_keeps_its_files_its_figures_and_its_verdict(confirmed_in_format_4):
    folder = confirmed_in_format_4
    before = {name: (folder / name).read_bytes() for name in ("program.py", "program.json")}
    page = " ".join(graphmech.write_report(folder).read_text().split())
    assert before == {name: (folder / name).read_bytes() for name in before}
    assert "searches forward from the current node. That is by the earlier tests" in page
    assert "swap_correlation" in page and "0.944" in page and "tables/program_swaps.csv" in page
    assert next(iter(runpy.run_path(folder / "program.py")["predict"](PROMPT))) == "5"
    program = graphmech.load_run(folder).program()
    assert program.confirmed and program.by_earlier_tests and len(program.rules) == 3
    assert str(program).startswith("# Confirmed by the earlier tests") and program.say(PROMPT) == {
        "5"
    }


def test_the_rules_of_format_4_are_a_theory_that_todays_tests_can_judge(
    confirmed_in_format_4, tmp_path
):
    few = "analysis.only=[program]", "analysis.examples=19"
    run = graphmech.evaluate(confirmed_in_format_4, *few, out=tmp_path / "again")
    tests = pandas.read_csv(run.folder.table("theory_tests"))
    assert run.metrics["program/stored"] == 1 and run.metrics["program/said"] > 0.9
    assert sorted(tests.heads.dropna().unique()) == ["head 4.2", "head 5.1", "head 5.2"]


def _set(*path, to):
    def edit(rules):
        *parents, last = path
        for key in parents:
            rules = rules[key]
        rules[last] = to

    return edit


CODE = "'x'} | __import__('os').system('') | {'y'"
EDITS = {
    "a misspelt name": (_set("answers", 1, "votes", 0, to="sucessors"), "any rule gives sucessors"),
    "a missing rule": (lambda rules: rules["rules"].pop(1), "any rule gives direct"),
    "no rules": (_set("rules", to=[]), "any rule gives"),
    "no answers": (_set("answers", to=[]), "no answers"),
    "no heads": (_set("rules", 0, "heads", to=[]), "rule 1 has no heads"),
    "no matches": (_set("rules", 0, "filters", 0, "matches", to=[]), "no matches"),
    "nothing kept": (_set("rules", 2, "keeps", to=[]), "rule 3 keeps nothing"),
    "an empty guard": (_set("answers", 1, "guards", 0, "sets", to=[]), "one set or two"),
    "code as a keyword": (_set("answers", 1, "guards", 1, "says", to=CODE), "no keyword"),
    "code as a set": (
        _set("rules", 0, "filters", 0, "matches", 0, "nodes", to=CODE),
        "cannot match",
    ),
    "code as an end": (_set("rules", 0, "keeps", 0, "end", to=CODE), "no end of an edge"),
    "code as a name": (_set("rules", 0, "keeps", 0, "name", to=CODE), "is not a name"),
    "a name of the program's own": (_set("rules", 2, "keeps", 0, "name", to="look"), "is taken"),
    "another role": (_set("rules", 0, "role", to="anwser"), "no role anwser"),
    "another head": (_set("rules", 0, "heads", to=[[20, 0]]), "no head 21"),
    "a lost key": (lambda rules: rules["rules"][0].pop("walks_from"), r"it lacks .*walks_from"),
}


@pytest.mark.parametrize(("edit", "words"), EDITS.values(), ids=EDITS)
def test_an_edited_program_of_format_4_is_refused(confirmed_in_format_4, edit, words):
    file = confirmed_in_format_4 / "program.json"
    stored = json.loads(file.read_text())
    edit(stored["rules"])
    file.write_text(json.dumps(stored))
    with pytest.raises(GraphmechError, match=rf"program\.json is damaged .*{words}"):
        graphmech.load_run(file.parent).program()


def test_a_program_of_format_3_keeps_its_verdict_and_says_how_to_get_rules(confirmed_in_format_4):
    folder = confirmed_in_format_4
    shutil.copy(DATA / "format_3_confirmed_program.json", folder / "program.json")
    metrics = json.loads((folder / "metrics.json").read_text())
    (folder / "metrics.json").write_text(json.dumps(metrics | {"program/rules": None}))
    history = (folder / "history.csv").read_text().splitlines(keepends=True)
    (folder / "history.csv").write_text(
        "".join(row for row in history if ",program/rules," not in row)
    )
    page = graphmech.write_report(folder).read_text()
    assert "weighted formulas passed the earlier tests" in page and "analysis.refit=true" in page


@pytest.mark.parametrize("version", [2, 3, 4])
def test_every_metric_of_a_release_is_still_written(version, smoke_run):
    old = json.loads((DATA / f"format_{version}" / "metrics.json").read_text())
    named = {name for name in old if not re.search(r"/hops_|/read_|look_ahead/\d", name)}
    assert [
        name for name in named - smoke_run.metrics.keys() if not has_an_upgrade_step(name)
    ] == []


def assert_trained_as_the_release_did(folder, expected_file):
    ours, theirs = (
        pandas.read_csv(path).set_index(["stage", "step", "metric"])["value"]
        for path in (folder / "history.csv", expected_file)
    )
    assert ours.index.is_unique
    theirs = theirs[
        theirs.index.get_level_values("metric").str.match(
            "train/|transcoder/fvu$|accuracy/examples$"
        )
    ]
    # Another processor rounds otherwise, and training lets that grow. Other batches would differ by far more.
    assert ours[theirs.index].tolist() == pytest.approx(theirs.tolist(), rel=0.01)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_killed_sweep_is_finished(version, tmp_path):
    sweep = shutil.copytree(DATA / f"format_{version}_killed_sweep", tmp_path / "sweep")
    done_before = (sweep / "0" / "metrics.json").read_bytes()
    assert graphmech.load_run(sweep / "1").status["state"] == "interrupted"
    command_here("resume", sweep)
    assert pandas.read_csv(sweep / "results.csv")["state"].tolist() == ["done"] * 3
    assert (sweep / "0" / "metrics.json").read_bytes() == done_before
    assert yaml.safe_load((sweep / "2" / "config.yaml").read_text())["seed"] == 2
    assert_trained_as_the_release_did(sweep / "1", sweep / "expected_history.csv")


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_run_killed_among_its_transcoders_is_finished(version, tmp_path):
    folder = shutil.copytree(DATA / f"format_{version}_killed_run", tmp_path / "run")
    graphmech.resume(folder)
    assert_trained_as_the_release_did(folder, folder / "expected_history.csv")
