"""The README's picture: where the latent demo's program says that a head looks, and where it does."""

import torch
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import FancyArrowPatch, Rectangle

from experiments.catalog import DOCS_FIGURES
from graphmech import Run, load_demo
from graphmech.report.style import BLUE, GREY, INK, ORANGE, figure

SWEEPS = ()
START, GOAL = 1, 6
EDGES = [(5, 6), (4, 5), (13, 5), (3, 4), (14, 4), (12, 13), (2, 3), (1, 2)]
EDGES += [(1, 7), (7, 8), (8, 9), (9, 10), (10, 11)]
"""In the order of the picture's columns. The prompt lists them sorted, which hides that order."""
PLACES = {1: (0, 0.5), 2: (1, 1), 3: (2, 1), 4: (3, 1), 5: (4, 1), 6: (5, 1), 14: (2, 2)}
PLACES |= {12: (3, 2), 13: (4, 2), 7: (1, 0), 8: (2, 0), 9: (3, 0), 10: (4, 0), 11: (5, 0)}
THOUGHTS = range(1, 6)


def claimed_thoughts(run: Run) -> dict[tuple[int, int], int]:
    """Returns the thought in which the shipped program has its walking head look at each edge."""
    claimed = {}

    def look(heads: str, kept: list, thought: int | None = None) -> list:
        if thought is not None:
            claimed.update(dict.fromkeys(kept, thought))
        return kept

    names: dict = {}
    exec(str(run.program()), names)
    thoughts = run.settings.model.thoughts
    query = {"current": START, "start": START, "goal": GOAL}
    names["what_next"](edges=EDGES, thoughts=thoughts, at="answer", look=look, **query)
    return claimed


def attention_on_edges(run: Run) -> torch.Tensor:
    """Returns how the walking head shares out its attention on edges, as `[thought, edge]`."""
    listed = sorted(EDGES)
    prompt = " | ".join(f"{u} {v}" for u, v in listed) + f" S {START} E {GOAL} PATH {START}"
    program = run.program()
    assert program is not None
    [(layer, head)] = program.rules[0].heads
    roles = run.roles(prompt)
    pattern = run.activations([prompt])[0][f"pattern.{layer}"][head]  # [query, key]
    # A thought is formed at the position before its own.
    forming = pattern[[roles.index(f"thought@{thought}") - 1 for thought in THOUGHTS]]
    sources = [position for position, role in enumerate(roles) if role == "source"]
    columns = torch.tensor([sources[listed.index(edge)] for edge in EDGES])
    on_edges = forming[:, columns] + forming[:, columns + 1]
    return on_edges / on_edges.sum(dim=1, keepdim=True)


def draw() -> str:
    run = load_demo("latent")
    claimed = claimed_thoughts(run)
    with figure(DOCS_FIGURES / "latent_walk.png", 9, 2.2) as drawing:
        graph_axes, attention_axes = drawing.subplots(1, 2, width_ratios=[1, 1.15])
        _draw_graph(graph_axes, claimed)
        _draw_attention(attention_axes, attention_on_edges(run), claimed)
    return (
        "![A model's program walks back from the goal by one edge in each thought, and the model's "
        "real attention falls on the same edges](docs/figures/latent_walk.png)"
    )


def _draw_graph(axes: Axes, claimed: dict[tuple[int, int], int]) -> None:
    for source, target in EDGES:
        thought = claimed.get((source, target))
        ends = PLACES[source], PLACES[target]
        colour = ORANGE if thought else GREY
        arrow = FancyArrowPatch(*ends, arrowstyle="-|>", mutation_scale=9, shrinkA=9, shrinkB=9)
        arrow.set(color=colour, linewidth=1.4 if thought else 0.9)
        axes.add_patch(arrow)
        if thought:
            (x0, y0), (x1, y1) = ends
            middle = ((x0 + x1) / 2, (y0 + y1) / 2)
            offset = (0, 7) if y0 == y1 or source == START else (8, 2)
            axes.annotate(
                str(thought),
                middle,
                offset,
                textcoords="offset points",
                color=ORANGE,
                weight="bold",
                ha="center",
                va="center",
            )
    for node, (x, y) in PLACES.items():
        is_asked = node in (START, GOAL)
        axes.scatter(x, y, s=270, color=INK if is_asked else "white", edgecolor=INK, linewidth=0.8)
        axes.text(
            x, y, str(node), color="white" if is_asked else INK, size=8, ha="center", va="center"
        )
    for node, name in ((START, "start"), (GOAL, "goal")):
        axes.annotate(name, PLACES[node], (0, 12), textcoords="offset points", ha="center")
    axes.set(
        title="The program: the edges that each thought looks at",
        xlim=(-0.4, 5.4),
        ylim=(-0.3, 2.4),
    )
    axes.set_axis_off()


def _draw_attention(axes: Axes, shares: torch.Tensor, claimed: dict[tuple[int, int], int]) -> None:
    colours = LinearSegmentedColormap.from_list("attention", ["#f4f6f8", BLUE])
    image = axes.imshow(shares, cmap=colours, vmin=0, vmax=1, aspect="auto")
    for edge, thought in claimed.items():
        corner = (EDGES.index(edge) - 0.5, THOUGHTS.index(thought) - 0.5)
        axes.add_patch(
            Rectangle(corner, 1, 1, fill=False, edgecolor=ORANGE, linewidth=1.4, clip_on=False)
        )
    axes.set_xticks(
        range(len(EDGES)),
        [f"{u}→{v}" for u, v in EDGES],
        rotation=45,
        ha="right",
        rotation_mode="anchor",
        size=8,
    )
    axes.set_yticks(range(len(THOUGHTS)), map(str, THOUGHTS))
    axes.set(title="The real attention, with the program's edges boxed", ylabel="Thought")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.figure.colorbar(image, ax=axes, ticks=[0, 0.5, 1], label="Share among edges", pad=0.02)
