"""The four tests of rules: attention and swaps for each, and answers and the transplant for all."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy
from jaxtyping import Bool, Float

from graphmech.measurements.tally import Scalars, Table, ratio
from graphmech.models import Reasoner
from graphmech.patching.ablation import RoleMeans
from graphmech.patching.activations import Name
from graphmech.programs.language import Unit
from graphmech.programs.names import heads_of
from graphmech.programs.rules.evidence import Pair, Swapped, Watched, without_last_token
from graphmech.programs.rules.language import Rules
from graphmech.programs.rules.naming import search_steps
from graphmech.programs.rules.running import Runner
from graphmech.programs.rules.states import States, steps_of
from graphmech.programs.rules.transplant import transplants
from graphmech.tasks import Choice, Example

_WATCHED, _TRANSPLANTED, _AVERAGED = 300, 500, 100
"""Examples."""
_ABLATED_EVERY = 4
_MLP_NEEDED = 0.1
"""The share of the transplant's right steps that are lost without an MLP that it needs."""
_STANDARD_ERRORS = 3
Marked = Bool[numpy.ndarray, " step"]


class Steps(NamedTuple):
    """Those of the right answers to test prompts."""

    references: Sequence[Example]
    choices: Sequence[Choice]
    tops: Sequence[int]
    """The model's own token at each."""
    has_choice: Marked
    is_hard: Marked


def attention_tests(program: Rules, reasoner: Reasoner, references: Sequence[Example]) -> Table:
    heads = [Unit((head,), rule.role) for rule in program.rules for head in rule.heads]
    read = without_last_token(references[:_WATCHED])
    watched = Watched(reasoner, read, heads, program.recalls, program)
    table = []
    for number, rule in enumerate(program.rules, start=1):
        share, even, tokens = watched.share(program.rules, rule)
        confirmed = int(watched.is_confirmed(program.rules, rule))
        found = {"attention": round(share, 3), "even": round(even, 3), "tokens": tokens}
        table.append(
            {"rule": number, "heads": heads_of(rule.heads), "confirmed": confirmed} | found
        )
    return table


def answer_tests(program: Rules, reasoner: Reasoner, steps: Steps) -> Scalars:
    """Within the model's reach. One control is a perfect solver, and one says all that edges offer."""
    task, judged = reasoner.task, steps.has_choice & ~steps.is_hard
    read = [steps_of(task, one, program.recalls) for one in without_last_token(steps.references)]
    rows = zip(Runner(States(task, read)).say(program), steps.choices, steps.tops, strict=True)
    counts = [
        (top in said, top in choice.right, len(said), len(choice.right), len(choice.offered))
        for said, choice, top in rows
    ]
    held, solved, said, right, offered = numpy.array(counts)[judged].sum(0)
    return {
        "said": ratio(held, judged.sum()),
        "said/solver": ratio(solved, judged.sum()),
        "said_size": ratio(said, right),
        "said_size/offered": ratio(offered, right) if offered > right else None,
        "said_steps": int(judged.sum()),
    }


def transplant_test(
    program: Rules, reasoner: Reasoner, judged: Steps
) -> tuple[Scalars, tuple[int, ...]]:
    """Accuracy with the rules in place, over the model's own. Then the layers whose MLP that needs."""
    references, choices, tops, has_choice, _ = judged
    model, read = reasoner.model, without_last_token(references[:_TRANSPLANTED])
    layers = range(model.settings.depth) if model.settings.d_mlp else range(0)
    mlps = [Name("mlp_out", layer) for layer in layers]
    means = RoleMeans(reasoner, read[:_AVERAGED], mlps)
    totals, without = numpy.zeros(4), numpy.zeros(1 + model.settings.depth)

    def right(said: Sequence[int], steps: Sequence[int]) -> int:
        both = zip(said, steps, strict=True)
        return sum(top in choices[step].right for top, step in both if has_choice[step])

    for number, (transplant, steps) in enumerate(transplants(reasoner, program, read)):
        said = transplant.tops(), transplant.tops(blind=True), [tops[step] for step in steps]
        found, blind, own = (right(one, steps) for one in said)
        totals += found, blind, own, has_choice[steps].sum()
        if number % _ABLATED_EVERY == 0:
            without[-1] += found
            for block in {model.settings.block_at(layer) for layer in layers}:
                alike = [one for one in mlps if model.settings.block_at(one.layer) == block]
                everywhere, some = transplant.tokens >= 0, transplant.read
                changes = [one.changed(model, everywhere, means.at(one, some)) for one in alike]
                without[[one.layer for one in alike]] += right(
                    transplant.tops(changes=changes), steps
                )
    figures: Scalars = {
        "transplant": ratio(totals[0], totals[2]),
        "transplant/blind": ratio(totals[1], totals[2]),
        "transplant_steps": int(totals[3]),
    }
    return figures, tuple(n for n in layers if without[n] < (1 - _MLP_NEEDED) * without[-1])


