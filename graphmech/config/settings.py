"""The type and range of every config key. Their values and meanings stand in `conf/`.

A key that is added later needs a default here, so that older run folders and configs still open.
"""

import math
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Discriminator, Field, Tag, ValidationError, model_validator

from graphmech.config.format import FormatSettings
from graphmech.config.graph import GraphSettings
from graphmech.config.origin import Origin, Seed, implied_origin
from graphmech.config.section import Choice, Count, CountOrZero, Section, Share, ShareAboveZero
from graphmech.errors import GraphmechError, suggestion

MAX_PROMPT_TOKENS = 2048
MAX_PARAMETERS, MAX_DEPTH = 1_000_000_000, 64
MAX_THOUGHTS = 64
MAX_CASES = 500_000
"""Of examples, pairs or traces in one measurement."""

ShareBelowOne = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Config = dict[str, Any]
"""A resolved config as plain containers."""
Stage = Literal["backbone", "transcoder"]
Target = dict[str, Any]
"""A class under `_target_`, and its arguments."""


class DataSettings(Section):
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
    """None is a model that has no token for a thought. With 0 it has one, and is given none."""
    pause: bool = False

    @property
    def feeds_back(self) -> bool:
        """Whether each thought's input is the model's own last state, and not a learned pause token."""
        return self.thoughts is not None and not self.pause

    @property
    def has_rounds(self) -> bool:
        """Whether it can search in rounds, by loops or by latent thoughts."""
        return self.loops > 1 or (self.feeds_back and self.thoughts != 0)

    @property
    def depth(self) -> int:
        """The layers of the unrolled pass, which are what every instrument calls layers."""
        return 1 + (self.layers - 1) * self.loops

    def block_at(self, depth: int) -> int:
        """With 3 layers and 2 loops, the pass runs the blocks 0, 1, 2, 1, 2."""
        return depth and 1 + (depth - 1) % (self.layers - 1)

    def loop_at(self, depth: int) -> int:
        """With 3 layers, the depths 1 and 2 are loop 1, and 3 and 4 are loop 2."""
        return depth and 1 + (depth - 1) // (self.layers - 1)

    @property
    def d_mlp(self) -> int:
        return math.ceil(round(self.mlp_ratio * self.d_model, 6))

    @model_validator(mode="after")
    def _fits(self) -> Self:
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
        if self.pause and self.thoughts is None:
            raise ValueError(
                "model.pause puts pause tokens in place of thoughts; set model.thoughts"
            )
        if self.loops > 1 and self.layers == 1:
            raise ValueError("model.loops repeats all layers but the first; set model.layers=2")
        if self.depth > MAX_DEPTH:
            raise ValueError(
                f"the pass would be {self.depth} layers deep and the limit is {MAX_DEPTH}; "
                "lower model.loops or model.layers"
            )
        if self.layers * self.d_model * (4 * self.d_model + 2 * self.d_mlp) > MAX_PARAMETERS:
            raise ValueError(
                f"the model would pass {MAX_PARAMETERS:,} parameters; "
                "lower model.d_model, model.mlp_ratio or model.layers"
            )
        return self


class CurriculumSettings(Section):
    start_nodes: Annotated[int, Field(ge=2)]
    until: Share
    mastery: Annotated[float, Field(gt=0, lt=1)] | None = None
    patience: Count | None = None


class IdCurriculumSettings(Section):
    until: Share
    start_ids: Count


class OptimizerSettings(Section):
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
    steps: CountOrZero = 0
    group: Annotated[int, Field(le=1024)] = 8
    prompts: Annotated[int, Field(ge=1, le=4096)] = 12
    lr_share: Positive = 0.15
    difficulty: tuple[CountOrZero, CountOrZero] | None = None

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        if self.group < 2:
            raise ValueError(
                f"train.reward.group={self.group} leaves an answer with none to be compared with, so "
                "there is no gradient; use 2 or more"
            )
        if self.difficulty and self.difficulty[0] > self.difficulty[1]:
            raise ValueError("train.reward.difficulty holds nothing; write [least,most]")
        return self


class TrainSettings(Section):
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
        """The steps of reward come after the others, and are counted on from them."""
        return self.steps + self.reward.steps

    @model_validator(mode="after")
    def _has_a_step(self) -> Self:
        if not self.all_steps:
            raise ValueError(
                "train.steps=0 leaves nothing to train; raise it, or set train.reward.steps"
            )
        return self


class OwnNeurons(Choice):
    """No transcoder is trained: the MLPs' own neurons are the features."""

    group = "transcoder"

    kind: Literal["neurons"]


