"""Hand-off maps: activation patching of the residual stream, at each depth and position.

Run the first prompt, but at one depth and one position take the residual stream from the second. If the
effect is near 1, the difference between the prompts is held there. At depth 0 it is held by the edited
token, and after the last layer by the last position. The map shows how it is handed from one to the
other, through the tokens between. Each cell is exact: no gradient stands in for a forward pass.

`handoff_map` patches single positions, to explain one pair. Positions mean different things in different
prompts, so to average over many pairs, `pair_effects` patches the five `GROUPS` of positions instead.
Both are built on `patch_groups`.
"""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.console import with_progress_if_slow
from graphmech.models import Intervention
from graphmech.models.precision import full_float32
from graphmech.patching.pairs import SOURCE, Pair
from graphmech.patching.passes import Contrast, Rerun, rows_per_rerun
from graphmech.tasks import Task

Groups = Bool[Tensor, "group pos"]
"""Each row marks some positions that are patched together."""
Effects = Float[Tensor, "depth group"]

GROUPS = ("edited node", "rest of its edge", "other evidence", "other edges", "query")
EDITED_NODE, REST_OF_EDGE, OTHER_EVIDENCE, OTHER_EDGES, QUERY = range(len(GROUPS))
_NO_GROUP = -1
_MIN_GROUPS_PER_RERUN = 2


def handoff_map(contrast: Contrast) -> Float[Tensor, "depth pos"]:
    """Returns the effect of patching the residual stream at each depth and each single position."""
    return patch_groups(contrast, torch.eye(contrast.length, dtype=torch.bool))


@torch.no_grad()
@full_float32()
def patch_groups(contrast: Contrast, groups: Groups) -> Effects:
    """Returns the effect of patching the residual stream at each depth and each group of positions."""
    # Before the first difference, both prompts have the same stream.
    groups = groups & (torch.arange(contrast.length) >= contrast.start)
    effects, needs_rerun = _effects_known_in_advance(contrast, groups)
    for batch in with_progress_if_slow(
        _batch_groups(contrast, groups, needs_rerun), "patching the stream"
    ):
        depths, indices_in_batch = needs_rerun[:, batch].nonzero().unbind(1)
        group_indices = batch[indices_in_batch]
        effects[depths, group_indices] = _patch_stream(contrast, depths, groups[group_indices])
    return effects


def _effects_known_in_advance(
    contrast: Contrast, groups: Groups
) -> tuple[Effects, Bool[Tensor, "depth group"]]:
    """Returns the effects that must be 0 or 1, and a mask of the others, which need a forward pass."""
    top = contrast.model.settings.depth
    effects = torch.zeros(top + 1, len(groups), dtype=contrast.first.logits.dtype)
    needs_rerun = groups.any(1).repeat(top + 1, 1)

    # At depth 0, to patch all the edited tokens is to run the second prompt.
    has_every_edit = groups[:, contrast.differs].all(1)
    effects[0, has_every_edit] = 1
    # To patch only inputs that are the same in both prompts does nothing. The inputs that differ are
    # the edited tokens, and also any later thoughts, which are computed from them.
    changes_some_input = (groups & contrast.inputs_differ).any(1)
    needs_rerun[0] = changes_some_input & ~has_every_edit

    # After the last layer, the last position alone gives the logits. Others can only feed a thought.
    has_last_position = groups[:, -1]
    effects[top, has_last_position] = 1
    needs_rerun[top] = (groups & contrast.is_read_after_last_layer).any(1) & ~has_last_position
    return effects, needs_rerun


