"""How an example is written as tokens. The defaults give `<START> 1 2 | 2 4 S 1 E 4 PATH 1 2 4 <END>`."""

from graphmech.config.section import Section


class FormatSettings(Section):
    prompt: str = "<START> {edges} {query}"
    edge: str = "{source} {target}"
    between_edges: str = "|"
    step: str = "{node}"
    between_steps: str = ""
    end: str = "<END>"
    """Where it is empty, a path ends at its goal."""
    vocabulary: tuple[str, ...] | None = None
    """An imported model's tokens, in the order of their ids."""

    @property
    def lists_edges(self) -> bool:
        return "{edges}" in self.prompt
