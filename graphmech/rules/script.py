"""Writes program.py: a program as a Python file that stands alone, and that a user can edit and check.

The file holds the printed rules, a copy of `theories/standalone.py` to read prompts with, and a
description of the task's prompts as plain data.
"""

import pprint
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphmech.rules.printing import LINE_WIDTH, Printer, comment
from graphmech.rules.record import Record
from graphmech.tasks import Task
from graphmech.tasks.layout import Slot
from graphmech.theories import standalone
from graphmech.theories.steps import names_of
from graphmech.theories.theory import FUNCTION_NAME

_HEADER = f'''"""The model's algorithm, as graphmech recovered it. It needs nothing but Python.

`{FUNCTION_NAME}` is a theory of the model, in which `look(heads, kept)` claims that those heads attend to
those edges. Edit it, and test it with `graphmech check RUN program.py --out DIR`.

`say(prompt)` gives the tokens that it allows next, and so does `python program.py "PROMPT"`.
"""
'''
_SAY = f"""def say(prompt: str) -> set[str]:
    return said_by({FUNCTION_NAME}, prompt, TASK)"""
_MAIN = """if __name__ == "__main__":
    import sys

    sys.stdout.reconfigure(errors="backslashreplace")
    print(*sorted(say(" ".join(sys.argv[1:]))), sep="\\n")
"""


def verdict_and_scope(record: Record) -> str:
    """Returns a stored program's verdict and scope, as they are printed above it."""
    if record.by_earlier_tests:
        verdict = "Confirmed" if record.confirmed else "Not confirmed"
        return f"{verdict} by the earlier tests, which did not steer its heads."
    if not record.partly_confirmed:
        return "Not confirmed."
    verdict = "Confirmed" if record.confirmed else "Partly confirmed"
    return f"{verdict}. {record.scope}".strip()


def script(record: Record, task: Task) -> str:
    """Returns the text of program.py."""
    assert record.rules is not None
    imports, helper_functions = _standalone_source()
    description = _describe_task(task, record.rules.recalls)
    sections = [
        f"{_HEADER}\n{imports}",
        f"{comment(verdict_and_scope(record), depth=0)}\n{Printer(record.rules).function()}",
        _SAY,
        helper_functions,
        f"TASK = {pprint.pformat(description, width=LINE_WIDTH, compact=True, sort_dicts=False)}",
        _MAIN,
    ]
    return "\n\n\n".join(sections)


def _standalone_source() -> tuple[str, str]:
    """Returns the imports of `theories/standalone.py`, and the code after them."""
    source = Path(standalone.__file__).read_text("utf-8")
    _, _, after_docstring = source.partition('"""\n\n')
    imports, _, functions = after_docstring.partition("\n\n\n")
    return imports, functions.strip()


def _describe_task(task: Task, recalls: bool) -> dict[str, Any]:
    """Returns the task's layout as plain data, with the world's edges if the program `recalls` them."""
    words = task.vocab.words
    layout = task.layout

    def word_of(token: int | None) -> str | None:
        return None if token is None else words[token]

    def describe(slots: Sequence[Slot]) -> list[tuple[str | None, str]]:
        """Returns the keyword and the role of each slot. A slot for a node has no keyword."""
        return [(word_of(slot.keyword), str(slot.role)) for slot in slots]

    prompt_forms = [
        [describe(layout.before[form]), describe(layout.after[form])] for form in layout.after
    ]
    names_of_several_tokens = {
        name: [words[token] for token in tokens]
        for name, tokens in layout.joined_names.items()
        if len(tokens) > 1
    }
    return {
        "vocabulary": list(words),
        "keywords": {words[token]: str(role) for token, role in layout.keyword_roles.items()},
        "prompts": prompt_forms,
        "edge": describe(layout.edge) if layout.lists_edges else [],
        "between": describe(layout.between_edges),
        "answer": [str(role) for role in layout.answer_roles],
        "thoughts": layout.thoughts,
        "repeats": layout.repeating_roles,
        "scratchpad_end": word_of(layout.scratchpad_end),
        "joined": names_of_several_tokens,
        **names_of(task).facts(recalls),
    }
