"""An override acts, or it is refused.

Every key of the composed config is changed in turn, under each kind of graph source. It must then
change the examples, the weights or the figures, or be refused. A new key or a new file in conf/graph
is covered at once, or fails here until `OTHER_VALUES` gives it a second value.
"""

import json
import logging
from contextlib import suppress
from copy import deepcopy
from fnmatch import fnmatch
from functools import cache, cached_property
from pathlib import Path
from tempfile import mkdtemp

import networkx as nx
import pytest
import yaml

import graphmech
from graphmech import GraphmechError
from graphmech.config.settings import flattened
from graphmech.launch import job
from graphmech.launch.commands import DEMOS
from graphmech.launch.composing import Request, compose, with_implied_keys, with_overrides_recorded
from graphmech.launch.config_folders import conf_dir
from graphmech.launch.data_files import with_data_files
from graphmech.launch.evaluation_config import evaluation_config
from graphmech.launch.inheriting import inherit
from graphmech.launch.pipeline import Pipeline
from graphmech.launch.planning import plan_sweep
from graphmech.store import RunFolder, write_atomically
from graphmech.training.batches import BatchMaker
from graphmech.training.loggers import JobLog
from graphmech.training.trainer import Rank, training_environment
from tests.support import mostly_slow, setup_of

CHANGE_NO_RESULT = {
    "logger.*": "It says where the figures are sent.",
    "objective": "It names the figure that is handed to a sweeper.",
    "threads": "It sets the speed.",
    "data.workers": "It sets the speed.",
    "train.compile": "It sets the speed.",
    "trainer.accelerator": "It says where the job runs.",
    "trainer.enable_*": "It says what the terminal shows.",
    "*.checkpoint_every": "It says how much work an interruption can lose.",
    "model.context": "It is a limit, which refuses longer examples.",
}
"""These keys rightly change nothing."""

ONE_RIGHT_PATH = "Only one path is right, so a soft target is the hard one."
ONE_QUERY = "It is an upper limit, and each graph has one query."
CHANGE_NO_RESULT_HERE = {
    **{
        (name, "train.soft_targets"): ONE_RIGHT_PATH for name in ("tree", "fresh_tree", "path_star")
    },
    ("own kind with pairs", "train.soft_targets"): ONE_RIGHT_PATH,
    ("reachability", "train.soft_targets"): "Only one of yes and no is right.",
    ("own kind with pairs", "train.queries"): ONE_QUERY,
    ("own kind with pairs", "transcoder.queries"): ONE_QUERY,
    ("attributed*", "train.curriculum.until"): "0 asks for no curriculum, and the task has none.",
    ("substructure", "train.queries"): ONE_QUERY,
    ("substructure", "transcoder.queries"): ONE_QUERY,
    ("substructure", "task.shapes.[CQD]"): "It defines a pattern that task.patterns may choose.",
}
"""These are applied, and on such graphs come to the same thing."""

TESTED_AS_PARENTS = ("from_run", "init_from")
"""Their values are runs, which tests/test_origin.py makes."""

