"""The type and range of every config key. Their values and meanings stand in `conf/`.

The sections come first, then `Settings`, which holds them all, and last `validate`, which turns a
config into settings, or into one line that says what is wrong with it.

A key that is added later needs a default here, so that older run folders and configs still open.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Discriminator, Field, Tag, ValidationError, model_validator

from graphmech.config.format import FormatSettings
from graphmech.config.graph import GraphSettings
from graphmech.config.origin import Origin, Seed, implied_origin
from graphmech.config.section import (
    Choice,
    Count,
    CountOrZero,
    NonNegative,
    Positive,
    Section,
    Share,
    ShareAboveZero,
    ShareBelowOne,
)
from graphmech.errors import GraphmechError, suggestion

MAX_PROMPT_TOKENS = 2048
MIN_ROUNDS_IN_SHORT_BATCH = 3
"""A batch of `train.short_batches` keeps at least this many loops or thoughts."""
MAX_PARAMETERS = 1_000_000_000
MAX_DEPTH = 64
"""The most layers in a forward pass, with loops unrolled."""
MAX_THOUGHTS = 64
MAX_CASES = 500_000
"""The most examples, pairs or traces in one measurement."""

Config = dict[str, Any]
"""A resolved config as plain containers."""
Stage = Literal["backbone", "transcoder"]
"""What is being trained: the GPT itself, or the transcoders that explain its MLPs."""
Target = dict[str, Any]
"""A class under `_target_`, and its arguments."""


class DataSettings(Section):
    """`data.*`: how each example's graph is sampled and listed, or which files hold the examples."""

    max_nodes: Annotated[int, Field(ge=2, le=200)]
    edge_drop: ShareBelowOne
    fanout: Count = 5
    edge_order: Literal["shuffled", "by_source"] = "shuffled"
    file_order: Literal["shuffled", "by_source"] | None = None
    truncate: Share = 0.0
    workers: CountOrZero | None = None
    train_file: str | None = None
    test_file: str | None = None


class ModelSettings(Section):
    """`model.*`: the architecture of the GPT.

    A looped model runs its first block once, and then all the others `loops` times. A thought is an
    extra position before the answer, whose input is the model's own last hidden state.
    """

    d_model: Count
    layers: Annotated[int, Field(ge=1, le=MAX_DEPTH)]
    heads: Count
    rope_base: Annotated[int | float, Field(ge=2)] = 10_000
    init: Literal["torch", "gpt2", "nearby"] = "torch"
    mlp_ratio: NonNegative = 4
    positions: Literal["rope", "learned", "none"] = "rope"
    tied: bool = False
    fixed_embeddings: bool = False
    context: Annotated[int, Field(ge=2, le=MAX_PROMPT_TOKENS)] = MAX_PROMPT_TOKENS
    activation: Literal["gelu", "gelu_tanh", "relu", "silu"] = "gelu"
    gated: bool = False
    norm: Literal["layer", "rms", "none"] = "layer"
    norm_eps: Positive = 1e-5
    loops: Count = 1
    stream_norm: bool = False
    thoughts: Annotated[int, Field(ge=0, le=MAX_THOUGHTS)] | None = None
    """The number of thoughts. With None the vocabulary has no token for them, and with 0 it has one."""
    pause: bool = False
    """Whether each thought's input is a learned pause token in place of the hidden state."""

    @property
    def feeds_back(self) -> bool:
        """Returns whether each thought's input is the model's last hidden state, and not a pause token."""
        return self.thoughts is not None and not self.pause

    @property
    def has_rounds(self) -> bool:
        """Returns whether the model repeats its computation, by loops or by latent thoughts."""
        # `feeds_back` holds with `thoughts=0` too, as when such a model is measured without thoughts.
        has_latent_thoughts = self.feeds_back and self.thoughts != 0
        return self.loops > 1 or has_latent_thoughts

    @property
    def depth(self) -> int:
        """Returns the number of layers with loops unrolled. Every analysis counts layers in this way."""
        return 1 + (self.layers - 1) * self.loops

    def block_at(self, depth: int) -> int:
        """Returns the block that runs at a depth. With 3 layers and 2 loops, they are 0, 1, 2, 1, 2."""
        if depth == 0:
            return 0
        return 1 + (depth - 1) % (self.layers - 1)

    def loop_at(self, depth: int) -> int:
        """Returns the loop that a depth is in. With 3 layers and 2 loops, they are 0, 1, 1, 2, 2."""
        if depth == 0:
            return 0
        return 1 + (depth - 1) // (self.layers - 1)

    @property
    def d_mlp(self) -> int:
        # Rounding first keeps a float error, as in 1.1 * 50 = 55.00000000000001, from adding a neuron.
        return math.ceil(round(self.mlp_ratio * self.d_model, 6))

    @model_validator(mode="after")
    def _check_heads_divide_width(self) -> Self:
        if self.positions == "rope" and self.d_model % (2 * self.heads):
            raise ValueError(
                f"model.d_model={self.d_model} does not split into model.heads={self.heads} heads "
                f"of even width, which rotary positions need; use a multiple of {2 * self.heads}"
            )
        if self.d_model % self.heads:
            raise ValueError(
                f"model.d_model={self.d_model} does not split into model.heads={self.heads} "
                f"heads; use a multiple of {self.heads}"
            )
        return self

    @model_validator(mode="after")
    def _check_pause_and_loops(self) -> Self:
        if self.pause and self.thoughts is None:
            raise ValueError(
                "model.pause puts pause tokens in place of thoughts; set model.thoughts"
            )
        if self.loops > 1 and self.layers == 1:
            raise ValueError("model.loops repeats all layers but the first; set model.layers=2")
        return self

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.depth > MAX_DEPTH:
            raise ValueError(
                f"the pass would be {self.depth} layers deep and the limit is {MAX_DEPTH}; "
                "lower model.loops or model.layers"
            )
        attention_parameters = 4 * self.d_model**2
        mlp_matrices = 3 if self.gated else 2
        mlp_parameters = mlp_matrices * self.d_model * self.d_mlp
        if self.layers * (attention_parameters + mlp_parameters) > MAX_PARAMETERS:
            raise ValueError(
                f"the model would pass {MAX_PARAMETERS:,} parameters; "
                "lower model.d_model, model.mlp_ratio or model.layers"
            )
        return self


