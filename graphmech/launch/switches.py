"""Finds the keys that another setting switches off, so that nothing would read them.

For example, `train.optimizer.kind=adamw` switches off `train.optimizer.muon_lr`. An override of such a key
is refused, by `unused_overrides.py`. The rules here need only the settings, and neither the task nor the
data, so a sweep can apply them before any job starts.

Each `_why_..._key_off` function takes `name`, the key without its group: "rope_base" for `model.rope_base`.
"""

from graphmech.config.settings import (
    MIN_ROUNDS_IN_SHORT_BATCH,
    MlpNeurons,
    ModelSettings,
    Settings,
    Stage,
)
from graphmech.launch.config_folders import shipped_measurements
from graphmech.launch.overrides import group_of

_SUPERVISED_TRAINING_KEYS = (
    "rows",
    "prompt_weight",
    "soft_targets",
    "hints",
    "short_batches",
    "future_tokens",
    "curriculum",
    "id_curriculum",
    "compile",
)
"""The keys under `train` that affect only the supervised steps, and not the steps of reward after them."""
_MEASURE_CALLBACK = "graphmech.training.callbacks.MeasureCallback"


def can_be_traced(model: ModelSettings) -> bool:
    """Returns whether the model can have transcoders, which takes MLPs and no latent thoughts."""
    return model.d_mlp > 0 and not model.feeds_back


def why_switched_off(settings: Settings, key: str) -> str | None:
    """Returns "cause; fix" if nothing would read the dotted key, and otherwise None."""
    group, _, name = key.partition(".")
    if group == "model" and settings.origin.kind == "trained":
        return _why_model_key_off(settings, name)
    if group == "train" and settings.origin.trains:
        return _why_train_key_off(settings, name)
    if group == "transcoder":
        return _why_transcoder_key_off(settings, name)
    if group == "callbacks":
        return _why_callback_key_off(settings, name)
    if key in ("format.edge", "format.between_edges") and not settings.format.lists_edges:
        return "no edges are listed; drop it"
    if key == "analysis.refit" and not settings.evaluates:
        return "only `graphmech evaluate` starts with a stored program; drop it"
    return None


def _why_model_key_off(settings: Settings, name: str) -> str | None:
    model = settings.model
    if name == "rope_base" and model.positions != "rope":
        return "the positions are not rotary; drop it, or set model.positions=rope"
    if name in ("activation", "gated") and not model.d_mlp:
        return "the model has no MLPs; drop it, or raise model.mlp_ratio"
    if name == "init" and model.init == "nearby" and model.positions != "rope":
        return "it works through rotary positions; drop it, or set model.positions=rope"
    if name == "pause" and not model.thoughts:
        return "the model is given no thoughts; drop it, or raise model.thoughts"
    if name == "stream_norm" and model.layers == 1:
        return "it acts between layers, and the model has one; drop it, or raise model.layers"
    return None


def _why_train_key_off(settings: Settings, name: str) -> str | None:
    train = settings.train
    if name.startswith("reward.") and name != "reward.steps" and not train.reward.steps:
        return "there are no steps of reward; drop it, or set train.reward.steps"
    if group_of(name) in _SUPERVISED_TRAINING_KEYS and not train.steps:
        return "it shapes the steps before the reward, and train.steps is 0; drop it"
    if name in ("optimizer.muon_lr", "optimizer.momentum") and train.optimizer.kind != "muon":
        return "only Muon uses it; set train.optimizer.lr or train.optimizer.betas"
    rounds = settings.model.thoughts or settings.model.loops
    if name == "short_batches" and rounds <= MIN_ROUNDS_IN_SHORT_BATCH:
        return (
            f"the model has no loops or thoughts to shorten, since even a short batch keeps "
            f"{MIN_ROUNDS_IN_SHORT_BATCH}; drop it"
        )
    if name == "thought_gradient" and not settings.model.feeds_back:
        return "the model has no latent thoughts; drop it, or set model.thoughts"
    if name == "compile" and train.compile and settings.model.feeds_back:
        return "a model with latent thoughts trains in stages, which are not compiled; drop it"
    return _why_curriculum_key_off(settings, name)


def _why_curriculum_key_off(settings: Settings, name: str) -> str | None:
    """Covers `train.curriculum`, which grows the graphs, and `train.id_curriculum`, which adds labels."""
    train = settings.train
    curriculum = train.curriculum
    if name in ("curriculum.start_nodes", "curriculum.mastery") and not curriculum.until:
        return "train.curriculum.until=0 switches the curriculum off; drop it, or raise that"
    if name == "curriculum.start_nodes" and curriculum.start_nodes > settings.data.max_nodes:
        return "graphs have at most data.max_nodes nodes; lower it"
    starts_at_full_size = curriculum.start_nodes >= settings.data.max_nodes
    grows_nothing = starts_at_full_size and not curriculum.mastery
    if name == "curriculum.until" and curriculum.until and grows_nothing:
        return "the graphs start at full size; drop it, or lower train.curriculum.start_nodes"
    if name == "curriculum.patience" and not curriculum.mastery:
        return "it waits for train.curriculum.mastery; drop it, or set that"
    if name == "id_curriculum.until" and curriculum.mastery:
        return "train.curriculum.mastery decides when labels grow; drop one of them"
    if name == "id_curriculum.start_ids" and not (train.id_curriculum.until or curriculum.mastery):
        return "nodes keep their labels; drop it, or raise train.id_curriculum.until"
    return None


def _why_transcoder_key_off(settings: Settings, name: str) -> str | None:
    transcoder = settings.transcoder
    if not settings.model.d_mlp:
        return "the model has no MLPs, and so no transcoders; drop it"
    if settings.model.feeds_back:
        return "a model with latent thoughts is not traced, and so has no transcoders; drop it"
    if name in ("", "kind"):  # the name is empty for a preset, such as transcoder=topk
        return None
    if isinstance(transcoder, MlpNeurons):
        return "transcoder=neurons trains no transcoder; drop it"
    if name == "k" and transcoder.activation != "topk":
        return "only top-k transcoders use it; drop it, or set transcoder=topk"
    if name == "l1_ramp_share" and not transcoder.l1:
        return "there is no L1 penalty; drop it, or raise transcoder.l1"
    return None


def _why_callback_key_off(settings: Settings, name: str) -> str | None:
    """Here `name` gives the stage, the callback and its argument, as in "backbone.accuracy.times"."""
    stage_name, _, within_stage = name.partition(".")
    if stage_name == "backbone" and not settings.origin.trains:
        return "this job does not train its model; drop it"
    uses_neurons = isinstance(settings.transcoder, MlpNeurons)
    if stage_name == "transcoder" and (uses_neurons or not can_be_traced(settings.model)):
        return "this job trains no transcoder; drop it"

    stage: Stage = "backbone" if stage_name == "backbone" else "transcoder"
    callback_name = group_of(within_stage)
    callback = settings.callbacks.get(stage, {}).get(callback_name) or {}
    if callback.get("_target_") != _MEASURE_CALLBACK:
        return None
    chosen_measurements = settings.chosen_measurements.keys()
    measurement = callback.get("measurement")
    if measurement is None:  # such a callback takes all the measurements that the user added
        if chosen_measurements <= shipped_measurements().keys():
            return "the job takes no measurement of your own; drop it, or add one"
    elif measurement not in chosen_measurements:
        return f"the job does not measure {measurement}; drop it, or add that to analysis.only"
    return None
