"""Evaluations, snapshots, further training and comparisons."""

import json
import os
import re
import shlex
import shutil
from contextlib import chdir, redirect_stdout
from pathlib import Path

import networkx as nx
import pandas
import pytest
import torch

import graphmech
from graphmech import GraphmechError, cli
from graphmech.store.comparing import comparison_table
from graphmech.store.weights import untrained_backbone
from graphmech.tasks.example_files import read_prompts
from graphmech.tasks.parsing import parse_prompt
from tests.support import QUICK, ROOT, command, setup_of, to_networkx

SMALL_JOB = [
    "experiment=smoke",
    "logger=csv",
    "callbacks=none",
    "train.steps=110",
    "analysis.pictures=false",
    "analysis.only=[accuracy]",
]


def weights_equal(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Every command of docs/questions.md, with its jobs at a toy size."""
    folder, page = (
        tmp_path_factory.mktemp("questions"),
        (ROOT / "docs" / "questions.md").read_text(),
    )
    with chdir(folder):
        for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).splitlines():
            words = shlex.split(line)[1:]
            if words[-2] == ">":
                with Path(words[-1]).open("w") as file, redirect_stdout(file):
                    cli.run(words[:-2])
            elif words[0].startswith("init_from"):
                cli.run(
                    [
                        *words,
                        *SMALL_JOB[1:3],
                        "train.steps=5",
                        "analysis.examples=20",
                        SMALL_JOB[-1],
                    ]
                )
            elif words[0] == "-m":
                cli.run([*words, *SMALL_JOB, "analysis.pairs=5"])
            elif "=" in words[0]:
                cli.run([*words, *SMALL_JOB])
            elif words[0] == "timeline":
                cli.run([*words, "analysis.examples=60", "analysis.pairs=30"])
            else:
                cli.run(words)
    return folder / "runs"


def answers_of(run):
    return pandas.read_csv(run.path / "tables" / "answers.csv")


def test_shifted_data_is_what_was_asked_for(runs):
    base, sparser, longer, trees = (
        graphmech.load_run(runs / name) for name in ("base", "sparser", "longer", "on-trees")
    )
    assert weights_equal(base.model, sparser.model) and sparser.world == base.world
    for run, holds in [
        (sparser, lambda one: len(one.graph.edges) == 14),
        (
            longer,
            lambda one: nx.shortest_path_length(to_networkx(one.graph), *one.query.nodes) >= 4,
        ),
        (trees, lambda one: nx.is_arborescence(to_networkx(one.graph))),
    ]:
        answers = answers_of(run)
        assert all(holds(parse_prompt(run.task, prompt)) for prompt in answers["prompt"])
        assert answers["correct"].mean() == pytest.approx(run.metrics["accuracy/task"])
        assert answers["answer"].tolist() == [one.text for one in base.answer(answers["prompt"])]
    assert trees.metrics["mechanism/pairs"] > 0 and trees.metrics["accuracy/exist"] is None
    assert "data.edge_drop=0.8" in (sparser.path / "report.html").read_text()


def test_an_evaluation_with_no_shift_repeats_the_runs_own_figures(unbroken, tmp_path):
    again = graphmech.evaluate(unbroken.path, "analysis.only=[accuracy,fidelity]", out=tmp_path)
    shared = again.metrics.keys() & unbroken.metrics.keys()
    assert {"accuracy/task", "transcoder/fvu"} <= shared
    assert {name: again.metrics[name] for name in shared} == {
        name: unbroken.metrics[name] for name in shared
    }


def test_lists_of_prompts_are_compared_by_content(released_run, tmp_path, unrendered):
    prompts = ["7 2 | 4 7 | 4 9 S 4 E 2", "1 2 | 2 3 S 1 E 3"]
    first, same, other = (
        graphmech.evaluate(
            released_run.path, "analysis.pictures=false", prompts=chosen, out=tmp_path / name
        )
        for name, chosen in [("first", prompts), ("same", prompts), ("other", prompts[:1])]
    )
    assert Path(first.folder.settings().evaluates.prompts).samefile(first.folder.prompts_file)
    assert str(first.folder.prompts_file) in (first.path / "report.html").read_text("utf-8")
    assert comparison_table([first.path, same.path]).keys == []
    assert comparison_table([first.path, same.path, other.path]).keys != []


def test_a_file_of_prompts_in_each_form(released_run, tmp_path, unrendered):
    lines = [
        "# mine",
        "7 2 | 4 7 | 4 9 S 4 E 2 PATH 4 7 2 <END>",
        "",
        "7,2|4,7|4,9/4,2=4,7,2",
        "1 2 | 3 4 S 1 E 4",
    ]
    lines.append(json.dumps({"prompt": "<START> 7 2 | 4 7 | 4 9 S 4 E 2 PATH"}))
    (tmp_path / "mine.txt").write_text("\r\n".join(lines), "utf-16")
    run = graphmech.evaluate(released_run.path, prompts=tmp_path / "mine.txt", out=tmp_path / "out")
    assert answers_of(run)["answer"].drop(2).tolist() == ["4 7 2 <END>"] * 3
    assert answers_of(run)["correct"].isna().tolist() == [False, False, True, False]
    assert [
        run.metrics[name] for name in ("accuracy/task", "accuracy/examples", "answers/ungraded")
    ] == [1, 3, 1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 2 S 1 E 2\n\n1 x S 1 E 2", "line 3: unknown token 'x'"),
        ('{"text": 1}', "line 1: a JSON example needs"),
        ("\n", "holds no prompts"),
    ],
)
def test_a_bad_line_is_named(text, words, tmp_path):
    (tmp_path / "prompts.txt").write_text(text)
    with pytest.raises(GraphmechError, match=words):
        read_prompts(setup_of().task, tmp_path / "prompts.txt")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("model.layers=3", "already trained"),
        ("graph.nodes=12", "other tokens"),
        ("task=substructure", "other tokens"),
        ("step=90", "the nearest are 0, 100, 110"),
        ("data.edge_drp=0.1", "did you mean data.edge_drop"),
        ("prompts=absent.txt", "cannot read"),
    ],
)
def test_what_cannot_be_evaluated_leaves_nothing(runs, words, said, tmp_path):
    with pytest.raises(GraphmechError, match=said):
        cli.run(["evaluate", str(runs / "base"), words, f"out={tmp_path / 'out'}"])
    assert not list(tmp_path.iterdir())


def test_snapshots_and_their_timeline(runs):
    base, early = graphmech.load_run(runs / "base"), graphmech.load_run(runs / "early")
    assert base.snapshots == [0, 100, 110]
    first, middle, last = (
        graphmech.load_run(base.path, step=step).model for step in base.snapshots
    )
    assert weights_equal(first, untrained_backbone(base.setup)) and weights_equal(last, base.model)
    assert weights_equal(middle, early.model) and not weights_equal(middle, last)
    table = graphmech.timeline(base.path, "analysis.only=[accuracy]", out=runs / "again").set_index(
        "step"
    )
    for step, run in ((100, early), (110, base)):
        assert table["accuracy/exist"][step] == run.metrics["accuracy/exist"]
    assert pandas.read_csv(runs / "when" / "timeline.csv")["mechanism/pairs"].min() >= 30
    assert "The model has not learned the task." in (runs / "when" / "report.html").read_text()


def test_training_goes_on_from_the_donors_weights(runs, tmp_path):
    base, further = graphmech.load_run(runs / "base"), graphmech.load_run(runs / "further")
    assert further.settings.model == base.settings.model and further.world is None
    assert further.settings.train.optimizer == base.settings.train.optimizer
    assert further.snapshots == [0, 5]
    assert weights_equal(graphmech.load_run(further.path, step=0).model, base.model)
    assert not weights_equal(further.model, base.model)
    with pytest.raises(GraphmechError, match="conflicts with init_from"):
        graphmech.run_job(f"init_from={base.path}", "model.layers=7", f"out={tmp_path}")


def test_a_reused_models_untrained_control_is_its_own(runs, tmp_path):
    base = graphmech.load_run(runs / "base")
    reused = graphmech.run_job(
        f"from_run={base.path}",
        "seed=5",
        "logger=csv",
        "analysis.examples=5",
        SMALL_JOB[-1],
        f"out={tmp_path}",
    )
    assert weights_equal(
        untrained_backbone(reused.setup), graphmech.load_run(base.path, step=0).model
    )


def test_a_comparison_finds_the_keys_that_differ(runs, tmp_path):
    table = pandas.read_csv(runs / "compared" / "results.csv")
    assert len(table) == 9 and {
        "seed",
        "data.edge_drop",
        "task.test_hops",
        "model.mlp_ratio",
    } <= set(table)
    page = (runs / "compared" / "report.html").read_text()
    by_ratio = (
        pandas.read_csv(runs / "mlps" / "results.csv")
        .groupby("model.mlp_ratio")["accuracy/task"]
        .mean()
    )
    assert f"goes from {by_ratio[4]:.3f} to {by_ratio[0]:.3f}" in page and "over 3 seeds" in page
    assert all(
        (runs / "compared" / link).exists() for link in re.findall(r'<a href="([^"#]+)"', page)
    )
    graphmech.compare(runs / "base", runs / "on-trees", out=tmp_path)
    assert pandas.read_csv(tmp_path / "results.csv")["setting"].tolist() == [
        str(runs / "base"),
        str(runs / "on-trees"),
    ]


SWEEPER = """
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper


class TwoTries(Sweeper):
    def setup(self, *, hydra_context, task_function, config):
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments):
        for number, heads in enumerate((5, 2)):
            [returned] = self.launcher.launch([[*arguments, f"model.heads={heads}"]], number)
            print("objective", returned.return_value)


ConfigStore.instance().store("two_tries", {"_target_": f"{__name__}.TwoTries"}, "hydra/sweeper")
"""


@pytest.mark.slow
def test_a_sweeper_gets_each_jobs_validation_figure(tmp_path):
    (tmp_path / "hydra_plugins").mkdir()
    (tmp_path / "hydra_plugins" / "two_tries.py").write_text(SWEEPER)
    words = (
        "hydra/sweeper=two_tries",
        "objective=val/loss",
        "analysis.only=[accuracy]",
        "out=sweep",
    )
    done = command(
        "-m", *QUICK, *words, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    assert "1 of 2 jobs did not finish (0)" in done.stderr
    history = graphmech.load_run(shutil.move(tmp_path / "sweep" / "1", tmp_path / "run")).history
    last = history.query("metric == 'val/loss'")["value"].iloc[-1]
    assert re.findall(r"objective (\S+)\n", done.stdout) == ["nan", str(last)]
