"""Muon for the blocks' matrices and AdamW for the rest, as one optimizer.

`torch.optim.Muon` always works in bfloat16, which most CPUs emulate, and one matrix at a time. This
one stacks matrices of one shape and follows the trainer's precision. Two optimizers would make
Lightning count two steps for each batch.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.lr_scheduler import LambdaLR

from graphmech.config.settings import OptimizerSettings

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # from Jordan et al., "Muon" (2024)
_ITERATIONS = 5


def orthogonalize(wide: Float[Tensor, "n rows cols"]) -> Float[Tensor, "n rows cols"]:
    """Push every singular value towards 1, for matrices with no more rows than columns."""
    a, b, c = _NEWTON_SCHULZ
    wide = wide / wide.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    gram = wide @ wide.mT
    if wide.shape[2] < 2 * wide.shape[1] or wide.dtype == torch.bfloat16:
        for iteration in range(_ITERATIONS):
            gram = wide @ wide.mT if iteration else gram
            polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
            wide = torch.baddbmm(wide, polynomial, wide, beta=a)
        return wide
    # Each step multiplies by a polynomial of the Gram matrix, so long rows are touched only once.
    # Rounding errors then add up from step to step, which bfloat16 cannot bear.
    total = None
    for iteration in range(_ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        total = factor if total is None else factor @ total
        if iteration < _ITERATIONS - 1:
            gram = factor @ gram @ factor
    assert total is not None
    return total @ wide


class MuonAdamW(torch.optim.Optimizer):
    def __init__(
        self,
        model: torch.nn.Module,
        settings: OptimizerSettings,
        muon_dtype: torch.dtype | None = None,
    ) -> None:
        self.muon_dtype = muon_dtype
        use_muon = settings.kind == "muon"
        flat = {name: p for name, p in model.named_parameters() if p.ndim == 2 and p.requires_grad}
        matrices = [p for name, p in flat.items() if "blocks" in name.split(".")]
        tables = [p for name, p in flat.items() if "blocks" not in name.split(".")]
        vectors = [p for p in model.parameters() if p.ndim < 2]
        rate = settings.muon_lr if use_muon else settings.lr
        groups: list[dict[str, Any]] = [{"params": matrices, "muon": use_muon, "lr": rate}]
        groups += [{"params": tables}, {"params": vectors, "weight_decay": 0.0}]
        defaults = settings.model_dump(include={"lr", "betas", "momentum", "weight_decay"})
        super().__init__(groups, {**defaults, "muon": False})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                (self._muon if group["muon"] else self._adamw)(group)
        return loss

    def _states(self, params: list[Tensor], name: str) -> list[Tensor]:
        for param in params:
            if name not in self.state[param]:
                count = param.new_zeros((), dtype=torch.float32)
                self.state[param][name] = count if name == "step" else torch.zeros_like(param)
        return [self.state[param][name] for param in params]

    def _muon(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        momenta = self._states(group["params"], "momentum")
        for param, momentum in zip(group["params"], momenta, strict=True):
            momentum.lerp_(param.grad, 1 - group["momentum"])
            update = param.grad.lerp(momentum, group["momentum"])  # Nesterov
            stretch = max(1.0, param.shape[0] / param.shape[1]) ** 0.5
            if stretch > 1:
                param, update = param.T, update.T
            by_shape[param.shape].append((param, update, stretch))
        for members in by_shape.values():
            updates = torch.stack([update for _, update, _ in members])
            directions = orthogonalize(updates.to(dtype=self.muon_dtype))
            for (param, _, stretch), direction in zip(members, directions, strict=True):
                param.mul_(1 - group["lr"] * group["weight_decay"])
                param.add_(direction, alpha=-group["lr"] * stretch)

    def _adamw(self, group: dict[str, Any]) -> None:
        params = group["params"]
        if not params:  # fixed embeddings that are tied leave no table to train
            return
        steps = self._states(params, "step")
        if steps[0].device != params[0].device:  # a loaded checkpoint leaves counts on the CPU
            for param, step in zip(params, steps, strict=True):
                self.state[param]["step"] = step.to(param.device)
            steps = self._states(params, "step")
        means, squares = self._states(params, "mean"), self._states(params, "square")
        rates = dict(zip(("beta1", "beta2"), group["betas"], strict=True))
        rates |= {"lr": group["lr"], "weight_decay": group["weight_decay"], "eps": 1e-8}
        tensors = params, [param.grad for param in params], means, squares, list[Tensor](), steps
        adamw(*tensors, fused=True, amsgrad=False, maximize=False, **rates)


def trapezoid(step: int, steps: int, warmup_steps: int, decay_share: float) -> float:
    """Rises linearly to 1, holds, and then falls linearly to 0 over the last `decay_share` of the steps."""
    rising = (step + 1) / max(1, warmup_steps)
    falling = (steps - step) / max(1.0, decay_share * steps)
    return min(1.0, rising, falling)


def stepwise(optimizer: torch.optim.Optimizer, share_at: Callable[[int], float]) -> Any:
    """Returns an optimizer whose rates follow a schedule, in the form that `configure_optimizers` needs."""
    schedule = LambdaLR(optimizer, lambda step: share_at(step))  # a lambda stays out of checkpoints
    return [optimizer], [{"scheduler": schedule, "interval": "step"}]