OTHER_VALUES = {
    "graph.kind": ["scale_free", "random"],
    "graph._target_": ["tests.test_own_graphs.LineFree"],
    "graph.directed": [False, True],
    "graph.density": [0.25],
    "graph.seed": [7],
    "graph.file": ["{files}/other.txt"],
    "graph.format": ["adjlist"],
    "graph.header": [True],
    "graph.delimiter": ["comma"],
    "graph.columns": [[2, 1]],
    "graph.comments": [False],
    "graph.skip_lines": [3],
    "graph.label": ["name"],
    "graph.attribute": ["colour"],
    "graph.spare": [0],
    "graph.chains": [0],
    "graph.parents": [1],
    "graph.look_ahead": [3],
    "data.max_nodes": [7],
    "data.fanout": [1],
    "data.edge_order": ["by_source", "shuffled"],
    "data.file_order": ["by_source"],
    "data.train_file": ["{files}/other.jsonl"],
    "data.test_file": ["{files}/other.jsonl"],
    "task._target_": ["graphmech.tasks.reversed_path.ReversedPathTask"],
    "task.hops": [[1, 2]],
    "task.test_hops": [[1, 2]],
    "task.ends": ["root_to_leaf"],
    "task.test_ends": ["root_to_leaf"],
    "task.scratchpad": ["backward"],
    "task.patterns": [["C"]],
    "task.shapes.*": [[["a", "b"], ["b", "c"]]],
    "format.prompt": ["<START> {query} EDGES {edges} GO"],
    "format.edge": ["{target} {source}"],
    "format.between_edges": [";"],
    "format.step": ["{source} {target}"],
    "format.between_steps": [";"],
    "format.end": ["STOP NOW"],
    "model.d_model": [16],
    "model.heads": [1],
    "model.rope_base": [10],
    "model.init": ["gpt2"],
    "model.positions": ["learned", "rope"],
    "model.activation": ["relu"],
    "model.norm": ["rms"],
    "model.norm_eps": [0.1],
    "model.thoughts": [2, 3],
    "train.curriculum.patience": [1, 2],
    "train.reward.difficulty": [[2, 2]],
    "train.reward.steps": [2, 3],
    "train.queries": [1],
    "train.curriculum.until": [0.0, 0.5],
    "train.curriculum.mastery": [0.8, None],
    "train.id_curriculum.start_ids": [14],
    "train.optimizer.kind": ["adamw", "muon"],
    "train.optimizer.betas": [[0.5, 0.6]],
    "train.optimizer.clip": [0.001],
    "*.decay_share": [1.0],
    "train.keep_every": [1],
    "transcoder.kind": ["cross_layer"],
    "transcoder.activation": ["topk", "relu"],
    "transcoder.objective": ["paper"],
    "transcoder.l1_ramp_share": [1.0],
    "transcoder.dead_after": [1],
    "transcoder.buffer_reuse": [1],
    "transcoder.queries": [1],
    "trainer.precision": ["bf16-mixed"],
    "trainer.log_every_n_steps": [1],
    "trace.*_threshold": [0.05],
    "analysis.expand": [0.01],
    "analysis.pairs": [60],
    "trace.max_features": [20],
    "trace.draw_cutoff": [0.9],
    "analysis.only": [["reliance"]],
    "analysis.edges_left": [5],
    "analysis.pictures": [True],
    "measurements.*": ["graphmech.measurements.answers.Answers"],
    "callbacks.*._target_": ["lightning.pytorch.callbacks.LearningRateMonitor"],
    "callbacks.*.measurement": ["reliance", "accuracy"],
    "callbacks.*.times": [1],
}
"""The first that differs from a key's value is tried. Other numbers and switches need no entry."""

SHOWN_WITH = {
    "transcoder.dead_after": ("transcoder.batch_tokens", 2),
    "train.queries": ("train.rows", 16),
    "train.soft_targets": ("train.rows", 64),
    "model.rope_base": ("model.d_model", 16),
    "train.curriculum.patience": ("train.steps", 30),
    "train.short_batches": ("train.steps", 12),
}
"""In so brief a training, only a tiny batch leaves a feature silent, and only a large one holds a tie.

A head of width 2 turns at the same speed under every base. Mastery is first tested at step 25,
and only some batches are short.
"""

TINY = (
    "model.d_model=8 model.layers=2 train.steps=3 train.rows=1 train.optimizer.warmup_steps=1 "
    "transcoder.steps=4 transcoder.features=32 transcoder.batch_tokens=128 transcoder.buffer_tokens=384 "
    "transcoder.warmup_steps=1 logger=csv callbacks=none trainer.enable_progress_bar=false "
    "trainer.limit_val_batches=0"
)
OWN_KIND = "graph.nodes=20 +graph._target_=tests.test_own_graphs."
SOURCES = {file.stem: f"graph={file.stem}" for file in sorted(conf_dir().glob("graph/*.yaml"))} | {
    "edge list": "graph.file={files}/edges.txt graph.comments=true",
    "graphml": "graph.file={files}/world.graphml",
    "own kind": f"{OWN_KIND}Dense graph.density=0.3",
    "own kind with pairs": f"{OWN_KIND}Line",
    "training file": "data.train_file={files}/examples.jsonl",
    "test file": "data.test_file={files}/examples.jsonl",
    "no edges": "format=no_edges graph.nodes=20 graph.density=0.15",
}
SWITCHES = {
    "mastery": "graph=fresh graph.nodes=20 train.curriculum.mastery=0.8",
    "mastery in a world": "train.curriculum.mastery=0.8",
    "no curriculum": "train.curriculum.until=0",
    "id curriculum": "graph=fresh graph.nodes=20 train.id_curriculum.until=0.9",
    "adamw": "train.optimizer.kind=adamw",
    "loops": "model.loops=3",
    "thoughts": "model.thoughts=5",
    "reward": "train.reward.steps=2 train.reward.prompts=2 train.reward.group=4",
    "attention only": "model.mlp_ratio=0 model.positions=learned",
    "topk": "transcoder=topk",
    "neurons": "transcoder=neurons",
    "attributed": "task=attributed",
    "attributed file": "task=attributed graph.file={files}/world.graphml graph.attribute=shape",
    "reachability": "task=reachability",
    "substructure": "task=substructure",
}
"""Settings that switch other keys on or off."""
SETTINGS = SOURCES | SWITCHES
QUICK_SOURCES = ("random", "fresh", "search", "edge list", "own kind with pairs", "training file")

