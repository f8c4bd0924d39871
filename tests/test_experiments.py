import pkgutil
from itertools import count
from pathlib import Path

import networkx as nx
import pandas
import pytest
from matplotlib.figure import Figure

from experiments import dynamics, paper, redraw, reproduce
from experiments.benchmarks import learning
from experiments.catalog import DOCS_FIGURES, FIGURES, ROOT, SWEEP_CONFIGS, SWEEPS, Sweep, load
from experiments.paper import latent_demo_walk, ways_in_brief
from experiments.presenting import band, seeds_needed, seeds_to_tell_from, share
from graphmech import load_demo
from graphmech.launch.composing import Request, compose
from graphmech.launch.planning import plan_sweep
from tests.support import mostly_slow


@pytest.fixture
def plan_of(monkeypatch, tmp_path):
    """The jobs that `graphmech experiment=NAME` would run."""
    monkeypatch.chdir(tmp_path)

    def plan(name):
        request = Request([f"experiment={name}"], config_dir=SWEEP_CONFIGS)
        assert request.is_sweep
        sweep = plan_sweep(request)
        assert sweep.path == Path("multirun", name)
        return sweep.plan()

    return plan


@pytest.mark.parametrize("name", [name for name, sweep in SWEEPS.items() if not sweep.after])
@pytest.mark.slow
def test_a_named_sweep_trains_and_keeps_every_seed_of_each_setting(plan_of, name):
    seeds = sorted(job.config["seed"] for job in plan_of(name))
    first, count = SWEEPS[name].first_seed, SWEEPS[name].seeds
    assert seeds and seeds == sorted([*range(first, first + count)] * (len(seeds) // count))
    assert sorted(load(name)["seed"]) == seeds


@pytest.mark.parametrize("name", [name for name, sweep in SWEEPS.items() if sweep.after])
@pytest.mark.slow
def test_a_dependent_sweep_reuses_models_that_its_parent_trains(plan_of, name):
    parent = SWEEPS[name].after
    trained = {Path("multirun", parent, job.name).resolve() for job in plan_of(parent)}
    reused = {Path(job.config["from_run"]) for job in plan_of(name)}
    assert reused and reused <= trained


PRESETS = [
    "path_tiny",
    "path_large",
    "attributed",
    "substructure",
    "attributed_dropped",
    "substructure_dropped",
]


@pytest.mark.parametrize(
    "preset",
    mostly_slow(PRESETS, *PRESETS[:2]),
)
def test_a_presets_sweep_trains_that_preset(plan_of, preset):
    expected = compose([f"experiment={preset}"])
    config = plan_of(f"{preset}_seeds")[0].config
    for section in ("task", "graph", "data", "model", "train", "transcoder"):
        assert config[section] == expected[section]


def test_every_sweep_file_is_in_the_catalog_or_is_a_part_of_one_that_is():
    files = {file.stem: file.read_text("utf-8") for file in SWEEP_CONFIGS.glob("experiment/*.yaml")}
    for name in files.keys() - SWEEPS.keys():
        assert any(name in text for other, text in files.items() if other != name), name


def test_the_estimate_lets_a_sweep_wait_for_its_parent():
    parent, other, dependent = Sweep("a", 30), Sweep("b", 10), Sweep("c", 5, after="a")
    assert reproduce.minutes_needed([parent, other, dependent], 1) == 45
    assert reproduce.minutes_needed([parent, other, dependent], 2) == 35
    ordered = reproduce.in_order(["transcoder_neurons", "width"])
    assert [sweep.name for sweep in ordered] == ["edge_drop", "width", "transcoder_neurons"]


def test_the_pages_show_the_stored_tables_and_the_shipped_programs(
    unrendered, monkeypatch, tmp_path, capsys
):
    drawn = {tmp_path / "paper": FIGURES, tmp_path / "docs": DOCS_FIGURES}
    monkeypatch.setattr(dynamics, "FIGURES", tmp_path / "paper")
    for script in pkgutil.iter_modules(paper.__path__):
        for name, folder in zip(("FIGURES", "DOCS_FIGURES"), drawn, strict=True):
            monkeypatch.setattr(f"experiments.paper.{script.name}.{name}", folder, raising=False)
    pages = {path: path.read_text("utf-8") for path in redraw.PAGES}
    assert redraw.redrawn_pages() == pages
    assert not capsys.readouterr().out
    for folder, kept in drawn.items():
        assert {file.name for file in folder.iterdir()} <= {file.name for file in kept.iterdir()}


def test_the_readmes_table_takes_whichever_ways_were_measured(monkeypatch):
    runs = pandas.DataFrame(
        {"way": way, "program/confirmed": confirmed}
        for way in ("pause", "plain")
        for confirmed in (1, 0)
    )
    depths = pandas.DataFrame(
        {"way": way, "look_ahead": edges, "chance": 0.5, "accuracy": edges / 20 + gap}
        for way, gaps in (("pause", (0, 0)), ("plain", (0, 0.1)))
        for edges in (4, 8, 12)
        for gap in gaps
    )
    monkeypatch.setattr(ways_in_brief, "load", lambda _, table=None: depths if table else runs)
    plain, pause, guess = ways_in_brief.draw().splitlines()[2:]
    assert plain.startswith("| `search` |") and pause.startswith("| `search_pause` |")
    assert plain.endswith("| 0.20 to 0.30 | 0.40 to 0.50 | 0.60 to 0.70 | 1 of 2 |")
    assert "| 0.20 | 0.40 | 0.60 |" in pause and "| 0.50 | 0.50 | 0.50 |" in guess


def test_the_readmes_table_knows_every_way_and_its_preset():
    ways = {file.stem for file in (ROOT / "conf" / "way").glob("[!_]*.yaml")}
    assert ways_in_brief.WAYS.keys() == ways
    for way, (preset, _) in ways_in_brief.WAYS.items():
        assert f"/way: {way}\n" in (ROOT / "conf" / "experiment" / f"{preset}.yaml").read_text()


def test_the_readmes_picture_shows_a_backward_search_that_the_model_runs():
    run, edges = load_demo("latent"), latent_demo_walk.EDGES
    to_goal = nx.shortest_path_length(nx.DiGraph(edges), target=latent_demo_walk.GOAL)
    expected = {(u, v): to_goal[v] + 1 for u, v in edges if v in to_goal}
    assert latent_demo_walk.claimed_thoughts(run) == expected
    attention = latent_demo_walk.attention_on_edges(run)
    for thought, shares in zip(latent_demo_walk.THOUGHTS, attention, strict=True):
        boxed = [edges.index(edge) for edge in expected if expected[edge] == thought]
        assert set(shares.topk(len(boxed)).indices.tolist()) == set(boxed)


@pytest.mark.parametrize(("mean", "most", "top"), [(0.9, 1, 1), (3, 10, 3.2484)])
def test_a_band_is_cut_only_at_what_its_figure_can_be(mean, most, top):
    rows = pandas.DataFrame({"x": x, "y": mean + gap} for x in (0, 1) for gap in (-0.1, 0, 0.1))
    axes = Figure().subplots()
    band(axes, rows, "x", "y", "blue", "", most)
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(top, abs=1e-3)


def test_intervals_and_the_seeds_that_would_decide_match_a_t_table():
    assert share(pandas.Series([0.8, 0.9, 1.0])) == "0.90 [0.65, 1.00]"  # t = 4.303
    # Power tables give a one-sample t-test 10 cases for an effect of 1, and 34 for one of 0.5.
    assert seeds_needed(pandas.Series([1, 2, 3]), 1) == 10
    assert seeds_to_tell_from(pandas.Series([1, 2, 3]), 2.5) == 34


@pytest.mark.slow
def test_the_learning_benchmark_grades_a_recipe_whose_time_ran_out(monkeypatch):
    looks = count()  # a second passes at each look at the clock, which is once a step
    monkeypatch.setattr(learning.Timer, "time_elapsed", lambda *_: next(looks))
    row = learning.train("endless", 0, "experiment=smoke", "train.steps=1000000", limit=25)
    assert 0 < row["steps"] < 30 and row["tokens"] > 0 and 0 <= row["local"] <= 1
