"""The backbone's optimizer, and the learning rate schedule of both stages.

`MuonAdamW` is Muon for the blocks' matrices and AdamW for the rest. Muon (Jordan et al., 2024) is SGD
with momentum, in which each matrix's update is first made nearly orthogonal.

`torch.optim.Muon` always works in bfloat16, which most CPUs emulate, and one matrix at a time. This
one stacks matrices of one shape and follows the trainer's precision. It is one optimizer, since two
would make Lightning count two steps for each batch.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.lr_scheduler import LambdaLR

from graphmech.config.settings import OptimizerSettings

WideMatrices = Float[Tensor, "matrix rows cols"]
"""A stack of matrices that have no more rows than columns."""

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # from Jordan et al.
_NEWTON_SCHULZ_ITERATIONS = 5
_MIN_NORM = 1e-7
_ADAM_EPSILON = 1e-8


def orthogonalize(matrices: WideMatrices) -> WideMatrices:
    """Pushes every singular value towards 1, by Newton-Schulz iteration.

    Each iteration replaces X by (a + bG + cG²) X, where G is the Gram matrix X Xᵀ.
    """
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=_MIN_NORM)
    _, rows, columns = matrices.shape
    if columns >= 2 * rows and matrices.dtype != torch.bfloat16:
        return _iterate_on_gram_matrices(matrices)

    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)  # bG + cG²
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices


def _iterate_on_gram_matrices(matrices: WideMatrices) -> WideMatrices:
    """Runs the same iterations on the small Gram matrices, and applies their product to X only once.

    That is faster for very wide matrices. But rounding errors add up, which bfloat16 cannot bear.
    """
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS

    def factor_of(gram: Tensor) -> Tensor:
        """Returns a + bG + cG²."""
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        return factor

    gram = matrices @ matrices.mT
    factor = factor_of(gram)
    product = factor
    for _ in range(_NEWTON_SCHULZ_ITERATIONS - 1):
        gram = factor @ gram @ factor
        factor = factor_of(gram)
        product = factor @ product
    return product @ matrices


class _MuonUpdate(NamedTuple):
    """One matrix and its update, both transposed if that is needed to make them wide."""

    weight: Tensor
    update: Tensor
    lr_scale: float


class MuonAdamW(torch.optim.Optimizer):
    """Updates the blocks' matrices by Muon and all else by AdamW. Every parameter needs a gradient."""

    def __init__(
        self,
        model: torch.nn.Module,
        settings: OptimizerSettings,
        muon_dtype: torch.dtype | None = None,
    ) -> None:
        self.muon_dtype = muon_dtype
        block_matrices = []
        embeddings = []  # and unembeddings
        vectors = []  # biases, and the weights of norms
        for name, param in model.named_parameters():
            if param.ndim < 2:
                vectors.append(param)
            elif not param.requires_grad:
                continue  # under `model.fixed_embeddings`
            elif "blocks" in name.split("."):
                block_matrices.append(param)
            else:
                embeddings.append(param)

        uses_muon = settings.kind == "muon"
        matrix_lr = settings.muon_lr if uses_muon else settings.lr
        groups: list[dict[str, Any]] = [
            {"params": block_matrices, "muon": uses_muon, "lr": matrix_lr},
            {"params": embeddings},
            {"params": vectors, "weight_decay": 0.0},
        ]
        defaults = settings.model_dump(include={"lr", "betas", "momentum", "weight_decay"})
        super().__init__(groups, {**defaults, "muon": False})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                if group["muon"]:
                    self._muon_step(group)
                else:
                    self._adamw_step(group)
        return loss

    def _muon_step(self, group: dict[str, Any]) -> None:
        updates_by_shape: dict[torch.Size, list[_MuonUpdate]] = defaultdict(list)
        for param in group["params"]:
            momentum = self._running_average(param, "momentum")
            momentum.lerp_(param.grad, 1 - group["momentum"])
            update = param.grad.lerp(momentum, group["momentum"])  # Nesterov
            rows, columns = param.shape
            if rows > columns:
                wide = _MuonUpdate(param.T, update.T, lr_scale=(rows / columns) ** 0.5)
            else:
                wide = _MuonUpdate(param, update, lr_scale=1.0)
            updates_by_shape[wide.weight.shape].append(wide)

        for same_shape in updates_by_shape.values():
            stacked = torch.stack([wide.update for wide in same_shape])
            directions = orthogonalize(stacked.to(dtype=self.muon_dtype))
            for wide, direction in zip(same_shape, directions, strict=True):
                wide.weight.mul_(1 - group["lr"] * group["weight_decay"])
                wide.weight.add_(direction, alpha=-group["lr"] * wide.lr_scale)

    def _adamw_step(self, group: dict[str, Any]) -> None:
        params = group["params"]
        if not params:  # fixed embeddings that are tied leave their group empty
            return
        beta1, beta2 = group["betas"]
        adamw(
            params,
            grads=[param.grad for param in params],
            state_steps=[self._step_count(param) for param in params],
            exp_avgs=[self._running_average(param, "mean") for param in params],
            exp_avg_sqs=[self._running_average(param, "square") for param in params],
            max_exp_avg_sqs=[],
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=beta1,
            beta2=beta2,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=_ADAM_EPSILON,
        )

    def _running_average(self, param: Tensor, name: str) -> Tensor:
        """Returns one of a parameter's running averages, which starts at zero."""
        state = self.state[param]
        if name not in state:
            state[name] = torch.zeros_like(param)
        return state[name]

    def _step_count(self, param: Tensor) -> Tensor:
        state = self.state[param]
        if "step" not in state:
            state["step"] = param.new_zeros((), dtype=torch.float32)
        if state["step"].device != param.device:  # a loaded checkpoint leaves it on the CPU
            state["step"] = state["step"].to(param.device)
        return state["step"]


def warmup_stable_decay(step: int, steps: int, warmup_steps: int, decay_share: float) -> float:
    """Returns the learning rate's multiplier at a step.

    It rises linearly to 1, holds, and then falls linearly to 0 over the last `decay_share` of the steps.
    """
    rising = (step + 1) / max(1, warmup_steps)
    falling = (steps - step) / max(1.0, decay_share * steps)
    return min(1.0, rising, falling)


def with_lr_schedule(
    optimizer: torch.optim.Optimizer, multiplier_at: Callable[[int], float]
) -> Any:
    """Returns an optimizer with a schedule by step, in the form that `configure_optimizers` needs."""
    # LambdaLR leaves a lambda out of its checkpointed state, but would try to save a bound method.
    scheduler = LambdaLR(optimizer, lambda step: multiplier_at(step))
    return [optimizer], [{"scheduler": scheduler, "interval": "step"}]
