"""Hand-off maps: where in the residual stream the difference between two prompts is held.

A cell is the effect of running the first prompt with the stream, at one depth and one position or
group of positions, taken from the second. It is exact: no gradient stands in for a forward pass.
"""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.console import if_slow
from graphmech.models import Intervention
from graphmech.models.precision import full_float32
from graphmech.patching.pairs import Pair
from graphmech.patching.passes import Contrast, Rerun, rows_per_rerun
from graphmech.tasks import Task

Groups = Bool[Tensor, "group pos"]
Effects = Float[Tensor, "depth group"]
GROUPS = ("edited node", "rest of its edge", "other evidence", "other edges", "query")
REST_OF_EDGE, OTHER_EDGES, QUERY = 1, 3, 4
_MIN_GROUPS_PER_RERUN = 2


def handoff_map(contrast: Contrast) -> Float[Tensor, "depth pos"]:
    return patch_groups(contrast, torch.eye(contrast.length, dtype=torch.bool))


@torch.no_grad()
@full_float32()
def patch_groups(contrast: Contrast, groups: Groups) -> Effects:
    """The effect of patching each group of positions at each depth."""
    model, first, second = contrast.model, contrast.first, contrast.second
    layers = model.settings.depth
    groups = groups & (torch.arange(contrast.length) >= contrast.start)
    effects = torch.zeros(layers + 1, len(groups), dtype=first.logits.dtype)
    # The two ends seldom need a pass: all the differing embeddings make the second prompt, and so
    # does the last position after the last layer.
    covered = (groups & contrast.differs).sum(1)
    effects[0] = covered == contrast.differs.sum()
    effects[layers] = groups[:, -1]
    wanted = groups.any(1).repeat(layers + 1, 1)
    wanted[0] = (groups & contrast.inputs_differ).any(1) & (effects[0] == 0)
    wanted[layers] = (groups & contrast.is_read_at_the_top).any(1) & (effects[layers] == 0)

    starts = groups.int().argmax(1)
    waiting = [group for group in starts.argsort(stable=True).tolist() if wanted[:, group].any()]
    chunks = []
    while waiting:
        start = int(starts[waiting[0]])
        count = max(_MIN_GROUPS_PER_RERUN, rows_per_rerun(contrast.length - start) // layers)
        chunks.append((start, torch.tensor(waiting[:count])))
        del waiting[:count]
    for start, chosen in if_slow(chunks, "patching the stream"):
        live = contrast.live_from(start)
        depths, columns = wanted[:, chosen].nonzero().unbind(1)
        taken = groups[chosen[columns], start:]
        patches = [
            Intervention("residual", depth, taken & (depths == depth)[:, None], theirs)
            for depth, theirs in enumerate(second.residuals[:, start:])
            if depth in depths
        ]
        joining = [
            first.residuals[depth, start:].expand(count, -1, -1)
            for depth, count in enumerate(depths.bincount().tolist())
        ]
        logits = Rerun(model, first, live, interventions=patches).logits(joining)
        effects[depths, chosen[columns]] = contrast.effect(logits)
    return effects


def position_groups(task: Task, pair: Pair) -> Groups:
    """The rows of `GROUPS`. Each position after the start token is in exactly one."""
    example = pair.first.example
    spans = task.layout.spans(example)
    roles = task.layout.roles(example)
    group = torch.tensor([-1 if role.kind == "opening" else QUERY for role in roles])
    for edge, span in enumerate(spans):
        name = "other evidence" if edge in pair.evidence.edges else "other edges"
        group[span.whole] = REST_OF_EDGE if edge == pair.edge else GROUPS.index(name)
    group[spans[pair.edge][pair.edit.end]] = GROUPS.index("edited node")
    group[-1] = QUERY  # a query of one keyword is also the last edge's separator
    return group == torch.arange(len(GROUPS))[:, None]


def edge_tokens(task: Task, pair: Pair) -> Bool[Tensor, "token pos"]:
    """One row for each token of the edited edge's two nodes, and one for all its others."""
    source, target, whole = task.layout.spans(pair.first.example)[pair.edge]
    rows = torch.zeros(2 * len(source) + 1, len(pair.first.example.tokens), dtype=torch.bool)
    rows[range(len(rows) - 1), source + target] = True
    rows[-1, sorted({*whole} - {*source, *target})] = True
    return rows & ~position_groups(task, pair)[QUERY]


def pair_effects(task: Task, pair: Pair, contrast: Contrast) -> tuple[Groups, Effects]:
    """The rows of `GROUPS`, and the effects of those and then of the edited edge's tokens."""
    groups = position_groups(task, pair)
    distinct, places = torch.cat([groups, edge_tokens(task, pair)]).unique(
        dim=0, return_inverse=True
    )
    return groups, patch_groups(contrast, distinct)[:, places]
