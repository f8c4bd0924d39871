"""Runs a theory at one step, and notes each call of `look`.

`look(heads, kept)` claims that those heads attend to those edges, and returns the edges. To intervene
in a theory, one call is made to return other edges. A mistake in a theory becomes one line that
names its file and its line.
"""

import inspect
import re
import sys
import traceback
from bisect import bisect_right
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
from graphmech.theories.standalone import names_a_set
from graphmech.theories.steps import THOUGHTS, Edge, Step, names_of

FUNCTION = "what_next"
GivenTheory = Callable[..., Any] | str | Path
_MODULE = "graphmech_theory"
_MOST_CALLS = 10_000
"""A theory that looks more often at one step is taken to loop for ever."""


class TheoryError(GraphmechError):
    """A theory has a mistake."""


class Look(NamedTuple):
    """One place in a theory that calls `look`. The runs of a looped head there are one look."""

    lines: tuple[int, ...]
    """The line in the theory's own function, and then those in any helpers that it calls."""
    columns: tuple[int, ...]
    """These tell two calls on one line apart."""
    blocks: tuple[Head, ...]
    """Its heads, with the block that holds their weights in place of the layer."""


class CallId(NamedTuple):
    """This finds a call again in another run of the theory at the same step."""

    look: Look
    heads: tuple[Head, ...]
    position: int
    """Of the token from which the heads look."""
    repeat: int


class Call(NamedTuple):
    id: CallId
    kept: frozenset[int]
    """The places in the list of the edges that it keeps."""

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


Replaced = Mapping[CallId, Iterable[int]]
"""For some calls, the places of the edges that they return in place of their own."""


class _Mistake(Exception):
    """A wrong call of `look`. Its traceback leads to the theory's line."""


