"""The explorer's data for the program: what each line does on this prompt, beside its real heads."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.api.program import Program
from graphmech.api.trace import Trace
from graphmech.programs.batch import Batch
from graphmech.programs.interpreter import Machine
from graphmech.programs.language import Line
from graphmech.programs.listing import entries

_LEAST_SHOWN = 0.02


def program_view(trace: Trace, program: Program) -> list[dict[str, Any]]:
    """One for each entry of the listing. A line has a view from each token at which it runs."""
    code, text = program.code, trace.task.vocab.decode(trace.example.tokens)
    machine = Machine(Batch.of(trace.task, [trace.example], last_only=True))
    held = program.variables(text)
    machine.run(code)
    views = [_views(trace, machine, line, held) for line in code.lines]
    says = {"program": program.predict(text), "model": trace.prediction}
    return [
        {"views": found, "first": _first(trace, found)} | entry._asdict()
        for entry, found in zip(entries(code), views, strict=False)
    ] + [
        {"says": says if output.role in machine.batch.steps else None} | entry._asdict()
        for entry, output in zip(entries(code)[len(views) :], code.outputs, strict=True)
    ]


def _views(
    trace: Trace, machine: Machine, line: Line, held: dict[str, list[dict[str, float]]]
) -> dict[int, dict[str, Any]]:
    if line.role not in machine.batch.positions:
        return {}
    weights = torch.tensor([condition.weight for condition in line.conditions]).view(-1, 1)
    order, patterns = machine.batch.keys[0].argsort(), trace.attribution.frozen.patterns
    by_program = machine.attention(line, weights)[0, 0][:, order]
    by_heads = torch.stack([patterns[head] for head in line.heads]).mean(0)
    return {
        position: {
            "program": _strong(by_program[column]),
            "heads": _strong(by_heads[position]),
            "holds": {name: held[name][position] for name, _ in line.gathers},
        }
        for column, position in enumerate(machine.batch.positions[line.role][0].tolist())
    }


def _strong(weights: Float[Tensor, " key"]) -> dict[int, float]:
    return {at: round(one, 2) for at, one in enumerate(weights.tolist()) if one >= _LEAST_SHOWN}


def _first(trace: Trace, views: dict[int, Any]) -> int | None:
    """The view to open on: within the edge that the step needs, or else the last."""
    needed = trace.evidence.needed if trace.evidence else -1
    return next((at for at in views if trace.layout[at].edge == needed), max(views, default=None))
