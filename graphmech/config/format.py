"""The settings for how an example is written as tokens.

The defaults give `<START> 1 2 | 2 4 S 1 E 4 PATH 1 2 4 <END>`.
"""

from graphmech.config.section import Section


class FormatSettings(Section):
    """Templates for the parts of an example. A name in braces is filled in, and the rest are tokens."""

    prompt: str = "<START> {edges} {query}"
    edge: str = "{source} {target}"
    between_edges: str = "|"
    step: str = "{node}"
    """The template for one step of the answer."""
    between_steps: str = ""
    end: str = "<END>"
    """The token after the answer. If it is empty, a path ends at its goal."""
    vocabulary: tuple[str, ...] | None = None
    """An imported model's tokens, in the order of their ids."""

    @property
    def lists_edges(self) -> bool:
        """Returns whether a prompt shows its graph. If not, the model must recall the edges."""
        return "{edges}" in self.prompt
