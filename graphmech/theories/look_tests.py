"""The tests of each look: do its heads attend where it says, and does the answer rest on that?

Suppose that a look keeps the edge `4 5`, and that the theory then says 5.

- *Attention* asks whether the look's heads do attend to `4 5`.
- *Steered* makes the look return `4 2`, for which the theory says 2. It points the real heads at `4 2`
  too, and asks whether the model follows. One such intervention in both is a *trial*.
- *Unmoved* does the same with an edge for which the theory still says 5.
- *Order* asks whether the look uses only results that its heads are able to read.

`LookTests` takes the steps one by one, `_StepTests` does the work at each, and the counts go into one
`LookEvidence` for each look. The functions at the end say which edges a look's heads attend to.
"""

import random
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.config.settings import ModelSettings
from graphmech.tasks.roles import SCRATCHPAD
from graphmech.theories import results
from graphmech.theories.edge_tokens import EdgeTokens
from graphmech.theories.heads import Head, heads_of
from graphmech.theories.look_evidence import AttentionShift, LookEvidence, TrialKind
from graphmech.theories.results import MIN_CASES, LookResult
from graphmech.theories.steering import Recording, Steer, SteeredPass
from graphmech.theories.steps import Step
from graphmech.theories.theory import Call, Look, Outcome, Theory
from graphmech.words import listed

_MAX_TRIALS = 250
"""Of each kind, for each look. Every trial reruns the model, and more would hardly narrow the interval."""
_MAX_EDGES_SHOWN = 4


class LookTests:
    """Gathers the evidence on all of a theory's looks, step by step."""

    def __init__(self, theory: Theory, outcomes: Mapping[Step, Outcome]) -> None:
        self.theory = theory
        self.outcomes = outcomes
        self.rng = random.Random("steering")
        self.evidence: dict[Look, LookEvidence] = defaultdict(LookEvidence)
        # Every look is reported, even one that never runs at a step that is tested.
        for step, outcome in outcomes.items():
            for call in outcome.calls:
                self._record_where_it_looks(call, step)

    def _record_where_it_looks(self, call: Call, step: Step) -> None:
        evidence = self.evidence[call.look]
        evidence.heads.update(call.heads)
        evidence.roles.add(step.passage.tokens[call.position].role)
        if call.position in step.passage.positions_forming_thoughts:
            evidence.forms_thoughts = True

    def test_step(self, step: Step, recording: Recording, list_tokens: EdgeTokens) -> None:
        _StepTests(self, step, recording, list_tokens).run()

    def close_tests_with_enough_cases(self) -> None:
        for evidence in self.evidence.values():
            evidence.close_tests_with_enough_cases()

    @property
    def has_open_tests(self) -> bool:
        return any(evidence.open_tests for evidence in self.evidence.values())

    def results(self) -> list[LookResult]:
        """Returns each look's result, in the order of the theory's lines."""
        looks = sorted(self.evidence)
        return [self.evidence[look].result(look, looks) for look in looks]


class _Trial(NamedTuple):
    """One call that is made to return other edges, and what the theory then does."""

    kind: TrialKind
    call: Call
    edges: frozenset[int]
    outcome: Outcome