class CurriculumSettings(Section):
    """`train.curriculum.*`: graphs start small, and grow during training."""

    start_nodes: Annotated[int, Field(ge=2)]
    until: Share
    mastery: Annotated[float, Field(gt=0, lt=1)] | None = None
    patience: Count | None = None


class IdCurriculumSettings(Section):
    """`train.id_curriculum.*`: nodes are at first relabelled into a small pool of ids, which grows."""

    until: Share
    start_ids: Count


class OptimizerSettings(Section):
    """`train.optimizer.*`: the optimizer and its learning-rate schedule."""

    kind: Literal["muon", "adamw"]
    lr: Positive
    betas: tuple[ShareBelowOne, ShareBelowOne]
    muon_lr: Positive
    momentum: ShareBelowOne
    weight_decay: NonNegative
    warmup_steps: CountOrZero
    decay_share: Share
    clip: Positive | None


class RewardSettings(Section):
    """`train.reward.*`: reinforcement learning, which compares a group of answers to each prompt."""

    steps: CountOrZero = 0
    group: Annotated[int, Field(le=1024)] = 8
    prompts: Annotated[int, Field(ge=1, le=4096)] = 12
    lr_share: Positive = 0.15
    difficulty: tuple[CountOrZero, CountOrZero] | None = None

    @model_validator(mode="after")
    def _check_can_learn(self) -> Self:
        if self.group < 2:
            raise ValueError(
                f"train.reward.group={self.group} leaves an answer with none to be compared with, so "
                "there is no gradient; use 2 or more"
            )
        if self.difficulty and self.difficulty[0] > self.difficulty[1]:
            raise ValueError("train.reward.difficulty holds nothing; write [least,most]")
        return self


