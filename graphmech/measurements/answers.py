from collections.abc import Iterator

from graphmech.measurements import Findings, Measurement, Result, Scalars, Subject, counted
from graphmech.measurements.blocks import Block, Link
from graphmech.tasks.mistakes import Mistake, first_mistake


class Answers(Measurement):
    """Each prompt's answer, grade and first mistake. One that is not measured gets no grade."""

    title = "Answers"

    def measure(self, subject: Subject) -> Result:
        task, decode = subject.task, subject.task.vocab.decode
        graded = {example.prompt: example for example in subject.answered}
        others = [one for one in subject.given if one.prompt not in graded]
        written = graded | {one.prompt: one for one in subject.with_answers(others)}
        references = {example.prompt: example for example in subject.examples}
        rows = []
        for one in (written[asked.prompt] for asked in subject.given or subject.examples):
            grades = task.grade(one) if one.prompt in graded else dict.fromkeys(task.grades)
            texts = {"prompt": decode(one.prompt), "answer": decode(one.answer)}
            mistake = first_mistake(task, one)
            where = mistake._asdict() if mistake else dict.fromkeys(Mistake._fields)
            solved = references.get(one.prompt)
            size = {task.difficulty_name: solved and task.difficulty(solved)}
            rows.append(texts | {"correct": grades[task.headline]} | grades | size | where)
        counts: Scalars = {"answers/prompts": len(rows), "answers/ungraded": len(others)}
        return Result(counts, {"answers": rows})

    def describe(self, found: Findings) -> Iterator[Block]:
        prompts = counted(found["answers/prompts"], "prompt")
        yield Link("tables/answers.csv", f"The answers to {prompts}")
        if ungraded := found["answers/ungraded"]:
            yield (
                f"There is no grade for {counted(ungraded, 'prompt')}, since no right answer exists "
                "or the model was trained on the graph."
            )
