"""Stage 1 of the fit: records what the model says at each step, and which edges its heads attend to.

A head can attend to an edge in two ways. It can attend to the edge's tokens in the prompt's list.
Or it can attend to a note, which is a node of the scratchpad, into which an earlier head may have
fetched the edges that end at that node.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float

from graphmech.config.settings import ModelSettings
from graphmech.models import Reasoner
from graphmech.rules.language import HeadGroup, is_thinking
from graphmech.rules.running import Runner
from graphmech.rules.step_arrays import RowIndices, StepArrays
from graphmech.tasks import Role
from graphmech.tasks.roles import SCRATCHPAD, thinking_role
from graphmech.theories.edge_tokens import EdgeLocator, EdgeTokens
from graphmech.theories.steering import Recording
from graphmech.theories.steps import Passage, Step

_MAX_STEPS_PER_ROLE = 500
_MIN_ATTENTION_ON_EDGES = 0.1
_MIN_SHARE_NEEDING_SEARCH = 0.25
"""If fewer of a role's steps than this need a search, rules are drafted on all its steps."""
T = TypeVar("T")


class RecordedStep(NamedTuple):
    """One step, with the model's forward pass over its passage."""

    step: Step
    recording: Recording
    list_tokens: EdgeTokens
    """Which tokens of the prompt's list hold which edges."""

    def position_of(self, role: Role) -> int:
        """Returns the position of the role's latest token. For thinking, that of the first thought."""
        passage = self.step.passage
        if is_thinking(role):
            return passage.positions_forming_thoughts[0]
        # This dict is keyed by the role's name as a user types it, and by a node. None is any node.
        positions = passage.positions[(role.typed, None)]
        return max(position for position in positions if position <= self.step.position)

    def list_and_note_tokens(self, position: int) -> EdgeTokens:
        """Returns the tokens that hold edges, counting the notes up to this position too."""
        return self.list_tokens.with_notes(edges_ending_at_notes(self.step.passage, position))


class RoleAttention(NamedTuple):
    """Every head's attention on the edges, from the tokens of one role."""

    rows: RowIndices
    """The steps at which it was recorded, as indices into `Observations.steps`."""
    needs_search: Bool[numpy.ndarray, " step"]
    """Whether a step counts when rules are drafted. One that only copies from the query shows little."""
    runner: Runner
    """Runs rules at just those steps."""
    via_list: Float[numpy.ndarray, "layer head step edge"]
    """The attention on each edge's tokens in the prompt's list."""
    via_notes: Float[numpy.ndarray, "layer head step edge"]
    """The attention on each note, shared among the edges that end at it."""
    by_thought: Float[numpy.ndarray, "thought layer head step edge"] | None = None
    """For the role of thinking, the attention as each thought is formed. `via_list` is then its mean."""


class _StepAttention(NamedTuple):
    """The attention from one role at one step. For thinking, the arrays have an axis of thoughts."""

    row: int
    via_list: Float[numpy.ndarray, "*thought layer head edge"]
    via_notes: Float[numpy.ndarray, "*thought layer head edge"]