class TrainSettings(Section):
    """`train.*`: how the GPT is trained."""

    steps: CountOrZero
    rows: Count
    queries: Count
    prompt_weight: NonNegative
    soft_targets: bool
    hints: bool = False
    thought_gradient: Share = 1.0
    short_batches: ShareBelowOne = 0.0
    future_tokens: Annotated[int, Field(ge=0, le=16)] = 0
    curriculum: CurriculumSettings
    id_curriculum: IdCurriculumSettings
    optimizer: OptimizerSettings
    compile: bool
    keep_every: Count | None = None
    checkpoint_every: Count
    reward: RewardSettings = RewardSettings()

    @property
    def all_steps(self) -> int:
        """Returns the supervised steps plus the steps of reinforcement learning that follow them."""
        return self.steps + self.reward.steps

    @model_validator(mode="after")
    def _check_has_a_step(self) -> Self:
        if not self.all_steps:
            raise ValueError(
                "train.steps=0 leaves nothing to train; raise it, or set train.reward.steps"
            )
        return self


class MlpNeurons(Choice):
    """`transcoder=neurons`: no transcoder is trained, and the MLPs' own neurons are the features."""

    group = "transcoder"

    kind: Literal["neurons"]


class TranscoderSettings(Choice):
    """`transcoder.*`: the sparse models that stand in for the MLPs, and how they are trained."""

    group = "transcoder"

    kind: Literal["per_layer", "cross_layer"]
    features: Count
    activation: Literal["relu", "topk"]
    k: Count
    objective: Literal["scaled", "paper"]
    l1: NonNegative
    l1_ramp_share: Share
    dead_after: Count | None
    steps: Count
    lr: Positive
    warmup_steps: CountOrZero
    decay_share: Share
    batch_tokens: Count
    buffer_tokens: Count
    buffer_reuse: Count
    queries: Count
    checkpoint_every: Count

    @property
    def all_steps(self) -> int:
        """Returns `steps`, under the name that `TrainSettings` has too, so that either stage fits."""
        return self.steps

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.activation == "topk" and self.k > self.features:
            raise ValueError(f"transcoder.k={self.k} exceeds transcoder.features; lower it")
        if self.batch_tokens > self.buffer_tokens:
            raise ValueError("transcoder.batch_tokens exceeds transcoder.buffer_tokens; lower it")
        return self


class TraceSettings(Section):
    """`trace.*`: how an attribution graph is limited, pruned and drawn."""

    node_threshold: Share
    edge_threshold: Share
    draw_cutoff: Share
    max_features: Count


class AnalysisSettings(Section):
    """`analysis.*`: which measurements run after training, and on how many cases."""

    examples: Count
    traces: Count
    expand: ShareAboveZero
    exact_traces: Count
    control_steps: CountOrZero
    causal_examples: Count
    card_examples: Annotated[int, Field(ge=2)]
    shown_traces: Count
    pairs: Count = 232
    edges_left: Annotated[int, Field(ge=2)] | None = None
    program_examples: Annotated[int, Field(ge=2, le=20_000)] = 300
    refit: bool = False
    only: tuple[str, ...] | None = None
    pictures: bool | None = None


class CsvLogging(Section, extra="ignore"):
    """`logger=csv`: curves go only to the run folder. Another logger's keys are ignored."""

    kind: Literal["csv"]


class WandbLogging(Section):
    """`logger=wandb`: curves also go to Weights & Biases."""

    kind: Literal["wandb"]
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    tags: tuple[str, ...] = ()
    mode: Literal["auto", "online", "offline"] = "auto"


def _logger_kind(section: Any) -> Any:
    """Returns the tag of the type to validate the `logger` section as."""
    keys = dict(section) if isinstance(section, dict | Section) else {}
    return "target" if "_target_" in keys else keys.get("kind")


LoggerSettings = Annotated[
    Annotated[WandbLogging, Tag("wandb")]
    | Annotated[CsvLogging, Tag("csv")]
    | Annotated[Target, Tag("target")],
    Discriminator(_logger_kind),
]


class Evaluation(Section):
    """`evaluates.*`: the arguments of the `graphmech evaluate` command that made this run."""

    run: str
    step: CountOrZero | None
    prompts: str | None
    overrides: tuple[str, ...]


