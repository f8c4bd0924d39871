"""Shortest paths where a node is an id token and a letter token: `1 A 1 B | 1 B 2 A ...`."""

from string import ascii_uppercase

from graphmech.errors import GraphmechError
from graphmech.graphs.sources import GraphSource
from graphmech.graphs.world import World
from graphmech.tasks.path import Hops, PathTask


class AttributedPathTask(PathTask):
    title = "Finding a shortest path between nodes with attributes"

    def __init__(
        self, world: GraphSource, letters: int = 3, hops: Hops = None, test_hops: Hops = None
    ) -> None:
        """A generated world's nodes share each id among `letters`; a file brings its own."""
        attributes = world.attributes if isinstance(world, World) else None
        if isinstance(world, World) and world.file_name is not None and attributes is None:
            raise GraphmechError(
                f"task=attributed needs a node attribute and {world.file_name} gives none; use a "
                "GraphML or GML file with graph.attribute=NAME, or task=path"
            )
        if not isinstance(letters, int) or not 1 <= letters <= len(ascii_uppercase):
            raise GraphmechError(f"task.letters={letters} is out of range; use 1 to 26")
        self._joiner = "" if attributes is None else " "
        self.part_names = ("id", "letter" if attributes is None else "attribute")
        if attributes is not None:
            self._words = list(zip(world.labels, attributes, strict=True))
        else:
            pairs = (divmod(node, letters) for node in range(world.size))
            self._words = [(str(number), ascii_uppercase[letter]) for number, letter in pairs]
        super().__init__(world, hops, test_hops)

    def node_words(self) -> list[tuple[str, ...]]:
        return list(self._words)

    def node_text(self, node: int) -> str:
        return self._joiner.join(self._words[node])
