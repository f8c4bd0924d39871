"""What the Program tab says of a wrong step: which look mends it when steered right, or that none does."""

from typing import Any

from graphmech.api.prediction import Prediction
from graphmech.api.program import Program
from graphmech.explorer.mending import Attempt, Mending, try_to_mend
from graphmech.explorer.program_view import round_of
from graphmech.theories.steps import last_step
from graphmech.words import listed


def mending_view(step: Prediction, program: Program) -> dict[str, Any] | None:
    """Returns the `headline` and `evidence` on a wrong step, or None if the step is not wrong.

    `attempts` has a row for each intervention. `opensAt` has the `line`, `position` and `round` at which
    the tab opens: the look that mends the step or, if no single rule's does, the line that answers.
    """
    if not step.goes_wrong:
        return None
    mending = try_to_mend(step, program)
    headline, findings = _findings(step, program, mending)
    return {
        "headline": headline,
        "evidence": " ".join([*findings, _what_the_rules_say(step, program, mending)]),
        "opensAt": _opening_place(step, program, mending.best),
        "unsteered": mending.unsteered,
        "attempts": [
            (_name(step, program, attempt), attempt.steered, attempt.spread)
            for attempt in mending.attempts
        ],
    }


def _findings(step: Prediction, program: Program, mending: Mending) -> tuple[str, list[str]]:
    """Returns the headline, and the sentences that give its figures."""
    before = mending.unsteered
    right = listed(sorted(program.theory.names.words_of(step.right_tokens)), "or")
    if not mending.attempts:
        reason = f"No rule keeps an edge here, so there is nothing to steer towards {right}."
        return "No look mends this step.", [reason]

    mend = mending.best
    if mend is None:
        highest = max(attempt.steered.right_probability for attempt in mending.attempts)
        return "No look mends this step.", [
            "Whichever heads are pointed at the edges that their rules keep, the model's token stays "
            f"wrong. The probability of {right} is {before.right_probability:.2f}, and at most "
            f"{highest:.2f} when steered."
        ]

    if mend.rule is None:
        headline = "No look mends this step alone, but all of them together do."
    else:
        headline = f"Steering {_name(step, program, mend)} mends this step."
    keeper = "their rules keep" if mend.rule is None else "the rule keeps"
    sentences = [
        f"With the real heads pointed at the edges that {keeper}, the model says "
        f"{mend.steered.token} in place of {before.token}, and the probability of {right} goes from "
        f"{before.right_probability:.2f} to {mend.steered.right_probability:.2f}."
    ]
    control = f"Spreading them over all edges gives {mend.spread.right_probability:.2f}"
    if mend.spread.is_right:
        sentences.append(f"{control} and mends it too, so the rule's edges are not singled out.")
    else:
        sentences.append(f"{control}, and does not mend it.")
    for rule in _other_rules_that_mend(mending, mend):
        sentences.append(f"Steering rule {rule + 1} also mends it.")
    return headline, sentences


def _other_rules_that_mend(mending: Mending, best: Attempt) -> list[int]:
    rules = {attempt.rule for attempt in mending.attempts if attempt.steered.is_right}
    return sorted(rule for rule in rules if rule is not None and rule != best.rule)


def _what_the_rules_say(step: Prediction, program: Program, mending: Mending) -> str:
    theory = program.theory
    said = theory.try_run(last_step(step.task, step.example, theory.recalls)).said
    allowed = sorted(theory.names.words_of(said))
    wrong_token = mending.unsteered.token
    if wrong_token in allowed:
        return f"The rules allow {wrong_token} too, so they do not rule this mistake out."
    if not allowed:
        return "The rules say nothing here."
    if said.isdisjoint(step.right_tokens):
        return f"The rules say {listed(allowed, 'or')}, which is wrong too."
    return f"The rules say {listed(allowed, 'or')}."


def _name(step: Prediction, program: Program, attempt: Attempt) -> str:
    """Returns what an attempt steers, such as "rule 2", "rule 1 in loop 4" or "all rules"."""
    if attempt.rule is None:
        return "all rules"
    rule = program.language.rules[attempt.rule]
    name = f"rule {attempt.rule + 1}"
    searches_in_rounds = rule.thinks or rule.walks_from
    if searches_in_rounds:
        noun = "thought" if rule.thinks else "loop"
        first = round_of(step, rule, attempt.calls[0])
        last = round_of(step, rule, attempt.calls[-1])
        rounds = f"{noun} {first}" if first == last else f"{noun}s {first} to {last}"
        return f"{name} in {rounds}"
    if not rule.fetches:
        return name
    # A fetch has one call at each node of the scratchpad.
    if len(attempt.calls) > 1:
        return f"{name} at every node of the scratchpad"
    return f"{name} at the scratchpad's {step.tokens[attempt.calls[0].position]}"


def _opening_place(step: Prediction, program: Program, mend: Attempt | None) -> dict[str, int]:
    rules = program.language.rules
    if mend is not None and mend.rule is not None:
        call = mend.calls[0]
        round_number = round_of(step, rules[mend.rule], call)
        return {"line": mend.rule, "position": call.position, "round": round_number}
    roles = [answer.role for answer in program.language.answers]
    role = step.layout[-1].role
    line = len(rules) + roles.index(role) if role in roles else 0
    return {"line": line, "position": len(step.tokens) - 1, "round": 0}