class _StepTests:
    """Runs the tests of all looks at one step."""

    def __init__(
        self, look_tests: LookTests, step: Step, recording: Recording, list_tokens: EdgeTokens
    ) -> None:
        self.theory = look_tests.theory
        self.evidence = look_tests.evidence
        self.rng = look_tests.rng
        self.outcome = look_tests.outcomes[step]
        self.step = step
        self.recording = recording
        self.list_tokens = list_tokens
        self.model_token = recording.top(step.position)

        self.calls_by_look = defaultdict[Look, list[Call]](list)
        """The calls that are tested."""
        self.edge_tokens: dict[Call, EdgeTokens] = {}
        """For each of those, the tokens at which its heads can find edges."""
        self.attention: dict[Call, Float[Tensor, " key"]] = {}
        """For each of those, its heads' attention on these tokens."""
        for call in sorted(self.outcome.calls):
            # A call that keeps nothing makes no claim on where its heads attend.
            if not call.kept or not self.evidence[call.look].open_tests:
                continue
            edge_tokens = self._tokens_read_by(call)
            patterns = recording.attention(call.position)
            self.calls_by_look[call.look].append(call)
            self.edge_tokens[call] = edge_tokens
            self.attention[call] = attention_of(
                call.heads, patterns, edge_tokens, self.theory.model
            )

    def run(self) -> None:
        for look, calls in self.calls_by_look.items():
            if "attention" in self.evidence[look].open_tests:
                self._test_attention(self.evidence[look], calls)
        self._test_order()
        # Where the theory is wrong already, steering has nothing to add to that.
        if self.model_token in self.outcome.said:
            self._test_by_steering()

    def _test_attention(self, evidence: LookEvidence, calls: Sequence[Call]) -> None:
        """Counts how much of the attention on edges falls on those that one look's calls keep."""
        edge_count = len(self.step.passage.edges)
        for call in calls:
            attention = self.attention[call]
            edge_tokens = self.edge_tokens[call]
            on_edges = float(attention.sum())
            on_kept = float(attention @ edge_tokens.holding(call.kept).float())
            on_kept_if_uniform = on_edges * len(call.kept) / edge_count
            # A step is one case, however often the look is called at it.
            new_cases = 1 if call is calls[0] else 0
            evidence.attention.add(on_kept, out_of=on_edges, cases=new_cases)
            evidence.uniform_attention.add(on_kept_if_uniform, out_of=on_edges)
            if on_kept < results.MIN_ATTENTION * on_edges:
                most_attended = edge_tokens.holds[attention.argmax()].nonzero()[:, 0].tolist()
                evidence.witnesses["attention"].offer(
                    self.step,
                    f"The look keeps {self._edges_in_words(call.kept)}, "
                    f"which get {on_kept / on_edges:.2f} of its heads' attention on edges. "
                    f"They attend most to {self._edges_in_words(most_attended)}.",
                )

    def _test_order(self) -> None:
        """Checks that no call depends on one whose result its heads cannot read.

        A call may come first in the theory's code although its heads run later in the model. Whatever
        such a call returns must make no difference to the edges that this one keeps.
        """
        calls = self.outcome.calls
        for index, call in enumerate(calls):
            unreadable_calls = [
                earlier
                for earlier in calls[:index]
                if earlier.kept and not _can_feed(earlier, call, self.step, self.theory.model)
            ]
            if not unreadable_calls:
                continue
            evidence = self.evidence[call.look]
            is_in_order = self._is_independent_of(call, unreadable_calls)
            evidence.in_order.add(is_in_order)
            if not is_in_order:
                heads = listed(str(head) for other in unreadable_calls for head in other.heads)
                evidence.witnesses["order"].offer(
                    self.step,
                    f"What the look keeps depends on a look by {heads}, which does not run "
                    "before any of its own heads.",
                )

    def _is_independent_of(self, call: Call, others: Sequence[Call]) -> bool:
        """Tells whether a call keeps the same edges when some other calls return none."""
        rerun_call = self._rerun_call(call, others, returned_edges=())
        if rerun_call is None:
            # The theory gave up on the empty result before it reached the call.
            every_edge = range(len(self.step.passage.edges))
            rerun_call = self._rerun_call(call, others, returned_edges=every_edge)
        return rerun_call is not None and rerun_call.kept == call.kept

    def _rerun_call(
        self, call: Call, others: Sequence[Call], returned_edges: Sequence[int]
    ) -> Call | None:
        """Returns a call as it is made when the others return these edges, or None if it is not made."""
        outcome = self.theory.try_run(self.step, {other.id: returned_edges for other in others})
        return next((rerun for rerun in outcome.calls if rerun.id == call.id), None)

    def _test_by_steering(self) -> None:
        """Draws the trials of all looks, runs them and their controls in one batch, and counts them."""
        trials: list[_Trial] = []
        for look, calls in self.calls_by_look.items():
            trials += self._draw_trials(self.evidence[look], calls)
        trials_with_control = [trial for trial in trials if trial.kind == "steered"]

        steers = [self._steer_at_edges(trial.call, trial.edges) for trial in trials]
        control_steers = [self._steer_at_all_edges(trial.call) for trial in trials_with_control]
        passes = self.recording.steered(self.step.position, steers + control_steers)
        trial_passes = passes[: len(trials)]
        control_passes = passes[len(trials) :]

        for trial, steered_pass in zip(trials, trial_passes, strict=True):
            self._count_trial(trial, steered_pass)
            self._record_attention_shifts(trial, steered_pass)
        for trial, control_pass in zip(trials_with_control, control_passes, strict=True):
            evidence = self.evidence[trial.call.look]
            evidence.follows_when_spread.add(control_pass.top in trial.outcome.said)

    def _draw_trials(self, evidence: LookEvidence, calls: Sequence[Call]) -> list[_Trial]:
        """Returns at most one random trial of each kind that a look still needs.

        The tests `steered` and `unmoved` each need the kind of trial that has their name. If no trial is
        found for `unmoved`, one of the kind "unmoved at a kept edge" may stand in. That fallback is not
        sought for itself: a vain search for `unmoved` goes through every candidate, and so meets it.
        """
        sought_kinds = evidence.open_tests - {"attention"}  # that test takes no trials
        trial_by_kind: dict[TrialKind, _Trial] = {}
        for call, edges in self._shuffled_candidates(calls):
            if sought_kinds <= trial_by_kind.keys():
                break
            if trial := self._trial_for(call, edges):
                trial_by_kind.setdefault(trial.kind, trial)

        unmoved_needs_its_fallback = (
            "unmoved" not in trial_by_kind
            and evidence.model_follows["unmoved"].cases < MIN_CASES
            and evidence.model_follows["unmoved at a kept edge"].cases < _MAX_TRIALS
        )
        kinds_to_run = set(sought_kinds)
        if unmoved_needs_its_fallback:
            kinds_to_run.add("unmoved at a kept edge")
        return [trial for trial in trial_by_kind.values() if trial.kind in kinds_to_run]

    def _shuffled_candidates(self, calls: Sequence[Call]) -> list[tuple[Call, frozenset[int]]]:
        """Returns every pair of a call and the edges that its heads can be pointed at."""
        candidates = [
            (call, edges)
            for call in calls
            for edges in edges_to_point_at(self.attention[call], self.edge_tokens[call])
        ]
        self.rng.shuffle(candidates)
        return candidates

    def _trial_for(self, call: Call, edges: frozenset[int]) -> _Trial | None:
        """Reruns the theory with a call returning these edges. Returns None if that tests nothing."""
        outcome = self.theory.try_run(self.step, {call.id: sorted(edges)})
        if outcome.said and self.model_token not in outcome.said:
            return _Trial("steered", call, edges, outcome)
        if outcome.said != self.outcome.said:
            return None
        if edges & call.kept:
            return _Trial("unmoved at a kept edge", call, edges, outcome)
        return _Trial("unmoved", call, edges, outcome)

    def _steer_at_edges(self, call: Call, edges: frozenset[int]) -> Steer:
        edge_tokens = self.edge_tokens[call]
        return Steer(call.heads, call.position, edge_tokens, edge_tokens.holding(edges))

    def _steer_at_all_edges(self, call: Call) -> Steer:
        edge_tokens = self.edge_tokens[call]
        return Steer(call.heads, call.position, edge_tokens, edge_tokens.holds.any(1))

    def _count_trial(self, trial: _Trial, steered_pass: SteeredPass) -> None:
        """Counts whether the steered model says what the theory says in this trial."""
        evidence = self.evidence[trial.call.look]
        follows = steered_pass.top in trial.outcome.said
        evidence.model_follows[trial.kind].add(follows)
        if evidence.model_follows[trial.kind].cases >= _MAX_TRIALS:
            evidence.open_tests.discard(trial.kind)
        if trial.kind == "steered":
            evidence.stays_when_steered.add(steered_pass.top in self.outcome.said)
        if not follows:
            names = self.theory.names
            theory_says = listed(sorted(names.words_of(trial.outcome.said)), "or")
            [model_says] = names.words_of([steered_pass.top])
            test_name = "steered" if trial.kind == "steered" else "unmoved"
            evidence.witnesses[test_name].offer(
                self.step,
                f"With {heads_of(trial.call.heads)} pointed at {self._edges_in_words(trial.edges)}, "
                f"the theory says `{theory_says}` and the model `{model_says}`.",
            )

    def _record_attention_shifts(self, trial: _Trial, steered_pass: SteeredPass) -> None:
        """Records whether steering one look moves the attention of later looks, as the theory predicts.

        A trial makes one call return other edges, so later calls of the theory may keep new edges. If
        their heads turn to those edges in the steered model, then their look builds on the steered one.
        Each later look counts once, with its first call that keeps a new edge.
        """
        steered_look = trial.call.look
        kept_without_steering = {call.id: call.kept for call in self.outcome.calls}
        calls_with_steering = trial.outcome.calls
        recorded_looks = set[Look]()
        for call in calls_with_steering:
            if call.id not in kept_without_steering or call.look in recorded_looks:
                continue
            newly_kept = call.kept - kept_without_steering[call.id]
            if not newly_kept:
                continue
            recorded_looks.add(call.look)
            shift = AttentionShift(
                steered=self._share_of_attention(call, newly_kept, steered_pass),
                unsteered=self._share_of_attention(call, newly_kept, self.recording),
            )
            self.evidence[call.look].shifts[steered_look].append(shift)

    def _share_of_attention(
        self, call: Call, edges: frozenset[int], forward_pass: Recording | SteeredPass
    ) -> float:
        """Returns the share of a call's attention on edges that falls on these, in one forward pass."""
        edge_tokens = self._tokens_read_by(call)
        patterns = forward_pass.attention(call.position)
        attention = attention_of(call.heads, patterns, edge_tokens, self.theory.model)
        on_these_edges = attention @ edge_tokens.holding(edges).float()
        return float(on_these_edges / attention.sum().clamp(min=1e-9))

    def _tokens_read_by(self, call: Call) -> EdgeTokens:
        calls = self.outcome.calls
        return tokens_read_by(call, calls, self.step, self.list_tokens, self.theory.model)

    def _edges_in_words(self, indices: Collection[int]) -> str:
        edges = [self.step.passage.edges[index] for index in sorted(indices)]
        if not edges:
            return "no edge"
        shown = [f"`{u} {v}`" for u, v in edges[:_MAX_EDGES_SHOWN]]
        if len(edges) > _MAX_EDGES_SHOWN:
            shown.append(f"{len(edges) - _MAX_EDGES_SHOWN} more")
        return listed(shown)


