"""Puts a program's printed text to the same tests as any other theory."""

from dataclasses import replace

from graphmech.config.settings import ModelSettings
from graphmech.rules.language import Rule, Rules
from graphmech.rules.naming import search_steps
from graphmech.rules.printing import Printer
from graphmech.rules.record import SCRIPT_FILE, Record
from graphmech.tasks import Task
from graphmech.theories.results import CheckResult, LookResult
from graphmech.theories.sentences import scope_of
from graphmech.theories.steps import Step
from graphmech.theories.theory import Call, Outcome, Theory, function_in


def theory_of(program: Rules, task: Task, model: ModelSettings) -> Theory:
    """Prints the rules, and runs that text. Stored rules must have passed `Record.checked`."""
    return Theory(function_in(Printer(program).text(), SCRIPT_FILE), task, model)


def calls_of(rule: Rule, step: Step, outcome: Outcome) -> list[Call]:
    """Returns the calls of `look` that a rule made at one step."""
    passage = step.passage

    def is_at_its_tokens(call: Call) -> bool:
        if rule.thinks:
            return call.position in passage.forming
        return passage.tokens[call.position].role == rule.role

    return [
        call for call in outcome.calls if is_at_its_tokens(call) and {*call.heads} <= {*rule.heads}
    ]


def is_look_of(rule: Rule, look: LookResult) -> bool:
    is_at_its_tokens = look.forms_thoughts if rule.thinks else rule.role in look.roles
    return is_at_its_tokens and {*look.heads} <= {*rule.heads}


def with_verdicts(program: Rules, result: CheckResult) -> Record:
    """Returns the program as it is stored. A rule is confirmed if it looks, and all its looks pass."""
    rules = []
    for rule in program.rules:
        verdicts = [look.confirmed for look in result.looks if is_look_of(rule, look)]
        rules.append(replace(rule, confirmed=bool(verdicts) and all(verdicts)))
    return Record(
        rules=replace(program, rules=tuple(rules)),
        confirmed=result.confirmed,
        partly_confirmed=result.partly_confirmed,
        scope=scope_of(result.shapes),
        by_earlier_tests=False,
    )


def steps_of_search(program: Rules, task: Task, result: CheckResult) -> tuple[int, int]:
    """Returns how many edges forward and backward lie the furthest sets that are shown to be built on."""
    forward, backward = [0], [0]
    for step in search_steps(task, program):
        maker, user = program.rules[step.maker], program.rules[step.user]
        made = [n for n, look in enumerate(result.looks) if is_look_of(maker, look)]
        using = [look for look in result.looks if is_look_of(user, look)]
        moves_attention = any(earlier in look.builds_on for look in using for earlier in made)
        # A head may read all the nodes of a scratchpad alike, so only the answer shows what they hold.
        is_read = step.through_notes and any(result.looks[number].confirmed for number in made)
        if moves_attention or is_read:
            (forward if step.is_forward else backward).append(step.steps)
    return max(forward), max(backward)
