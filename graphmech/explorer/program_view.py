"""The data behind the page's Program tab: what the model's fitted program does on this prompt.

A program is a list of lines: first its rules, and then its answer lines. A rule says which edges some
attention heads look at. It "keeps" those edges, and its variables then hold their source or target nodes.
An answer line says which token comes next.

One run of a rule, at one position, is a call. A rule that searches the graph makes one call in each
round, which is a latent thought or a pass of a looped model. `assets/program.js` shows this data.
"""

from collections.abc import Mapping
from typing import Any

import torch

from graphmech.api.prediction import Prediction
from graphmech.api.program import Program
from graphmech.rules.judging import calls_of
from graphmech.rules.language import EITHER, FRONTIER, SOURCE, TARGET, Rule
from graphmech.rules.printing import Printer
from graphmech.theories.look_tests import attention_of, tokens_read_by
from graphmech.theories.results import MIN_ATTENTION
from graphmech.theories.steps import Passage, Step, last_step
from graphmech.theories.theory import Call, Outcome

_MIN_SHOWN_ATTENTION = 0.02


def program_view(step: Prediction, program: Program) -> list[dict[str, Any]]:
    """Returns a record for each line of the program, with its `sentence`, `code` and `heads`.

    A rule also has `views`, one for each of its calls. An answer line has `says`: the next token by the
    rules and by the model, or None if another answer line applies at this step.
    """
    # Run the program after the prompt, and again after each token of the answer so far.
    steps_so_far = Passage(step.task, step.example, program.theory.recalls).steps
    outcomes = {earlier: program.theory.try_run(earlier) for earlier in steps_so_far}
    current = steps_so_far[-1]

    rules = program.language.rules
    printed_lines = Printer(program.language).entries()
    printed_rules = printed_lines[: len(rules)]
    printed_answers = printed_lines[len(rules) :]

    lines = []
    for rule, printed in zip(rules, printed_rules, strict=True):
        calls = _call_views(step, rule, outcomes)
        lines.append({**printed._asdict(), "views": calls, "spansThoughts": rule.thinks})
    allowed_words = sorted(program.theory.names.words_of(outcomes[current].said))
    for answer, printed in zip(program.language.answers, printed_answers, strict=True):
        says = None
        if answer.role == current.role:
            says = {"rules": allowed_words, "model": step.prediction}
        lines.append({**printed._asdict(), "says": says})
    return lines


def _call_views(
    step: Prediction, rule: Rule, outcomes: Mapping[Step, Outcome]
) -> list[dict[str, Any]]:
    """Returns a record for each call of a rule, in the order of their positions and heads."""
    # The run for a later token repeats the calls at earlier positions. Each is kept once.
    calls = {}
    for theory_step, outcome in outcomes.items():
        for call in calls_of(rule, theory_step, outcome):
            calls[call.position, call.heads] = call

    views = []
    for _, call in sorted(calls.items()):
        round_number, round_label = _round_of(step, rule, call)
        if round_number > 1 and not call.kept:
            continue  # a search that has run out of edges has nothing more to show
        views.append(
            {
                "position": call.position,
                "loop": round_number,
                "label": round_label,
                "edges": sorted(call.kept),
                "heads": _mean_attention(step, call),
                "holds": _variables_after(step, rule, call),
            }
        )
    return views


def _round_of(step: Prediction, rule: Rule, call: Call) -> tuple[int, str]:
    """Returns the round of a search in which a call runs, from 1, and a label such as "Thought 2".

    Returns 0 and no label for a rule that does not search.
    """
    if rule.thinks:
        # The thoughts end the prompt, and each is computed at the position before its own.
        first_thought_position = len(step.example.prompt) - rule.repeats
        thought_position = call.position + 1
        thought_number = thought_position - first_thought_position + 1
        return thought_number, f"Thought {thought_number}"
    if rule.walks_from:
        # In a looped model, the rule lists one head for each round. It need not start in loop 1.
        head = call.heads[0]
        loop = step.reasoner.model.settings.loop_at(head.layer)
        return rule.heads.index(head) + 1, f"Loop {loop}"
    return 0, ""


