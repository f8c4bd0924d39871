"""Runs a theory at one step, and records each call of `look`.

`look(heads, kept)` claims that those heads attend to those edges, and returns the edges. To intervene in
a theory, some calls are made to return other edges.

`function_of` loads the user's function, and a `Theory` wraps it. Each run gets its `look` from a new
`_LookRecorder`, and returns an `Outcome`: the tokens that the theory allows, and its `Call`s. A mistake in
a theory becomes a `TheoryError` of one line, which names the theory's file and line.
"""

import inspect
import re
import sys
import traceback
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from graphmech.config.settings import ModelSettings
from graphmech.errors import GraphmechError, first_line, suggestion
from graphmech.tasks import Task
from graphmech.theories.heads import Head
from graphmech.theories.standalone import is_required, unknown_value
from graphmech.theories.steps import THOUGHTS, LabelledEdge, Step, names_of

FUNCTION_NAME = "what_next"
"""The name of the function that a theory's file must define."""
GivenTheory = Callable[..., Any] | str | Path
"""A theory as a user gives it: a function, or the path of a file."""
_MODULE_NAME = "graphmech_theory"
_MAX_CALLS = 10_000
"""A theory that looks more often at one step is taken to loop for ever."""


class TheoryError(GraphmechError):
    """A theory has a mistake."""


class _Mistake(Exception):
    """A wrong call of `look`, or a wrong result. `Theory.run` adds the line, and raises a TheoryError."""


class Look(NamedTuple):
    """One place in a theory that calls `look`, with one set of heads.

    Its calls are tested together. All the loops of a looped head count as the same head.
    """

    lines: tuple[int, ...]
    """The line in the theory's own function, and then those in any helpers that it calls."""
    columns: tuple[int, ...]
    """The column on each of those lines, which tells two calls on one line apart."""
    heads_by_block: tuple[Head, ...]
    """Its heads, with the block that holds their weights in place of the layer."""


class CallId(NamedTuple):
    """What identifies a call of `look`, so that it is found again in another run at the same step."""

    look: Look
    heads: tuple[Head, ...]
    position: int
    """The position of the token from which the heads look."""
    repeat: int
    """How many earlier calls of the run are the same in all of the above."""


class Call(NamedTuple):
    """One call of `look`."""

    id: CallId
    kept: frozenset[int]
    """The edges that it keeps, by their indices in the list."""

    @property
    def look(self) -> Look:
        return self.id.look

    @property
    def heads(self) -> tuple[Head, ...]:
        return self.id.heads

    @property
    def position(self) -> int:
        return self.id.position


class Outcome(NamedTuple):
    """What a theory does at one step."""

    said: frozenset[int]
    """The tokens that it allows next."""
    calls: list[Call]


Replacements = Mapping[CallId, Iterable[int]]
"""An intervention in a theory: for some calls, the indices of the edges that they return instead."""


class _ParsedHeads(NamedTuple):
    """The heads that a call names, sorted. The two forms differ only in a looped model."""

    by_layer: tuple[Head, ...]
    by_block: tuple[Head, ...]


