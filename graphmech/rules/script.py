"""A program as a Python file that stands alone, and that a user can edit and check."""

import pprint
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphmech.rules.printing import Printer, comment
from graphmech.rules.record import Record
from graphmech.tasks import Task
from graphmech.tasks.layout import Slot
from graphmech.theories import standalone
from graphmech.theories.steps import names_of
from graphmech.theories.theory import FUNCTION

_HEADER = f'''"""The model's algorithm, as graphmech recovered it. It needs nothing but Python.

`{FUNCTION}` is a theory of the model, in which `look(heads, kept)` claims that those heads attend to
those edges. Edit it, and test it with `graphmech check RUN program.py --out DIR`.

`say(prompt)` gives the tokens that it allows next, and so does `python program.py "PROMPT"`.
"""
'''
_SAY = f"""def say(prompt: str) -> set[str]:
    return said_by({FUNCTION}, prompt, TASK)"""
_MAIN = """if __name__ == "__main__":
    import sys

    sys.stdout.reconfigure(errors="backslashreplace")
    print(*sorted(say(" ".join(sys.argv[1:]))), sep="\\n")
"""


def standing_of(record: Record) -> str:
    """Returns a stored program's verdict and scope, as they are printed above it."""
    if record.by_earlier_tests:
        verdict = "Confirmed" if record.confirmed else "Not confirmed"
        return f"{verdict} by the earlier tests, which did not steer its heads."
    if not record.partly_confirmed:
        return "Not confirmed."
    return f"{'Confirmed' if record.confirmed else 'Partly confirmed'}. {record.scope}".strip()


def script(record: Record, task: Task) -> str:
    assert record.rules is not None
    source = Path(standalone.__file__).read_text("utf-8")
    _, _, without_docstring = source.partition('"""\n\n')
    imports, _, helpers = without_docstring.partition("\n\n\n")
    facts = _facts(task, record.rules.recalls)
    parts = [
        f"{_HEADER}\n{imports}",
        f"{comment(standing_of(record), 0)}\n{Printer(record.rules).function()}",
        _SAY,
        helpers.strip(),
        f"TASK = {pprint.pformat(facts, width=100, compact=True, sort_dicts=False)}",
        _MAIN,
    ]
    return "\n\n\n".join(parts)


def _facts(task: Task, recalls: bool) -> dict[str, Any]:
    """Returns the task's layout as plain data."""
    words, layout = task.vocab.words, task.layout

    def paired(slots: Sequence[Slot]) -> list[tuple[str | None, str]]:
        return [(None if word is None else words[word], str(role)) for role, word, _, _ in slots]

    joined = {name: tokens for name, tokens in layout.joined_names.items() if tokens[1:]}
    forms = [[paired(layout.before[form]), paired(layout.after[form])] for form in layout.after]
    return {
        "vocabulary": list(words),
        "keywords": {words[token]: str(role) for token, role in layout.keyword_roles.items()},
        "prompts": forms,
        "edge": paired(layout.edge if layout.lists_edges else []),
        "between": paired(layout.between_edges),
        "answer": list(map(str, layout.answer_roles)),
        "thoughts": layout.thoughts,
        "repeats": layout.repeating_roles,
        "scratchpad_end": None if layout.scratchpad_end is None else words[layout.scratchpad_end],
        "joined": {name: [words[token] for token in tokens] for name, tokens in joined.items()},
        **names_of(task).facts(recalls),
    }
