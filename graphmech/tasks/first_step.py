"""Finds the step at which a path leaves its start. Of all steps, it needs the deepest search."""

from dataclasses import replace

from graphmech.tasks.example import Example
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import Tokens


def before_the_first_step(task: Task, example: Example) -> tuple[Example, Tokens]:
    """Returns a right answer up to where its path leaves the start, and the tokens that are right there.

    For `S 4 E 7 PATH 4 5 7 <END>` that is `S 4 E 7 PATH 4`, and 5. An answer that walks no edge is
    returned whole, with no tokens.
    """
    for index, choice in enumerate(task.choices(example)):
        if choice.edges_left > 0:
            return replace(example, answer=example.answer[:index]), tuple(choice.right)
    return example, ()
