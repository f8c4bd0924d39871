"""The path task where two tokens name each node: `1 A 1 B | 1 B 2 A S 1 A E 2 A PATH 1 A 1 B 2 A <END>`.

In a generated graph they are an id and a letter, neither of which names a node alone. In a graph from a
file they are the node's label and its attribute.
"""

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
        """`letters` is how many nodes of a generated graph share each id: with 2, `0 A`, `0 B`, `1 A`."""
        attributes = world.attributes if isinstance(world, World) else None
        if isinstance(world, World) and world.file_name is not None and attributes is None:
            raise GraphmechError(
                f"task=attributed needs a node attribute and {world.file_name} gives none; use a "
                "GraphML or GML file with graph.attribute=NAME, or task=path"
            )
        if not isinstance(letters, int) or not 1 <= letters <= len(ascii_uppercase):
            raise GraphmechError(f"task.letters={letters} is out of range; use 1 to 26")

        if attributes is None:
            self.part_names = ("id", "letter")
            self._node_words = [_id_and_letter(node, letters) for node in range(world.size)]
            self._text_separator = ""
        else:
            self.part_names = ("id", "attribute")
            self._node_words = list(zip(world.labels, attributes, strict=True))
            self._text_separator = " "
        super().__init__(world, hops, test_hops)

    def node_words(self) -> list[tuple[str, ...]]:
        return list(self._node_words)

    def node_text(self, node: int) -> str:
        return self._text_separator.join(self._node_words[node])


def _id_and_letter(node: int, letters: int) -> tuple[str, str]:
    number, letter = divmod(node, letters)
    return str(number), ascii_uppercase[letter]
