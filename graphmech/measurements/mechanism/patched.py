"""Which algorithm does the model run? Asked by patching minimal pairs; docs/mechanism.md has the method."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from graphmech.measurements.findings import MIN_CASES
from graphmech.measurements.mechanism import handoffs
from graphmech.measurements.mechanism.circuit_tests import CircuitTests, TraceRanker
from graphmech.measurements.mechanism.handoffs import Handoff
from graphmech.measurements.tally import Scalars, Table, mean_of, ratio
from graphmech.models import Reasoner
from graphmech.patching.ablation import mean_ablations
from graphmech.patching.pairs import Pair, PairSet, followed
from graphmech.patching.passes import Contrast
from graphmech.tasks import Example

MIN_FOLLOWED_SHARE = 0.25
"""Given enough pairs, a model that guesses or recalls follows any number of them."""
_TRACE_EVERY = 2
"""A trace costs more than patching all of an answer's pairs, so only some answers get that control."""
_DETAILED_PAIRS = 48
_HEAD_EXAMPLES = 32


def is_explainable(followed: float, pairs: float) -> bool:
    return followed >= max(MIN_CASES, MIN_FOLLOWED_SHARE * pairs)


@dataclass(frozen=True)
class Patched:
    """What patching found on a set of pairs. If too few were followed, none was patched."""

    reasoner: Reasoner
    tried: PairSet
    followed: list[Pair]
    handoffs: list[Handoff]
    circuits: CircuitTests

    def figures(self, edges_left: int | None = None) -> Scalars:
        """Read layers are given for the steps with `edges_left` edges of evidence, or the commonest."""
        pairs = self.tried.pairs
        outside = [sum(not pair.in_world for pair in some) for some in (self.followed, pairs)]
        figures: Scalars = {
            "steps": self.tried.steps,
            "paired_steps": ratio(self.tried.paired_steps, self.tried.steps),
            "pairs": len(pairs),
            "followed": ratio(len(self.followed), len(pairs)),
            "followed_pairs": len(self.followed),
            "pairs/outside_world": outside[1],
            "followed/outside_world": ratio(*outside),
            "followed/in_world": ratio(len(self.followed) - outside[0], len(pairs) - outside[1]),
        }
        size = edges_left or handoffs.usual_size(self.followed if self.handoffs else pairs)
        figures |= handoffs.merge_figures(self.handoffs)
        figures |= handoffs.read_figures(self.reasoner.task, self.handoffs, size)
        figures |= self.circuits.figures()
        return {f"mechanism/{name}": value for name, value in figures.items()}

    def tables(self, references: Sequence[Example]) -> dict[str, Table]:
        """Heads are ablated on `references`, whether or not pairs were followed."""
        return {
            "mechanism_handoff": handoffs.handoff_table(self.handoffs),
            "mechanism_layers": handoffs.layer_table(self.reasoner.task, self.handoffs),
            "mechanism_parts": handoffs.parts_table(self.reasoner.task, self.handoffs),
            "mechanism_curves": self.circuits.curve_table(),
            "mechanism_scores": self.circuits.score_table(),
            "heads": self._head_table(references[:_HEAD_EXAMPLES]),
        }

    def _head_table(self, references: Sequence[Example]) -> Table:
        model, effects = self.reasoner.model, self.circuits.unit_effects
        ablations = mean_ablations(self.reasoner, references)
        if ablations is None:
            return []
        rows = []
        for layer, losses in enumerate(ablations.losses.tolist()):
            for unit, loss in enumerate(losses if model.settings.d_mlp else losses[:-1]):
                head = unit + 1 if unit < model.settings.heads else None
                row: Scalars = {"layer": layer + 1, "head": head}
                row |= {"ablation_loss": loss, "intact": ablations.intact, "steps": ablations.steps}
                carried = mean_of(float(of_pair[layer, unit]) for of_pair in effects)
                rows.append(row | {"patch_effect": carried, "pairs": len(effects)})
        return rows


@torch.no_grad()
def patch_pairs(
    reasoner: Reasoner, tried: PairSet, rank: TraceRanker | None = None, in_detail: bool = True
) -> Patched:
    """Without `in_detail`, only the figures are worked out."""
    model, task = reasoner.model, reasoner.task
    found = Patched(reasoner, tried, followed(reasoner, tried.pairs), [], CircuitTests())
    if not is_explainable(len(found.followed), len(tried.pairs)):
        return found
    top = reasoner.top_tokens([pair.first.example.tokens for pair in found.followed])
    is_followed = set(map(id, found.followed))
    by_answer = ([pair for pair in pairs if id(pair) in is_followed] for pairs in tried.by_answer)
    stride = max(1, len(found.followed) // (_TRACE_EVERY * _DETAILED_PAIRS))
    for number, pairs in enumerate(filter(None, by_answer)):
        by_step = defaultdict(list)
        for pair in pairs:
            by_step[pair.first.example.tokens].append(pair)
        is_sampled = number % _TRACE_EVERY == 0
        traced = rank([(one, top[one]) for one in by_step]) if rank and is_sampled else {}
        for first, of_step in by_step.items():
            seconds = [one.second.example.tokens for one in of_step]
            contrasts = Contrast.against_each(model, first, seconds)
            for pair, contrast in zip(of_step, contrasts, strict=True):
                detailed = in_detail and is_sampled and len(found.handoffs) % stride == 0
                found.circuits.update(contrast, traced.get(first), detailed)
                found.handoffs.append(Handoff.of(task, pair, contrast))
    return found
