"""What hardly shows in attention or in answers may still be something that the model cannot do without.

So while the transplant says much that the model would not, longer rules and further ones are tried.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from heapq import nlargest

import numpy

from graphmech.models import Reasoner
from graphmech.programs.rules.drafting import Offer, borne_out
from graphmech.programs.rules.evidence import Watched
from graphmech.programs.rules.language import Rule, Rules, needed
from graphmech.programs.rules.transplant import transplants
from graphmech.tasks import Example

_EXAMPLES, _VARIATIONS_TRIED = 120, 6
_UNLIKELY = 0.1
_TOLERATED, _LEAST_GAIN = 0.1, 0.025
"""Lost steps for each answer."""


class Mender:
    def __init__(self, reasoner: Reasoner, read: Sequence[Example], watched: Watched) -> None:
        self.reasoner, self.read, self.watched = reasoner, read[:_EXAMPLES], watched
        self.lost = cache(self._lost)

    def _lost(self, program: Rules) -> float:
        """A step is lost if it depends on the edges, and the model finds the transplant's token unlikely."""
        parts = [(one.tops(), at) for one, at in transplants(self.reasoner, program, self.read)]
        tops, steps = (numpy.concatenate(some) for some in zip(*parts, strict=True))
        unlikely = self.watched.says.numpy()[steps, tops] < _UNLIKELY
        return (unlikely & self.watched.reads[steps]).sum() / len(self.read)

    def _best(self, program: Rules, others: Sequence[Rules]) -> Rules:
        best = min(others, key=self.lost, default=program)
        return best if self.lost(best) < self.lost(program) - _LEAST_GAIN else program

    def with_longer_rules(self, drafted: Rules, offer: Offer) -> Rules:
        while drafted.rules and self.lost(drafted) > _TOLERATED:
            gains = {
                drafted.with_rule(number, one): gain
                for number, rule in enumerate(drafted.rules)
                if not rule.walks_from
                for one, gain in borne_out(self.watched, drafted.rules, number, offer).items()
            }
            tried = nlargest(_VARIATIONS_TRIED, gains, gains.__getitem__)
            if (found := self._best(drafted, tried)) is drafted:
                break
            drafted = found
        return drafted

    def with_needed_rules(self, program: Rules, drafted: Sequence[Rule]) -> Rules:
        """Such as a second search, at another token, whose result the answer has from the first."""
        for rule in reversed(drafted):
            if rule.unit in (one.unit for one in program.rules) or self.lost(program) <= _TOLERATED:
                continue
            kept = [keep.name for one in program.rules for keep in one.keeps]
            grown = replace(program, rules=needed(drafted, [*kept, rule.keeps[0].name]))
            program = self._best(program, [grown])
        return program