class Observations:
    """What the unsteered model does on the fit's passages. A row is an index into `steps`."""

    def __init__(self, reasoner: Reasoner, passages: Sequence[Passage]) -> None:
        self.model = reasoner.model
        self.passages = passages
        self.steps = [step for passage in passages for step in passage.steps]
        self.arrays = StepArrays(reasoner.task, self.steps)
        self._edge_locator = EdgeLocator(reasoner, [passage.example for passage in passages])

        self.model_tokens: list[int] = []
        """The token with the highest logit at each step."""
        by_role = defaultdict[Role, list[_StepAttention]](list)
        for row, recorded in enumerate(self._record(self.steps)):
            step = recorded.step
            self.model_tokens.append(recorded.recording.top(step.position))
            if not step.has_choice:  # attention is tested only where the model could go wrong
                continue
            for role in _roles_to_watch(step, self.model.settings):
                if len(by_role[role]) < _MAX_STEPS_PER_ROLE:
                    by_role[role].append(self._attention_on_edges(row, recorded, role))
        self.attention = {role: self._stack(role, steps) for role, steps in by_role.items()}

    def _record(self, steps: Iterable[Step]) -> Iterator[RecordedStep]:
        """Yields each step with its recording. Successive steps of one passage share a forward pass."""
        passage = None
        for step in steps:
            if step.passage is not passage:
                passage = step.passage
                recording = Recording(self.model, passage)
                list_tokens = self._edge_locator.in_passage(passage)
            yield RecordedStep(step, recording, list_tokens)

    def replay(self, jobs: Iterable[tuple[int, T]]) -> Iterator[tuple[RecordedStep, list[T]]]:
        """Takes pairs of a row and a job, and yields each of those steps once, with all its jobs.

        The steps are grouped by passage, so that the model runs once for each passage.
        """
        jobs_by_step = defaultdict[Step, list[T]](list)
        for row, job in jobs:
            jobs_by_step[self.steps[row]].append(job)
        steps_by_passage = defaultdict[Passage, list[Step]](list)
        for step in jobs_by_step:
            steps_by_passage[step.passage].append(step)
        for steps in steps_by_passage.values():
            for recorded in self._record(steps):
                yield recorded, jobs_by_step[recorded.step]

    def _attention_on_edges(self, row: int, recorded: RecordedStep, role: Role) -> _StepAttention:
        """Turns the attention patterns at a role's token into each head's attention on each edge."""
        position = recorded.position_of(role)
        if is_thinking(role):
            thought_positions = recorded.step.passage.positions_forming_thoughts
            patterns = torch.stack([recorded.recording.attention(at) for at in thought_positions])
        else:
            patterns = recorded.recording.attention(position)

        # Both masks are [key, edge], and tell whether that token holds that edge.
        held_by_list = recorded.list_tokens.holds
        held_by_notes = recorded.list_and_note_tokens(position).holds & ~held_by_list
        edges_per_note = held_by_notes.sum(1, keepdim=True).clamp(min=1)
        via_list = patterns @ held_by_list.float()
        via_notes = patterns @ (held_by_notes / edges_per_note)

        padding = (0, self.max_edges - held_by_list.shape[1])
        return _StepAttention(
            row, F.pad(via_list, padding).numpy(), F.pad(via_notes, padding).numpy()
        )

    def _stack(self, role: Role, by_step: Sequence[_StepAttention]) -> RoleAttention:
        rows = numpy.array([attention.row for attention in by_step])
        needs_search = _steps_needing_search([self.steps[row] for row in rows])
        runner = Runner(self.arrays.take(rows))
        via_list = numpy.stack([attention.via_list for attention in by_step], -2)
        via_notes = numpy.stack([attention.via_notes for attention in by_step], -2)
        if is_thinking(role):
            return RoleAttention(
                rows, needs_search, runner, via_list.mean(0), via_notes.mean(0), by_thought=via_list
            )
        return RoleAttention(rows, needs_search, runner, via_list, via_notes)

    @property
    def max_edges(self) -> int:
        """The length to which every list of edges is padded."""
        return self.arrays.is_listed.shape[1]

    def heads_attending_to_edges(self, group: HeadGroup) -> HeadGroup:
        """Returns the group with just the heads that give edges a fair part of their attention."""
        attention = self.attention[group.role]
        on_edges = (attention.via_list.sum(3) + attention.via_notes.sum(3)).mean(2)
        heads = tuple(head for head in group.heads if on_edges[head] >= _MIN_ATTENTION_ON_EDGES)
        return HeadGroup(heads, group.role)

    def attends_mostly_to_notes(self, group: HeadGroup) -> bool:
        """Tells whether the heads attend more to the scratchpad's nodes than to the list of edges."""
        attention = self.attention[group.role]
        excess_on_notes = sum(
            attention.via_notes[head].sum() - attention.via_list[head].sum() for head in group.heads
        )
        return excess_on_notes > 0


def edges_ending_at_notes(passage: Passage, last_position: int) -> dict[int, list[int]]:
    """Returns, for the position of each note up to the last, the indices of the edges that end at it."""
    edges = passage.example.graph.edges
    edges_by_note = {}
    for position, token in enumerate(passage.tokens[: last_position + 1]):
        if token.role == SCRATCHPAD:
            edges_by_note[position] = [
                index for index, (_, target) in enumerate(edges) if target == token.node
            ]
    return edges_by_note


def _steps_needing_search(steps: Sequence[Step]) -> Bool[numpy.ndarray, " step"]:
    """Marks the steps at which no node of the query is right, or all steps if there are few of those."""
    needs_search = []
    for step in steps:
        passage = step.passage
        query_tokens = passage.task.write_nodes(passage.example.query.nodes)
        needs_search.append(step.right.isdisjoint(query_tokens))
    if sum(needs_search) < _MIN_SHARE_NEEDING_SEARCH * len(steps):
        return numpy.ones(len(steps), bool)
    return numpy.array(needs_search)


def _roles_to_watch(step: Step, model: ModelSettings) -> list[Role]:
    """Returns the roles whose tokens may do the work of a step.

    Those are the roles of the prompt's tokens after the list of edges, and the step's own.
    """
    passage = step.passage
    if not passage.edges:
        return []
    after_list: list[Role] = []
    for token in reversed(passage.tokens[: len(passage.example.prompt)]):
        if token.edge is not None:
            break
        after_list.insert(0, token.role)
    thoughts = len(passage.positions_forming_thoughts)
    if model.feeds_back and thoughts:
        # One role stands for the thoughts, and for the token before them, which forms the first.
        after_list[-thoughts - 1 :] = [thinking_role(thoughts)]
    return list(dict.fromkeys([*after_list, step.role]))