def _mean_attention(step: Prediction, call: Call) -> dict[int, float]:
    """Returns the real attention of a call's heads, by key position, without the smallest weights."""
    patterns = [step.patterns[layer, head, call.position] for layer, head in call.heads]
    weights = torch.stack(patterns).mean(0).tolist()
    return {
        position: round(weight, 2)
        for position, weight in enumerate(weights)
        if weight >= _MIN_SHOWN_ATTENTION
    }


def _variables_after(step: Prediction, rule: Rule, call: Call) -> dict[str, list[int]]:
    """Returns the nodes that each of a rule's variables holds after a call: `{"successors": [2, 5]}`."""
    kept_edges = [step.example.graph.edges[index] for index in call.kept]
    sources = {source for source, _ in kept_edges}
    targets = {target for _, target in kept_edges}
    nodes_by_end = {SOURCE: sources, TARGET: targets, EITHER: sources | targets}
    variables = {}
    for variable in rule.keeps:
        if variable.end in nodes_by_end:
            name = FRONTIER if rule.walks_from else variable.name
            variables[name] = sorted(nodes_by_end[variable.end])
    return variables


def blame_line(
    trace: Prediction, program: Program, lines: list[dict[str, Any]]
) -> tuple[int, str] | None:
    """Returns the index of the line that best explains a mistake, and a sentence on what went wrong.

    `lines` is what `program_view` returned. Returns None unless this step is the answer's first wrong
    token, and some answer line applies to it.
    """
    is_first_wrong_token = trace.first_wrong_index == len(trace.example.answer)
    answer_line = next((index for index, line in enumerate(lines) if line.get("says")), None)
    if not is_first_wrong_token or answer_line is None:
        return None

    predicted = next(iter(trace.prediction))
    allowed = lines[answer_line]["says"]["rules"]
    if predicted in allowed:
        sentence = f"The rules allow {predicted} too, so they cannot see this mistake either."
        return answer_line, sentence

    rules_say = f"The rules say {' or '.join(allowed) or 'nothing'}."
    shares = _attention_on_kept_edges(trace, program)
    worst_rule = min(shares, key=lambda rule: shares[rule], default=None)
    if worst_rule is None or shares[worst_rule] >= MIN_ATTENTION:
        elsewhere = "No rule's heads are seen to stray, so the fault lies elsewhere."
        return answer_line, f"{rules_say} {elsewhere}"
    blame = (
        f"The model strays most from rule {worst_rule + 1} ({lines[worst_rule]['heads']}), with only "
        f"{shares[worst_rule]:.2f} of that attention on the edges that the rule keeps."
    )
    return worst_rule, f"{rules_say} {blame}"


def _attention_on_kept_edges(step: Prediction, program: Program) -> dict[int, float]:
    """Returns how well the real heads follow each rule at this step, by the rule's index.

    That is the share of their attention to edges which falls on the edges that the rule keeps. A rule
    with several calls gets its lowest share, and a rule that keeps no edge gets none.
    """
    theory = program.theory
    theory_step = last_step(step.task, step.example, theory.recalls)
    outcome = theory.try_run(theory_step)
    # For each token of the prompt's list, the edge that the model has gathered there.
    listed_tokens = program.edge_locator.in_passage(theory_step.passage)

    shares: dict[int, float] = {}
    for index, rule in enumerate(program.language.rules):
        for call in calls_of(rule, theory_step, outcome):
            if not call.kept:
                continue
            # Heads can also find an edge at a token of the scratchpad.
            tokens = tokens_read_by(call, outcome.calls, theory_step, listed_tokens, theory.model)
            patterns = step.patterns[:, :, call.position].cpu()
            attention = attention_of(call.heads, patterns, tokens, theory.model)
            on_kept_edges = attention @ tokens.holding(call.kept).float()
            share = float(on_kept_edges / attention.sum().clamp(min=1e-9))
            shares[index] = min(share, shares.get(index, 1))
    return shares
