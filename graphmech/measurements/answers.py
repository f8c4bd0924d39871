"""A table of the model's answer to each prompt, which `graphmech evaluate` adds to its results."""

from collections.abc import Iterator
from typing import Any

from graphmech.measurements import Findings, Measurement, Result, Scalars, Subject
from graphmech.measurements.blocks import Block, Link
from graphmech.tasks import Example, Task
from graphmech.tasks.mistakes import Mistake, first_mistake
from graphmech.words import counted


class Answers(Measurement):
    """Each prompt's answer, grade and first mistake. One that is not measured gets no grade."""

    title = "Answers"

    def measure(self, subject: Subject) -> Result:
        # `subject.examples` leaves out those of the user's prompts that have no right answer, or
        # that the model was trained on. They are answered here too, but not graded.
        references = {example.prompt: example for example in subject.examples}
        ungraded = [example for example in subject.given if example.prompt not in references]
        answered = [*subject.answered, *subject.with_answers(ungraded)]
        answers = {example.prompt: example for example in answered}

        prompts = [example.prompt for example in subject.given or subject.examples]
        rows = [_row(subject.task, answers[prompt], references.get(prompt)) for prompt in prompts]
        counts: Scalars = {"answers/prompts": len(rows), "answers/ungraded": len(ungraded)}
        return Result(counts, {"answers": rows})

    def describe(self, found: Findings) -> Iterator[Block]:
        prompts = counted(found["answers/prompts"], "prompt")
        yield Link("tables/answers.csv", f"The answers to {prompts}")
        if ungraded := found["answers/ungraded"]:
            yield (
                f"There is no grade for {counted(ungraded, 'prompt')}, since no right answer exists "
                "or the model was trained on the graph."
            )


def _row(task: Task, answered: Example, reference: Example | None) -> dict[str, Any]:
    """Returns one prompt's row. With no reference answer, its grades and difficulty are empty."""
    grades = task.grade(answered) if reference else dict.fromkeys(task.grades)
    mistake = first_mistake(task, answered)
    mistake_columns = mistake._asdict() if mistake else dict.fromkeys(Mistake._fields)
    return {
        "prompt": task.vocab.decode(answered.prompt),
        "answer": task.vocab.decode(answered.answer),
        "correct": grades[task.headline],
        **grades,
        task.difficulty_name: task.difficulty(reference) if reference else None,
        **mistake_columns,
    }
