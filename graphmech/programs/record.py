"""A program as it is stored. It is data, so opening one runs no code that came with it."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, Self

from pydantic import model_validator

from graphmech.config.section import Section
from graphmech.programs.language import TOKEN, Code, HasRole, Line, Variable
from graphmech.programs.rules.language import Copy, Rule, Rules
from graphmech.tasks import Role

PROGRAM_FILE, SCRIPT_FILE = "program.json", "program.py"


class Record(Section):
    """The best program that was found, whether or not the test data confirmed it."""

    confirmed: bool
    code: Code
    """The formulas."""
    rules: Rules | None
    rival: Rules | None
    """The same heads searching the other way."""

    @model_validator(mode="wrap")
    @classmethod
    def _has_every_key(cls, given: Any, validated: Callable[[Any], Self]) -> Self:
        record = validated(given := _from_format_3(given))
        _check_whole(given, record.model_dump(mode="json"))
        return record

    def checked(self, roles: Collection[Role], layers: int, heads: int) -> Self:
        """A role that no token has would silently predict nothing."""
        code = self.code
        named = {output.role for output in code.outputs}
        named |= {one.role for one in code.weighted if isinstance(one, HasRole)}
        named |= {one.role for line in code.lines for one in line.compared}
        named |= {gather.of.role for line in code.lines for gather in line.gathers}
        placed: list[Line | Rule | Copy] = [*code.lines]
        for program in filter(None, (self.rules, self.rival)):
            placed += [*program.rules, *program.copies]
            named |= {answer.role for answer in program.answers}
        for role in sorted({*named, *(one.role for one in placed)} - set(roles)):
            raise ValueError(f"the task has no role {role}")
        for head in (head for one in placed for head in one.heads):
            if not (0 <= head.layer < layers and 0 <= head.head < heads):
                raise ValueError(f"the model has no head {head}")
        return self

    @model_validator(mode="after")
    def _uses_only_earlier_variables(self) -> Self:
        known, lines = set[Variable](), self.code.lines
        uses = [(line.compared | {of for _, of in line.gathers}, line.made) for line in lines]
        uses += [(output.used, []) for output in self.code.outputs]
        for used, made in uses:
            for variable in used - known:
                if variable.name != TOKEN:
                    raise ValueError(f"{variable.name} is used before any line gathers it")
            known |= set(made)
        for program in filter(None, (self.rules, self.rival)):
            program.check()
        return self


def _from_format_3(given: Any) -> Any:
    """That has no rules, and gives each formula a sentence that was never tested."""

    def bare(formula: dict[str, Any]) -> dict[str, Any]:
        return {key: formula[key] for key in formula if key != "sentence"}

    with suppress(LookupError, TypeError, AttributeError):
        if not {"rules", "rival"} & {*given}:
            code = {kind: list(map(bare, formulas)) for kind, formulas in given["code"].items()}
            return given | {"code": code, "rules": None, "rival": None}
    return given


def _check_whole(stored: Any, whole: Any, path: str = "") -> None:
    """A key with a default would otherwise be lost in silence, and a weight with it."""
    if isinstance(whole, dict) and isinstance(stored, dict):
        for key in sorted(whole.keys() ^ stored.keys()):
            raise ValueError(f"{'it lacks' if key in whole else 'it has no use for'} {path}{key}")
        for key in whole:
            _check_whole(stored[key], whole[key], f"{path}{key}.")
    elif isinstance(whole, list) and isinstance(stored, list):
        for number, both in enumerate(zip(stored, whole, strict=True)):
            _check_whole(*both, f"{path}{number}.")