class Theory:
    """A theory's function, ready to run on the steps of one task and to name the heads of one model."""

    def __init__(self, function: Callable[..., Any], task: Task, model: ModelSettings) -> None:
        self.function = function
        self.names = names_of(task)
        self.model = model
        self.code = _code_of(function)
        self.arguments = self._arguments_to_pass()
        """The names of the arguments that the function takes."""
        self.recalls = any(name.startswith("recalled_") for name in self.arguments)
        """Whether it asks for edges of the world, which the model would have to have memorized."""
        self.reverses_edges = False
        """Whether some run has kept an undirected edge as (v, u) that is listed as (u, v)."""
        self._answers_hold_nodes = task.answers_are_paths or not task.symbols
        self._parsed_heads: dict[str, _ParsedHeads] = {}

    @property
    def name(self) -> str:
        """Returns the function's name or, if that is the usual one, the name of its file."""
        if self.code.co_name == FUNCTION_NAME:
            return Path(self.code.co_filename).name
        return self.code.co_name

    def _arguments_to_pass(self) -> list[str]:
        """Returns the arguments that the function takes. Raises if it requires one that does not exist."""
        available = self.names.arguments
        taken = []
        for name, parameter in inspect.signature(self.function).parameters.items():
            if name in available and parameter.kind is not parameter.POSITIONAL_ONLY:
                taken.append(name)
            elif parameter.kind is parameter.VAR_KEYWORD:
                return available
            elif is_required(parameter):
                raise self._error(
                    self.code.co_firstlineno,
                    f"a theory of this task is given no argument `{name}`; "
                    f"it may take by name {', '.join(available)}",
                )
        return taken

    def is_asked(self, step: Step) -> bool:
        """Tells whether the theory is judged at this step.

        One that takes no `at` cannot tell roles apart, so it is asked only after the answer's nodes.
        Where an answer has no nodes, as in reachability, it is asked wherever there is a choice.
        """
        if "at" in self.arguments:
            return True
        if self._answers_hold_nodes:
            return step.role.segment == "answer" and step.role.holds_nodes
        return step.has_choice

    def run(self, step: Step) -> Outcome:
        """Runs the theory at a step. Raises a TheoryError if it has a mistake."""
        recorder = _LookRecorder(self, step, replacements={})
        try:
            returned = self._call_function(step, recorder)
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, _Mistake) else _error_in_words(error)
            raise self._error(_line_of(error, self.code), cause, step) from None
        try:
            said = self._tokens_of(returned, step)
        except _Mistake as mistake:
            raise self._error(self._line_of_return(step), str(mistake), step) from None
        return Outcome(said, recorder.calls)

    def try_run(self, step: Step, replaced: Replacements | None = None) -> Outcome:
        """Runs the theory at a step, with the `replaced` calls returning other edges than they keep.

        This is for interventions and unusual graphs, which its author need not have foreseen. So an
        error is not raised: the theory then says nothing.
        """
        recorder = _LookRecorder(self, step, replaced or {})
        try:
            returned = self._call_function(step, recorder)
            said = self._tokens_of(returned, step)
        except (Exception, SystemExit):
            said = frozenset()
        return Outcome(said, recorder.calls)

    def _call_function(self, step: Step, recorder: "_LookRecorder") -> Any:
        # The function gets its own copy of the edges, which it may change.
        known = step.arguments | {"edges": list(step.passage.edges), "look": recorder.look}
        arguments = {name: known.get(name, unknown_value(name)) for name in self.arguments}
        return self.function(**arguments)

    def _tokens_of(self, returned: Any, step: Step) -> frozenset[int]:
        """Returns the tokens for the set of nodes and keywords that the function has returned."""
        if not isinstance(returned, Set):
            raise _Mistake(
                f"it returns {returned!r:.40}; a theory returns a set of nodes or keywords, "
                'such as {"5"} or {"<END>"}'
            )
        tokens = set()
        # None is a node that is not there yet, such as `previous` at the first step.
        for word in returned - {None}:
            token = self.names.token_of(word, step.part)
            if token is None:
                raise _Mistake(
                    f"it says {word!r:.40}, which is no node and no keyword; "
                    f"nodes are their labels as text, such as {self.names.labels[0]!r}"
                )
            tokens.add(token)
        return frozenset(tokens)

    def parse_heads(self, text: Any) -> _ParsedHeads:
        """Returns the heads in a text such as "4.2 5.1". It is cached, since every call needs it."""
        if not isinstance(text, str) or not text.strip():
            raise _Mistake(f'look takes its heads as text, such as "4.2 5.1", and got {text!r:.40}')
        if text not in self._parsed_heads:
            by_layer = {self._parse_head(word) for word in text.replace(",", " ").split()}
            by_block = {Head(self.model.block_at(layer), head) for layer, head in by_layer}
            self._parsed_heads[text] = _ParsedHeads(
                tuple(sorted(by_layer)), tuple(sorted(by_block))
            )
        return self._parsed_heads[text]

    def _parse_head(self, word: str) -> Head:
        if numbers := re.fullmatch(r"([0-9]{1,6})\.([0-9]{1,6})", word):
            layer, head = map(int, numbers.groups())
            if 1 <= layer <= self.model.depth and 1 <= head <= self.model.heads:
                return Head(layer - 1, head - 1)
        last_head = Head(self.model.depth - 1, self.model.heads - 1)
        raise _Mistake(f"the model has no head {word:.20}; its heads go from 1.1 to {last_head}")

    def _line_of_return(self, step: Step) -> int:
        """Returns the line from which the function returns, by running it again under a profiler."""
        lines = [self.code.co_firstlineno]

        def record_return(frame: FrameType, event: str, _: Any) -> None:
            if event == "return" and frame.f_code is self.code:
                lines.append(frame.f_lineno)

        previous_profiler = sys.getprofile()
        sys.setprofile(record_return)
        try:
            self.try_run(step)
        finally:
            sys.setprofile(previous_profiler)
        return lines[-1]

    def _error(self, line: int, cause: str, step: Step | None = None) -> TheoryError:
        where = f" (after the prompt {step.prompt})" if step else ""
        return TheoryError(f"{self.code.co_filename}, line {line}: {cause}{where}")