OF_EXAMPLES = ("seed", "graph.*", "data.*", "task.*", "format.*", "train.*curriculum.*")
OF_WEIGHTS = ("model.*", "train.*", "transcoder.*", "trainer.precision")
"""Every other key is judged by the files of a whole job."""
BOOKKEEPING = ("asked", "must_act")


def matches(key, patterns):
    return any(fnmatch(key, pattern) for pattern in patterns)


def keys_of(config):
    keys = flattened({name: node for name, node in config.items() if name not in BOOKKEEPING})
    return [key for key in keys if not matches(key, [*CHANGE_NO_RESULT, *TESTED_AS_PARENTS])]


def other_value(key, value):
    for pattern, options in OTHER_VALUES.items():
        if fnmatch(key, pattern) and any(option != value for option in options):
            return next(option for option in options if option != value)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1
    if isinstance(value, float):
        return value / 2 if value else 0.5
    pytest.fail(f"give {key} a second value in OTHER_VALUES")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, seed in (("edges.txt", 0), ("other.txt", 1)):
        edges = nx.gnm_random_graph(14, 60, seed, directed=True).edges
        lines = [f"{u} {v} {(u + v) % 14}\n" for u, v in edges]
        lines.insert(30, "#3 5 8\n")  # a comment, or an edge from the node #3
        (folder / name).write_text("".join(lines))
    world = nx.gnm_random_graph(14, 60, 0, directed=True)
    for node, attributes in world.nodes.items():
        attributes.update(label=f"n{node}", name=f"m{13 - node}")
        attributes.update(shape="xy"[node % 2], colour="rgb"[node % 3])
    nx.write_graphml(world, folder / "world.graphml")
    for name, seed in (("examples.jsonl", 0), ("other.jsonl", 1)):
        setup = setup_of("graph=fresh", f"seed={seed}")
        prompts = [
            setup.task.vocab.decode(one.prompt) for one in setup.source.examples("train", 80)
        ]
        (folder / name).write_text("".join(json.dumps({"prompt": one}) + "\n" for one in prompts))
    return folder


class Trial:
    """One config, and what it gives. Each stage is worked out only if it is asked for."""

    def __init__(self, config, folder):
        self.config, self.folder = config, folder
        self.setup = job.checked_setup(with_data_files(config))

    def with_key(self, key, value):
        """As if `key=value` were typed too. Composing each config anew would take most of the time."""
        config = deepcopy(self.config)
        *sections, name = key.split(".")
        node = config
        for section in sections:
            node = node[section]
        node[name] = value
        asked = {f"{key}={json.dumps(value)}": [key]}
        if "_target_" in config["graph"]:
            asked |= {one: keys for one, keys in config["asked"].items() if "graph." in one}
        return Trial(with_implied_keys(with_overrides_recorded(config, asked)), self.folder)

    @cached_property
    def examples(self):
        setup = self.setup
        drawn = list(setup.source.examples("test", 12))
        levels_passed = range(1, len(BatchMaker.of(setup).levels))
        batches = BatchMaker.of(setup, levels_passed)
        for index in range(10):
            for row in batches.backbone_examples(index, 0, index / 10):
                drawn += row
        return [setup.task.vocab.decode(example.tokens) for example in drawn]

    @cached_property
    def _pipeline(self):
        folder = RunFolder(Path(mkdtemp(dir=self.folder)))
        return Pipeline(folder, self.setup, resumed=True)  # which skips the slow checks of size

    def _weights(self, stage):
        pipeline = self._pipeline
        with training_environment(1), JobLog(pipeline.folder, pipeline.settings) as log:
            pipeline.fit(stage, Rank(), log)
        return pipeline.folder.weights(stage).read_bytes()

    @cached_property
    def backbone(self):
        weights = self._weights("backbone")
        return weights, self._pipeline.folder.snapshot_steps()

    def transcoders_of(self, weights):
        write_atomically(self._pipeline.folder.weights("backbone"), weights)
        settings = self.setup.settings
        if settings.transcoder.kind == "neurons" or not settings.model.d_mlp:
            return None
        return self._weights("transcoder")