class Theory:
    def __init__(self, function: Callable[..., Any], task: Task, model: ModelSettings) -> None:
        self.function, self.names, self.model = function, names_of(task), model
        self.code = _code_of(function)
        self._heads: dict[str, tuple[tuple[Head, ...], tuple[Head, ...]]] = {}
        self.arguments = self._checked_arguments()
        self.recalls = any(name.startswith("recalled_") for name in self.arguments)
        self.turns_edges = False
        """Whether it has been seen to keep an undirected edge the other way round than it is listed."""
        self._answers_hold_nodes = task.answers_are_paths or not task.symbols

    @property
    def name(self) -> str:
        """The function's name or, if that is the usual one, the name of its file."""
        if self.code.co_name == FUNCTION:
            return Path(self.code.co_filename).name
        return self.code.co_name

    def _checked_arguments(self) -> list[str]:
        known, taken = self.names.arguments, []
        for name, parameter in inspect.signature(self.function).parameters.items():
            if name in known and parameter.kind is not parameter.POSITIONAL_ONLY:
                taken.append(name)
            elif parameter.kind is parameter.VAR_KEYWORD:
                return known
            elif (
                parameter.default is parameter.empty
                and parameter.kind is not parameter.VAR_POSITIONAL
            ):
                raise self._error(
                    self.code.co_firstlineno,
                    f"a theory of this task is given no argument `{name}`; "
                    f"it may take by name {', '.join(known)}",
                )
        return taken

    def is_asked(self, step: Step) -> bool:
        """A theory that takes no `at` cannot tell roles apart, so it is asked only at the answer's nodes.

        Where an answer has no nodes, as in reachability, it is asked wherever there is a choice.
        """
        if "at" in self.arguments:
            return True
        if self._answers_hold_nodes:
            return step.role.segment == "answer" and step.role.holds_nodes
        return step.has_choice

    def run(self, step: Step) -> Outcome:
        looking = _Looking(self, step, {})
        try:
            said = self._called(step, looking)
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, _Mistake) else _described(error)
            raise self._error(_line_of(error, self.code), cause, step) from None
        try:
            return Outcome(self._tokens_of(said, step), looking.calls)
        except _Mistake as mistake:
            raise self._error(self._returning_line(step), str(mistake), step) from None

    def try_run(self, step: Step, replaced: Replaced | None = None) -> Outcome:
        """Runs it on what it was not written for. If it then fails, it says nothing."""
        looking = _Looking(self, step, replaced or {})
        try:
            said = self._tokens_of(self._called(step, looking), step)
        except Exception:
            said = frozenset()
        return Outcome(said, looking.calls)

    def _called(self, step: Step, looking: "_Looking") -> Any:
        known = step.arguments | {"edges": list(step.passage.edges), "look": looking.look}
        arguments = {
            name: known.get(name, frozenset() if names_a_set(name) else None)
            for name in self.arguments
        }
        return self.function(**arguments)

    def _tokens_of(self, said: Any, step: Step) -> frozenset[int]:
        if not isinstance(said, Set):
            raise _Mistake(
                f"it returns {said!r:.40}; a theory returns a set of nodes or keywords, "
                'such as {"5"} or {"<END>"}'
            )
        tokens = set()
        for word in said - {None}:
            token = self.names.token_of(word, step.part)
            if token is None:
                raise _Mistake(
                    f"it says {word!r:.40}, which is no node and no keyword; "
                    f"nodes are their labels as text, such as {self.names.labels[0]!r}"
                )
            tokens.add(token)
        return frozenset(tokens)

    def heads_in(self, text: Any) -> tuple[tuple[Head, ...], tuple[Head, ...]]:
        """Reads "4.2 5.1" as heads. Beside them come the same heads by block."""
        if not isinstance(text, str) or not text.strip():
            raise _Mistake(f'look takes its heads as text, such as "4.2 5.1", and got {text!r:.40}')
        if text not in self._heads:
            heads = sorted({self._head(word) for word in text.replace(",", " ").split()})
            blocks = {Head(self.model.block_at(layer), head) for layer, head in heads}
            self._heads[text] = tuple(heads), tuple(sorted(blocks))
        return self._heads[text]

    def _head(self, word: str) -> Head:
        depth, heads = self.model.depth, self.model.heads
        numbers = re.fullmatch(r"([0-9]{1,6})\.([0-9]{1,6})", word)
        if not (numbers and 1 <= int(numbers[1]) <= depth and 1 <= int(numbers[2]) <= heads):
            raise _Mistake(
                f"the model has no head {word:.20}; its heads go from 1.1 to {depth}.{heads}"
            )
        return Head(int(numbers[1]) - 1, int(numbers[2]) - 1)

    def _returning_line(self, step: Step) -> int:
        """Runs the theory once more, to see from which line it returns."""
        lines = [self.code.co_firstlineno]

        def note(frame: FrameType, event: str, _: Any) -> None:
            if event == "return" and frame.f_code is self.code:
                lines.append(frame.f_lineno)

        earlier = sys.getprofile()
        sys.setprofile(note)
        try:
            self.try_run(step)
        finally:
            sys.setprofile(earlier)
        return lines[-1]

    def _error(self, line: int, cause: str, step: Step | None = None) -> TheoryError:
        where = f" (after the prompt {step.prompt})" if step else ""
        return TheoryError(f"{self.code.co_filename}, line {line}: {cause}{where}")


