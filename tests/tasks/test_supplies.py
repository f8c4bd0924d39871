"""However examples are supplied, none that is measured is trained on, and no override is idle."""

import json
import random
from functools import cache

import networkx as nx
import pytest
import yaml

import graphmech
from graphmech import GraphmechError
from graphmech.config.settings import flattened
from graphmech.launch.composing import compose
from graphmech.launch.data_files import with_data_files
from graphmech.launch.job import checked_setup
from graphmech.training.batches import BatchMaker
from tests.support import BACKBONE_ONLY, ROOT

SMALL = ("graph.nodes=7", "data.max_nodes=4", "data.edge_drop=0.3")
"""So few distinct graphs that any leak is met."""


@cache
def setup_with(*overrides):
    return checked_setup(with_data_files(compose(overrides)))


def what_is_asked(example):
    return frozenset(example.graph.edges) or example.query


def trained_on(setup, steps=40):
    batches = BatchMaker(setup.source, setup.settings.train)
    rows = (row for n in range(steps) for row in batches.backbone_examples(n, 0, n / steps))
    return [example for row in rows for example in row]


def write(file, setup, count, seed):
    """Examples of every split, as a file from elsewhere would have them."""
    examples = [
        one for split in ("train", "val", "test") for one in setup.source.examples(split, 150)
    ]
    chosen = random.Random(seed).choices(examples, k=count)
    file.write_text("".join(f"{setup.task.vocab.decode(one.tokens)}\n" for one in chosen))
    return file


@pytest.mark.parametrize("keys", [(), ("test_file",), ("train_file",), ("train_file", "test_file")])
@pytest.mark.parametrize("kind", ["path", "attributed", "no_edges", "relabelled"])
def test_nothing_that_is_measured_is_trained_on(kind, keys, tmp_path):
    shape = nx.gnp_random_graph(12, 0.5, 0, directed=True)
    nx.set_node_attributes(shape, {node: "ABC"[node % 3] for node in shape}, "letter")
    nx.write_gml(shape, world := tmp_path / "world.gml")
    named = "train_file" in keys
    sampled, always = {
        "path": (SMALL, ()),
        "attributed": (("data.max_nodes=4",), ("task=attributed", f"graph.file={world}")),
        "no_edges": ((), ("format=no_edges", f"graph.file={world}")),
        "relabelled": (
            (*SMALL, "train.id_curriculum.until=1", "train.id_curriculum.start_ids=4"),
            (),
        ),
    }[kind]
    origin = setup_with(*always, *sampled)
    files = [f"data.{key}={write(tmp_path / key, origin, 300, key)}" for key in keys]
    setup = setup_with(*always, *sampled * (not named), *files)
    measured = [one for split in ("val", "test") for one in setup.source.examples(split, 300)]
    assert len(measured) > 10
    assert {*map(what_is_asked, trained_on(setup))}.isdisjoint(map(what_is_asked, measured))


@pytest.mark.parametrize("way", ["data.test_file", "prompts"])
def test_a_later_run_does_not_measure_what_its_model_was_trained_on(way, tmp_path):
    short = ("train.steps=5", "callbacks=none")
    run = graphmech.run_job(*BACKBONE_ONLY, *SMALL, *short, f"out={tmp_path / 'run'}")
    seen, file = trained_on(run.setup, 5), write(tmp_path / "file", run.setup, 60, 0)
    file.write_text(
        file.read_text() + "".join(f"{run.task.vocab.decode(one.prompt)}\n" for one in seen)
    )
    if way == "prompts":
        later = graphmech.evaluate(run, prompts=file, out=tmp_path / "later")
    else:
        later = graphmech.evaluate(
            run, f"{way}={file}", "analysis.examples=500", out=tmp_path / "later"
        )
    graded = (later.path / "tables" / "answers.csv").read_text().splitlines()[1:]
    graded = {row.split(",")[0] for row in graded if row.split(",")[2]}
    assert graded and graded.isdisjoint(run.task.vocab.decode(one.prompt) for one in seen)


OTHER_VALUES = {
    "data": dict(max_nodes=7, edge_drop=0.4, fanout=1, edge_order="by_source", truncate=0.9),
    "graph": dict(kind="fresh", nodes=12, density=0.6, directed="false", seed=5),
    "task": dict(hops="[3,4]", test_hops="[3,4]", ends="root_to_leaf", test_ends="root_to_leaf"),
}
OTHER_VALUES["data"] |= dict(file_order="by_source")
OTHER_VALUES["graph"] |= dict(format="matrix", header="true", delimiter="comma", columns="[1,2]")
OTHER_VALUES["graph"] |= dict(comments="true", skip_lines=1, label="name", attribute="colour")
OVERRIDES = [f"{key}={value}" for key, value in flattened(OTHER_VALUES).items()]
SUPPLY_OR_SPEED = {
    "graph.file",
    "data.train_file",
    "data.test_file",
    "data.workers",
    "task._target_",
    "task.scratchpad",  # it changes the tokens, and has tests of its own
}


def test_every_key_of_the_data_is_tried():
    config = yaml.safe_load((ROOT / "conf" / "config.yaml").read_text()) | {
        "task": compose([])["task"]
    }
    keys = flattened({group: config[group] for group in OTHER_VALUES})
    assert keys.keys() - SUPPLY_OR_SPEED == flattened(OTHER_VALUES).keys()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data") / "examples", setup_with(), 100, 0)


@pytest.mark.parametrize("supply", ["sampled", "train_file", "test_file"])
def test_an_override_changes_the_examples_or_is_refused(supply, file):
    def examples(*more):
        setup = setup_with(*[f"data.{supply}={file}"] * (supply != "sampled"), *more)
        drawn = [*trained_on(setup, 2), *setup.source.examples("test", 5)]
        return [(setup.task.vocab.decode(one.tokens), one.graph.directed) for one in drawn]

    for override in OVERRIDES:
        try:
            assert examples(override) != examples(), override
        except GraphmechError as error:
            assert override.partition("=")[0] in str(error)


def test_beside_prompts_only_the_world_may_change(unbroken, tmp_path):
    """It is what Exist and the solvers are judged by."""
    (prompts := tmp_path / "prompts").write_text(json.dumps(unbroken.prompts(5)))
    for override in OVERRIDES:
        out = tmp_path / override.partition("=")[0]
        try:
            later = graphmech.evaluate(
                unbroken, override, "analysis.pictures=false", prompts=prompts, out=out
            )
        except GraphmechError:
            assert not out.exists()
        else:
            assert later.world.graph != unbroken.world.graph, override
