"""A program as a Python file that stands alone. graphmech writes it, and never runs it."""

import pprint
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphmech.programs.language import Back, Code, Condition, HasRole, Line, Output, Term
from graphmech.programs.names import heads_of, identifier
from graphmech.programs.rules.language import Rules
from graphmech.programs.rules.states import node_facts
from graphmech.programs.rules.wording import FUNCTION, Wording
from graphmech.tasks import Role, Task
from graphmech.tasks.layout import Slot

_HEADER = '''"""The model's algorithm, as graphmech recovered it. It needs only numpy.

`say(prompt)` gives the tokens that the rules allow next. `predict(prompt)` gives the formulas'
probabilities, and so does `python program.py "PROMPT"`. In a formula, a variable gives each token of
one role a weight for each node. `look` is where a head looks, and `look @ variable` gathers from there.
"""
'''
_MAIN = """if __name__ == "__main__":
    import sys

    sys.stdout.reconfigure(errors="backslashreplace")
    for word, probability in list(predict(" ".join(sys.argv[1:])).items())[:5]:
        print(f"{probability:.3f}  {word}")
"""
_SAY = f"""def say(prompt: str) -> set[str]:
    return said_by({FUNCTION}, {{}}, prompt, TASK)"""
_RESERVED = {"prompt", "look", "frontier", "match", "total", "is_a", "any_of"}
_RESERVED |= {"TASK", "Prompt", "Role"}
_INDENT = " " * 4


def script(code: Code, rules: Rules | None, task: Task) -> str:
    standalone = Path(__file__).with_name("standalone.py").read_text("utf-8")
    imports, _, helpers = standalone.partition('"""\n\n')[2].partition("\n\nArray = ")
    recalls = any(code.recalls) or bool(rules and rules.recalls)
    facts = pprint.pformat(_facts(task, recalls), width=100, compact=True, sort_dicts=False)
    ruled = [Wording(rules).function(), _SAY.format(rules.given)] if rules else []
    parts = [
        f"{_HEADER}\n{imports}",
        *ruled,
        _Writer(code).function(),
        f"Array = {helpers.strip()}",
    ]
    return "\n\n\n".join([*parts, f"TASK = {facts}", _MAIN])


def _facts(task: Task, recalls: bool) -> dict[str, Any]:
    """The layout, as plain data."""
    words, layout = task.vocab.words, task.layout

    def paired(slots: Sequence[Slot]) -> list[tuple[str | None, str]]:
        return [(None if word is None else words[word], str(role)) for role, word, _, _ in slots]

    joined = {name: tokens for name, tokens in layout.joined_names.items() if tokens[1:]}
    forms = [[paired(layout.before[form]), paired(layout.after[form])] for form in layout.after]
    return {
        "vocabulary": list(words),
        "keywords": {words[token]: str(role) for token, role in layout.keyword_roles.items()},
        "prompts": forms,
        "edge": paired(layout.edge * layout.lists_edges),
        "between": paired(layout.between_edges),
        "answer": list(map(str, layout.answer_roles)),
        "repeats": layout.repeating_roles,
        "scratchpad_end": None if layout.scratchpad_end is None else words[layout.scratchpad_end],
        "nodes": [[words[token] for token in name] for name in layout.names],
        "joined": {name: [words[token] for token in tokens] for name, tokens in joined.items()},
        "given": node_facts(task, False)["given"],
        "world": list(task.world.graph.index) if recalls else [],
    }


class _Writer:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.roles: dict[str, str] = {}
        """The name in the file of each role that has been used."""

    def function(self) -> str:
        body: list[str] = []
        parts: list[Line | Output] = [*self.code.lines, *self.code.outputs]
        for number, part in enumerate(parts, start=1):
            body += [
                "",
                f"# {number}." + (f" {heads_of(part.heads)}" if isinstance(part, Line) else ""),
            ]
            body += self._line(part) if isinstance(part, Line) else self._output(part)
        roles = [f"{name} = Role(prompt, {role!r})" for role, name in self.roles.items()]
        rows = ["prompt = Prompt(prompt, TASK)", *roles, *body, "return prompt.prediction()"]
        indented = textwrap.indent("\n".join(rows), _INDENT)
        return "def predict(prompt: str) -> dict[str, float]:\n" + indented

    def _role(self, role: Role) -> str:
        if role not in self.roles:
            self.roles[role] = identifier(role, [*_RESERVED, *self.roles.values()])
        return self.roles[role]

    def _variable(self, role: Role, name: str) -> str:
        return f"{self._role(role)}.{name}"

    def _line(self, line: Line) -> list[str]:
        def condition(one: Condition) -> str:
            if isinstance(one, HasRole):
                return f"is_a({self._role(one.role)})"
            if isinstance(one, Back):
                return f"prompt.back({one.places})"
            mine = "frontier" if line.walks_from else self._variable(line.role, one.mine)
            its = self._variable(*one.its)
            return f"match({its}, any_of({mine}))" if one.saturated else f"match({its}, {mine})"

        scores = [(one.weight, condition(one)) for one in line.conditions]
        rows = _call("look = prompt.attention", self._role(line.role), scores)
        names = [self._variable(line.role, name) for name in line.summed]
        gathered = [
            " + ".join(f"look @ {self._variable(*of)}" for of in some)
            for some in line.summed.values()
        ]
        if not line.walks_from:
            return rows + [f"{name} = {one}" for name, one in zip(names, gathered, strict=True)]
        rows += [f"frontier = {gathered[0]}", f"{names[0]} = {names[0]} + frontier"]
        opening = f"{names[0]} = frontier = {self._variable(line.role, line.walks_from)}"
        return [opening, f"for _ in range({len(line.heads)}):", *(_INDENT + row for row in rows)]

    def _output(self, output: Output) -> list[str]:
        def term(one: Term) -> str:
            names = [self._variable(output.role, name) for name in one.variables]
            if one.word is not None:
                return f"prompt.word({one.word!r})" + f" * total({' * '.join(names)})" * bool(names)
            if one.kind == "node":
                return f"prompt.nodes({one.part})"
            if one.recalls:
                return f"prompt.recalled({names[0]}, {one.kind!r})"
            return " * ".join(name if one.kind == "copy" else f"any_of({name})" for name in names)

        terms = [(one.weight, term(one)) for one in output.terms]
        return _call("prompt.say", self._role(output.role), terms)


def _call(function: str, role: str, parts: list[tuple[float, str]]) -> list[str]:
    """On one row if the sum has one part, and else with a row for each."""
    if len(parts) <= 1:
        return [f"{function}({role}, {' * '.join(map(str, parts[0])) if parts else 0})"]
    rows = [f"{'-' if weight < 0 else '+'} {abs(weight)} * {what}" for weight, what in parts]
    rows = [f"{role},", rows[0].removeprefix("+ "), *rows[1:]]
    return [f"{function}(", *(_INDENT + row for row in rows), ")"]