@pytest.fixture(scope="module")
def verdict(files, tmp_path_factory):
    """Says whether a key `acts`, is `refused` or is `silent` under one of the settings."""
    folder = tmp_path_factory.mktemp("trials")

    @cache
    def unchanged(setting):
        config = compose([*TINY.split(), *SETTINGS[setting].format(files=files).split()])
        return Trial(config | {"must_act": []}, folder)

    @cache
    def judge(setting, key):
        before = unchanged(setting)
        value = other_value(key, flattened(before.config)[key])
        if isinstance(value, str):
            value = value.replace("{files}", str(files))
        try:
            if key in SHOWN_WITH:
                before = before.with_key(*SHOWN_WITH[key])
            after = before.with_key(key, value)
        except GraphmechError:
            return "refused"
        if key.startswith("transcoder."):
            acts = transcoders(after, setting) != transcoders(before, setting)
        else:
            changes_examples = matches(key, OF_EXAMPLES) and after.examples != before.examples
            acts = changes_examples or after.backbone != before.backbone
        return "acts" if acts else "silent"

    @cache
    def transcoders(trial, setting):
        return trial.transcoders_of(unchanged(setting).backbone[0])

    judge.keys_under = lambda setting: keys_of(unchanged(setting).config)
    judge.unchanged = unchanged
    with pytest.MonkeyPatch.context() as patch:
        # So tiny a model earns none of the real reward, which would give no gradient.
        patch.setattr(
            "graphmech.training.reward.reward_of", lambda _, answered: answered.answer[0] % 2.0
        )
        yield judge


def silent_keys(verdict, setting, patterns, but=()):
    excused = [pattern for name, pattern in CHANGE_NO_RESULT_HERE if fnmatch(setting, name)]
    keys = [key for key in verdict.keys_under(setting) if matches(key, patterns)]
    keys = [key for key in keys if not matches(key, [*excused, *but, "graph.class_keys"])]
    return [key for key in keys if verdict(setting, key) == "silent"]


@pytest.mark.parametrize("setting", mostly_slow(SETTINGS, *QUICK_SOURCES))
def test_each_key_of_the_data_changes_the_examples_or_is_refused(setting, verdict):
    assert silent_keys(verdict, setting, OF_EXAMPLES) == []


@pytest.mark.parametrize("setting", mostly_slow(SETTINGS, "random"))
def test_each_key_of_training_changes_the_weights_or_is_refused(setting, verdict):
    assert silent_keys(verdict, setting, OF_WEIGHTS, but=OF_EXAMPLES) == []


def test_a_key_that_is_set_to_its_own_value_is_seen_to_change_nothing(verdict):
    """If two trainings of one config differed, every key would pass."""
    before = verdict.unchanged("random")
    again = before.with_key("seed", 0)
    weights, _ = before.backbone
    assert again.examples == before.examples and again.backbone == before.backbone
    assert again.transcoders_of(weights) == before.transcoders_of(weights)


@pytest.mark.slow
def test_no_key_passes_by_being_refused_everywhere(verdict):
    """Or a second value that is simply invalid would leave its key untested."""
    settings_with = {}
    for setting in SETTINGS:
        for key in verdict.keys_under(setting):
            if matches(key, [*OF_EXAMPLES, *OF_WEIGHTS]) and key != "graph.class_keys":
                settings_with.setdefault(key, []).append(setting)
    never_act = [
        key
        for key, settings in settings_with.items()
        if all(verdict(setting, key) == "refused" for setting in settings)
    ]
    # These say how to split a file's lines, so a wrong value leaves a file that cannot be read.
    assert never_act == ["graph.delimiter"]


def as_typed(key, value):
    return f"{key}={yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]}"


