"""Every match of a pattern: `<START> 1 2 | 1 3 | 2 3 | 2 4 T 1 2 3 <END>`."""

import random
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.patterns import Match, Pattern
from graphmech.graphs.sources import GraphSource, Sampler
from graphmech.graphs.subgraphs import Split
from graphmech.tasks.example import Evidence, Example, Query
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import END, Tokens

_TRIES = 60
_MAX_PATTERN_NODES = 6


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
        """`shapes` maps a symbol to its edges; `patterns` names the symbols to learn."""
        names = [patterns] if isinstance(patterns, str) else list(patterns)
        if not names or not set(names) <= set(shapes):
            raise GraphmechError(
                f"task.patterns={names} is not a choice among {list(shapes)}; "
                "pick from those, or add a shape to task.shapes"
            )
        if len({name.upper() for name in names}) < len(names):
            raise GraphmechError(f"task.patterns={names} repeats a symbol; name each once")
        if not 0 <= empty_share < 1:
            raise GraphmechError(f"task.empty_share={empty_share} must be from 0 to below 1")
        if not isinstance(densest_of, int) or densest_of < 1:
            raise GraphmechError(f"task.densest_of={densest_of} must be a whole number from 1")
        self.patterns = {name: _read_shape(name, shapes[name]) for name in names}
        self.query_forms = tuple(self.patterns)
        self._shapes = shapes
        self.empty_share, self.densest_of = empty_share, densest_of
        self.smallest_subgraph = max(pattern.size for pattern in self.patterns.values())
        super().__init__(world)
        self._comma = self.vocab.keyword(",")
        rng = random.Random(0)
        for name, pattern in self.patterns.items():
            if not any(pattern.random_match(self.world.graph, rng) for _ in range(20_000)):
                raise GraphmechError(
                    f"found no match of pattern {name} in the world; "
                    "raise graph.density or change task.patterns"
                )

    def queries(self, graph: Graph, split: Split) -> list[Query]:
        return [Query(name) for name in self.patterns]

    def draw(
        self, sampler: Sampler, rng: random.Random, size: int, split: Split
    ) -> tuple[Graph, Sequence[Query]]:
        """Few random subgraphs hold a match, so most are grown around one."""
        name = rng.choice(self.query_forms)
        pattern = self.patterns[name]
        want_empty = rng.random() < self.empty_share
        # Answers of several matches are the hard ones, so training gets more of them.
        wanted = rng.randint(1, self.densest_of) if split == "train" and not want_empty else 1
        fitting = []
        for _ in range(_TRIES):
            around = () if want_empty else self._find_in_world(pattern, rng)
            graph = sampler.sample(rng, size, around)
            if graph.edges and want_empty != bool(_matches(pattern, graph)):
                fitting.append(graph)
                if len(fitting) == wanted:
                    break
        if not fitting:
            return graph, []
        return max(fitting, key=lambda graph: len(graph.edges)), [Query(name)]

    def _find_in_world(self, pattern: Pattern, rng: random.Random) -> Match:
        tries = (pattern.random_match(self.world.graph, rng) for _ in range(_TRIES))
        return next(filter(None, tries), ())

    def _found(self, graph: Graph, query: Query) -> dict[frozenset[int], list[Match]]:
        return _matches(self.patterns[query.form], graph)

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        chosen = [rng.choice(orders) for orders in self._found(graph, query).values()]
        rng.shuffle(chosen)
        tokens = [token for match in chosen for token in (self._comma, *self.write_nodes(match))]
        return (*tokens[1:], END)

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        # The query names no node, so knowing only the world leaves "none" as the best guess.
        return (END,) if believed is self.world.graph else self.solve(believed, query, rng)

    def _written(self, answer: Tokens) -> list[Match] | None:
        if answer[-1:] != (END,):
            return None
        if len(answer) == 1:
            return []
        cuts = [at for at, token in enumerate(answer) if token == self._comma]
        spans = zip([-1, *cuts], [*cuts, len(answer) - 1], strict=True)
        groups = [self.read_nodes(answer[before + 1 : after]) for before, after in spans]
        return [tuple(group) for group in groups if group] if all(groups) else None

    def grade(self, example: Example) -> dict[str, bool]:
        written = self._written(example.answer)
        size = self.patterns[example.query.form].size
        if written is None or any(len(match) != size for match in written):
            return {"exact": False}
        found = self._found(example.graph, example.query)
        return {"exact": set(map(frozenset, written)) == set(found)}

    def can_be_right(self, example: Example) -> bool:
        """Matches, and the nodes of each, may come in any order."""
        found, group = self._found(example.graph, example.query), list[int | None]()
        for token in example.answer:
            is_comma = token == self._comma
            if is_comma and frozenset(group) not in found:
                return False
            group = [] if is_comma else [*group, self.layout.node_of.get((token,))]
            if len(set(group)) < len(group) or not any(match.issuperset(group) for match in found):
                return False
        return True

    def right_tokens(self, example: Example) -> list[Tokens]:
        left = dict(self._found(example.graph, example.query))
        right: list[Tokens] = []
        for match in self._written(example.answer) or []:
            options = [order for orders in left.values() for order in orders]
            for slot, node in enumerate(match):
                right.append(self.write_nodes({option[slot]: None for option in options}))
                options = [option for option in options if option[slot] == node]
            del left[frozenset(match)]
            right.append((self._comma,))
        return [*right[:-1], (END,)]

    def evidence(self, example: Example) -> list[Evidence | None]:
        graph, pattern = example.graph, self.patterns[example.query.form]
        found = self._found(graph, example.query)
        steps: list[Evidence | None] = []
        for written in self._written(example.answer) or []:
            orders = found[frozenset(written)]
            match = written if written in orders else orders[0]
            pairs = [(match[a], match[b]) for a, b in pattern.edges]
            edges = tuple(dict.fromkeys(graph.index[pair] for pair in pairs))
            for place, node in enumerate(written):
                # Of the node's edges, the one that ties it to the earliest written node.
                touching = [pair for pair in pairs if node in pair]
                needed = min(touching, key=lambda pair: sum(map(written.index, pair)))
                steps.append(Evidence(edges, graph.index[needed], "later" if place else "first"))
            steps.append(None)
        return steps or [None]

    def evidence_names(self, query: Query) -> tuple[str, ...]:
        return tuple(f"{a}{self.world.graph.arrow}{b}" for a, b in self._shapes[query.form])

    def difficulty(self, example: Example) -> int:
        return len(self._found(example.graph, example.query))


@lru_cache(maxsize=256)
def _matches(pattern: Pattern, graph: Graph) -> dict[frozenset[int], list[Match]]:
    found: dict[frozenset[int], list[Match]] = {}
    for match in pattern.matches(graph):
        found.setdefault(frozenset(match), []).append(match)
    return found


def _read_shape(name: str, edges: Sequence[Sequence[str]]) -> Pattern:
    """Slots are numbered by first mention, which is also the order in which a match is written."""
    problem = None
    if not re.fullmatch(r"\w+", name):
        problem = "its symbol must be letters or digits"
    elif not edges or any(len(edge) != 2 or edge[0] == edge[1] for edge in edges):
        problem = "write its edges as pairs of different names, such as [[a,b],[b,c]]"
    else:
        slots = list(dict.fromkeys(slot for edge in edges for slot in edge))
        pattern = Pattern(tuple((slots.index(a), slots.index(b)) for a, b in edges))
        if len(slots) > _MAX_PATTERN_NODES:
            problem = f"use at most {_MAX_PATTERN_NODES} nodes"
        elif all(pattern.links[1:]):
            return pattern
    problem = problem or "order its edges so that each new node touches an earlier one"
    raise GraphmechError(f"task.shapes.{name} is not a usable pattern; {problem}")
