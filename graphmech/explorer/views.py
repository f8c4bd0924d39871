"""A step's program and its causal circuit as plain data, for the explorer and for circuit.json."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.api.explanation import Explanation
from graphmech.api.program import Program
from graphmech.api.trace import Trace
from graphmech.explorer.circuit_scene import is_strong
from graphmech.explorer.trace_view import card_view
from graphmech.patching.circuit import Circuit
from graphmech.patching.sites import Site
from graphmech.programs.batch import Batch
from graphmech.programs.interpreter import Machine
from graphmech.programs.language import Line
from graphmech.programs.listing import formulas as entries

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
    views = {}
    for column, position in enumerate(machine.batch.positions[line.role][0].tolist()):
        looks = {"program": _strong(by_program[column]), "heads": _strong(by_heads[position])}
        views[position] = {
            **looks,
            "holds": {name: held[name][position] for name, _ in line.gathers},
        }
    return views


def _strong(weights: Float[Tensor, " key"]) -> dict[int, float]:
    return {at: round(one, 2) for at, one in enumerate(weights.tolist()) if one >= _LEAST_SHOWN}


def _first(trace: Trace, views: dict[int, Any]) -> int | None:
    """The view to open on: within the edge that the step needs, or else the last."""
    needed = trace.evidence.needed if trace.evidence else -1
    return next((at for at in views if trace.layout[at].edge == needed), max(views, default=None))


_FEATURES_PER_SITE = 4
_LEAST_LOOK = 0.05


def circuit_view(trace: Trace, why: Explanation) -> dict[str, Any]:
    """Scores are shares of the gap. A link names its ends by their place in `sites`."""
    circuit = why.circuit()
    links = [
        link | {"strong": is_strong(why, rank, circuit.links[rank])}
        for rank, link in enumerate(_links(circuit, None, None))
    ]
    return {"sites": [_site(trace, why, circuit, site) for site in circuit.sites], "links": links}


def _site(trace: Trace, why: Explanation, circuit: Circuit, site: Site) -> dict[str, Any]:
    record = site._asdict() | {"name": why.describe(site), "score": round(site.score / why.gap, 3)}
    if site.head is not None:
        weights = trace.attribution.frozen.patterns[site.layer][site.head, site.position]
        looks = [(at, round(w, 2)) for at, w in enumerate(weights.tolist()) if w >= _LEAST_LOOK]
        looks.sort(key=lambda look: -look[1])
        return record | {"looks": looks}
    split = circuit.features(site)
    shown, rest = split.features[:_FEATURES_PER_SITE], split.features[_FEATURES_PER_SITE:]
    record["features"] = [
        {"name": f"L{layer + 1} #{feature}", "score": round(score / why.gap, 3)}
        | {"card": card_view(why.cards()[layer][feature])}
        for layer, feature, score in shown
    ]
    others = sum(feature.score for feature in rest) / why.gap
    return record | {"others": round(others, 3), "error": round(split.error / why.gap, 3)}


_FEATURES_LISTED = 8


def circuit_json(why: Explanation, circuit: Circuit) -> dict[str, Any]:
    """Layers, heads and positions count from 0. A link names its ends by their place in `sites`."""
    told = ("against", "tokens", "edited", "predictions", "followed", "gap")
    return {
        "prompt": " ".join(why.tokens),
        **{name: getattr(why, name) for name in told},
        "effects": why.effects.double().round(decimals=5).tolist(),
        "kept_alone": circuit.kept_alone,
        "removed": circuit.removed,
        "sites": [_site_json(why, circuit, site) for site in circuit.sites],
        "links": _links(circuit, "embedding", "output"),
        "curves": why.curves(),
    }


def _site_json(why: Explanation, circuit: Circuit, site: Site) -> dict[str, Any]:
    record = site._asdict() | {"name": why.describe(site)}
    if site.head is None:
        split = circuit.features(site)
        listed, rest = split.features[:_FEATURES_LISTED], split.features[_FEATURES_LISTED:]
        record["features"] = [feature._asdict() for feature in listed]
        record["other_features"] = sum(feature.score for feature in rest)
        record["error"] = split.error
    return record


def _links(circuit: Circuit, start: str | None, end: str | None) -> list[dict[str, Any]]:
    """`start` and `end` stand for the ends that are no site."""
    place: dict[Site | None, int] = {site: number for number, site in enumerate(circuit.sites)}
    return [
        link._asdict()
        | {"source": place.get(link.source, start), "target": place.get(link.target, end)}
        for link in circuit.links
    ]