@pytest.mark.slow
@pytest.mark.parametrize("demo", DEMOS)
def test_each_key_of_an_evaluation_changes_its_examples_or_is_refused(demo, files):
    def examples(*overrides):
        config = evaluation_config(DEMOS[demo], overrides)
        setup = job.checked_setup(with_data_files(config))
        return [setup.task.vocab.decode(one.tokens) for one in setup.source.examples("test", 30)]

    stored, before = graphmech.load_demo(demo).config, examples()
    values, silent, acting = flattened(stored), [], []
    for key in keys_of(stored):
        if matches(key, [*OF_EXAMPLES, *OF_WEIGHTS]) and not key.startswith("trainer."):
            override = as_typed(key, other_value(key, values[key])).replace("{files}", str(files))
            with suppress(GraphmechError):
                (silent if examples(override) == before else acting).append(key)
    change_only_the_model = {"looped": ["model.loops"], "latent": ["model.thoughts"]}
    assert silent == change_only_the_model.get(demo, [])
    assert "data.edge_order" in acting


READ_BY = {
    "analysis.examples": "accuracy",
    "analysis.only": "accuracy",
    "analysis.pictures": "accuracy",
    "analysis.refit": "accuracy",
    "analysis.traces": "merging",
    "analysis.expand": "merging",
    "analysis.control_steps": "merging",
    "analysis.exact_traces": "circuits",
    "analysis.pairs": "mechanism",
    "analysis.edges_left": "mechanism",
    "analysis.program_examples": "program",
    "analysis.causal_examples": "reliance",
    "analysis.card_examples": "cards",
    "analysis.shown_traces": "examples",
    "trace.draw_cutoff": "examples",
    "trace.*": "circuits",
    "trainer.*": "accuracy",
    "callbacks.*.own.*": "accuracy",
}
"""The measurement that a whole job takes to show a key's effect, where the key does not name one."""
UNPRUNED = ["trace.node_threshold=1.0", "trace.edge_threshold=1.0"]
SHOWN_IN_A_JOB_WITH = {
    "trace.draw_cutoff": ["analysis.pictures=true"],
    "trace.node_threshold": UNPRUNED,
    "trace.edge_threshold": UNPRUNED,
    "analysis.expand": ["transcoder.kind=neurons"],  # barely trained features merge no edge
}
JUDGED_ELSEWHERE = ("trainer.devices",)
"""tests/test_stops.py trains on two devices."""
RESULT_FILES = (
    "metrics.json",
    "history.csv",
    "cards.json",
    "tables/*",
    "figures/*",
    "traces/**/*.*",
)
BRIEF = (
    "train.steps=4 train.optimizer.lr=1e-5 train.optimizer.muon_lr=1e-5 transcoder.steps=4 "
    "transcoder.features=16 transcoder.batch_tokens=64 transcoder.buffer_tokens=256 logger=csv "
    "analysis.examples=30 analysis.traces=2 analysis.exact_traces=1 analysis.control_steps=1 "
    "analysis.pairs=12 analysis.program_examples=6 analysis.causal_examples=3 analysis.card_examples=2 "
    "analysis.shown_traces=1 analysis.pictures=false trainer.enable_progress_bar=false"
)


@cache
def keys_of_whole_jobs():
    others = [*OF_EXAMPLES, *OF_WEIGHTS, *JUDGED_ELSEWHERE]
    return [key for key in keys_of(compose([])) if not matches(key, others)]


def measurement_that_reads(key):
    for pattern, measurement in READ_BY.items():
        if fnmatch(key, pattern):
            return measurement
    group, *names = key.split(".")
    assert group in ("measurements", "callbacks"), f"say in READ_BY which measurement reads {key}"
    return names[-2]


def test_every_other_key_has_a_second_value_and_a_measurement_to_show_it():
    config = compose([])
    defaults = flattened(config)
    for key in keys_of_whole_jobs():
        assert other_value(key, defaults[key]) != defaults[key]
        assert measurement_that_reads(key) in config["measurements"]


def test_each_key_that_is_excused_exists():
    keys = flattened(compose([]))
    for pattern in CHANGE_NO_RESULT:
        assert any(fnmatch(key, pattern) for key in keys), pattern