def tokens_read_by(
    call: Call, calls: Sequence[Call], step: Step, listing: EdgeTokens, model: ModelSettings
) -> EdgeTokens:
    """Returns the tokens at which a call's heads can find edges.

    Those are the tokens of the edge list, given as `listing`, and each node of the scratchpad into which
    another of the step's `calls` has fetched edges in time for these heads to read them.
    """
    fetched = defaultdict[int, set[int]](set)
    for other in calls:
        looks_from_a_note = step.passage.tokens[other.position].role == SCRATCHPAD
        if looks_from_a_note and _can_feed(other, call, step, model):
            fetched[other.position] |= other.kept
    return listing.with_notes(fetched)


def _can_feed(earlier: Call, later: Call, step: Step, model: ModelSettings) -> bool:
    """Tells whether any head of one call runs in time for some head of another to read its result."""
    # A latent thought carries what any layer has found to the bottom of the next position.
    is_fed_back = model.feeds_back and earlier.position in step.passage.positions_forming_thoughts
    if is_fed_back and earlier.position < later.position:
        return True
    # A call's heads are sorted by layer.
    is_lower = earlier.heads[0].layer < later.heads[-1].layer
    return is_lower and earlier.position <= later.position


def attention_of(
    heads: Sequence[Head],
    patterns: Float[Tensor, "layer head key"],
    edge_tokens: EdgeTokens,
    model: ModelSettings,
) -> Float[Tensor, " key"]:
    """Returns the heads' summed attention on each token that holds an edge, and 0 on the others.

    In a looped model one head runs at several layers. It counts once, at the layer where its attention
    on edges is sharpest.
    """
    layers_by_head = defaultdict[Head, list[int]](list)
    for layer, head in heads:
        layers_by_head[Head(model.block_at(layer), head)].append(layer)
    holds_an_edge = edge_tokens.kinds.sum(1)
    total = torch.zeros_like(holds_an_edge)
    for (_, head), layers in layers_by_head.items():
        by_loop: Float[Tensor, "loop key"] = patterns[layers, head] * holds_an_edge
        sharpest_loop = by_loop.square().sum(1).argmax()
        total += by_loop[sharpest_loop]
    return total


def edges_to_point_at(attention: Float[Tensor, " key"], tokens: EdgeTokens) -> list[frozenset[int]]:
    """Returns the sets of edges that heads with this attention can be pointed at.

    Each set is what one token holds, among the tokens of the kind that the heads attend to most. In the
    edge list that is a single edge. A node of the scratchpad may hold several.
    """
    most_attended_kind = int((attention @ tokens.kinds).argmax())
    is_of_that_kind = tokens.kinds[:, most_attended_kind] > 0
    edge_masks = tokens.holds[is_of_that_kind].numpy()
    edge_sets = [frozenset(mask.nonzero()[0].tolist()) for mask in edge_masks]
    return list(dict.fromkeys(edge_sets))
