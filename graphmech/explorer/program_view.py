"""The data behind the page's Program tab: what the model's fitted program does on this prompt.

A program is a list of lines: first its rules, and then its answer lines. A rule says which edges some
attention heads look at. It "keeps" those edges, and its variables then hold their source or target nodes.
An answer line says which token comes next.

One run of a rule, at one position, is a call. A rule that searches the graph makes one call in each
round, which is a latent thought or a pass of a looped model. `assets/program.js` shows this data.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.api.prediction import Prediction
from graphmech.api.program import Program
from graphmech.explorer.labels import loop_label
from graphmech.graphs.graph import Edge
from graphmech.rules.judging import calls_of
from graphmech.rules.language import EITHER, ENDS, FRONTIER, OPPOSITE, SOURCE, TARGET, Answer, Rule
from graphmech.rules.printing import Printer
from graphmech.theories.steps import CURRENT, Passage, Step
from graphmech.theories.theory import Call, Outcome

_MIN_SHOWN_ATTENTION = 0.02
_MIN_REACHING_ATTENTION = 0.1
"""A real head counts as reaching a node if it gives the edges that lead there this much attention."""


def program_view(step: Prediction, program: Program) -> list[dict[str, Any]]:
    """Returns a record for each line of the program, with its `sentence`, `code`, `heads` and `notes`.

    Each also has `views`. A rule has one for each of its calls, and an answer line one for each token
    after which it applies.
    """
    # Run the program after the prompt, and again after each token of the answer so far.
    steps_so_far = Passage(step.task, step.example, program.theory.recalls).steps
    outcomes = {earlier: program.theory.try_run(earlier) for earlier in steps_so_far}

    printer = Printer(program.language)
    definitions: list[Rule | Answer] = [*program.language.rules, *program.language.answers]
    lines = []
    for definition, printed in zip(definitions, printer.entries(), strict=True):
        line = {**printed._asdict(), "notes": printer.words.glossary_for(definition)}
        if isinstance(definition, Rule):
            line["views"] = _call_views(step, program, definition, outcomes)
            line["spansThoughts"] = definition.thinks
            layers = [head.layer for head in definition.heads]
            if loops := loop_label(step.reasoner.model.settings, min(layers), max(layers)):
                line["heads"] += f", in {loops}"
        else:
            line["views"] = _answer_views(step, program, definition, outcomes)
        lines.append(line)
    return lines


def _answer_views(
    step: Prediction, program: Program, answer: Answer, outcomes: Mapping[Step, Outcome]
) -> list[dict[str, Any]]:
    """Returns the next token by the rules and by the model, after each token of the answer's role."""
    views = []
    for theory_step, outcome in outcomes.items():
        if theory_step.role == answer.role:
            says = {
                "rules": sorted(program.theory.names.words_of(outcome.said)),
                "model": step.prediction_after(theory_step.position),
            }
            views.append({"position": theory_step.position, "round": 0, "says": says})
    return views


def _call_views(
    step: Prediction, program: Program, rule: Rule, outcomes: Mapping[Step, Outcome]
) -> list[dict[str, Any]]:
    """Returns a record for each call of a rule, in the order of their positions and heads."""
    # The run for a later token repeats the calls at earlier positions. Each is kept once.
    views = {}
    for theory_step, outcome in outcomes.items():
        calls = calls_of(rule, theory_step, outcome)
        if rule.walks_from:
            details = _walk_details(step, program, rule, theory_step, outcome)
        else:
            details = [{"holds": _variables_after(step, rule, call)} for call in calls]
        for call, detail in zip(calls, details, strict=True):
            views[call.position, call.heads] = {
                "position": call.position,
                "round": round_of(step, rule, call),
                "edges": sorted(call.kept),
                "heads": _shown_attention(step, call),
                **detail,
            }
    return [views[key] for key in sorted(views)]


def round_of(step: Prediction, rule: Rule, call: Call) -> int:
    """Returns the number of the thought or loop in which a call runs, or 0 if its rule is not repeated."""
    if rule.thinks:
        # The thoughts end the prompt, and each is computed at the position before its own.
        first_thought_position = len(step.example.prompt) - step.task.layout.thoughts
        thought_position = call.position + 1
        return thought_position - first_thought_position + 1
    if rule.walks_from:
        return step.reasoner.model.settings.loop_at(call.heads[0].layer)
    return 0


