"""Tells which names a rule or an answer may use.

A name stands for a set of nodes. It is *given* if it comes from the prompt or the answer so far, as
`goal` and `current` do. It is *made* if it comes from a rule. A head can use a name only if the model
could know its value at that token and layer.
"""

from collections.abc import Sequence
from itertools import product
from math import inf

from graphmech.rules.language import (
    EITHER,
    SOURCE,
    TARGET,
    Match,
    Rule,
    is_thinking,
    precedes_the_answer,
)
from graphmech.rules.watching import Observations
from graphmech.tasks import Role
from graphmech.tasks.roles import thought_role
from graphmech.theories.steps import CURRENT, argument_name


class AvailableNames:
    def __init__(self, observations: Observations) -> None:
        self._arrays = observations.arrays
        tokens = (token for passage in observations.passages for token in passage.tokens)
        self._roles_in_order = list(dict.fromkeys(token.role for token in tokens))
        self._rows_by_role = {role: self._arrays.rows_of(role) for role in self._roles_in_order}
        # Matching both ends of a directed edge together would blur its direction.
        is_directed = self._arrays.task.graphs.directed
        self._matchable_ends = [SOURCE, TARGET] if is_directed else [SOURCE, TARGET, EITHER]

    def is_single_node(self, name: str) -> bool:
        """Tells whether a name is given and stands for one node, as `goal` does."""
        return name in self._arrays.single_node_names

    def given(self, role: Role, allow_missing: bool = False) -> list[str]:
        """Returns the given names that are known at the tokens of a role.

        A single node may be missing at some steps, as `previous` is at the first. A rule can still
        filter edges by it, but an answer cannot output it. So it is returned only with `allow_missing`.
        """
        if is_thinking(role):
            # The thinking role stands for all latent thoughts at once, so no token has it. The same
            # names are known at the first thought's token.
            role = thought_role(1)
        rows = self._rows_by_role[role]
        if len(rows) == 0:  # no step follows the role, so its tokens are within the prompt
            return self._given_within_prompt(role)
        names = []
        for name in self._arrays.given_names:
            is_present = self._arrays.values[name][rows] != 0
            must_always_be_present = self.is_single_node(name) and not allow_missing
            is_known = is_present.all() if must_always_be_present else is_present.any()
            if is_known:
                names.append(name)
        # `current` comes first, so that it wins a tie with another name for the same node.
        return sorted(names, key=lambda name: name != CURRENT)

    def _given_within_prompt(self, role: Role) -> list[str]:
        """Returns the names of the query's nodes that stand at or before the tokens of a role."""
        roles_so_far = self._roles_in_order[: self._roles_in_order.index(role) + 1]
        node_roles = [earlier for earlier in roles_so_far if earlier.kind == "node"]
        names = dict.fromkeys(argument_name(self._arrays.task, earlier) for earlier in node_roles)
        return [name for name in names if name in self._arrays.given_names]

    def made(self, rules: Sequence[Rule], role: Role, layer: float = inf) -> list[str]:
        """Returns the names of the rules' sets that can be read at this role and layer."""
        readable = [rule for rule in rules if self._is_readable(rule, role, layer)]
        return [name for rule in readable for name in rule.made_names]

    def _is_readable(self, rule: Rule, role: Role, layer: float) -> bool:
        """Tells whether a rule runs below the layer, at the same tokens or at earlier ones of the query."""
        if rule.thinks:  # thoughts are inputs, so every layer of the answer can read them
            return role.segment in ("scratchpad", "answer")
        is_earlier = self._roles_in_order.index(rule.role) < self._roles_in_order.index(role)
        is_visible = rule.role == role or (is_earlier and precedes_the_answer(rule.role))
        return is_visible and rule.heads[0].layer < layer

    def possible_matches(self, rules: Sequence[Rule], rule: Rule) -> list[Match]:
        """Returns every condition that a rule could put on edges, when it runs after `rules`."""
        names = self.given(rule.role, allow_missing=True)
        names += self.made(rules, rule.role, rule.heads[-1].layer)
        # A set that mixes the sources and targets of directed edges would blur their direction.
        # An answer may use such a set, but no rule may filter by it.
        made_sets = [keep for earlier in rules for keep in earlier.keeps]
        unmatchable = {made.name for made in made_sets if made.end not in self._matchable_ends}
        names = [name for name in names if name not in unmatchable]
        return [
            Match(end, name, negated)
            for end, name, negated in product(self._matchable_ends, names, (False, True))
        ]
