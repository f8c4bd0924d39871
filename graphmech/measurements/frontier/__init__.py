"""What a model's latent thoughts or loops hold, beside the frontier of a search from the goal.

A probe reads each round's nodes (`reading.py`). A probe can find what the model does not use, so
whether a state holds several nodes at once is judged by planting it in other prompts
(`transplants.py`).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas

from graphmech.measurements import Findings, Measurement, Metric, Result, Subject, Verdict
from graphmech.measurements.blocks import Block, Panel, Picture, Series
from graphmech.measurements.frontier import reading, transplants
from graphmech.measurements.frontier.reading import Probe, is_read_exactly, searched_frontiers
from graphmech.measurements.frontier.rounds import Rounds
from graphmech.measurements.significance import is_higher
from graphmech.measurements.tally import Scalars, Table, mean_of
from graphmech.tasks import Example
from graphmech.tasks.first_step import before_the_first_step
from graphmech.words import counted

_EXAMPLES = 600
_LEAST_GAIN = 0.3
"""By how much planted states must beat their control to show that they hold several nodes."""
_MOST_NODES_SHOWN = 16


class Frontier(Measurement):
    """What do its thoughts or loops hold?"""

    title = "The frontier"
    needs = ("rounds",)
    metrics = (
        Metric(
            "frontier/all_followed",
            "Every node followed",
            "the share of planted states, each with two to four nodes, for which the model turns to "
            "each of those nodes in a prompt of its own",
            ("frontier/transplants", "state"),
            {"a state with one of the nodes": "frontier/all_followed/one_node"},
        ),
        Metric(
            "frontier/read",
            "Frontier read",
            "the share of rounds in which a linear probe ranks just the true frontier's nodes highest",
            ("frontier/rounds", "round"),
            {"as many nodes with most successors": "frontier/read/by_degree"},
        ),
    )

    def measure(self, subject: Subject) -> Result:
        if reason := reading.why_unreadable(subject.task):
            return Result({}, reason=reason)
        rounds = Rounds(subject)
        probe = Probe.fitted(rounds, subject.setup)
        if probe is None:
            return Result({}, reason="no goal is more than one edge from its start")
        examples = subject.examples[:_EXAMPLES]
        prompts = [before_the_first_step(subject.task, example)[0] for example in examples]
        scores = probe.scores(rounds.states(prompts))
        figures: Scalars = {"are_thoughts": int(rounds.are_thoughts), "lag": probe.lag}
        figures |= _read(prompts, scores[:, probe.lag :])
        planted = []
        planted_round = probe.lag + transplants.DISTANCE - 1
        if planted_round < rounds.count and subject.task.graphs.directed:
            planted = transplants.transplants(rounds, planted_round, subject.setup.source)
        figures |= _followed(planted)
        tables = {
            "frontier_transplants": _by_width(planted),
            "frontier_example": _example(subject, prompts, scores, probe.lag),
        }
        return Result({f"frontier/{name}": value for name, value in figures.items()}, tables)

    def verdicts(self, found: Findings) -> Iterator[Verdict]:
        if "frontier/read" not in found:
            return
        name = _round_name(found)
        read = (
            f"A probe reads the true frontier in {found['frontier/read']:.2f} of "
            f"{counted(found['frontier/rounds'], name)}, against "
            f"{found['frontier/read/by_degree']:.2f} from the nodes' degrees."
        )
        question = f"Does a {name} hold several nodes at once?"
        if "frontier/all_followed" not in found:
            answer = (
                "That was not tested, since it takes directed graphs, and enough labels and rounds."
            )
            yield Verdict("plain", answer, read, question=question)
            return
        followed, control = found["frontier/all_followed"], found["frontier/all_followed/one_node"]
        cases = found["frontier/transplants"]
        planted = (
            f"A {name} with two to four nodes was planted in one prompt for each of them. The model "
            f"turned to every node for {followed:.2f} of {counted(cases, name)}, against "
            f"{control:.2f} for a {name} with one of the nodes."
        )
        answer = f"A {name} is not shown to hold several nodes at once."
        if is_higher(followed, control, cases, _LEAST_GAIN):
            answer = f"A {name} can hold several nodes at once."
        yield Verdict("plain", answer, f"{planted} {read}", cases, question=question)

    def describe(self, found: Findings) -> Iterator[Block]:
        name = _round_name(found)
        if len(rows := found.table("frontier_example")):
            rows = rows.groupby("round").head(_MOST_NODES_SHOWN)
            panels = [
                Panel(title, _by_round(rows, column, name), "Node, by its distance to the goal")
                for title, column in (("The true frontier", "is_true"), ("What is read", "score"))
            ]
            caption = (
                f"Each {name} of the test prompt with the largest search, at its first step. The "
                f"columns are up to {_MOST_NODES_SHOWN} nodes, the nearest to the goal first. The probe "
                f"was fitted on other prompts, and only on the {name}s before a search meets the start."
            )
            yield Picture("frontier", caption, panels)
        if len(rows := found.table("frontier_transplants")):
            widths = list(map(str, rows.width))
            series = [
                Series(f"A {name} with all the nodes", widths, rows.all_followed, "bars"),
                Series(f"A {name} with one of them", widths, rows.one_node, "bars"),
            ]
            caption = (
                f"How often a planted {name} turns the model to every one of the nodes, over "
                f"{rows.states.min()} {name}s of each width."
            )
            panel = Panel("", series, "Nodes in the frontier", "Every node followed")
            yield Picture("frontier_transplants", caption, [panel])


def _round_name(found: Findings) -> str:
    return "thought" if found["frontier/are_thoughts"] else "loop"


def _read(prompts: Sequence[Example], scores: reading.Scores) -> Scalars:
    by_probe, by_degree = [], []
    for prompt, by_round in zip(prompts, scores, strict=True):
        successors = prompt.graph.successors
        others = [node for node in successors if node not in prompt.query.nodes]
        most_successors = sorted(others, key=lambda node: -len(successors[node]))
        for of_round, nodes in zip(by_round, searched_frontiers(prompt), strict=False):
            by_probe.append(is_read_exactly(of_round, nodes))
            by_degree.append(set(most_successors[: len(nodes)]) == set(nodes))
    return {
        "read": mean_of(by_probe),
        "read/by_degree": mean_of(by_degree),
        "rounds": len(by_probe),
    }


def _followed(planted: Sequence[transplants.Transplant]) -> Scalars:
    return {
        "all_followed": mean_of(all(case.turned) for case in planted),
        "all_followed/one_node": mean_of(all(case.turned_by_one_node) for case in planted),
        "transplants": len(planted),
    }


def _by_width(planted: Sequence[transplants.Transplant]) -> Table:
    of_width = defaultdict(list)
    for case in planted:
        of_width[case.width].append(case)
    return [
        {
            "width": width,
            "states": len(cases),
            "all_followed": mean_of(all(case.turned) for case in cases),
            "one_node": mean_of(all(case.turned_by_one_node) for case in cases),
        }
        for width, cases in of_width.items()
    ]


def _example(
    subject: Subject, prompts: Sequence[Example], scores: reading.Scores, lag: int
) -> Table:
    """The prompt is chosen by its graph alone, and not by how well it is read."""
    sizes = [sum(map(len, searched_frontiers(prompt))) for prompt in prompts]
    shown = sizes.index(max(sizes))
    graph, goal = prompts[shown].graph, prompts[shown].query.nodes[1]
    distances = graph.distances_to(goal)
    nodes = sorted(graph.nodes, key=lambda node: distances.get(node, len(graph.nodes)))
    return [
        {
            "round": round + 1,
            "node": subject.task.node_text(node),
            "is_true": int(distances.get(node) == round + 1 - lag),
            "score": float(of_round[node].clamp(0, 1)),
        }
        for round, of_round in enumerate(scores[shown])
        for node in nodes
    ]


def _by_round(rows: pandas.DataFrame, column: str, name: str) -> list[Series]:
    return [
        Series(f"{name.capitalize()} {round}", map(str, cells.node), cells[column], "cells")
        for round, cells in rows.groupby("round")
    ]
