"""A program as it is stored. It is data, so opening one runs no code that came with it."""

from typing import Self

from pydantic import model_validator

from graphmech.config.section import Section
from graphmech.programs.language import TOKEN, Code, Variable

PROGRAM_FILE, SCRIPT_FILE = "program.json", "program.py"


class Record(Section):
    """The best program that was found, whether or not the test data confirmed it."""

    confirmed: bool
    code: Code

    @model_validator(mode="after")
    def _uses_only_earlier_variables(self) -> Self:
        known: set[Variable] = set()
        uses = [
            (line.compared | {one.of for one in line.gathers}, line.made)
            for line in self.code.lines
        ]
        uses += [(output.used, []) for output in self.code.outputs]
        for used, made in uses:
            for variable in used - known:
                if variable.name != TOKEN:
                    raise ValueError(f"{variable.name} is used before any line gathers it")
            known |= set(made)
        return self