class Settings(Section):
    """The settings of a whole job."""

    seed: Seed
    from_run: str | None
    init_from: str | None = None
    evaluates: Evaluation | None = None
    origin: Origin
    asked: dict[str, tuple[str, ...]] | None = None
    """Maps each override that the user typed, such as `graph=tree`, to the keys that it sets."""
    must_act: tuple[str, ...] = ()
    """Keys that the user typed. The job is refused if one of them would have no effect."""
    objective: str = "accuracy/task"
    threads: Count | None
    graph: GraphSettings
    task: Target
    format: FormatSettings = FormatSettings()
    data: DataSettings
    model: ModelSettings
    train: TrainSettings
    transcoder: Annotated[TranscoderSettings | MlpNeurons, Field(discriminator="kind")]
    trace: TraceSettings
    analysis: AnalysisSettings
    measurements: dict[str, Target | None] | None = None
    """A measurement set to None is switched off. Run folders in format 1 name none, and took all."""
    logger: LoggerSettings
    callbacks: dict[Stage, dict[str, Target | None]]
    trainer: dict[str, Any]
    """The arguments of Lightning's Trainer."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_origin(cls, config: Config) -> Config:
        # Old run folders have `untrained_seed`, which `origin` has replaced.
        current_keys = {key: value for key, value in config.items() if key != "untrained_seed"}
        return {"origin": implied_origin(config)} | current_keys

    @model_validator(mode="after")
    def _check_measurements(self) -> Self:
        available = self._available_measurements()
        for name in self.analysis.only or ():
            if name not in available:
                advice = suggestion(name, available) or f"choose from {', '.join(available)}"
                raise ValueError(f"analysis.only names {name}, which is no measurement; {advice}")
        if self.measurements is not None and not self.chosen_measurements:
            raise ValueError("there is nothing to measure; name a measurement in analysis.only")
        return self

    def _available_measurements(self) -> dict[str, Target]:
        measurements = self.measurements or {}
        return {name: target for name, target in measurements.items() if target}

    @property
    def chosen_measurements(self) -> dict[str, Target]:
        """Returns the measurements that are switched on, and that `analysis.only` does not leave out."""
        available = self._available_measurements()
        if self.analysis.only is None:
            return available
        return {name: target for name, target in available.items() if name in self.analysis.only}


_SECTIONS_WITH_KINDS = ("graph", "transcoder", "logger")
SectionT = TypeVar("SectionT", bound=Section)


def flattened(node: Config, prefix: str = "") -> Config:
    """Returns a nested config with dotted keys: `{"a": {"b": 1}}` gives `{"a.b": 1}`."""
    flat: Config = {}
    for key, value in node.items():
        dotted_key = f"{prefix}{key}"
        if isinstance(value, dict):
            flat |= flattened(value, f"{dotted_key}.")
        else:
            flat[dotted_key] = value
    return flat


def validate(config: Config) -> Settings:
    """Returns the settings of a whole job, or raises one line about the config's first fault."""
    return validate_section(Settings, "", config)


def validate_section(section: type[SectionT], name: str, config: Config) -> SectionT:
    """Returns one section's settings, or raises as `validate` does. `name` is its key, such as `graph`."""
    try:
        return section.model_validate(config)
    except ValidationError as error:
        message = _describe_fault(error.errors()[0], name)
    raise GraphmechError(message)


def _describe_fault(fault: Mapping[str, Any], section_name: str) -> str:
    """Returns one of pydantic's errors in our words, with the key as a user would type it."""
    parts = [part for part in fault["loc"] if isinstance(part, str)]  # without positions in lists
    if parts and parts[0] in _SECTIONS_WITH_KINDS:
        del parts[1:2]  # pydantic puts the chosen kind in the path, as in `graph.random.nodes`
    key = ".".join([section_name, *parts]).lstrip(".")
    match fault["type"]:
        case "value_error":  # one of our own checks, whose message is complete
            return fault["msg"].removeprefix("Value error, ")
        case "extra_forbidden":
            return f"unknown config key {key}; `graphmech --cfg job` lists the keys"
        case "missing":
            return f"the config lacks {key}; set it"
        case "union_tag_invalid":
            kinds = fault["ctx"]["expected_tags"]
            return f"{key}.kind={fault['ctx']['tag']} is not allowed; use one of {kinds}"
        case _:
            requirement = fault["msg"].replace("Input", "it")
            return f"{key}={fault['input']} is not allowed; {requirement}"