@pytest.fixture(scope="module")
def whole_job(tmp_path_factory):
    """Gives a job's config and results. It starts from the demo, since most figures need right answers."""

    @cache
    def run(source, measurement, *changed):
        words = [f"init_from={DEMOS['default']}", source, *BRIEF.split()]
        for key in keys_of_whole_jobs():
            if fnmatch(key, f"callbacks.*.{measurement}.examples"):
                words.append(f"{key}=3")
        config = compose([*words, f"analysis.only=[{measurement}]", *changed])
        config["must_act"] = [word.partition("=")[0] for word in changed]
        folder = tmp_path_factory.mktemp("job") / "run"  # pages show the folder's name
        job.run_new(*job.prepare(RunFolder(folder), config))
        files = [file for pattern in RESULT_FILES for file in folder.glob(pattern)]
        return config, {str(file.relative_to(folder)): file.read_bytes() for file in files}

    return run


@pytest.mark.slow
@pytest.mark.parametrize("key", keys_of_whole_jobs())
@pytest.mark.parametrize("source", ["graph.directed=null", "graph=fresh"], ids=["world", "fresh"])
def test_each_other_key_changes_the_figures_or_is_refused(source, key, whole_job):
    shared = [source, measurement_that_reads(key), *SHOWN_IN_A_JOB_WITH.get(key, ())]
    config, before = whole_job(*shared)
    override = as_typed(key, other_value(key, flattened(config)[key]))
    try:
        _, after = whole_job(*shared, override)
    except GraphmechError:
        assert matches(key, ["callbacks.*", "measurements.*", "analysis.refit"])
    else:
        assert after != before


@pytest.mark.slow
@pytest.mark.parametrize("measurement", ["accuracy", "examples"])
def test_a_whole_job_gives_the_same_files_twice(measurement, whole_job):
    """Or every key would pass."""
    _, first = whole_job("graph.directed=null", measurement)
    _, second = whole_job("graph.directed=null", measurement, "seed=0")
    assert first == second


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("graph=search task.hops=[3,5]", "set graph.look_ahead"),
        ("graph=search recipe=tested_queries", "recipe=tested_queries would have no effect"),
        ("graph=search data.edge_drop=0.3", "would cut the arms"),
        ("experiment=search train.curriculum.until=0 train.curriculum.mastery=0.5", "switches the"),
        ("data.train_file={files}/examples.jsonl train.curriculum.until=0", "hold their own"),
        ("transcoder.k=4", "set transcoder=topk"),
        (
            "measurements.accuracy._target_=graphmech.measurements.answers.Answers",
            "give Answers a name of its own",
        ),
    ],
)
def test_a_typed_key_that_cannot_act_is_refused_before_training(overrides, words, files, tmp_path):
    with pytest.raises(GraphmechError, match=words):
        graphmech.run_job(*overrides.format(files=files).split(), f"out={tmp_path / 'run'}")
    assert not list(tmp_path.iterdir())


def test_a_recipe_that_acts_in_part_names_its_other_keys(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("graphmech"), "propagate", True)
    assert setup_of("graph=search", "recipe=tested_reversed").task.writes_backward
    assert set(caplog.messages) == {
        "These keys of recipe=tested_reversed have no effect here: task.hops, task.ends"
    }


@pytest.mark.parametrize(
    "start", ["experiment=search_looped", f"init_from={DEMOS['looped']}"], ids=["new", "continued"]
)
def test_until_0_switches_off_a_curriculum_by_mastery(start):
    def first_level(*overrides):
        setup = job.checked_setup(inherit(compose([start, *overrides])))
        return BatchMaker.of(setup).level(0, 0.0)

    assert first_level() == (5, 7)
    assert first_level("train.curriculum.until=0") == (28, None)


def test_in_a_sweep_a_key_must_act_in_some_job(tmp_path):
    def setups(kinds):
        words = [f"train.optimizer.kind={kinds}", "train.optimizer.muon_lr=0.02", "seed=0,1"]
        sweep = plan_sweep(Request([*words, f"out={mkdtemp(dir=tmp_path)}"], True))
        return [job.checked_setup(planned.config) for planned in sweep.plan()]

    assert len(setups("muon,adamw")) == 4
    with pytest.raises(GraphmechError, match="only Muon uses it"):
        setups("adamw")


def test_a_job_that_an_earlier_release_planned_is_not_refused():
    config = compose(["graph=search", "task.hops=[3,5]"])
    del config["must_act"]
    assert job.checked_setup(config).source.examples("test", 1)


def test_the_authors_recipe_clips_as_their_code_does():
    assert compose(["recipe=authors"])["train"]["optimizer"]["clip"] == 1.0