def _batch_groups(
    contrast: Contrast, groups: Groups, needs_rerun: Bool[Tensor, "depth group"]
) -> list[Int[Tensor, " n"]]:
    """Returns the indices of the groups that need a rerun, in batches.

    A rerun computes every position from its earliest patch on. So groups that start near each other
    share a batch, and a batch that starts late has room for more.
    """
    first_positions = groups.int().argmax(1)
    earliest_first = first_positions.argsort(stable=True).tolist()
    remaining = [group for group in earliest_first if needs_rerun[:, group].any()]
    rows_per_group = contrast.model.settings.depth
    batches = []
    while remaining:
        live_count = contrast.length - int(first_positions[remaining[0]])
        size = max(_MIN_GROUPS_PER_RERUN, rows_per_rerun(live_count) // rows_per_group)
        batches.append(torch.tensor(remaining[:size]))
        del remaining[:size]
    return batches


def _patch_stream(
    contrast: Contrast, depths: Int[Tensor, " row"], positions: Bool[Tensor, "row pos"]
) -> Float[Tensor, " row"]:
    """Returns the effects of several patches, each of which is one row of a batch.

    A row is the first prompt's run until it reaches its patch, so it joins the batch only at that depth.
    Rows are appended as they join, which is why `depths` must ascend.
    """
    start = int(positions.any(0).nonzero()[0])
    patches = []
    for depth in depths.unique().tolist():
        is_patched = positions[:, start:] & (depths == depth)[:, None]
        second_stream = contrast.second.residuals[depth, start:]
        patches.append(Intervention("residual", depth, is_patched, second_stream))
    rerun = Rerun(contrast.model, contrast.first, contrast.live_from(start), interventions=patches)
    streams_by_depth = contrast.first.starting_streams(depths, start)
    logits = rerun.logits(streams_by_depth)
    return contrast.effect(logits)


def pair_effects(task: Task, pair: Pair, contrast: Contrast) -> tuple[Groups, Effects]:
    """Returns the positions of the five `GROUPS`, and the effects of patching them and the edited edge.

    The effects have a column for each of the five groups, and after those a column for each row of
    `_edited_edge_tokens`.
    """
    groups = position_groups(task, pair)
    all_masks = torch.cat([groups, _edited_edge_tokens(task, pair)])
    # Masks often repeat: a node of one token is both a group and a token. Each is patched only once.
    distinct_masks, column_of_each_mask = all_masks.unique(dim=0, return_inverse=True)
    return groups, patch_groups(contrast, distinct_masks)[:, column_of_each_mask]


def position_groups(task: Task, pair: Pair) -> Groups:
    """Returns the positions of each of `GROUPS`. Each position after the start token is in exactly one."""
    example = pair.first.example
    roles = task.layout.roles(example)
    group_at = torch.tensor([_NO_GROUP if role.kind == "opening" else QUERY for role in roles])
    for edge, span in enumerate(task.layout.spans(example)):
        if edge == pair.edge:
            edited_node = span.source if pair.edit.end == SOURCE else span.target
            group_at[span.whole] = REST_OF_EDGE
            group_at[edited_node] = EDITED_NODE
        elif edge in pair.evidence.edges:
            group_at[span.whole] = OTHER_EVIDENCE
        else:
            group_at[span.whole] = OTHER_EDGES
    group_at[-1] = QUERY  # a query of one keyword is also the last edge's separator
    return group_at == torch.arange(len(GROUPS))[:, None]


def _edited_edge_tokens(task: Task, pair: Pair) -> Groups:
    """Returns a mask for each token of the edited edge's two nodes, and one for all its other tokens.

    For the edge `1 A 2 B |` the five rows mark `1`, `A`, `2`, `B` and `|`.
    """
    example = pair.first.example
    span = task.layout.spans(example)[pair.edge]
    node_positions = span.source + span.target
    other_positions = [position for position in span.whole if position not in node_positions]
    masks = torch.zeros(len(node_positions) + 1, len(example.tokens), dtype=torch.bool)
    for row, position in enumerate(node_positions):
        masks[row, position] = True
    masks[-1, other_positions] = True
    # The last edge's span may take in the query's first keyword. Where that counts as the query, it is
    # left out here.
    is_query = position_groups(task, pair)[QUERY]
    return masks & ~is_query
