"""The task of listing every match of a pattern: `<START> 1 2 | 1 3 | 2 3 | 2 4 T 1 2 3 <END>`.

The query is a pattern's name, such as `T` for a triangle. A *match* is a tuple of the graph's nodes, one
for each node of the pattern, that has all the pattern's edges. An answer lists the matches with commas
between them, and is graded as a set of sets of nodes.
"""

import random
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.patterns import Match, Pattern
from graphmech.graphs.sources import GraphSource, Sampler
from graphmech.graphs.subgraphs import Split
from graphmech.tasks.example import Evidence, Example, Query, StepKind
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import END, Tokens

_MAX_PATTERN_NODES = 6
_MAX_TRIES_PER_DRAW = 60
_MAX_TRIES_IN_CHECK = 20_000
"""How often a match is sought at random, before the world is taken to have none."""

_MatchesByNodes = dict[frozenset[int], list[Match]]
"""For each set of nodes that matches, the orders in which it does. A symmetric pattern has several."""


class SubstructureTask(Task):
    title = "Listing every match of a pattern"
    symbols = (",",)
    difficulty_name = "matches"

    def __init__(
        self,
        world: GraphSource,
        patterns: Sequence[str] | str,
        shapes: Mapping[str, Sequence[Sequence[str]]],
        empty_share: float = 0.1,
        densest_of: int = 1,
    ) -> None:
        """`shapes` gives the edges of each known pattern by name, and `patterns` names those to learn.

        `empty_share` is the share of graphs that have no match. Graphs with many matches are hard and
        rare, so each training graph is the densest of between 1 and `densest_of` sampled ones.
        """
        names = [patterns] if isinstance(patterns, str) else list(patterns)
        _check_pattern_names(names, known_names=list(shapes))
        if not 0 <= empty_share < 1:
            raise GraphmechError(f"task.empty_share={empty_share} must be from 0 to below 1")
        if not isinstance(densest_of, int) or densest_of < 1:
            raise GraphmechError(f"task.densest_of={densest_of} must be a whole number from 1")

        self._shapes = shapes
        self.patterns = {name: _make_pattern(name, shapes[name]) for name in names}
        self.empty_share = empty_share
        self.densest_of = densest_of
        self.query_forms = tuple(self.patterns)
        self.smallest_subgraph = max(pattern.size for pattern in self.patterns.values())
        super().__init__(world)
        self._comma = self.vocab.keyword(",")

        rng = random.Random(0)
        for name, pattern in self.patterns.items():
            if not self._random_match_in_world(pattern, rng, _MAX_TRIES_IN_CHECK):
                raise GraphmechError(
                    f"found no match of pattern {name} in the world; "
                    "raise graph.density or change task.patterns"
                )

    # Asking and solving.

    def queries(self, graph: Graph, split: Split) -> list[Query]:
        return [Query(name) for name in self.patterns]

    def draw(
        self, sampler: Sampler, rng: random.Random, size: int, split: Split
    ) -> tuple[Graph, Sequence[Query]]:
        """Picks a pattern, and returns a graph for it with that one query, or with none if it fails.

        Few random subgraphs hold a match, so a graph that should have one is grown around one.
        """
        name = rng.choice(self.query_forms)
        pattern = self.patterns[name]
        should_match = rng.random() >= self.empty_share
        candidate_count = 1
        if should_match and split == "train":
            candidate_count = rng.randint(1, self.densest_of)

        candidates = []
        for _ in range(_MAX_TRIES_PER_DRAW):
            core: Match = ()
            if should_match:
                core = self._random_match_in_world(pattern, rng, _MAX_TRIES_PER_DRAW)
            graph = sampler.sample(rng, size, core)
            if graph.edges and bool(_find_matches(pattern, graph)) == should_match:
                candidates.append(graph)
                if len(candidates) == candidate_count:
                    break
        if not candidates:
            return graph, []
        return max(candidates, key=lambda candidate: len(candidate.edges)), [Query(name)]

    def _random_match_in_world(self, pattern: Pattern, rng: random.Random, tries: int) -> Match:
        """Returns a match in the world, or an empty tuple if so many tries find none."""
        for _ in range(tries):
            if match := pattern.random_match(self.world.graph, rng):
                return match
        return ()

    def _matches(self, graph: Graph, query: Query) -> _MatchesByNodes:
        return _find_matches(self.patterns[query.form], graph)

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        matches = [rng.choice(orders) for orders in self._matches(graph, query).values()]
        rng.shuffle(matches)
        tokens: list[int] = []
        for match in matches:
            if tokens:
                tokens.append(self._comma)
            tokens += self.write_nodes(match)
        return (*tokens, END)

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        if believed is self.world.graph:
            # The query names no node, so knowing only the world leaves "none" as the best guess.
            return (END,)
        return self.solve(believed, query, rng)

    # Judging any answer.

    def _parse_answer(self, answer: Tokens) -> list[Match] | None:
        """Returns the groups of nodes between an answer's commas, or None if it is malformed."""
        if answer[-1:] != (END,):
            return None
        if answer == (END,):
            return []
        commas = [index for index, token in enumerate(answer) if token == self._comma]
        groups = []
        start = 0
        for end in [*commas, len(answer) - 1]:
            nodes = self.read_nodes(answer[start:end])
            if not nodes:
                return None
            groups.append(tuple(nodes))
            start = end + 1
        return groups

    def grade(self, example: Example) -> dict[str, bool]:
        groups = self._parse_answer(example.answer)
        size = self.patterns[example.query.form].size
        if groups is None or any(len(group) != size for group in groups):
            return {"exact": False}
        matches = self._matches(example.graph, example.query)
        return {"exact": {frozenset(group) for group in groups} == set(matches)}

    def can_be_right(self, example: Example) -> bool:
        """Returns whether each finished group of nodes is a match, and the last one is part of one."""
        matches = self._matches(example.graph, example.query)
        group: list[int | None] = []
        for token in example.answer:
            if token == self._comma:
                if frozenset(group) not in matches:
                    return False
                group = []
                continue
            node = self.layout.node_of.get((token,))
            if node in group:
                return False
            group.append(node)
            if not any(nodes.issuperset(group) for nodes in matches):
                return False
        return True

    def difficulty(self, example: Example) -> int:
        return len(self._matches(example.graph, example.query))

    # Describing a right answer.

    def right_tokens(self, example: Example) -> list[Tokens]:
        """Returns, for each token of the answer, those that would continue a match not yet written."""
        unwritten = dict(self._matches(example.graph, example.query))
        right: list[Tokens] = []
        for match in self._parse_answer(example.answer) or []:
            if right:
                right.append((self._comma,))
            if match in unwritten.get(frozenset(match), []):
                right += self._right_tokens_in_match(match, unwritten)
            else:
                # A data file's answer may repeat a match, or write its nodes out of the pattern's
                # order, and is still right as a set. Such a match is taught as it is written.
                right += [(token,) for token in self.write_nodes(match)]
            unwritten.pop(frozenset(match), None)
        return [*right, (END,)]

    def _right_tokens_in_match(self, match: Match, unwritten: _MatchesByNodes) -> list[Tokens]:
        """Returns, for each node of a match, the next nodes of the unwritten matches that start alike."""
        right = []
        candidates = [order for orders in unwritten.values() for order in orders]
        for index, node in enumerate(match):
            next_nodes = dict.fromkeys([candidate[index] for candidate in candidates])
            right.append(self.write_nodes(next_nodes))
            candidates = [candidate for candidate in candidates if candidate[index] == node]
        return right

    def evidence(self, example: Example) -> list[Evidence | None]:
        groups = self._parse_answer(example.answer)
        if not groups:
            return [None]
        evidence: list[Evidence | None] = []
        for group in groups:
            evidence += self._evidence_for_match(example, group)
            evidence.append(None)  # for the comma or the end
        return evidence

    def _evidence_for_match(self, example: Example, group: Match) -> list[Evidence]:
        """Returns the evidence for each node of one written match, which is all the match's edges."""
        graph = example.graph
        orders = self._matches(graph, example.query)[frozenset(group)]
        match = group if group in orders else orders[0]  # a right answer may use any order
        edges = [(match[a], match[b]) for a, b in self.patterns[example.query.form].edges]
        edge_indices = tuple(dict.fromkeys(graph.index[edge] for edge in edges))

        evidence = []
        for index, node in enumerate(group):
            # Of its own edges, a node most needs the one to the node that is written earliest.
            edges_of_node = [edge for edge in edges if node in edge]
            needed = min(
                edges_of_node, key=lambda edge: group.index(edge[0]) + group.index(edge[1])
            )
            kind: StepKind = "first" if index == 0 else "later"
            evidence.append(Evidence(edge_indices, graph.index[needed], kind))
        return evidence

    def evidence_names(self, query: Query) -> tuple[str, ...]:
        return tuple(f"{a}{self.world.graph.arrow}{b}" for a, b in self._shapes[query.form])


