"""The model's next token after one prompt, with all that the explorer shows about it.

The explorer is the interactive page for one step of an answer. `Prediction` holds what needs no
attribution graph, and so works for every model. Its subclass `Trace` adds the graph.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.api.answer import Answer, grade_answer, likeliest_tokens
from graphmech.api.explanation import Explanation
from graphmech.api.program import Program
from graphmech.errors import GraphmechError
from graphmech.measurements.frontier.reading import Probe
from graphmech.measurements.reliance import context_reliance, without_each_edge
from graphmech.models import Reasoner
from graphmech.patching.activations import Activations
from graphmech.tasks import Evidence, Example, Task
from graphmech.tasks.roles import Token

_RIGHT_ANSWERS_DRAWN = 16
"""How many right answers are drawn in search of one that starts as the user's prompt does."""


@dataclass(frozen=True, repr=False)
class Prediction:
    """The model's next token after one prompt, as `run.next_token` returns it.

    `prediction` gives the likeliest tokens, `answer` the whole answer, and `patterns` the attention.
    `graphmech.explore` shows it all as a page. The "explained token" is the model's top token, except in
    a `Trace` that was given another as its `target`. Layers, heads and positions count from 0.
    """

    reasoner: Reasoner
    example: Example
    """What the model has read: the prompt, with any start of the answer that the user gave."""
    completed: Example
    """The same example, with the model's whole answer."""
    # The next three are functions because their results are slow to compute, and not always needed.
    explain: Callable[[], Explanation]
    """Returns `run.explain` for this prompt."""
    known_program: Callable[[], Program | None]
    """Returns the model's program, if that needs no new fit."""
    frontier_probe: Callable[[], Probe | None]
    """Returns a linear probe for the nodes that each loop or latent thought has reached, if any."""
    run_name: str

    def __repr__(self) -> str:
        token, probability = self.explained_token
        return f"<Prediction of {token} (p={probability:.3f}) after {len(self.tokens)} tokens>"

    @property
    def task(self) -> Task:
        return self.reasoner.task

    @property
    def tokens(self) -> list[str]:
        """Returns the token that the model has read at each position."""
        return [self.task.vocab.words[token] for token in self.example.tokens]

    @cached_property
    def layout(self) -> list[Token]:
        """Returns, for each of `tokens`, its `.role` and the index of the `.edge` that it is part of."""
        return self.task.layout.tokens(self.completed)[: len(self.example.tokens)]

    @property
    def answer(self) -> Answer:
        """Returns the model's whole answer, with its grades."""
        return grade_answer(self.task, self.completed)

    @cached_property
    def first_wrong_index(self) -> int | None:
        """Returns the index in the model's answer of its first wrong token, or None if it has none."""
        return self.task.first_slip(self.completed)

    @property
    def prediction(self) -> dict[str, float]:
        """Returns the ten likeliest next tokens with their probabilities, the likeliest first."""
        return likeliest_tokens(self.task, self._logits)

    def prediction_after(self, position: int) -> dict[str, float]:
        """Returns what `prediction` was when the model had read as far as this position."""
        return likeliest_tokens(self.task, self._activations["logits"][position])

    @cached_property
    def right_tokens(self) -> frozenset[int]:
        """Returns the ids of the tokens that would be right next. After a wrong step of a path, none is."""
        answer = self.example.answer
        end = self.task.layout.scratchpad_end
        teaches_a_search = not self.task.notes_are_free
        if end is not None and end not in answer and teaches_a_search:  # still in the scratchpad
            return self._right_tokens_in_scratchpad(end)
        # An answer can only copy from the prompt, name a node of the graph, or say a keyword.
        candidates = {
            *self.example.prompt,
            *self.task.write_nodes(self.example.graph.nodes),
            *self.task.layout.keyword_roles,
        }
        right = set()
        for token in candidates:
            continued = replace(self.example, answer=(*answer, token))
            if self.task.is_right(continued) or self.task.can_be_right(continued):
                right.add(token)
        return frozenset(right)

    @property
    def goes_wrong(self) -> bool:
        """Returns whether a wrong answer goes wrong here: a right token exists, but is not the top one."""
        if self.first_wrong_index is None:
            return False
        return bool(self.right_tokens) and int(self._logits.argmax()) not in self.right_tokens

    @property
    def token(self) -> int:
        """Returns the id of the explained token."""
        return int(self._logits.argmax())

    @property
    def explained_token(self) -> tuple[str, float]:
        """Returns the explained token as text, and its probability."""
        probability = float(self._logits.softmax(0)[self.token])
        return self.task.vocab.words[self.token], probability

    @property
    def explains_the_top_token(self) -> bool:
        """Returns whether the explained token is the top one. It is, unless a trace has another target."""
        explained_token, _ = self.explained_token
        top_token = next(iter(self.prediction))
        return explained_token == top_token

    @cached_property
    def patterns(self) -> Float[Tensor, "layer head query key"]:
        """Returns the attention weights of every head."""
        layers = range(self.reasoner.model.settings.depth)
        return torch.stack([self._activations[f"pattern.{layer}"] for layer in layers])

    @cached_property
    def explanation(self) -> Explanation | str:
        """Returns the result of `explain()` or, where that raises, the reason, for a page to show."""
        try:
            return self.explain()
        except GraphmechError as error:
            return str(error)

    @cached_property
    def evidence(self) -> Evidence | None:
        """Returns the prompt's edges that make the next token right, or None if there are none.

        They are read off a right answer, which is the model's own if it can be. If the next token rests
        on no edge, as a path's first node does, they are those of the first later token that does.
        If the user's answer has left every right one, they are those of a right answer's first step.
        """
        reference = self._right_answer()
        if reference is None:
            return None
        prefix = self.example.answer
        continues_the_prefix = reference.answer[: len(prefix)] == prefix
        first_step = len(prefix) if continues_the_prefix else 0
        for evidence in self.task.evidence(reference)[first_step:]:
            if evidence is not None:
                return evidence
        return None

    @cached_property
    def edge_deletions(self) -> list[float]:
        """Returns the explained token's probability with each of the prompt's edges deleted in turn."""
        with_token = replace(self.example, answer=(*self.example.answer, self.token))
        return without_each_edge(self.reasoner, with_token)

    @cached_property
    def context_reliance(self) -> float | None:
        """Returns how far the explained token depends on the prompt's edges, and not on memorized ones.

        That is the share of its probability that is lost when the edge that it needs is deleted, less
        the share that is lost with an unrelated edge. It is near 1 if the model reads the edge, and near
        0 if it recalls it. It is None unless the token is part of a right answer and rests on an edge.
        """
        if not (self.answer.correct and self.explains_the_top_token):
            return None
        step_index = len(self.example.answer)
        for deletion in context_reliance(self.reasoner, [self.completed]):
            if deletion.place == step_index:
                return deletion.value
        return None

    def _right_tokens_in_scratchpad(self, end: int) -> frozenset[int]:
        """Returns the tokens that may come next in the search that the task teaches for its scratchpad.

        That is the token `end` if the search is done. The task's grades cannot tell, since only the
        path is graded, and nearly any scratchpad could still lead to a right one.
        """
        notes = self.example.answer
        if self.task.read_nodes(notes) is None or not self.task.has_answer(self.example):
            return frozenset()
        # The task gives right tokens only along a whole answer. So the scratchpad so far is completed
        # with `end` and a right path, and the task is asked about the token after the last note.
        solution = self.task.solved(self.example, random.Random(0)).answer
        with_path = replace(self.example, answer=notes + solution[solution.index(end) :])
        return frozenset(self.task.right_tokens(with_path)[len(notes)])

    def _right_answer(self) -> Example | None:
        """Returns the example with a right answer, or None if its query has none.

        The model's own answer is preferred, and then one that starts as the user's prompt does.
        """
        if self.answer.correct:
            return self.completed
        answer = next(self.task.completions(self.example, _RIGHT_ANSWERS_DRAWN), None)
        if answer is None:
            answer = self.task.solve(self.example.graph, self.example.query, random.Random(0))
        reference = replace(self.completed, answer=answer)
        return reference if self.task.is_right(reference) else None

    @cached_property
    def _activations(self) -> Activations:
        [activations] = Activations.of_each(self.reasoner.model, [self.example.tokens])
        return activations

    @property
    def _logits(self) -> Float[Tensor, " vocab"]:
        return self._activations["logits"][-1]
