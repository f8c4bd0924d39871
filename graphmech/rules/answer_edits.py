"""The neighbours of an answer in the fit's hill climbing: the answers that are one edit away.

An answer (`language.Answer`) first tries its guards, which are early returns. Then the sets in `votes`
vote for candidates, which must be in all of `among` and in none of `but`. If there is no candidate,
it says the keyword in `otherwise`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import TypeVar

import numpy
from jaxtyping import Bool, Float

from graphmech.rules.available_names import AvailableNames
from graphmech.rules.evidence import RoleEvidence
from graphmech.rules.language import Answer, Guard, Rule, Rules

_MAX_VOTES = 4
_MAX_CONSTRAINTS = 2
"""The limit for `among`, and for `but`."""
_GUARDS_PER_OUTPUT = 3
T = TypeVar("T")


class AnswerEditor:
    """Edits the answer for one role. Each program has that one answer, and all the drafted rules."""

    def __init__(self, evidence: RoleEvidence, available_names: AvailableNames) -> None:
        self._evidence = evidence
        self._available_names = available_names
        self._is_single_node = available_names.is_single_node
        self._given_names = available_names.given(evidence.role)
        self._keywords = evidence.keywords_said()

    def neighbours(self, program: Rules) -> list[Rules]:
        """Returns the program with each of the answers that are one edit away from its own."""
        [answer] = program.answers
        names = self._given_names + self._available_names.made(program.rules, answer.role)
        answers = [
            *self._with_one_name_edited(answer, names),
            *self._restructured(answer, names),
            *self._with_one_guard_edited(program.rules, answer, names),
        ]
        return [program.with_answer(edited) for edited in dict.fromkeys(answers)]

    def _with_one_name_edited(self, answer: Answer, names: list[str]) -> Iterator[Answer]:
        set_names = [name for name in names if not self._is_single_node(name)]
        for votes in _edited_names(answer.votes, names + self._keywords, _MAX_VOTES):
            yield replace(answer, votes=votes)
        for among in _edited_names(answer.among, set_names, _MAX_CONSTRAINTS):
            yield replace(answer, among=among)
        for but in _edited_names(answer.but, names, _MAX_CONSTRAINTS):
            yield replace(answer, but=but)
        for otherwise in _edited_names(answer.otherwise, self._keywords, max_length=1):
            yield replace(answer, otherwise=otherwise)

    def _restructured(self, answer: Answer, names: list[str]) -> Iterator[Answer]:
        """Yields a few larger edits, which the search would not reach by one name at a time."""
        # Always say what a guard says.
        for guard in answer.guards:
            yield Answer(answer.role, votes=(guard.says,))
        # Turn a vote into a requirement.
        for name in answer.votes:
            other_votes = tuple(vote for vote in answer.votes if vote != name)
            yield replace(answer, votes=other_votes, among=(name,))
        # Go through a set: say a node of it that is not written yet, and a keyword when none is left.
        set_names = [name for name in names if not self._is_single_node(name)]
        given_sets = [name for name in set_names if name in self._given_names]
        for name, excluded, keyword in product(set_names, given_sets, self._keywords):
            yield Answer(answer.role, votes=(name,), but=(excluded,), otherwise=(keyword,))

    def _with_one_guard_edited(
        self, rules: tuple[Rule, ...], answer: Answer, names: list[str]
    ) -> Iterator[Answer]:
        """Yields the answer with one guard dropped, exchanged or added."""
        for guards in [*_each_without_one(answer.guards), answer.guards]:
            base = replace(answer, guards=guards)
            yield base
            for guard in self._promising_guards(rules, base, names):
                yield replace(base, guards=(guard, *guards))
                yield replace(base, guards=(*guards, guard))
                # The new guard may take over the job of the fallback keyword.
                yield replace(base, guards=(guard, *guards), otherwise=())

    def _promising_guards(
        self, rules: tuple[Rule, ...], answer: Answer, names: list[str]
    ) -> list[Guard]:
        """Returns, for each output that a guard could say, the few guards that add most agreement."""
        node_names = [name for name in names if self._is_single_node(name)]
        outputs = [*self._keywords, *node_names]
        # A condition asks whether a set holds any node, or whether one node is in another name.
        conditions: list[tuple[str, ...]] = [(name,) for name in names if name not in node_names]
        for first, second in combinations(names, 2):
            if first in node_names or second in node_names:
                conditions.append((first, second))
        if not conditions or not outputs:
            return []

        gains = self._guard_gains(rules, answer, conditions, outputs)
        options = list(product(conditions, (False, True)))  # in the order of the flattened gains
        guards = []
        for column, output in enumerate(outputs):
            gain_by_option = gains[:, :, column].ravel()
            for index in (-gain_by_option).argsort(kind="stable")[:_GUARDS_PER_OUTPUT]:
                # The model does say each of these keywords, so one is tried even with no gain yet.
                if gain_by_option[index] > 0 or output in self._keywords:
                    condition, negated = options[index]
                    guards.append(Guard(condition, negated, says=output))
        return guards

    def _guard_gains(
        self,
        rules: tuple[Rule, ...],
        answer: Answer,
        conditions: Sequence[tuple[str, ...]],
        outputs: Sequence[str],
    ) -> Float[numpy.ndarray, "condition negated output"]:
        """Returns the agreement that each possible guard would add to an answer with no fallback keyword.

        There are too many guards to run each. One matrix product gives the gains of all.
        """
        runner = self._evidence.runner
        agreement_of = self._evidence.agreement_by_row
        baseline = agreement_of(runner.predict(rules, replace(answer, otherwise=())))
        gain_by_row: Float[numpy.ndarray, "row output"] = numpy.stack(
            [agreement_of(runner.value(rules, output)) - baseline for output in outputs], 1
        )
        is_met: Bool[numpy.ndarray, "condition row"] = numpy.stack(
            [runner.overlap(rules, condition) for condition in conditions]
        )
        gain_where_met = is_met @ gain_by_row.astype(numpy.float32)
        gain_elsewhere = gain_by_row.sum(0) - gain_where_met
        return numpy.stack([gain_where_met, gain_elsewhere], 1)


def _each_without_one(items: tuple[T, ...]) -> list[tuple[T, ...]]:
    return [items[:index] + items[index + 1 :] for index in range(len(items))]


def _edited_names(
    names: tuple[str, ...], options: Sequence[str], max_length: int
) -> Iterator[tuple[str, ...]]:
    """Yields the names with one dropped, with one of the options added, and with one exchanged."""
    shortened = _each_without_one(names)
    yield from shortened
    for base in [names, *shortened]:
        if len(base) < max_length:
            for added in options:
                # They come in the order of the options, so that equal answers compare equal.
                yield tuple(name for name in options if name == added or name in base)
