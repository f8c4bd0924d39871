"""The answers from which stage 4 of the fit starts its hill climbing again.

One edit at a time may never reach an answer that needs two sets at once, since neither helps alone.
So the search restarts from templates, which are the usual ways to combine one set or two.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, permutations, product

from graphmech.rules.available_names import AvailableNames
from graphmech.rules.evidence import RoleEvidence
from graphmech.rules.language import GOAL, START, Answer, Guard, Rules
from graphmech.rules.scoring import Scorer
from graphmech.theories.steps import BEGUN, CURRENT


class StartingPoints:
    """Makes starting points for the answer after one role."""

    def __init__(
        self, evidence: RoleEvidence, available_names: AvailableNames, scorer: Scorer
    ) -> None:
        self._role = evidence.role
        self._available_names = available_names
        self._scorer = scorer
        self._keywords = evidence.keywords_said()
        self._given_names = available_names.given(self._role)
        self._given_nodes = list(filter(available_names.is_single_node, self._given_names))
        self._given_sets = [
            name for name in self._given_names if name not in self._given_nodes and name != BEGUN
        ]
        # Where a node's name takes several tokens, `begun` holds the nodes whose name starts with
        # what has been written of it. Only those can come next.
        self._always_among = (BEGUN,) if BEGUN in self._given_names else ()

    def empty_answer(self) -> Answer:
        """Returns the answer from which the first climb starts."""
        return Answer(self._role, among=self._always_among)

    def templates(self, program: Rules) -> list[Rules]:
        """Returns the program with each template as its answer. They keep its way to say keywords."""
        base = self._best_way_to_stop(program)
        made_sets = self._available_names.made(program.rules, self._role)
        simple = list(self._simple_answers(base, made_sets))

        answers = list(simple)
        for answer, excluded in product(simple, self._given_sets):
            answers.append(replace(answer, but=(excluded,)))
        if GOAL in self._given_names:
            answers += _saying_the_goal_when_in_reach(simple, made_sets)
        if CURRENT in self._given_names and START in self._given_names:
            answers += self._treating_the_first_step_apart(base, simple, made_sets)
        return [program.with_answer(answer) for answer in answers]

    def _best_way_to_stop(self, program: Rules) -> Answer:
        """Returns an answer that only knows when to stop, on which the templates are built.

        It has the program's fallback keyword, and its guards that need no rule, such as
        `if current == goal: say <END>`. If there is no such guard, every guard that compares two
        given nodes is tried in the fallback's place, and the option that fits best wins.
        """
        [answer] = program.answers
        needing_no_rule = {*self._given_names, *self._keywords}
        guards = [guard for guard in answer.guards if needing_no_rule.issuperset(guard.used_names)]
        options = [replace(answer, guards=tuple(guards))]
        if not guards:
            for nodes, keyword in product(combinations(self._given_nodes, 2), self._keywords):
                guard = Guard(nodes, negated=False, says=keyword)
                options.append(replace(answer, guards=(guard,), otherwise=()))
        # An option can be scored only as a whole answer, so its votes are dropped afterwards.
        best = max(
            options, key=lambda option: self._scorer.unsteered_fit(program.with_answer(option))
        )
        return Answer(self._role, guards=best.guards, otherwise=best.otherwise)

    def _simple_answers(self, base: Answer, made_sets: list[str]) -> Iterator[Answer]:
        """Yields an answer for each set that a rule has made, and for each way to combine two sets."""
        among = self._always_among
        for name in made_sets:
            yield replace(base, votes=(name,), among=among)
        for first, second in permutations([*made_sets, *self._given_sets], 2):
            yield replace(base, votes=(first,), among=(*among, second))
            if first < second:  # the order makes no difference to these two
                yield replace(base, votes=(first, second), among=among)
                yield replace(base, among=(*among, first, second))

    def _treating_the_first_step_apart(
        self, base: Answer, simple: list[Answer], made_sets: list[str]
    ) -> Iterator[Answer]:
        """Yields answers that search only at the start node. At any other, a guard says the next node."""

        def after_first_step(says: str) -> Guard:
            return Guard((CURRENT, START), negated=True, says=says)

        if GOAL in self._given_names:
            for answer in simple:
                yield _with_guard(answer, after_first_step(says=GOAL))
        for first_set, later_set in permutations(made_sets, 2):
            guarded = _with_guard(base, after_first_step(says=later_set))
            yield replace(guarded, votes=(first_set,))
            yield replace(guarded, among=(first_set, later_set))


def _saying_the_goal_when_in_reach(answers: list[Answer], made_sets: list[str]) -> Iterator[Answer]:
    """Yields each answer with a guard such as `if goal in successors: say goal`, which spares a search."""
    for answer, name in product(answers, made_sets):
        if name in answer.used_names:
            yield _with_guard(answer, Guard((GOAL, name), negated=False, says=GOAL))


def _with_guard(answer: Answer, guard: Guard) -> Answer:
    return replace(answer, guards=(*answer.guards, guard))
