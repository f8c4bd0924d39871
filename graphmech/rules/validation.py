"""Finds the errors in a stored program.

Rules are printed as Python, and that text is run. So every name in them is checked first: it must be
one that the task gives, a keyword of its vocabulary, or a plain word that an earlier rule has made.
"""

import keyword
from collections.abc import Iterator

from graphmech.config.settings import ModelSettings
from graphmech.rules.language import ENDS, FRONTIER, SOURCE, TARGET, Answer, Rule, Rules, is_keyword
from graphmech.tasks import Task
from graphmech.tasks.roles import thinking_role
from graphmech.theories.steps import RESERVED, THOUGHTS, names_of

_ARGUMENTS_THAT_ARE_NOT_NODES = ("edges", "at", "look", THOUGHTS)


def structural_errors(program: Rules) -> Iterator[str]:
    """Yields what is wrong with a program whatever its task."""
    yield from _spelling_errors(program)
    if len({rule.head_group for rule in program.rules}) < len(program.rules):
        yield "two rules stand for the same heads"

    # A join, which only old programs have, makes a set for each edge. That counts as one more end.
    ends = set(ENDS)
    for index, rule in enumerate(program.rules):
        for error in _rule_errors(rule, ends):
            yield f"rule {index + 1} {error}"
        earlier_rules = program.rules[:index]
        if rule.reads_notes and not any(rule.reads_from(earlier) for earlier in earlier_rules):
            yield f"rule {index + 1} reads edges that no rule has fetched"
        if rule.is_join:
            ends.update(rule.made_names)
        not_yet_made = {name for later in program.rules[index:] for name in later.made_names}
        for name in sorted(rule.used_names & not_yet_made):
            yield f"{name} is used before any rule makes it"

    for index, answer in enumerate(program.answers):
        for error in _answer_errors(answer, ends):
            yield f"answer {index + 1} {error}"


def _spelling_errors(program: Rules) -> Iterator[str]:
    """Yields an error for each name that could not be a variable of the printed program."""
    made_names = program.made_names
    for name in made_names + program.given_names:
        if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
            yield f"{name!r} is not a name"
    for name in made_names:
        if made_names.count(name) > 1 or name in (*RESERVED, *ENDS):
            yield f"the name {name} is taken"


def _rule_errors(rule: Rule, ends: set[str]) -> Iterator[str]:
    if not rule.heads:
        yield "has no heads"
    if not (rule.keeps or rule.fetches):
        yield "keeps nothing"
    if not all(filter_.matches for filter_ in rule.filters):
        yield "has a filter with no matches"
    named_ends = {match.end for match in rule.matches} | {keep.end for keep in rule.keeps}
    for end in sorted(named_ends - ends):
        yield f"names {end!r}, which is no end of an edge"
    for name in [*(match.nodes for match in rule.matches), rule.walks_from]:
        if name and not _can_match(rule, name, ends):
            yield f"cannot match {name!r}"
    if rule.walks_from and not _is_valid_walk(rule):
        yield "walks, and so needs a condition, one looped head and one end to keep"
    if rule.thinks and not rule.walks_from:
        yield "runs in thoughts, but is no walk"
    if rule.stops and not rule.walks_from:
        yield "stops, but is no walk"


def _can_match(rule: Rule, name: str, ends: set[str]) -> bool:
    """Tells whether a rule may compare an end of an edge with this name."""
    if is_keyword(name) or (name == FRONTIER and not rule.walks_from):
        return False
    # A join compares it with an end of another edge, and any other rule with a set of nodes.
    return name in ends if rule.is_join else name not in ends


def _is_valid_walk(walk: Rule) -> bool:
    is_one_looped_head = len({head.head for head in walk.heads}) == 1
    keeps_one_end = len(walk.keeps) == 1 and walk.keeps[0].end in (SOURCE, TARGET)
    return bool(walk.filters) and keeps_one_end and (walk.thinks or is_one_looped_head)


def _answer_errors(answer: Answer, ends: set[str]) -> Iterator[str]:
    if not all(len(guard.sets) in (1, 2) for guard in answer.guards):
        yield "has a guard that does not test one set or two"
    for name in sorted(set(answer.used_names) & {*ends, FRONTIER}):
        yield f"cannot say {name}"


def unknown_name_errors(program: Rules, task: Task, model: ModelSettings) -> Iterator[str]:
    """Yields an error for each role, head, given name or keyword that the task or the model lacks."""
    known_roles = set(task.layout.all_roles)
    if model.feeds_back:
        known_roles.add(thinking_role(task.layout.thoughts))
    roles = {rule.role for rule in program.rules} | {answer.role for answer in program.answers}
    for role in sorted(roles - known_roles):
        yield f"the task has no role {role}"

    for rule in program.rules:
        for head in rule.heads:
            if not (0 <= head.layer < model.depth and 0 <= head.head < model.heads):
                yield f"the model has no head {head}"

    names = names_of(task)
    for name in program.given_names:
        if name not in names.arguments or name in _ARGUMENTS_THAT_ARE_NOT_NODES:
            yield f"neither the task nor any rule gives {name}"
    for name in sorted(filter(is_keyword, program.used_names)):
        if not name.endswith("'") or name[1:-1] not in names.keywords:
            yield f"the task has no keyword {name}"