class _Looking:
    """Provides `look` for one run of a theory."""

    def __init__(self, theory: Theory, step: Step, replaced: Replaced) -> None:
        self.theory, self.step, self.replaced = theory, step, replaced
        self.calls: list[Call] = []
        self._repeats: dict[tuple[Look, tuple[Head, ...], int], int] = {}

    def look(
        self,
        heads: str,
        kept: Iterable[Edge],
        at: str | None = None,
        node: str | None = None,
        thought: int | None = None,
    ) -> list[Edge]:
        """Claims that the heads attend to the kept edges, and returns those.

        They look from the last token, unless `at` names the role of an earlier one. `node` chooses
        among the tokens of that role. With `thought=3`, they look as the model forms its third thought.
        """
        if len(self.calls) >= _MOST_CALLS:
            raise _Mistake(f"it looks {_MOST_CALLS:,} times at one step; make its loop end")
        named, blocks = self.theory.heads_in(heads)
        edges = self._as_edges(kept)
        position = self._position(at, node) if thought is None else self._forming(thought, at, node)
        place = (Look(*self._caller(), blocks), named, position)
        repeat = self._repeats.get(place, 0)
        self._repeats[place] = repeat + 1
        call_id = CallId(*place, repeat)
        self.calls.append(Call(call_id, self._places(edges)))
        if call_id not in self.replaced:
            return edges
        others = [self.step.passage.edges[place] for place in self.replaced[call_id]]
        # Which way round such a theory would have turned the other edges cannot be known.
        return others + [(v, u) for u, v in others] if self.theory.turns_edges else others

    def _caller(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        places: list[tuple[int, int]] = []
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            places.insert(0, _place_of(frame.f_code, frame.f_lasti))
            frame = None if frame.f_code is self.theory.code else frame.f_back
        lines, columns = zip(*places, strict=True)
        return lines, columns

    def _as_edges(self, kept: Any) -> list[Edge]:
        if isinstance(kept, str) or not isinstance(kept, Iterable):
            raise _Mistake(f"look takes a list of edges, and got {kept!r:.40}")
        return [tuple(edge) if isinstance(edge, list) else edge for edge in kept]

    def _places(self, edges: list[Edge]) -> frozenset[int]:
        listed = self.step.passage.places
        # After an intervention, a theory may rightly piece together an edge that is not there.
        for edge in () if self.replaced else edges:
            if edge not in listed:
                raise _Mistake(
                    f"look is given {edge!r:.40}, which is no listed edge; keep pairs from `edges`"
                )
            self.theory.turns_edges |= self.step.passage.edges[listed[edge]] != edge
        return frozenset(listed[edge] for edge in edges if edge in listed)

    def _forming(self, thought: Any, at: str | None, node: str | None) -> int:
        """Returns the position whose last state is that thought, which is the one before its token."""
        count = self.step.arguments.get(THOUGHTS, 0)
        if at is not None or node is not None:
            raise _Mistake("look is given thought= beside at= or node=; give one of them")
        if type(thought) is not int or not 1 <= thought <= count:
            has = f"its thoughts go from 1 to {count}" if count else "it is given no thoughts"
            raise _Mistake(f"the model has no thought {thought!r:.40}; {has}")
        return self.step.passage.forming[thought - 1]

    def _position(self, at: str | None, node: str | None) -> int:
        if at is None and node is None:
            return self.step.position
        roles = self.theory.names.roles
        if at not in roles:
            fix = suggestion(str(at), roles) or "`run.roles(prompt)` lists them"
            raise _Mistake(f"look is given at={at!r:.40}, which is no role of a token; {fix}")
        positions = self.step.passage.positions.get((at, node), [])
        read_so_far = bisect_right(positions, self.step.position)
        if not read_so_far:
            naming = "" if node is None else f" that names {node!r:.40}"
            raise _Mistake(f"look finds no `{at}` token{naming} outside the edge list so far")
        return positions[read_so_far - 1]


@lru_cache(maxsize=1024)
def _place_of(code: CodeType, instruction: int) -> tuple[int, int]:
    """Returns the line and the column of a call. The instruction itself may shift as Python warms up."""
    line, _, column, _ = next(islice(code.co_positions(), instruction // 2, None))
    return line or 0, column or 0


def function_in(source: str | bytes, file: str) -> Callable[..., Any]:
    """Runs a file's text, and returns the `what_next` that it defines."""
    module = sys.modules[_MODULE] = ModuleType(_MODULE)  # a dataclass looks its module up there
    module.__file__ = file
    defined = vars(module)
    try:
        code = compile(source, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        cause = getattr(error, "msg", None) or first_line(error)
        raise TheoryError(f"{file}, line {line}: this is no Python in UTF-8 ({cause})") from None
    try:
        exec(code, defined)
    except (Exception, SystemExit) as error:
        raise TheoryError(f"{file}, line {_line_of(error, code)}: {_described(error)}") from None
    if not callable(defined.get(FUNCTION)):
        raise TheoryError(f"{file} defines no function {FUNCTION}; give your theory that name")
    return defined[FUNCTION]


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
        raise TheoryError(f"{cause}; name a Python file that defines {FUNCTION}") from None
    return function_in(source, str(path))


def _code_of(function: Callable[..., Any]) -> CodeType:
    """Returns the code that the user wrote, behind any decorator or `functools.partial`."""
    plain = inspect.unwrap(getattr(function, "func", function))
    if not hasattr(plain, "__code__"):
        raise TheoryError(f"a theory is a plain function, and this is {function!r:.60}")
    return plain.__code__


def _line_of(error: BaseException, code: CodeType) -> int:
    """Returns the innermost line of the theory's file through which the error passed."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]
    return lines[-1] if lines else code.co_firstlineno


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"
