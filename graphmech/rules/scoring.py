"""The score that stage 4 of the fit maximises: how well a candidate program describes the model.

    score = fit - penalty
    fit = agreement with the model's tokens - lost similarity to its attention - cost of length
    penalty = a cost for each test of a theory that the program would fail, or only just pass

For scale, predicting the model's token at every unsteered step with a choice adds 1 to the agreement.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from math import inf

from graphmech.rules.attention_fit import AttentionFit
from graphmech.rules.evidence import RoleEvidence
from graphmech.rules.language import EITHER, RECALLED_PREFIX, Rule, Rules, rules_needed_for
from graphmech.rules.rule_edits import rule_length
from graphmech.rules.shortfalls import AloneTest, RecordedTests
from graphmech.theories.results import MIN_ALONE

_COST_PER_NAME = 0.02
_SIMILARITY_WEIGHT = 2
_MAX_UNSTEERED_GAP = 0.2
"""A program is not scored in full if its fit to the unsteered steps is so far below another's."""

_SAFETY_MARGIN = 0.05
"""The real tests use other prompts, so a test is safely passed only so far above its threshold."""
_PENALTY_AT_THRESHOLD = 0.3
_PENALTY_FOR_FAILING = 0.8
_PENALTY_SLOPE = 2
"""How fast the penalty grows once a test fails, which leads the search back towards a pass."""


class Scorer:
    """Scores the candidates for one role. Each has one answer, and all the drafted rules."""

    def __init__(
        self,
        evidence: RoleEvidence,
        attention_fit: AttentionFit,
        alone_test: AloneTest,
        program_so_far: Rules,
    ) -> None:
        """`program_so_far` holds the drafted rules, and the answers for earlier roles."""
        self._evidence = evidence
        self._attention_fit = attention_fit
        self._alone_test = alone_test
        self._recorded_tests = RecordedTests(evidence, attention_fit)
        self._draft = program_so_far.rules
        self._heads_of_earlier_answers = program_so_far.without_unused().heads

        # The search meets the same programs again and again.
        self.unsteered_fit = cache(self._compute_unsteered_fit)
        self._fit = cache(self._compute_fit)
        self._lost_similarity = cache(self._compute_lost_similarity)
        self._penalty_without_alone = cache(self._compute_penalty_without_alone)

    def score(self, program: Rules) -> float:
        return self._fit(program) - self.penalty(program)

    def penalty(self, program: Rules) -> float:
        """Returns the penalty for all tests, which is 0 if the program would pass them safely."""
        if not self._evidence.has_choice.any():
            return 0
        heads = self._heads_of_earlier_answers | program.without_unused().heads
        accuracy = self._alone_test.retained_accuracy(heads, self._evidence.role)
        alone_penalty = _total_penalty([MIN_ALONE + _SAFETY_MARGIN - accuracy])
        return self._penalty_without_alone(program) + alone_penalty

    def best_of(self, programs: Sequence[Rules]) -> Rules:
        """Returns the program with the highest score.

        The fit is an upper bound on the score. So the penalties, which are slow to work out, are
        needed only for the programs that could still win.
        """
        min_unsteered_fit = max(map(self.unsteered_fit, programs)) - _MAX_UNSTEERED_GAP
        contenders = [p for p in programs if self.unsteered_fit(p) >= min_unsteered_fit]
        best = programs[0]
        best_score = -inf
        for program in sorted(contenders, key=self._fit, reverse=True):
            if self._fit(program) <= best_score:
                break
            could_win = self._fit(program) - self._penalty_without_alone(program) > best_score
            if could_win and self.score(program) > best_score:
                best = program
                best_score = self.score(program)
        return best

    def _compute_unsteered_fit(self, program: Rules) -> float:
        """Returns a quick stand-in for the fit: the agreement without steering, less the cost of length."""
        [answer] = program.answers
        return self._evidence.unsteered_agreement(program.rules, answer) - _length_cost(program)

    def _compute_fit(self, program: Rules) -> float:
        """Returns the agreement with and without steering, less the lost similarity and the length."""
        [answer] = program.answers
        predicted = self._evidence.runner.predict(program.rules, answer)
        agreement = self._evidence.agreement_by_row(predicted).sum()
        attention_cost = _SIMILARITY_WEIGHT * self._lost_similarity(program.rules)
        return agreement - attention_cost - _length_cost(program)

    def _compute_lost_similarity(self, rules: tuple[Rule, ...]) -> float:
        """Returns how much worse these rules fit their heads' attention than the drafted ones do."""
        similarity = self._attention_fit.similarity
        lost = 0.0
        for index, (rule, drafted) in enumerate(zip(rules, self._draft, strict=True)):
            if rule != drafted:
                lost += similarity(self._draft[:index], drafted) - similarity(rules[:index], rule)
        return lost

    def _compute_penalty_without_alone(self, program: Rules) -> float:
        """Returns the penalty for the tests that need no new forward pass, which is all but `alone`."""
        shortfalls = self._recorded_tests.shortfalls(program)
        return _total_penalty(float(shortfall + _SAFETY_MARGIN) for shortfall in shortfalls)


def _total_penalty(gaps_to_safe_pass: Iterable[float]) -> float:
    """Adds up a little for each test that would only just pass, and much for each that would fail.

    A gap is a test's shortfall plus the safety margin, so it is 0 or less for a safe pass.
    """
    penalty = 0.0
    for gap in gaps_to_safe_pass:
        fails_the_test = gap > _SAFETY_MARGIN
        if fails_the_test:
            penalty += _PENALTY_FOR_FAILING + _PENALTY_SLOPE * gap
        elif gap > 0:
            penalty += _PENALTY_AT_THRESHOLD * gap / _SAFETY_MARGIN
    return penalty


def _length_cost(program: Rules) -> float:
    """Returns the cost of the length of a program's one answer, and of the rules that it needs."""
    [answer] = program.answers
    rules = rules_needed_for(program.rules, answer.used_names)
    match_length = sum(map(rule_length, rules)) / 2  # a match costs half as much as a name
    extra_ends = sum(map(_ends_beyond_the_first, rules))
    return _COST_PER_NAME * (_answer_length(program) + match_length + extra_ends)


def _answer_length(program: Rules) -> float:
    """Returns the number of names in a program's one answer, plus extras for what is hard to read."""
    [answer] = program.answers
    length: float = len(answer.used_names)
    # The names in `but` and `among` count twice, since a plain vote is easier to read.
    length += len(answer.but) + len(answer.among)
    made_names = set(program.made_names)
    for index, guard in enumerate(answer.guards):
        if made_names.isdisjoint(guard.used_names):
            # A guard that needs no rule, such as `current == goal`, should come first.
            length += index / 10
        else:
            length += 1
    # A recalled set counts three times, so that reading the prompt wins where both would do.
    length += sum(2 for name in answer.used_names if name.startswith(RECALLED_PREFIX))
    return length


def _ends_beyond_the_first(rule: Rule) -> int:
    """Counts the ends of edges that a rule makes sets from, of which the first is free."""
    ends = sum(2 if keep.end == EITHER else 1 for keep in rule.keeps)
    return max(0, ends - 1)
