"""A program as it is stored in program.json. It is data, so opening one runs no code that came with it.

A stored program is checked in three stages. `Record.read` checks the file itself,
`Record.checked_against_task` that it suits a task and a model, and `Record.checked_against_metrics`
that it agrees with the run's metrics.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from typing import Any, Self

from pydantic import model_validator

from graphmech.config.section import Section
from graphmech.config.settings import ModelSettings
from graphmech.rules.language import Rules
from graphmech.rules.validation import structural_errors, unknown_name_errors
from graphmech.tasks import Task

PROGRAM_FILE = "program.json"
SCRIPT_FILE = "program.py"


class Record(Section):
    """The best program that was found, with the verdict that the test data gave it."""

    rules: Rules | None
    """None for a run folder whose `format_version` is 3, which stored no rules."""
    confirmed: bool
    partly_confirmed: bool
    scope: str
    """Sentences on the kinds of graph for which it holds."""
    by_earlier_tests: bool
    """Whether the verdict is from tests that steered no heads, as it is up to `format_version` 4."""

    def stored(self) -> dict[str, Any]:
        """Returns the file's contents. A hash ties the verdict to the very rules that earned it."""
        contents = self.model_dump(mode="json")
        return contents | {"digest": _hash_of(contents)}

    @classmethod
    def read(cls, **stored: Any) -> Self:
        """Returns the record that a file holds. Raises a `ValueError` if it is damaged or was edited."""
        if "code" in stored:  # only the old formats have this key
            return cls(**_migrate_old_format(stored))
        stored_hash = stored.pop("digest", None)
        record = cls(**stored)
        if stored_hash != _hash_of(stored):
            raise ValueError(f"it was edited after it was tested; edit and check {SCRIPT_FILE}")
        return record

    @model_validator(mode="wrap")
    @classmethod
    def _is_well_formed(cls, stored: Any, validate_fields: Callable[[Any], Self]) -> Self:
        record = validate_fields(stored)
        _raise_first(_key_errors(stored, expected=record.model_dump(mode="json")))
        if record.rules is not None:
            _raise_first(structural_errors(record.rules))
        return record

    def checked_against_task(self, task: Task, model: ModelSettings) -> Self:
        """Returns the record, or raises a `ValueError` if it names what the task or the model lacks."""
        if self.rules is not None:
            _raise_first(unknown_name_errors(self.rules, task, model))
        return self

    def checked_against_metrics(self, metrics: Mapping[str, float | None]) -> Self:
        """Returns the record, or raises a `ValueError` if the metrics were measured on another program.

        Their names come without a prefix, as `confirmed` and `rules`.
        """
        if self.confirmed != bool(metrics.get("confirmed")):
            raise ValueError("its verdict is not the one in metrics.json")
        rule_count = len(self.rules.rules) if self.rules else 0
        if rule_count != (metrics.get("rules") or 0):
            raise ValueError("it does not have the number of rules that was tested")
        if self.confirmed and self.rules and not self.rules.answers:
            raise ValueError("it has no answers")
        return self


def _hash_of(contents: dict[str, Any]) -> str:
    return sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()


def _raise_first(errors: Iterator[str]) -> None:
    if error := next(errors, None):
        raise ValueError(error)


def _migrate_old_format(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns today's fields for a file of `format_version` 3 or 4.

    Those also stored weighted formulas. Only their rules and their verdict are still used.
    """
    program: Any = stored.get("rules")
    if program is not None:
        dropped_keys = ("copies", "needs_mlps")
        program = {key: value for key, value in program.items() if key not in dropped_keys}
        added_fields = {"reads_notes": False, "stops": False}
        program["rules"] = [rule | added_fields for rule in program["rules"]]
    return {
        "confirmed": stored["confirmed"],
        "partly_confirmed": stored["confirmed"],
        "rules": program,
        "scope": "",
        "by_earlier_tests": True,
    }


def _key_errors(stored: Any, expected: Any, path: str = "") -> Iterator[str]:
    """Yields an error for each key, at any depth, that the stored JSON lacks or should not have.

    Pydantic would fill in a missing key's default, and so a rule could lose a condition in silence.
    """
    if isinstance(expected, dict) and isinstance(stored, dict):
        for key in sorted(expected.keys() ^ stored.keys()):
            yield f"it lacks {path}{key}" if key in expected else f"it has no use for {path}{key}"
        for key in expected:
            if key in stored:
                yield from _key_errors(stored[key], expected[key], f"{path}{key}.")
    elif isinstance(expected, list) and isinstance(stored, list):
        for index, (stored_item, expected_item) in enumerate(zip(stored, expected, strict=True)):
            yield from _key_errors(stored_item, expected_item, f"{path}{index}.")
