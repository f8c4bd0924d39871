"""Stage 5 of the fit: works out what a program's sets hold, from its rules alone.

`name_sets` gives each set a name that says so, such as `successors` or `before_goal`.
`search_steps` finds the sets that a search along the edges has reached, and the rules that use them.
`scratchpad_search` and `nodes_looked_from` need no task, so that any report can describe a stored program.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from graphmech.rules.language import (
    ALL_NOTES,
    EITHER,
    GOAL,
    SOURCE,
    START,
    TARGET,
    Keep,
    Match,
    Rule,
    Rules,
)
from graphmech.tasks import Task
from graphmech.tasks.roles import SCRATCHPAD
from graphmech.theories.steps import CURRENT, NOTED, RESERVED, identifier, names_of

_PLURAL_OF_END = {SOURCE: "sources", TARGET: "targets", EITHER: "ends"}


def name_sets(program: Rules, task: Task) -> Rules:
    """Returns the program with a readable, unique name in place of each provisional one."""
    new_names: dict[str, str] = {}
    for rule in program.rules:
        for keep in rule.keeps:
            taken = [*RESERVED, *names_of(task).arguments, *new_names.values()]
            new_names[keep.name] = identifier(_describe_set(rule, keep, new_names), taken)
    return program.renamed(new_names)


def _describe_set(rule: Rule, keep: Keep, new_names: Mapping[str, str]) -> str:
    """Returns a name for one of a rule's sets. `new_names` has those of the earlier rules' sets."""
    # `via` always names the nodes through which a path to the goal may go on.
    if rule.walks_from:
        return "via" if rule.stops else "reached"
    if rule.reads_notes:
        return f"fetched_{_PLURAL_OF_END[keep.end]}"

    first_match, *other_matches = rule.matches
    reads_a_made_set = any(match.nodes in new_names and not match.negated for match in rule.matches)
    matches_both_ends = any(match.end != first_match.end for match in other_matches)
    if reads_a_made_set and matches_both_ends:
        return "via"  # such as the edges from `successors` to the goal, which link two sets

    has_alternatives = len(rule.filters[0].matches) > 1
    if first_match.negated or first_match.end == keep.end or has_alternatives:
        return f"chosen_{_PLURAL_OF_END[keep.end]}"  # the set has no simple relation to another
    return _describe_neighbours(rule, keep, new_names)


def _describe_neighbours(rule: Rule, keep: Keep, new_names: Mapping[str, str]) -> str:
    """Returns a name for a set that lies one edge away from the nodes of its rule's first match."""
    first_match, *other_matches = rule.matches
    narrowed_to = {
        match.nodes for match in other_matches if match.end == keep.end and not match.negated
    }
    if first_match.nodes == CURRENT and narrowed_to == {GOAL}:
        return "direct"  # the goal, if an edge joins it to the current node
    origin = new_names.get(first_match.nodes, first_match.nodes)
    if EITHER in (first_match.end, keep.end):
        return f"near_{origin}"  # an edge in either direction
    if first_match.nodes == CURRENT:
        return "successors" if keep.end == TARGET else "predecessors"
    side = "after" if keep.end == TARGET else "before"
    if origin.startswith(side):
        return f"two_{origin}"  # `two_before_goal`, and not `before_before_goal`
    return f"{side}_{origin}"


class SearchStep(NamedTuple):
    """One rule's use of a set that another has found by following edges."""

    is_forward: bool
    distance: int
    """How many edges that set lies from the node at which the search began."""
    maker: int
    """The index of the rule that makes the set."""
    user: int
    """The index of the rule that uses it. A walk uses what it makes itself."""
    through_notes: bool = False
    """Whether the set reaches its user through a scratchpad's tokens."""


class _Reached(NamedTuple):
    """How a search has come to a set. The given nodes at which it begins have no maker."""

    distance: int
    maker: int | None


def search_steps(task: Task, program: Rules) -> Iterator[SearchStep]:
    """Yields each step of a search that the rules describe. Only steering can show that it is real.

    If rule 0 makes `successors` from the current node, and rule 1 matches edges with `successors`,
    that is `SearchStep(is_forward=True, distance=1, maker=0, user=1)`.
    """
    for index in scratchpad_search(program):
        # The rule that finds a note builds on its own result, which it reads back as a note.
        yield SearchStep(is_forward=False, distance=1, maker=index, user=index, through_notes=True)
    yield from _steps_in_one_direction(task, program, is_forward=True)
    yield from _steps_in_one_direction(task, program, is_forward=False)