class TranscoderSettings(Choice):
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
        return self.steps

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.activation == "topk" and self.k > self.features:
            raise ValueError(f"transcoder.k={self.k} exceeds transcoder.features; lower it")
        if self.batch_tokens > self.buffer_tokens:
            raise ValueError("transcoder.batch_tokens exceeds transcoder.buffer_tokens; lower it")
        return self


class TraceSettings(Section):
    node_threshold: Share
    edge_threshold: Share
    draw_cutoff: Share
    max_features: Count


class AnalysisSettings(Section):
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
    kind: Literal["csv"]


class WandbLogging(Section):
    kind: Literal["wandb"]
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    tags: tuple[str, ...] = ()
    mode: Literal["auto", "online", "offline"] = "auto"


def _logger_kind(section: Any) -> Any:
    keys = dict(section) if isinstance(section, dict | Section) else {}
    return "target" if "_target_" in keys else keys.get("kind")


class Evaluation(Section):
    """What `graphmech evaluate` was asked."""

    run: str
    step: CountOrZero | None
    prompts: str | None
    overrides: tuple[str, ...]


class Settings(Section):
    """A whole job. `trainer` holds the arguments of Lightning's Trainer."""

    seed: Seed
    from_run: str | None
    init_from: str | None = None
    evaluates: Evaluation | None = None
    origin: Origin
    asked: dict[str, tuple[str, ...]] | None = None
    """Each override that was typed, and the keys that it sets."""
    must_act: tuple[str, ...] = ()
    """The typed keys for which a job is refused if they would have no effect."""
    objective: str = "accuracy/task"
    threads: Count | None
    graph: GraphSettings
    task: Target
    format: FormatSettings = FormatSettings()
    data: DataSettings
    model: ModelSettings
    train: TrainSettings
    transcoder: Annotated[TranscoderSettings | OwnNeurons, Field(discriminator="kind")]
    trace: TraceSettings
    analysis: AnalysisSettings
    measurements: dict[str, Target | None] | None = None
    """Format 1 names none, since it always took them all."""
    logger: Annotated[
        Annotated[WandbLogging, Tag("wandb")]
        | Annotated[CsvLogging, Tag("csv")]
        | Annotated[Target, Tag("target")],
        Discriminator(_logger_kind),
    ]
    callbacks: dict[Stage, dict[str, Target | None]]
    trainer: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _has_an_origin(cls, config: Config) -> Config:
        kept = {key: value for key, value in config.items() if key != "untrained_seed"}
        return {"origin": implied_origin(config)} | kept

    @model_validator(mode="after")
    def _names_known_measurements(self) -> Self:
        known = [name for name, target in (self.measurements or {}).items() if target]
        for name in (name for name in self.analysis.only or () if name not in known):
            fix = suggestion(name, known) or f"choose from {', '.join(known)}"
            raise ValueError(f"analysis.only names {name}, which is no measurement; {fix}")
        if self.measurements is not None and not self.chosen_measurements:
            raise ValueError("there is nothing to measure; name a measurement in analysis.only")
        return self

    @property
    def chosen_measurements(self) -> dict[str, Target]:
        only, nodes = self.analysis.only, (self.measurements or {}).items()
        return {name: node for name, node in nodes if node and (only is None or name in only)}


_UNIONS = ("graph", "transcoder", "logger")
S = TypeVar("S", bound=Section)


def flattened(node: Config, prefix: str = "") -> Config:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat: Config = {}
    for key, value in node.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def validate(config: Config) -> Settings:
    return validate_section(Settings, "", config)


def validate_section(section: type[S], name: str, config: Config) -> S:
    try:
        return section.model_validate(config)
    except ValidationError as errors:
        error = errors.errors()[0]
    parts = [part for part in error["loc"] if isinstance(part, str)]
    if parts and parts[0] in _UNIONS:
        del parts[1:2]  # the name of the chosen kind
    key = ".".join([name, *parts]).lstrip(".")
    match error["type"]:
        case "value_error":
            message = error["msg"].removeprefix("Value error, ")
        case "extra_forbidden":
            message = f"unknown config key {key}; `graphmech --cfg job` lists the keys"
        case "missing":
            message = f"the config lacks {key}; set it"
        case "union_tag_invalid":
            kinds = error["ctx"]["expected_tags"]
            message = f"{key}.kind={error['ctx']['tag']} is not allowed; use one of {kinds}"
        case _:
            wanted = error["msg"].replace("Input", "it")
            message = f"{key}={error['input']} is not allowed; {wanted}"
    raise GraphmechError(message)