def _mean_attention(step: Prediction, call: Call) -> Float[Tensor, " key"]:
    patterns = [step.patterns[layer, head, call.position] for layer, head in call.heads]
    return torch.stack(patterns).mean(0).cpu()


def _shown_attention(step: Prediction, call: Call) -> dict[int, float]:
    """Returns the real attention of a call's heads, by key position, without the smallest weights."""
    return {
        position: round(weight, 2)
        for position, weight in enumerate(_mean_attention(step, call).tolist())
        if weight >= _MIN_SHOWN_ATTENTION
    }


def _kept_edges(step: Prediction, call: Call) -> list[Edge]:
    return [step.example.graph.edges[index] for index in call.kept]


def _ends(edges: Sequence[Edge], end: str) -> set[int]:
    sources = {source for source, _ in edges}
    targets = {target for _, target in edges}
    return {SOURCE: sources, TARGET: targets, EITHER: sources | targets}[end]


def _variables_after(step: Prediction, rule: Rule, call: Call) -> dict[str, list[int]]:
    """Returns the nodes that each of a rule's variables holds after a call: `{"successors": [2, 5]}`."""
    edges = _kept_edges(step, call)
    return {keep.name: sorted(_ends(edges, keep.end)) for keep in rule.keeps if keep.end in ENDS}


def _walk_details(
    step: Prediction, program: Program, walk: Rule, theory_step: Step, outcome: Outcome
) -> list[dict[str, Any]]:
    """Returns, for each round of a walk, what its variables then hold and where the real heads arrive.

    A walk is a rule that searches breadth first, by one edge in each round.
    `reaches` has the nodes to which the real heads' edges lead, each with the attention on those edges.
    `onKept` is their attention on the edges that the rule keeps.
    """
    calls = calls_of(walk, theory_step, outcome)
    if not calls:
        return []
    assert walk.walks_from
    [keep] = walk.keeps
    edges = step.example.graph.edges
    tokens_of_edges = program.edge_locator.in_passage(theory_step.passage).holds.float()
    visited = _nodes_named(walk.walks_from, program, theory_step)
    details = []
    for call in calls:
        kept = _kept_edges(step, call)
        frontier = _ends(kept, keep.end) - visited
        visited |= frontier
        if walk.stops:
            # Such a search ends when it arrives at the current node. Its variable holds the nodes from
            # which it has arrived there, which are the candidates for the answer's next node.
            current = _nodes_named(CURRENT, program, theory_step)
            arriving = [edge for edge in kept if _ends([edge], keep.end) & current]
            variable_nodes = _ends(arriving, OPPOSITE[keep.end])
        else:
            variable_nodes = visited
        by_edge = (_mean_attention(step, call) @ tokens_of_edges).tolist()
        details.append(
            {
                "holds": {FRONTIER: sorted(frontier), keep.name: sorted(variable_nodes)},
                "reaches": _reached_nodes(zip(edges, by_edge, strict=True), keep.end),
                "onKept": round(sum(by_edge[index] for index in call.kept), 2),
            }
        )
    return details


def _reached_nodes(attention: Iterable[tuple[Edge, float]], end: str) -> list[tuple[int, float]]:
    """Returns the nodes at one end of the edges that get much attention, those with most first."""
    by_node = defaultdict[int, float](float)
    for edge, weight in attention:
        for node in _ends([edge], end):
            by_node[node] += weight
    return [
        (node, round(weight, 2))
        for node, weight in sorted(by_node.items(), key=lambda item: -item[1])
        if weight >= _MIN_REACHING_ATTENTION
    ]


def _nodes_named(given_name: str, program: Program, theory_step: Step) -> set[int]:
    """Returns the node or the nodes that the prompt gives a name such as `goal`."""
    value = theory_step.arguments.get(given_name, ())
    labels = [value] if isinstance(value, str) else value
    return {program.theory.names.node_of[label] for label in labels}