def foresight(
    program: Rules, rival: Rules, reasoner: Reasoner, pairs: Sequence[Pair]
) -> tuple[Scalars, Table]:
    """Where a swap changes the model's answer: whether the rules, swapped alike, foresee the new one."""
    task, rules = reasoner.task, program.rules
    figures: Scalars = {"foreseen": None, "foreseen/opposite": None, "changes": 0}
    figures |= {"forward_steps": 0, "backward_steps": 0}
    if not pairs or not rules:
        return figures, [{"changes": 0, "foreseen": None, "opposite": None} for _ in rules]
    recalls = program.recalls or rival.recalls
    swapped = Swapped.of(reasoner, pairs, [rule.unit for rule in rules], recalls, program)
    runner, tops = Runner(States(task, swapped.steps)), swapped.says.argmax(2).flatten().tolist()
    changed = swapped.changed[:, 2:].numpy()

    def foreseen(by: Rules) -> Float[numpy.ndarray, "pair rule"]:
        """Rules foresee a token if they say it, and the swap changes what they say."""
        said, size = runner.say(by), len(rules) + 2
        hits = [top in said[n] and said[n] != said[n - n % size] for n, top in enumerate(tops)]
        return numpy.reshape(hits, (-1, size))[:, 2:] * changed * 1.0

    def agreement(by: Rules, number: int) -> Float[numpy.ndarray, "2 pair"]:
        """With the model's answers after swaps, and with how these move one rule's attention."""
        both = zip(runner.say(by), swapped.says.flatten(0, 1).numpy(), strict=True)
        shared = [says[[*said]].clip(max=1 / max(1, len(said))).sum() for said, says in both]
        looks, kept = (
            swapped.looks[number].numpy(),
            numpy.sum(runner.kept(by.rules, by.rules[number]), 0),
        )
        even = (kept / kept.sum(1, keepdims=True).clip(1)).reshape(looks.shape)
        moved = (looks - looks[:, :1]) * (even - even[:, :1])
        return numpy.stack([numpy.reshape(shared, looks.shape[:2]), moved.sum(2)])[..., 2:].sum(2)

    ours, theirs = foreseen(program), foreseen(rival)
    for is_forward, steps, number, match in search_steps(task, program):
        without = program.with_rule(number, rules[number].without(match))
        lost = agreement(program, number) - agreement(without, number)
        if any(lost.sum(1) > _STANDARD_ERRORS * (lost**2).sum(1) ** 0.5):
            name = "forward_steps" if is_forward else "backward_steps"
            figures[name] = max(figures[name] or 0, steps)

    def shares(columns: slice | int) -> tuple[int, float | None, float | None]:
        count = int(changed[:, columns].sum())
        return count, ratio(ours[:, columns].sum(), count), ratio(theirs[:, columns].sum(), count)

    figures |= zip(("changes", "foreseen", "foreseen/opposite"), shares(slice(None)), strict=True)
    names = "changes", "foreseen", "opposite"
    return figures, [dict(zip(names, shares(n), strict=True)) for n in range(len(rules))]


def tested_rules(
    program: Rules, rival: Rules, reasoner: Reasoner, steps: Steps, pairs: Sequence[Pair]
) -> tuple[Rules, Scalars, Table]:
    """The rules with their verdicts, their figures, and one row for each."""
    by_attention = attention_tests(program, reasoner, steps.references)
    figures, by_swaps = foresight(program, rival, reasoner, pairs)
    transplanted, needs_mlps = transplant_test(program, reasoner, steps)
    figures |= transplanted | answer_tests(program, reasoner, steps)
    table = [looks | swaps for looks, swaps in zip(by_attention, by_swaps, strict=True)]
    rows = zip(program.rules, table, strict=True)
    rules = tuple(replace(rule, confirmed=bool(row["confirmed"])) for rule, row in rows)
    figures |= {"rules": len(rules), "not_understood": sum(not one.confirmed for one in rules)}
    figures["joins"] = sum(one.is_join and one.confirmed for one in rules)
    named = {f"program/{name}": value for name, value in figures.items()}
    return replace(program, rules=rules, needs_mlps=needs_mlps), named, table
