"""The last stage of the fit: what a rule's sets hold, read off the rules, and their names."""

from collections.abc import Iterator
from typing import NamedTuple

from graphmech.rules.language import EITHER, SOURCE, TARGET, Keep, Match, Rule, Rules
from graphmech.tasks import Task
from graphmech.tasks.roles import SCRATCHPAD
from graphmech.theories.steps import CURRENT, NOTED, RESERVED, identifier, names_of


class SearchStep(NamedTuple):
    """One rule's use of a set that another has found by following edges."""

    is_forward: bool
    steps: int
    """How many edges that set lies from an end of the path."""
    maker: int
    user: int
    """The numbers of the two rules. A walk uses what it makes itself."""
    through_notes: bool = False
    """Whether the set reaches its user through a scratchpad's tokens."""


class _Found(NamedTuple):
    steps: int
    maker: int | None


def search_steps(task: Task, program: Rules) -> Iterator[SearchStep]:
    """Yields each step of a search that the rules describe. Only steering can show that it is real."""
    yield from _written_search(task, program)
    for is_forward in (True, False):
        found = {name: _Found(0, None) for name in _origins(task, is_forward)}
        for number, rule in enumerate(program.rules):
            if rule.fetches and not is_forward:
                readers = (n for n, other in enumerate(program.rules) if other.reads_from(rule))
                yield from (SearchStep(False, 1, number, reader, True) for reader in readers)
            for match in (match for match in rule.matches if not match.negated):
                origin = found.get(rule.walks_from or match.nodes)
                if origin is None:
                    continue
                if origin.maker is not None:
                    yield SearchStep(is_forward, origin.steps, origin.maker, number)
                for keep in rule.keeps:
                    if _moves_on(task, match.end, keep.end, is_forward):
                        found[keep.name] = _Found(origin.steps + rule.repeats, number)
                        if rule.repeats > 1:
                            yield SearchStep(is_forward, rule.repeats - 1, number, number)


def _written_search(task: Task, program: Rules) -> Iterator[SearchStep]:
    """Yields a step if each note lies one edge before the last one, and the path reads the notes.

    The rule that finds such a note builds on its own result, which it reads back as the noted node.
    Notes that may also go forward are no search.
    """
    answers = {answer.role: answer for answer in program.answers}
    in_notes = answers.pop(SCRATCHPAD, None)
    read_by_the_path = Rules(program.rules, tuple(answers.values())).without_unused()
    reads_notes = SCRATCHPAD.name in read_by_the_path.used
    if in_notes is None or not reads_notes:
        return
    said = {*in_notes.votes, *in_notes.among}
    steps = []
    for number, rule in enumerate(program.rules):
        for keep in (keep for keep in rule.keeps if keep.name in said):
            first_filter = rule.filters[0].matches if rule.filters else ()
            if first_filter != (Match(TARGET, NOTED),):
                return
            # Both ends of such an edge, less the noted node, are its source too.
            said_end = SOURCE if keep.end == EITHER and NOTED in in_notes.but else keep.end
            if not _moves_on(task, TARGET, said_end, is_forward=False):
                return
            steps.append(SearchStep(False, 1, number, number, through_notes=True))
    yield from steps


def _origins(task: Task, is_forward: bool) -> list[str]:
    """Returns the given nodes from which a search would go in that direction."""
    current = [CURRENT] if is_forward else [NOTED]
    if len(task.node_names) != 2 or task.node_names[1] != "goal":
        return current
    first, last = (identifier(name, RESERVED) for name in task.node_names)
    return [*current, first if is_forward != task.writes_backward else last]


def _moves_on(task: Task, matched_end: str, kept_end: str, is_forward: bool) -> bool:
    if not task.graphs.directed:
        return matched_end != kept_end or kept_end == EITHER
    along_the_edges = is_forward != task.writes_backward
    return (matched_end, kept_end) == ((SOURCE, TARGET) if along_the_edges else (TARGET, SOURCE))


def _name(rule: Rule, keep: Keep, names: dict[str, str]) -> str:
    """`names` holds the new names of the earlier rules' sets."""
    if rule.walks_from:
        return "via" if rule.stops else "reached"
    plain = {SOURCE: "sources", TARGET: "targets"}.get(keep.end, "ends")
    if rule.reads_notes:
        return f"fetched_{plain}"
    match, *others = rule.matches
    builds_on_a_set = any(one.nodes in names and not one.negated for one in rule.matches)
    if builds_on_a_set and any(one.end != match.end for one in others):
        return "via"
    if match.negated or match.end == keep.end or len(rule.filters[0].matches) > 1:
        return f"chosen_{plain}"
    narrowed_by = {one.nodes for one in others if one.end == keep.end and not one.negated}
    if (match.nodes, narrowed_by) == (CURRENT, {"goal"}):
        return "direct"
    if {match.end, keep.end} != {SOURCE, TARGET}:
        return f"near_{names.get(match.nodes, match.nodes)}"
    if match.nodes == CURRENT:
        return "successors" if keep.end == TARGET else "predecessors"
    side, of = "after" if keep.end == TARGET else "before", names.get(match.nodes, match.nodes)
    return f"two_{of}" if of.startswith(side) else f"{side}_{of}"


def named(program: Rules, task: Task) -> Rules:
    names: dict[str, str] = {}
    for rule in program.rules:
        for keep in rule.keeps:
            taken = [*RESERVED, *names_of(task).arguments, *names.values()]
            names[keep.name] = identifier(_name(rule, keep, names), taken)
    return program.renamed(names)
