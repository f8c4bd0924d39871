"""What a model's latent thoughts or loops hold, beside the frontier of a search from the goal.

A *round* is one latent thought or one loop, and its *state* is the vector that it hands to the next.
The *frontier* after k rounds of a breadth-first search is the nodes that lie k edges before the goal.

- `rounds.py` records and patches the states.
- `reading.py` fits a linear probe that reads the frontier from a state.
- `transplants.py` patches one prompt's state into others. A probe can find what the model does not
  use, so this is the test that decides whether a state holds several nodes at once.

This file runs both, and turns their results into metrics, a verdict and pictures.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas

from graphmech.measurements import (
    Findings,
    Measurement,
    Metric,
    Result,
    Scalars,
    Subject,
    Table,
    Verdict,
    mean_of,
)
from graphmech.measurements.blocks import Block, Panel, Picture, Series
from graphmech.measurements.frontier.reading import (
    Probe,
    Scores,
    is_read_exactly,
    searched_frontiers,
    why_unreadable,
)
from graphmech.measurements.frontier.rounds import Rounds
from graphmech.measurements.frontier.transplants import DISTANCE, Transplant, run_transplants
from graphmech.measurements.significance import is_higher
from graphmech.tasks import Example, Task
from graphmech.tasks.first_step import before_the_first_step
from graphmech.words import counted

_MAX_EXAMPLES = 600
_MIN_GAIN = 0.3
"""By how much transplanted states must beat their control to show that they hold several nodes."""
_MAX_NODES_SHOWN = 16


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
            cases=("frontier/transplants", "state"),
            controls={"a state with one of the nodes": "frontier/all_followed/one_node"},
        ),
        Metric(
            "frontier/read",
            "Frontier read",
            "the share of rounds in which a linear probe ranks just the true frontier's nodes highest",
            cases=("frontier/rounds", "round"),
            controls={"as many nodes with most successors": "frontier/read/by_degree"},
        ),
    )

    def measure(self, subject: Subject) -> Result:
        task = subject.task
        if reason := why_unreadable(task):
            return Result({}, reason=reason)
        rounds = Rounds(subject)
        probe = Probe.fitted(rounds, subject.setup)
        if probe is None:
            return Result({}, reason="no goal is more than one edge from its start")

        examples = subject.examples[:_MAX_EXAMPLES]
        prompts = [before_the_first_step(task, example)[0] for example in examples]
        scores = probe.scores(rounds.states(prompts))

        # The transplanted state is that of the round whose frontier is `DISTANCE` edges from the goal.
        # The model may not have so many rounds.
        transplants = []
        round_index = probe.round_holding(DISTANCE)
        if round_index < rounds.count and task.graphs.directed:
            transplants = run_transplants(rounds, round_index, subject.setup.source)

        # `lag` is how many rounds pass before the one that holds the goal's predecessors.
        metrics: Scalars = {"are_thoughts": int(rounds.are_thoughts), "lag": probe.lag}
        metrics |= _probe_accuracy(prompts, scores, probe.lag)
        metrics["all_followed"] = _share_followed(transplants)
        metrics["all_followed/one_node"] = _share_followed_in_control(transplants)
        metrics["transplants"] = len(transplants)
        tables = {
            "frontier_transplants": _transplants_by_width(transplants),
            "frontier_example": _largest_search_table(task, prompts, scores, probe.lag),
        }
        return Result({f"frontier/{name}": value for name, value in metrics.items()}, tables)

    def verdicts(self, findings: Findings) -> Iterator[Verdict]:
        if "frontier/read" not in findings:
            return
        noun = _round_noun(findings)
        question = f"Does a {noun} hold several nodes at once?"
        probe_evidence = (
            f"A probe reads the true frontier in {findings['frontier/read']:.2f} of "
            f"{counted(findings['frontier/rounds'], noun)}, against "
            f"{findings['frontier/read/by_degree']:.2f} from the nodes' degrees."
        )
        if "frontier/all_followed" not in findings:
            answer = (
                "That was not tested, since it takes directed graphs, and enough labels and rounds."
            )
            yield Verdict("plain", answer, probe_evidence, question=question)
            return

        followed = findings["frontier/all_followed"]
        control = findings["frontier/all_followed/one_node"]
        cases = findings["frontier/transplants"]
        if is_higher(followed, control, cases, _MIN_GAIN):
            answer = f"A {noun} can hold several nodes at once."
        else:
            answer = f"A {noun} is not shown to hold several nodes at once."
        evidence = (
            f"A {noun} with two to four nodes was planted in one prompt for each of them. The model "
            f"turned to every node for {followed:.2f} of {counted(cases, noun)}, against "
            f"{control:.2f} for a {noun} with one of the nodes. {probe_evidence}"
        )
        yield Verdict("plain", answer, evidence, cases, question=question)

    def describe(self, findings: Findings) -> Iterator[Block]:
        noun = _round_noun(findings)
        largest_search = findings.table("frontier_example")
        if not largest_search.empty:
            yield _largest_search_picture(largest_search, noun)
        by_width = findings.table("frontier_transplants")
        if not by_width.empty:
            yield _transplants_picture(by_width, noun)


def _probe_accuracy(prompts: Sequence[Example], scores: Scores, lag: int) -> Scalars:
    """Returns how often the probe reads exactly the true frontier, and how often a baseline does.

    The baseline sees no state. It names as many nodes as the frontier has, those with most successors.
    """
    probe_is_right = []
    baseline_is_right = []
    for prompt, prompt_scores in zip(prompts, scores, strict=True):
        successors = prompt.graph.successors
        candidates = [node for node in successors if node not in prompt.query.nodes]
        by_degree = sorted(candidates, key=lambda node: -len(successors[node]))
        frontiers = searched_frontiers(prompt)
        for round_scores, frontier in zip(prompt_scores[lag:], frontiers, strict=False):
            probe_is_right.append(is_read_exactly(round_scores, frontier))
            baseline_is_right.append(set(by_degree[: len(frontier)]) == set(frontier))
    return {
        "read": mean_of(probe_is_right),
        "read/by_degree": mean_of(baseline_is_right),
        "rounds": len(probe_is_right),
    }


def _share_followed(transplants: Sequence[Transplant]) -> float | None:
    return mean_of(transplant.turns_every_host for transplant in transplants)


def _share_followed_in_control(transplants: Sequence[Transplant]) -> float | None:
    return mean_of(transplant.control_turns_every_host for transplant in transplants)


def _transplants_by_width(transplants: Sequence[Transplant]) -> Table:
    by_width = defaultdict(list)
    for transplant in transplants:
        by_width[transplant.width].append(transplant)
    return [
        {
            "width": width,
            "states": len(group),
            "all_followed": _share_followed(group),
            "one_node": _share_followed_in_control(group),
        }
        for width, group in by_width.items()
    ]


def _largest_search_table(
    task: Task, prompts: Sequence[Example], scores: Scores, lag: int
) -> Table:
    """Returns the true frontier and the probe's score, for each round and node of one prompt.

    That prompt is the one with the largest search. So it is chosen by its graph alone, and not by how
    well it is read.
    """
    search_sizes = [sum(map(len, searched_frontiers(prompt))) for prompt in prompts]
    largest = search_sizes.index(max(search_sizes))
    graph = prompts[largest].graph
    _, goal = prompts[largest].query.nodes
    distances = graph.distances_to(goal)
    unreachable = len(graph.nodes)  # further than any real distance
    nodes = sorted(graph.nodes, key=lambda node: distances.get(node, unreachable))
    return [
        {
            "round": round_number,
            "node": task.node_text(node),
            "is_true": int(distances.get(node) == round_number - lag),
            "score": float(round_scores[node].clamp(0, 1)),
        }
        for round_number, round_scores in enumerate(scores[largest], start=1)
        for node in nodes
    ]


def _round_noun(findings: Findings) -> str:
    return "thought" if findings["frontier/are_thoughts"] else "loop"


def _largest_search_picture(table: pandas.DataFrame, noun: str) -> Picture:
    shown = table.groupby("round").head(_MAX_NODES_SHOWN)

    def heat_map(title: str, column: str) -> Panel:
        series = [
            Series(f"{noun.capitalize()} {number}", map(str, rows.node), rows[column], "cells")
            for number, rows in shown.groupby("round")
        ]
        return Panel(title, series, "Node, by its distance to the goal")

    caption = (
        f"Each {noun} of the test prompt with the largest search, at its first step. The "
        f"columns are up to {_MAX_NODES_SHOWN} nodes, the nearest to the goal first. The probe "
        f"was fitted on other prompts, and only on the {noun}s before a search meets the start."
    )
    if noun == "loop":
        caption += " A row is what is held after that loop. Layer 1 runs once, before loop 1."
    panels = [heat_map("The true frontier", "is_true"), heat_map("What is read", "score")]
    return Picture("frontier", caption, panels)


def _transplants_picture(table: pandas.DataFrame, noun: str) -> Picture:
    widths = list(map(str, table.width))
    series = [
        Series(f"A {noun} with all the nodes", widths, table.all_followed, "bars"),
        Series(f"A {noun} with one of them", widths, table.one_node, "bars"),
    ]
    caption = (
        f"How often a planted {noun} turns the model to every one of the nodes, over "
        f"{table.states.min()} {noun}s of each width."
    )
    panel = Panel("", series, "Nodes in the frontier", "Every node followed")
    return Picture("frontier_transplants", caption, [panel])
