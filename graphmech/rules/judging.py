"""Connects a program's rules with the tests in `graphmech.theories`, which know only its printed text.

In that text, each rule calls `look` to claim that its heads attend to some edges. The tests give a
verdict on each such *look*. The functions here find the looks of a rule, and carry the verdicts back.
"""

from dataclasses import replace

from graphmech.config.settings import ModelSettings
from graphmech.rules.language import Rule, Rules
from graphmech.rules.naming import SearchStep, search_steps
from graphmech.rules.printing import Printer
from graphmech.rules.record import SCRIPT_FILE, Record
from graphmech.tasks import Task
from graphmech.theories.results import CheckResult, LookResult
from graphmech.theories.sentences import scope_of
from graphmech.theories.steps import Step
from graphmech.theories.theory import Call, Outcome, Theory, function_in


def theory_of(program: Rules, task: Task, model: ModelSettings) -> Theory:
    """Prints the rules, and runs that text. Stored rules must have passed `Record.checked_against_task`."""
    return Theory(function_in(Printer(program).text(), SCRIPT_FILE), task, model)


def calls_of(rule: Rule, step: Step, outcome: Outcome) -> list[Call]:
    """Returns the calls of `look` that a rule made when the printed text ran at one step."""
    return [call for call in outcome.calls if _is_call_of(rule, call, step)]


def _is_call_of(rule: Rule, call: Call, step: Step) -> bool:
    if rule.thinks:
        is_at_its_tokens = call.position in step.passage.positions_forming_thoughts
    else:
        is_at_its_tokens = step.passage.tokens[call.position].role == rule.role
    return is_at_its_tokens and set(call.heads) <= set(rule.heads)


def _looks_of(rule: Rule, result: CheckResult) -> dict[int, LookResult]:
    """Returns the test results of a rule's looks, by their index in `result.looks`."""
    looks = {}
    for index, look in enumerate(result.looks):
        is_at_its_tokens = look.forms_thoughts if rule.thinks else rule.role in look.roles
        if is_at_its_tokens and set(look.heads) <= set(rule.heads):
            looks[index] = look
    return looks


def with_verdicts(program: Rules, result: CheckResult) -> Record:
    """Returns the program as it is stored. A rule is confirmed if it has looks, and all of them pass."""
    rules = []
    for rule in program.rules:
        verdicts = [look.confirmed for look in _looks_of(rule, result).values()]
        rules.append(replace(rule, confirmed=bool(verdicts) and all(verdicts)))
    return Record(
        rules=replace(program, rules=tuple(rules)),
        confirmed=result.confirmed,
        partly_confirmed=result.partly_confirmed,
        scope=scope_of(result.shapes),
        by_earlier_tests=False,
    )


def confirmed_search_depths(program: Rules, task: Task, result: CheckResult) -> tuple[int, int]:
    """Returns how many edges deep the model is shown to search, forward and backward.

    The rules describe hops of a search, and only those count that the tests have confirmed.
    """
    hops = [hop for hop in search_steps(task, program) if _is_confirmed(hop, program, result)]
    forward = max((hop.distance for hop in hops if hop.is_forward), default=0)
    backward = max((hop.distance for hop in hops if not hop.is_forward), default=0)
    return forward, backward


def _is_confirmed(hop: SearchStep, program: Rules, result: CheckResult) -> bool:
    """Tells whether steering the rule that makes a set moves the attention of the rule that uses it."""
    maker_looks = _looks_of(program.rules[hop.maker], result)
    user_looks = _looks_of(program.rules[hop.user], result)
    # The user may attend to all the nodes of a scratchpad alike, so its attention need not move. It is
    # then enough that the maker is confirmed, which shows that steering it changes the model's token.
    if hop.through_notes and any(look.confirmed for look in maker_looks.values()):
        return True
    # `builds_on` has the indices of the looks whose steering moved this look's attention.
    looks_that_move_the_user = {index for look in user_looks.values() for index in look.builds_on}
    return not looks_that_move_the_user.isdisjoint(maker_looks)
