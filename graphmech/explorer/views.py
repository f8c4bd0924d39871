"""A step's program and its causal circuit as plain data, for the explorer and for circuit.json."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.api.explanation import Explanation
from graphmech.api.prediction import Prediction
from graphmech.api.program import Program
from graphmech.explorer.circuit_scene import is_strong
from graphmech.explorer.trace_view import card_view
from graphmech.patching.circuit import Circuit
from graphmech.patching.sites import Site
from graphmech.rules.judging import calls_of
from graphmech.rules.language import EITHER, FRONTIER, SOURCE, TARGET, Rule
from graphmech.rules.printing import Printer
from graphmech.theories.look_tests import attention_of, tokens_read_by
from graphmech.theories.results import LEAST_ATTENTION
from graphmech.theories.steps import Passage, last_step
from graphmech.theories.theory import Call

_LEAST_SHOWN = 0.02


def program_view(trace: Prediction, program: Program) -> list[dict[str, Any]]:
    """One for each entry of the listing. A rule has a view for each token and loop at which it looks."""
    steps = Passage(trace.task, trace.example, program.theory.recalls).steps
    outcomes = {step: program.theory.try_run(step) for step in steps}
    entries, lines = iter(Printer(program.language).entries()), []
    for rule in program.language.rules:
        calls = {
            (call.position, call.heads): call
            for step, outcome in outcomes.items()
            for call in calls_of(rule, step, outcome)
        }
        views = [_call_view(trace, rule, call) for _, call in sorted(calls.items())]
        # A walk that has run out of edges has nothing more to show.
        views = [view for view in views if view["edges"] or view["loop"] <= 1]
        lines.append(next(entries)._asdict() | {"views": views, "spansThoughts": rule.thinks})
    said = sorted(program.theory.names.words_of(outcomes[steps[-1]].said))
    for answer, entry in zip(program.language.answers, entries, strict=True):
        says = {"rules": said, "model": trace.prediction}
        lines.append(entry._asdict() | {"says": says if answer.role == steps[-1].role else None})
    return lines


def _call_view(trace: Prediction, rule: Rule, call: Call) -> dict[str, Any]:
    kept = [trace.example.graph.edges[place] for place in sorted(call.kept)]
    sources, targets = {u for u, _ in kept}, {v for _, v in kept}
    ends = {SOURCE: sources, TARGET: targets, EITHER: sources | targets}
    holds = {
        FRONTIER if rule.walks_from else keep.name: sorted(ends[keep.end])
        for keep in rule.keeps
        if keep.end in ends
    }
    patterns = [trace.patterns[head][call.position] for head in call.heads]
    loop, label = _round_of(trace, rule, call)
    return {
        "position": call.position,
        "loop": loop,
        "label": label,
        "edges": sorted(call.kept),
        "heads": _strong(torch.stack(patterns).mean(0)),
        "holds": holds,
    }


def _round_of(trace: Prediction, rule: Rule, call: Call) -> tuple[int, str]:
    """Returns which of a walk's looks a call is, from 1, and the model's thought or loop in which it runs."""
    if rule.thinks:
        thought = call.position + 2 - len(trace.example.prompt) + rule.repeats
        return thought, f"Thought {thought}"
    if not rule.walks_from:
        return 0, ""
    head = call.heads[0]
    return rule.heads.index(head) + 1, f"Loop {trace.reasoner.model.settings.loop_at(head.layer)}"


def fault_in(
    trace: Prediction, program: Program, lines: list[dict[str, Any]]
) -> tuple[int, str] | None:
    """At the first wrong step: the entry of the listing to open, and what went wrong there."""
    said = next(iter(trace.prediction))
    answers = [number for number, line in enumerate(lines) if line.get("says")]
    if trace.slip != len(trace.example.answer) or not answers:
        return None
    if said in (allowed := lines[answers[0]]["says"]["rules"]):
        return answers[0], f"The rules allow {said} too, so they cannot see this mistake either."
    shares = _attention_by_rule(trace, program)
    rules_say = f"The rules say {' or '.join(allowed) or 'nothing'}."
    number = min(shares, key=shares.__getitem__, default=None)
    if number is None or shares[number] >= LEAST_ATTENTION:
        elsewhere = "No rule's heads are seen to stray, so the fault lies elsewhere."
        return answers[0], f"{rules_say} {elsewhere}"
    return number, (
        f"{rules_say} The model strays most from rule {number + 1} ({lines[number]['heads']}), with only "
        f"{shares[number]:.2f} of that attention on the edges that the rule keeps."
    )


def _attention_by_rule(trace: Prediction, program: Program) -> dict[int, float]:
    """Returns, for each rule that looks at the traced step, the least attention on its kept edges."""
    step = last_step(trace.task, trace.example, program.theory.recalls)
    outcome, listing = program.theory.try_run(step), program.merging.in_passage(step.passage)
    shares: dict[int, float] = {}
    for number, rule in enumerate(program.language.rules):
        for call in (call for call in calls_of(rule, step, outcome) if call.kept):
            tokens = tokens_read_by(call, outcome.calls, step, listing, program.theory.model)
            patterns = trace.patterns[:, :, call.position].cpu()
            attention = attention_of(call.heads, patterns, tokens, program.theory.model)
            share = attention @ tokens.holding(call.kept).float() / attention.sum().clamp(min=1e-9)
            shares[number] = min(float(share), shares.get(number, 1))
    return shares


def _strong(weights: Float[Tensor, " key"]) -> dict[int, float]:
    return {at: round(one, 2) for at, one in enumerate(weights.tolist()) if one >= _LEAST_SHOWN}


_FEATURES_PER_SITE = 4
_LEAST_LOOK = 0.05


def circuit_view(trace: Prediction, why: Explanation) -> dict[str, Any]:
    """Scores are shares of the gap. A link names its ends by their place in `sites`."""
    circuit = why.circuit()
    links = [
        link | {"strong": is_strong(why, rank, circuit.links[rank])}
        for rank, link in enumerate(_links(circuit, None, None))
    ]
    sites = [_site(trace, why, circuit, site) for site in circuit.sites]
    return {"sites": sites, "links": links, "edited": why.edited}


def _site(trace: Prediction, why: Explanation, circuit: Circuit, site: Site) -> dict[str, Any]:
    record = site._asdict() | {"name": why.describe(site), "score": round(site.score / why.gap, 3)}
    if site.head is not None:
        weights = trace.patterns[site.layer][site.head, site.position]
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
