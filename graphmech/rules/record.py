"""A program as it is stored. It is data, so opening one runs no code that came with it.

Rules are printed as Python, and that text is run. So every name in them is checked first: it must be
one that the task gives, a keyword of its vocabulary, or a plain word that an earlier rule has made.
"""

import json
import keyword
from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from typing import Any, Self

from pydantic import model_validator

from graphmech.config.section import Section
from graphmech.config.settings import ModelSettings
from graphmech.rules.language import ENDS, FRONTIER, OPPOSITE, Answer, Rule, Rules, is_keyword
from graphmech.tasks import Task
from graphmech.tasks.roles import thinking_role
from graphmech.theories.steps import RESERVED, THOUGHTS, names_of

PROGRAM_FILE, SCRIPT_FILE = "program.json", "program.py"


class Record(Section):
    """The best program that was found, with the verdict that the test data gave it."""

    rules: Rules | None
    """None for a run of format 3, which stored weighted formulas alone."""
    confirmed: bool
    partly_confirmed: bool
    scope: str
    """Sentences on where it holds."""
    by_earlier_tests: bool
    """Whether the verdict is from before looks were steered, which is up to format 4."""

    def stored(self) -> dict[str, Any]:
        """Returns the file's contents. A digest ties the verdict to the very rules that earned it."""
        contents = self.model_dump(mode="json")
        return contents | {"digest": _digest(contents)}

    @classmethod
    def read(cls, **stored: Any) -> Self:
        if "code" in stored:
            return cls(**_without_formulas(stored))
        digest = stored.pop("digest", None)
        record = cls(**stored)
        if digest != _digest(stored):
            raise ValueError(f"it was edited after it was tested; edit and check {SCRIPT_FILE}")
        return record

    @model_validator(mode="wrap")
    @classmethod
    def _is_well_formed(cls, given: Any, validated: Callable[[Any], Self]) -> Self:
        record = validated(given)
        _check_whole(given, record.model_dump(mode="json"))
        if record.rules is not None:
            for fault in _faults_of_form(record.rules):
                raise ValueError(fault)
        return record

    def beside(self, metrics: Mapping[str, float | None]) -> Self:
        """Raises a `ValueError` unless it is the program that these figures, such as `confirmed`, are of."""
        if self.confirmed != bool(metrics.get("confirmed")):
            raise ValueError("its verdict is not the one in metrics.json")
        if len(self.rules.rules if self.rules else ()) != (metrics.get("rules") or 0):
            raise ValueError("it does not have the number of rules that was tested")
        if self.confirmed and self.rules and not self.rules.answers:
            raise ValueError("it has no answers")
        return self

    def checked(self, task: Task, model: ModelSettings) -> Self:
        """Raises a `ValueError` unless the task and the model have all that the rules name."""
        if self.rules is not None:
            for fault in _misfits(self.rules, task, model):
                raise ValueError(fault)
        return self


def _digest(contents: dict[str, Any]) -> str:
    return sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()


def _without_formulas(stored: dict[str, Any]) -> dict[str, Any]:
    """Reads formats 3 and 4, of which the rules and the verdict are still used."""
    rules: Any = stored.get("rules")
    if rules is not None:
        rules = {key: part for key, part in rules.items() if key not in ("copies", "needs_mlps")}
        rules["rules"] = [rule | {"reads_notes": False, "stops": False} for rule in rules["rules"]]
    verdict = dict.fromkeys(("confirmed", "partly_confirmed"), stored["confirmed"])
    return verdict | {"rules": rules, "scope": "", "by_earlier_tests": True}


def _check_whole(stored: Any, whole: Any, path: str = "") -> None:
    """A key with a default would otherwise be lost in silence, and a condition with it."""
    if isinstance(whole, dict) and isinstance(stored, dict):
        for key in sorted(whole.keys() ^ stored.keys()):
            raise ValueError(f"{'it lacks' if key in whole else 'it has no use for'} {path}{key}")
        for key in whole:
            _check_whole(stored[key], whole[key], f"{path}{key}.")
    elif isinstance(whole, list) and isinstance(stored, list):
        for number, (stored_item, whole_item) in enumerate(zip(stored, whole, strict=True)):
            _check_whole(stored_item, whole_item, f"{path}{number}.")