class _LookRecorder:
    """Provides `look` for one run of a theory, and records its calls."""

    def __init__(self, theory: Theory, step: Step, replacements: Replacements) -> None:
        self.theory = theory
        self.step = step
        self.replacements = replacements
        self.calls: list[Call] = []
        self._call_counts = defaultdict[tuple[Look, tuple[Head, ...], int], int](int)

    def look(
        self,
        heads: str,
        kept: Iterable[LabelledEdge],
        at: str | None = None,
        node: str | None = None,
        thought: int | None = None,
    ) -> list[LabelledEdge]:
        """Claims that the heads attend to the kept edges, and returns those.

        They look from the last token, unless `at` names the role of an earlier one. `node` chooses
        among the tokens of that role. With `thought=3`, they look as the model forms its third thought.
        """
        if len(self.calls) >= _MAX_CALLS:
            raise _Mistake(f"it looks {_MAX_CALLS:,} times at one step; make its loop end")
        parsed_heads = self.theory.parse_heads(heads)
        edges = _as_edge_list(kept)
        position = self._position(at, node, thought)
        lines, columns = self._call_site()
        look = Look(lines, columns, parsed_heads.by_block)
        call_id = self._next_id(look, parsed_heads.by_layer, position)

        # After an intervention, a theory may rightly piece together an edge that is not listed.
        if not self.replacements:
            self._check_are_listed(edges)
            self._notice_reversed_edges(edges)
        index_of_edge = self.step.passage.index_of_edge
        indices = frozenset(index_of_edge[edge] for edge in edges if edge in index_of_edge)
        self.calls.append(Call(call_id, indices))

        if call_id in self.replacements:
            return self._replacement_for(call_id)
        return edges

    def _position(self, at: str | None, node: str | None, thought: Any) -> int:
        """Returns the position of the token from which the heads look."""
        names_a_token = at is not None or node is not None
        if thought is not None and names_a_token:
            raise _Mistake("look is given thought= beside at= or node=; give one of them")
        if thought is not None:
            return self._position_of_thought(thought)
        if names_a_token:
            return self._latest_position_of(at, node)
        return self.step.position

    def _position_of_thought(self, thought: Any) -> int:
        """Returns the position at which the model forms a thought. Thoughts count from 1."""
        count = self.step.arguments.get(THOUGHTS, 0)
        if type(thought) is not int or not 1 <= thought <= count:
            hint = f"its thoughts go from 1 to {count}" if count else "it is given no thoughts"
            raise _Mistake(f"the model has no thought {thought!r:.40}; {hint}")
        return self.step.passage.positions_forming_thoughts[thought - 1]

    def _latest_position_of(self, role: str | None, node: str | None) -> int:
        """Returns the position of the last token so far that has this role and, if given, this node."""
        roles = self.theory.names.roles
        if role not in roles:
            hint = suggestion(str(role), roles) or "`run.roles(prompt)` lists them"
            raise _Mistake(f"look is given at={role!r:.40}, which is no role of a token; {hint}")
        positions = self.step.passage.positions.get((role, node), [])
        count_so_far = bisect_right(positions, self.step.position)
        if not count_so_far:
            naming = "" if node is None else f" that names {node!r:.40}"
            raise _Mistake(f"look finds no `{role}` token{naming} outside the edge list so far")
        return positions[count_so_far - 1]

    def _call_site(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Returns the lines and columns of the stack, from the theory's function to this call of `look`."""
        innermost_first = []
        frame: FrameType | None = sys._getframe(2)  # frame 0 is this method, and frame 1 is `look`
        while frame is not None:
            innermost_first.append(_line_and_column(frame.f_code, frame.f_lasti))
            if frame.f_code is self.theory.code:
                break
            frame = frame.f_back
        lines, columns = zip(*reversed(innermost_first), strict=True)
        return lines, columns

    def _next_id(self, look: Look, heads: tuple[Head, ...], position: int) -> CallId:
        repeat = self._call_counts[look, heads, position]
        self._call_counts[look, heads, position] += 1
        return CallId(look, heads, position, repeat)

    def _check_are_listed(self, edges: list[LabelledEdge]) -> None:
        for edge in edges:
            if edge not in self.step.passage.index_of_edge:
                raise _Mistake(
                    f"look is given {edge!r:.40}, which is no listed edge; keep pairs from `edges`"
                )

    def _notice_reversed_edges(self, edges: list[LabelledEdge]) -> None:
        """Marks the theory as one that reverses edges, if any of these is not the way round it is listed."""
        passage = self.step.passage
        if any(passage.edges[passage.index_of_edge[edge]] != edge for edge in edges):
            self.theory.reverses_edges = True

    def _replacement_for(self, call_id: CallId) -> list[LabelledEdge]:
        """Returns the edges that an intervention has this call return."""
        edges = [self.step.passage.edges[index] for index in self.replacements[call_id]]
        if self.theory.reverses_edges:
            # Which way round the theory would have put these edges cannot be known, so it gets both.
            return edges + [(v, u) for u, v in edges]
        return edges


def _as_edge_list(kept: Any) -> list[LabelledEdge]:
    """Returns what a theory has passed to `look` as a list, with any edge `[u, v]` as a tuple."""
    if isinstance(kept, str) or not isinstance(kept, Iterable):
        raise _Mistake(f"look takes a list of edges, and got {kept!r:.40}")
    return [tuple(edge) if isinstance(edge, list) else edge for edge in kept]


@lru_cache(maxsize=1024)
def _line_and_column(code: CodeType, byte_offset: int) -> tuple[int, int]:
    """Returns where in the source an instruction stands.

    The offset itself cannot identify a call, since it may shift as Python specializes code that runs often.
    """
    instruction = byte_offset // 2  # each takes two bytes
    line, _, column, _ = next(islice(code.co_positions(), instruction, None))
    return line or 0, column or 0


def function_of(theory: GivenTheory) -> Callable[..., Any]:
    """Returns a theory that is given as a function, or as the path of a file that defines one."""
    if callable(theory):
        return theory
    if not isinstance(theory, str | Path):
        kind = type(theory).__name__
        raise TheoryError(f"a theory is a function or the path of a file, and this is a {kind}")
    path = Path(theory).expanduser()
    try:
        source = path.read_bytes()
    except OSError as error:
        cause = f"cannot read the theory {str(theory)!r:.200}: {error.strerror}"
        raise TheoryError(f"{cause}; name a Python file that defines {FUNCTION_NAME}") from None
    return function_in(source, str(path))


def function_in(source: str | bytes, file: str) -> Callable[..., Any]:
    """Runs a file's text, and returns the `what_next` that it defines."""
    module = ModuleType(_MODULE_NAME)
    module.__file__ = file
    sys.modules[_MODULE_NAME] = module  # a dataclass in the file looks its module up there
    try:
        code = compile(source, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        cause = getattr(error, "msg", None) or first_line(error)
        raise TheoryError(f"{file}, line {line}: this is no Python in UTF-8 ({cause})") from None
    namespace = vars(module)
    try:
        exec(code, namespace)
    except (Exception, SystemExit) as error:
        line = _line_of(error, code)
        raise TheoryError(f"{file}, line {line}: {_error_in_words(error)}") from None
    if not callable(namespace.get(FUNCTION_NAME)):
        raise TheoryError(f"{file} defines no function {FUNCTION_NAME}; give your theory that name")
    return namespace[FUNCTION_NAME]


def _code_of(function: Callable[..., Any]) -> CodeType:
    """Returns the code that the user wrote, behind any decorator or `functools.partial`."""
    unwrapped = inspect.unwrap(getattr(function, "func", function))
    if not hasattr(unwrapped, "__code__"):
        raise TheoryError(f"a theory is a plain function, and this is {function!r:.60}")
    return unwrapped.__code__


def _line_of(error: BaseException, code: CodeType) -> int:
    """Returns the innermost line of the theory's file through which the error passed."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]
    return lines[-1] if lines else code.co_firstlineno


def _error_in_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"
