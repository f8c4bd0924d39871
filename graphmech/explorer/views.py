"""A step's program and its causal circuit as plain data, for the explorer and for circuit.json."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.api.explanation import Explanation
from graphmech.api.trace import Trace
from graphmech.explorer.circuit_scene import is_strong
from graphmech.explorer.trace_view import card_view
from graphmech.patching.circuit import Circuit
from graphmech.patching.sites import Site
from graphmech.programs.rules.evidence import LEAST_SHARE
from graphmech.programs.rules.language import Rules
from graphmech.programs.rules.running import looks_of, said_after
from graphmech.programs.rules.states import edge_table, reads_scratchpad
from graphmech.programs.rules.wording import Wording

_LEAST_SHOWN = 0.02


def program_view(trace: Trace, rules: Rules) -> list[dict[str, Any]]:
    """One for each entry of the listing. A rule has a view for each token and loop at which it runs."""
    task, entries = trace.task, iter(Wording(rules).entries())
    numbers = {name: node for node, name in enumerate(task.layout.names)}
    found = []
    for rule in rules.rules:
        views = []
        for position, repeat, edges, holds in looks_of(task, rules, rule, trace.example):
            heads = rule.heads[repeat : repeat + 1] if rule.walks_from else rule.heads
            looks = torch.stack([trace.attribution.frozen.patterns[head] for head in heads]).mean(0)
            view = {"position": position, "loop": rule.walks_from and repeat + 1, "edges": edges}
            held = {name: sorted(numbers[node] for node in nodes) for name, nodes in holds.items()}
            views.append(view | {"heads": _strong(looks[position]), "holds": held})
        found.append(next(entries)._asdict() | {"views": views})
    said = sorted(task.vocab.words[token] for token in said_after(task, rules, trace.example))
    for answer, entry in zip(rules.answers, entries, strict=True):
        says = {"rules": said, "model": trace.prediction}
        found.append(
            entry._asdict() | {"says": says if answer.role == trace.layout[-1].role else None}
        )
    return found


def fault_in(trace: Trace, rules: Rules, lines: list[dict[str, Any]]) -> tuple[int, str] | None:
    """At the first wrong step: the entry of the listing to open, and what went wrong there."""
    said, last = next(iter(trace.prediction)), len(trace.tokens) - 1
    answers = [number for number, line in enumerate(lines) if line.get("says")]
    if trace.slip != len(trace.example.answer) or not answers:
        return None
    if said in (allowed := lines[answers[0]]["says"]["rules"]):
        return answers[0], f"The rules allow {said} too, so they cannot see this mistake either."
    shares, shape = dict[int, float](), (last + 1, len(trace.example.graph.edges))
    for number, (rule, line) in enumerate(zip(rules.rules, lines, strict=False)):
        through = reads_scratchpad(rules, rule.unit)
        [held] = edge_table(trace.task, [trace.example], rules.copies, through, shape)
        for view in (one for one in line["views"] if one["position"] == last and one["edges"]):
            is_kept = held[:, view["edges"]].any(1)
            kept = sum(weight for at, weight in view["heads"].items() if is_kept[at])
            shares[number] = min(kept, shares.get(number, 1))
    rules_say = f"The rules say {' or '.join(allowed) or 'nothing'}."
    if not shares or shares[number := min(shares, key=shares.__getitem__)] >= LEAST_SHARE:
        elsewhere = "No rule's heads are seen to stray, so the fault lies elsewhere."
        return answers[0], f"{rules_say} {elsewhere}"
    return number, (
        f"{rules_say} The model strays most from rule {number + 1} ({lines[number]['heads']}), with only "
        f"{shares[number]:.2f} of that attention on the edges that the rule keeps."
    )


def _strong(weights: Float[Tensor, " key"]) -> dict[int, float]:
    return {at: round(one, 2) for at, one in enumerate(weights.tolist()) if one >= _LEAST_SHOWN}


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
