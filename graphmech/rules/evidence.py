"""What the model said after the tokens of one role, and how well a prediction agrees with it.

The evidence is one table. Its first rows are the role's steps, unsteered. The rest are the trials at
those steps, in each of which one rule's heads were steered to other edges. So a single run of a
program over the table predicts both. Sets of nodes are bitmasks, as in `step_arrays.py`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy
from jaxtyping import Float, Int

from graphmech.rules.language import Answer, HeadGroup, Rule
from graphmech.rules.running import Runner
from graphmech.rules.step_arrays import NodeSets, RowMask, SteeredRows, set_sizes
from graphmech.rules.trials import Trials
from graphmech.rules.watching import Observations
from graphmech.tasks import Role

_CHANGED_TRIAL_WEIGHT = 3
"""How much more a trial counts if it changes the model's token."""
_MIN_KEYWORD_SHARE = 0.005
"""A keyword that the model says at a smaller share of the steps is taken for a slip."""


class TrialRows(NamedTuple):
    """Where one rule's trials lie in the table."""

    steered: Int[numpy.ndarray, "step trial"]
    unsteered: Int[numpy.ndarray, " step"]
    """The row of the same step without steering."""


class RoleEvidence:
    def __init__(
        self, observations: Observations, role: Role, trials: Mapping[HeadGroup, Trials]
    ) -> None:
        self.role = role
        self.step_indices = observations.arrays.rows_of(role)
        """The role's steps, as indices into `Observations.steps`."""
        self.unsteered_rows = slice(len(self.step_indices))
        """Selects the unsteered rows of the table."""
        self.trial_rows: dict[HeadGroup, TrialRows] = {}
        """It has an entry for each rule that was steered at any of the role's steps."""

        # The table is built in blocks: the unsteered steps, and then the trials of each rule.
        step_blocks = [self.step_indices]
        token_blocks = [numpy.array(observations.model_tokens)[self.step_indices]]
        steering_by_group = {}
        for group, all_trials in trials.items():
            at_this_role = numpy.isin(all_trials.rows, self.step_indices)
            if not at_this_role.any():
                continue
            trial_steps = all_trials.rows[at_this_role]  # indices into `Observations.steps`
            loops = all_trials.loops[at_this_role]  # [step, trial]
            edges = all_trials.edges[at_this_role]  # [step, trial, edge]
            tokens = all_trials.model_tokens[at_this_role]  # [step, trial]

            first_row = sum(len(block) for block in step_blocks)
            table_rows = first_row + numpy.arange(tokens.size)
            self.trial_rows[group] = TrialRows(
                steered=table_rows.reshape(tokens.shape),
                unsteered=numpy.searchsorted(self.step_indices, trial_steps),
            )
            steering_by_group[group] = SteeredRows(
                table_rows, loops.ravel(), edges.reshape(tokens.size, -1)
            )
            step_blocks.append(trial_steps.repeat(tokens.shape[1]))
            token_blocks.append(tokens.ravel())

        self.arrays = observations.arrays.take(numpy.concatenate(step_blocks))
        self.arrays.steered = steering_by_group
        self.runner = Runner(self.arrays)
        self.model_says: NodeSets = self.arrays.decode_tokens(numpy.concatenate(token_blocks))
        """The model's token in each row of the table, as the nodes or the keyword that it could mean."""

        # These describe only the unsteered rows.
        steps = [observations.steps[index] for index in self.step_indices]
        unsteered_arrays = observations.arrays.take(self.step_indices)
        self._unsteered_runner = Runner(unsteered_arrays)
        self.has_choice: RowMask = numpy.array([step.has_choice for step in steps])
        self.right_answers = unsteered_arrays.decode_token_sets([step.right for step in steps])
        self.wrong_tokens_on_offer = sum(len(step.wrong_on_offer) for step in steps)

        self._weights = self._row_weights()

    def _row_weights(self) -> Float[numpy.ndarray, " row"]:
        """Returns weights that add up to 1 within each of three kinds of row.

        The kinds are the unsteered steps with a choice, those without, and the trials.
        """
        weights = numpy.ones(len(self.arrays))
        for rows in self.trial_rows.values():
            is_changed = self.model_says[rows.steered] != self.model_says[rows.unsteered, None]
            weights[rows.steered[is_changed]] = _CHANGED_TRIAL_WEIGHT
        step_count = len(self.step_indices)
        choice_count = self.has_choice.sum()
        weights[:step_count] /= numpy.where(
            self.has_choice, choice_count, step_count - choice_count
        )
        weights[step_count:] /= max(weights[step_count:].sum(), 1)
        return weights

    def keywords_said(self) -> list[str]:
        """Returns the keywords that the unsteered model says after this role."""
        model_says = self.model_says[self.unsteered_rows]
        keywords = []
        for keyword in self.arrays.keywords:
            is_said = model_says == self.arrays.values[keyword][self.unsteered_rows]
            if is_said.mean() > _MIN_KEYWORD_SHARE:
                keywords.append(keyword)
        return keywords

    def agreement_by_row(self, predicted: NodeSets) -> Float[numpy.ndarray, " row"]:
        """Returns how well a prediction for the whole table agrees with the model, weighted by row."""
        return self._weights * _agreement(predicted, self.model_says)

    def unsteered_agreement(self, rules: tuple[Rule, ...], answer: Answer) -> float:
        """Returns an answer's total agreement on the unsteered rows alone, which is quick to work out."""
        predicted = self._unsteered_runner.predict(rules, answer)
        agreement = _agreement(predicted, self.model_says[self.unsteered_rows])
        return float(self._weights[self.unsteered_rows] @ agreement)


def _agreement(predicted: NodeSets, model_says: NodeSets) -> Float[numpy.ndarray, " row"]:
    """Returns 1 / sqrt(n) where the model's token is among the n predicted ones, and 0 elsewhere.

    So predicting several tokens pays only where the model is torn between them.
    """
    is_hit = (predicted & model_says) != 0
    return is_hit / numpy.sqrt(set_sizes(predicted).clip(1), dtype=numpy.float32)
