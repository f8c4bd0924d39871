"""Stage 4 of the fit: finds out which of the drafted sets the model's next token depends on, and how.

Each role that is followed by a step gets an answer of its own. The search for it has three parts.

1. Build up an answer from nothing, by hill climbing on the unsteered steps alone, which is quick.
2. Refine it, by hill climbing on the full score of `scoring.py`. This may edit the rules too.
3. Restart from the templates of `restarts.py`, until the best program would pass its tests.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, partial
from heapq import nlargest
from typing import NamedTuple

from graphmech.rules.answer_edits import AnswerEditor
from graphmech.rules.climbing import hill_climb
from graphmech.rules.drafting import Drafter
from graphmech.rules.evidence import RoleEvidence
from graphmech.rules.language import HeadGroup, Rule, Rules
from graphmech.rules.restarts import StartingPoints
from graphmech.rules.rule_edits import neighbouring_rules
from graphmech.rules.scoring import Scorer
from graphmech.rules.shortfalls import AloneTest
from graphmech.rules.trials import Trials
from graphmech.rules.watching import Observations
from graphmech.tasks import Role

_MIN_ROLE_SHARE = 0.005
"""A role gets no answer if a smaller share of all steps follows it."""
_MAX_RESTARTS = 3
_EDITS_PER_RULE = 10


class ScoredProgram(NamedTuple):
    """A program that still has all the rules of its draft, with totals over its answers."""

    program: Rules
    score: float
    penalty: float

    @property
    def passes_safely(self) -> bool:
        return self.penalty == 0


def choose_answers(
    draft: tuple[Rule, ...],
    trials: Mapping[HeadGroup, Trials],
    drafter: Drafter,
    alone_test: AloneTest,
) -> ScoredProgram:
    """Finds an answer for one role after another.

    The search for a later role may edit a rule that an earlier answer uses. That answer is not
    scored again, so the totals are estimates. Only the tests of the printed text give a verdict.
    """
    draft_trials = {rule.head_group: trials[rule.head_group] for rule in draft}
    program = Rules(draft)
    score = penalty = 0.0
    for role in _roles_to_answer(drafter.observations):
        evidence = RoleEvidence(drafter.observations, role, draft_trials)
        scorer = Scorer(evidence, drafter.attention_fit, alone_test, program)
        chosen = _AnswerSearch(evidence, scorer, drafter).run(program.rules)
        program = Rules(chosen.rules, program.answers + chosen.answers)
        score += scorer.score(chosen)
        penalty += scorer.penalty(chosen)
    return ScoredProgram(program, score, penalty)


def _roles_to_answer(observations: Observations) -> list[Role]:
    step_counts = Counter(step.role for step in observations.steps)
    min_steps = _MIN_ROLE_SHARE * len(observations.steps)
    return [role for role, count in step_counts.items() if count >= min_steps]


class _AnswerSearch:
    """Finds the answer for one role. Its programs have that one answer, and all the drafted rules."""

    def __init__(self, evidence: RoleEvidence, scorer: Scorer, drafter: Drafter) -> None:
        self._evidence = evidence
        self._scorer = scorer
        self._drafter = drafter
        self._answer_editor = AnswerEditor(evidence, drafter.names)
        self._starting_points = StartingPoints(evidence, drafter.names, scorer)
        self._best_edits = cache(self._compute_best_edits)

    def run(self, rules: tuple[Rule, ...]) -> Rules:
        """Returns the best program that is found from several starts."""
        scorer = self._scorer
        empty = Rules(rules, (self._starting_points.empty_answer(),))
        built_up = hill_climb(empty, self._answer_editor.neighbours, scorer.unsteered_fit)
        if not self._evidence.has_choice.any():  # nothing is tested after this role
            return built_up

        best = self._refine(built_up)
        tried = {_restart_key(best)}
        for restart in range(_MAX_RESTARTS):
            # The first restart goes back to the rules as they were before any was edited here.
            templates = self._starting_points.templates(built_up if restart == 0 else best)
            untried = [template for template in templates if _restart_key(template) not in tried]
            if untried:
                start = scorer.best_of(untried)
                refined = self._refine(start)
                tried |= {_restart_key(start), _restart_key(refined)}
                best = max(best, refined, key=scorer.score)
            if scorer.penalty(best) == 0:
                break
        return best

    def _refine(self, start: Rules) -> Rules:
        """Edits the answer or a rule, one at a time, for as long as that raises the score."""

        def best_neighbour(program: Rules) -> list[Rules]:
            # `best_of` is much faster than scoring them all, so the climb is shown only its winner.
            answer_edits = self._answer_editor.neighbours(program)
            rule_edits = self._with_one_rule_edited(program)
            return [self._scorer.best_of([program, *answer_edits, *rule_edits])]

        return hill_climb(start, best_neighbour, self._scorer.score)

    def _with_one_rule_edited(self, program: Rules) -> Iterator[Rules]:
        """Yields the program after each promising edit to a rule that its answer depends on."""
        used_groups = {rule.head_group for rule in program.without_unused().rules}
        for index, rule in enumerate(program.rules):
            has_fixed_filters = rule.walks_from or rule.fetches
            was_steered = rule.head_group in self._evidence.trial_rows
            if rule.head_group in used_groups and was_steered and not has_fixed_filters:
                for edited in self._best_edits(program.rules[:index], rule):
                    yield program.with_rule(index, edited)

    def _compute_best_edits(self, earlier_rules: tuple[Rule, ...], rule: Rule) -> list[Rule]:
        """Returns the few neighbours of a rule that fit its heads' attention best.

        Neighbours that fit equally well are taken for duplicates, and only the shortest stays. The
        exception is those that read different rules' sets, which steering can still tell apart.
        """
        drafter = self._drafter
        neighbours = neighbouring_rules(rule, drafter.names.possible_matches(earlier_rules, rule))
        names_needing_no_rule = self._evidence.arrays.values.keys()
        distinct: dict[tuple[float, frozenset[str]], Rule] = {}
        for neighbour in sorted(neighbours, key=lambda neighbour: len(neighbour.matches)):
            similarity = round(drafter.attention_fit.similarity(earlier_rules, neighbour), 4)
            made_sets_read = frozenset(neighbour.used_names - names_needing_no_rule)
            distinct.setdefault((similarity, made_sets_read), neighbour)
        rule_score = partial(drafter.rule_score, earlier_rules)
        return nlargest(_EDITS_PER_RULE, distinct.values(), key=rule_score)


def _restart_key(program: Rules) -> tuple[frozenset[str], bool]:
    """Returns the names that the answer uses, and whether it counts votes.

    Two answers with the same key are too alike for both to be worth a restart.
    """
    [answer] = program.answers
    return frozenset(answer.used_names), answer.is_vote