def _steps_in_one_direction(task: Task, program: Rules, is_forward: bool) -> Iterator[SearchStep]:
    """Goes through the rules in order, and tracks how far each set lies from the search's origin."""
    reached = {name: _Reached(distance=0, maker=None) for name in _origins(task, is_forward)}
    for index, rule in enumerate(program.rules):
        if rule.fetches and not is_forward:
            yield from _steps_through_fetch(program, index)
        for match in rule.matches:
            # A walk's match names its own frontier, which starts as the node that it walks from.
            input_name = rule.walks_from or match.nodes
            if input_name not in reached or match.negated:
                continue
            used = reached[input_name]
            if used.maker is not None:
                yield SearchStep(is_forward, used.distance, used.maker, user=index)
            # Each of the rule's sets that lies across an edge takes the search further.
            for keep in rule.keeps:
                if not _crosses_edge(task, match.end, keep.end, is_forward):
                    continue
                reached[keep.name] = _Reached(used.distance + rule.repeats, maker=index)
                # A walk's last loop uses what all its other loops have reached.
                if rule.repeats > 1:
                    yield SearchStep(is_forward, rule.repeats - 1, maker=index, user=index)


def _steps_through_fetch(program: Rules, fetch_index: int) -> Iterator[SearchStep]:
    """Yields a step for each reader of a fetch, whose edges lead one edge back from the notes."""
    for index, rule in enumerate(program.rules):
        if rule.reads_from(program.rules[fetch_index]):
            yield SearchStep(
                is_forward=False, distance=1, maker=fetch_index, user=index, through_notes=True
            )


def scratchpad_search(program: Rules) -> list[int]:
    """Returns the indices of the rules that write out a backward search in the scratchpad.

    In such a search, each note is the source of an edge into an earlier note, and the final answer reads
    the notes. If any rule can supply a note in another way, the scratchpad is no search, and there are none.
    """
    note_answer = next((answer for answer in program.answers if answer.role == SCRATCHPAD), None)
    other_answers = tuple(answer for answer in program.answers if answer.role != SCRATCHPAD)
    final_answer = Rules(program.rules, other_answers).without_unused()
    reads_the_notes = ALL_NOTES in final_answer.used_names or any(
        rule.reads_notes for rule in final_answer.rules
    )
    if note_answer is None or not reads_the_notes:
        return []

    sets_supplying_notes = {*note_answer.votes, *note_answer.among}
    never_repeats_a_note = bool({NOTED, ALL_NOTES} & set(note_answer.but))
    indices = []
    for index, rule in enumerate(program.rules):
        for keep in rule.keeps:
            if keep.name not in sets_supplying_notes:
                continue
            # Both ends of an edge into a note, less that note, are the edge's source.
            keeps_source = keep.end == SOURCE or (keep.end == EITHER and never_repeats_a_note)
            if not keeps_source or not _keeps_only_edges_into_notes(rule):
                return []
            indices.append(index)
    return indices


def _keeps_only_edges_into_notes(rule: Rule) -> bool:
    if rule.reads_notes:  # it chooses among fetched edges, each of which ends at a note
        return True
    into_notes = {Match(TARGET, NOTED), Match(TARGET, ALL_NOTES)}
    return any(set(filter_.matches) <= into_notes for filter_ in rule.hard_filters)


def nodes_looked_from(rule: Rule) -> set[str]:
    """Returns those of `current`, `start` and `goal` whose edges a rule picks out of the whole list.

    These are the nodes from which the rule explores the graph, and not the token at which it runs.
    A rule that keeps only the edges from the current node to the goal explores from neither. It tests
    for one edge, and learns nothing of what else lies next to them.
    """
    selecting = [
        filter_
        for filter_ in rule.hard_filters
        if not all(match.negated for match in filter_.matches)
    ]
    # An edge must pass every filter. So a second one, like `needs_all`, pins down more than one node.
    has_one_condition = len(selecting) == 1 and not selecting[0].needs_all
    if rule.reads_notes or not has_one_condition:
        return set()
    names = {rule.walks_from or match.nodes for match in selecting[0].matches if not match.negated}
    return names & {CURRENT, START, GOAL}


def _origins(task: Task, is_forward: bool) -> list[str]:
    """Returns the given nodes from which a search would go in that direction.

    Forward is the direction in which the answer is written, so a forward search goes on from the
    answer's last node. A scratchpad holds a backward search, which goes on from its last note.
    """
    last_written = CURRENT if is_forward else NOTED
    has_start_and_goal = len(task.node_names) == 2 and task.node_names[1] == GOAL
    if not has_start_and_goal:
        return [last_written]
    start, goal = (identifier(name, RESERVED) for name in task.node_names)
    # If the task writes its paths from the goal to the start, forward is against the edges.
    follows_the_edges = not is_forward if task.writes_backward else is_forward
    return [last_written, start if follows_the_edges else goal]


def _crosses_edge(task: Task, matched_end: str, kept_end: str, is_forward: bool) -> bool:
    """Tells whether matching one end of an edge, and keeping another, moves in that direction."""
    if not task.graphs.directed:
        return matched_end != kept_end or kept_end == EITHER
    follows_the_edges = is_forward != task.writes_backward
    return (matched_end, kept_end) == ((SOURCE, TARGET) if follows_the_edges else (TARGET, SOURCE))