@lru_cache(maxsize=256)
def _find_matches(pattern: Pattern, graph: Graph) -> _MatchesByNodes:
    matches: _MatchesByNodes = {}
    for match in pattern.matches(graph):
        matches.setdefault(frozenset(match), []).append(match)
    return matches


def _check_pattern_names(names: list[str], known_names: list[str]) -> None:
    if not names or not set(names) <= set(known_names):
        raise GraphmechError(
            f"task.patterns={names} is not a choice among {known_names}; "
            "pick from those, or add a shape to task.shapes"
        )
    if len({name.upper() for name in names}) < len(names):
        raise GraphmechError(f"task.patterns={names} repeats a symbol; name each once")


def _make_pattern(name: str, edges: Sequence[Sequence[str]]) -> Pattern:
    """Returns the pattern of a shape such as `[[a, b], [b, c]]`. Raises if it is not usable.

    Its nodes are numbered by first mention, which is also the order in which a match is written.
    """

    def unusable(advice: str) -> GraphmechError:
        return GraphmechError(f"task.shapes.{name} is not a usable pattern; {advice}")

    if not re.fullmatch(r"\w+", name):
        raise unusable("its symbol must be letters or digits")
    if not edges or any(len(edge) != 2 or edge[0] == edge[1] for edge in edges):
        raise unusable("write its edges as pairs of different names, such as [[a,b],[b,c]]")
    nodes = list(dict.fromkeys(node for edge in edges for node in edge))
    if len(nodes) > _MAX_PATTERN_NODES:
        raise unusable(f"use at most {_MAX_PATTERN_NODES} nodes")
    pattern = Pattern(tuple((nodes.index(a), nodes.index(b)) for a, b in edges))
    if not all(pattern.links[1:]):
        raise unusable("order its edges so that each new node touches an earlier one")
    return pattern