def _faults_of_form(program: Rules) -> Iterator[str]:
    """Yields what is wrong with rules whatever their task."""
    made = [keep.name for rule in program.rules for keep in rule.keeps]
    for name in made + program.given:
        if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
            yield f"{name!r} is not a name"
    for name in made:
        if made.count(name) > 1 or name in (*RESERVED, *ENDS):
            yield f"the name {name} is taken"
    if len({rule.unit for rule in program.rules}) < len(program.rules):
        yield "two rules stand for the same heads"
    ends = set(ENDS)
    for number, rule in enumerate(program.rules):
        yield from (f"rule {number + 1} {fault}" for fault in _faults_of_rule(rule, ends))
        if rule.reads_notes and not any(map(rule.reads_from, program.rules[:number])):
            yield f"rule {number + 1} reads edges that no rule has fetched"
        if rule.is_join:
            ends |= {keep.name for keep in rule.keeps}
        made_later = {keep.name for later in program.rules[number:] for keep in later.keeps}
        for name in sorted(rule.used & made_later):
            yield f"{name} is used before any rule makes it"
    for number, answer in enumerate(program.answers):
        yield from (f"answer {number + 1} {fault}" for fault in _faults_of_answer(answer, ends))


def _faults_of_rule(rule: Rule, ends: set[str]) -> Iterator[str]:
    if not rule.heads:
        yield "has no heads"
    if not (rule.keeps or rule.fetches):
        yield "keeps nothing"
    if not all(part.matches for part in rule.filters):
        yield "has a filter with no matches"
    named_ends = {match.end for match in rule.matches} | {keep.end for keep in rule.keeps}
    for end in sorted(named_ends - ends):
        yield f"names {end!r}, which is no end of an edge"
    for nodes in filter(None, [*(match.nodes for match in rule.matches), rule.walks_from]):
        is_misplaced = (nodes in ends) != rule.is_join
        if is_keyword(nodes) or is_misplaced or (nodes == FRONTIER and not rule.walks_from):
            yield f"cannot match {nodes!r}"
    has_one_head = rule.thinks or len({head.head for head in rule.heads}) == 1
    keeps_one_end = len(rule.keeps) == 1 and rule.keeps[0].end in OPPOSITE
    if rule.walks_from and not (rule.filters and has_one_head and keeps_one_end):
        yield "walks, and so needs a condition, one looped head and one end to keep"
    if rule.thinks and not rule.walks_from:
        yield "runs in thoughts, but is no walk"
    if rule.stops and not rule.walks_from:
        yield "stops, but is no walk"


def _faults_of_answer(answer: Answer, ends: set[str]) -> Iterator[str]:
    if not all(len(guard.sets) in (1, 2) for guard in answer.guards):
        yield "has a guard that does not test one set or two"
    for name in sorted({*answer.used} & {*ends, FRONTIER}):
        yield f"cannot say {name}"


def _misfits(program: Rules, task: Task, model: ModelSettings) -> Iterator[str]:
    names = names_of(task)
    roles = {rule.role for rule in program.rules} | {answer.role for answer in program.answers}
    thinking = {thinking_role(task.layout.thoughts)} if model.feeds_back else set()
    for role in sorted(roles - task.layout.all_roles - thinking):
        yield f"the task has no role {role}"
    for head in (head for rule in program.rules for head in rule.heads):
        if not (0 <= head.layer < model.depth and 0 <= head.head < model.heads):
            yield f"the model has no head {head}"
    for name in program.given:
        if name not in names.arguments or name in ("edges", "at", "look", THOUGHTS):
            yield f"neither the task nor any rule gives {name}"
    for name in sorted(filter(is_keyword, program.used)):
        if not name.endswith("'") or name[1:-1] not in names.keywords:
            yield f"the task has no keyword {name}"
