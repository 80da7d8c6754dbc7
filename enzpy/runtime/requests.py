"""Does in Python what running code asks for: raise an exception, make an array, print, or call an external."""

from __future__ import annotations

import ast
import builtins
import itertools
import struct
import warnings
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from enzpy import errors
from enzpy.compiler.job.description import Interface
from enzpy.rules.custom import External
from enzpy.runtime.logs import ARCHIVE, Answer, Cursor, Log, cursors_of
from enzpy.runtime.packing import packed_strides
from enzpy.runtime.recipes import RecipeWriter
from enzpy.runtime.shared_state import SharedState
from enzpy.runtime.snippets import Snippet
from enzpy.signatures import ArrayType

Made = dict[Any, Any]  # what one call has had Python make, which must live as long as the call
Place = tuple[str, str, int]  # a file, a function and a line
_HANDLES = itertools.count(1)
_NUMBER = struct.Struct("=q")
_DIVERGED = (
    "a derivative ran the function again, and it called {!r} where the first run had not, so there is no result to "
    "reuse; call the external outside any branch that rounding may decide"
)
_UNREPEATABLE = (
    "this derivative runs the rule more than once, and {!r} answers differently each time; call it in the function, "
    "and hand its result to the rule as an argument or with `split_rule`"
)
_SOLVER_TOLERANCE = 1e-4
_DROPPED = (
    "enzpy no longer has what the externals returned in the forward pass, since too many later calls have taken its "
    "room; take the derivative sooner, or call the external outside and pass its result in"
)


class Request:
    """One thing that a program may ask for. Its method of that name answers."""

    def __init__(
        self, interface: Interface, what: Sequence[Any], args: str, results: str, where: Sequence[Sequence[int]]
    ) -> None:
        self.interface = interface
        self.purpose, self.details, self.where = what[0], what[1:], where
        self.args, self.results = struct.Struct(f"={args}"), struct.Struct(f"={results}")
        self.answer: Callable[[tuple[Any, ...], Sequence[Any], Made], Any] = getattr(self, f"_{self.purpose}")
        self._warned: dict[Any, Any] = {}
        self._builder: Callable[..., Any] | None = None

    def _built(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> Any:
        if self._builder is None:
            snippet = Snippet()
            snippet.lines.append(f"return {RecipeWriter(snippet, 'found[{}]').write(self.details[0])}")
            self._builder = snippet.define("r, found, made")
        return self._builder(numbers, found, made)

    def _fail(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> NoReturn:
        name, template = self.details
        self._throw(_exception_class(name, found)(*([] if template is None else [template.format(*numbers)])), found)

    def _raise(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> NoReturn:
        self._throw(_exception_class(self.details[1], found)(*self._built(numbers, found, made)), found)

    def _throw(self, error: BaseException, found: Sequence[Any]) -> NoReturn:
        """Raise it with the frames that it would have passed through in Python."""
        for step, offset in self.where:
            code = found[step].__code__
            error = _passed_through(error, (code.co_filename, code.co_name, code.co_firstlineno + offset))
        try:
            raise error
        finally:
            del error  # or the traceback's hold on this frame would be a cycle

    def _array(self, shape: tuple[Any, ...], found: Sequence[Any], made: Made) -> Any:
        index, dtype, zeroed = self.details
        made[index] = array = (np.zeros if zeroed else np.empty)(shape, dtype)
        return array

    def _print(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> None:
        if self._logs(numbers, made)[0] is None:
            values, sep, end, flush = self._built(numbers, found, made)
            print(*values, sep=sep, end=end, flush=flush)

    def _warn(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> None:
        if self._logs(numbers, made)[0] is not None:
            return
        message, category = self._built(numbers, found, made)
        code, offset = found[self.where[0][0]].__code__, self.where[0][1]
        warnings.warn_explicit(
            message, category or UserWarning, code.co_filename, code.co_firstlineno + offset, registry=self._warned
        )

    def _collect(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> None:
        made.setdefault(self.details[1], []).append(self._built(numbers, found, made))

    def _external(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> bytes:
        external, size = found[self.details[1]], self.results.size
        reading, writing = self._logs(numbers, made)
        if reading is None:
            if size and self.details[2] and self not in made:
                self._require_repeatable(external, numbers, found, made)
            answer = self._call(external, numbers, found, made, copy=bool(writing))
        elif (answer := reading.read(_tag(external), size) if size else Answer(b"", ())) is None:  # type: ignore[assignment]
            self._throw(RuntimeError(_DIVERGED.format(external)), found)
        for cursor in writing if size else ():
            cursor.write(_tag(external), answer)
        made[self] = answer.arrays  # the code copies them at once
        return answer.numbers

    def _require_repeatable(
        self, external: External, numbers: tuple[Any, ...], found: Sequence[Any], made: Made
    ) -> None:
        """Of one in a rule that runs many times for a single derivative. A solver may differ within its tolerance."""
        answers = (self._call(external, numbers, found, made, copy=True) for _ in range(2))
        first, second = (answer.arrays or [np.array(self.results.unpack(answer.numbers))] for answer in answers)
        for x, y in zip(first, second, strict=True):
            scale = np.abs(x[np.isfinite(x)]).max(initial=0)
            if x.shape != y.shape or not np.allclose(x, y, 0, _SOLVER_TOLERANCE * scale, equal_nan=True):
                self._throw(ValueError(_UNREPEATABLE.format(external)), found)

    def _call(
        self, external: External, numbers: tuple[Any, ...], found: Sequence[Any], made: Made, copy: bool
    ) -> Answer:
        """With `copy`, the answer's arrays are its own: an external may return the same buffer each time."""
        args, keywords = self._built(numbers, found, made)
        given = (*args, *keywords.values())
        shared = self._shared_state(external, given, found, made)
        before = shared.observe(given)
        result = external.__wrapped__(*args, **keywords)
        if before and (problem := shared.find_change(before)):
            self._throw(problem, found)
        if type(result) is type(external.returns) is float:
            return Answer(self.results.pack(result), ())
        kept: list[Any] = []
        answer = _flattened(result, external.returns, repr(external), kept, copy)
        return Answer(self.results.pack(*answer), kept if isinstance(external.returns, ArrayType | tuple) else ())

    def assigned(self, found: Sequence[Any]) -> list[Any]:
        """The variables that the program has set before it calls the external."""
        return [(self.interface.labels[step], access, found[step], key) for step, access, key in self.details[3]]

    def _shared_state(self, external: External, given: Sequence[Any], found: Sequence[Any], made: Made) -> SharedState:
        watched: dict[Request, tuple[SharedState, Any]] = made.get(Request) or made.setdefault(Request, {})
        if self not in watched:
            shared = made.get((SharedState, self)) or SharedState(
                self.interface, found, external, given, self.assigned(found)
            )
            if shared.stale:
                self._throw(shared.stale_error(), found)
            watched[self] = shared, shared.observe_large()
        return watched[self][0]

    def _finish(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> None:
        """The end of a call, or of its first pass."""
        for request, (shared, before) in made.pop(Request, {}).items():
            if before and (problem := shared.find_large_change(before)):
                request._throw(problem, found)

    # Logs: see `compiler/ir/logs.py`.

    def _logs(self, numbers: tuple[Any, ...], made: Made) -> tuple[Cursor | None, list[Cursor]]:
        return cursors_of(numbers[-count:], made) if (count := self.details[-1]) else (None, [])

    def _open_log(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> bytes:
        return _opened(Log(), made)

    def _begin_run(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> None:
        made[Log, numbers[0]].begin(numbers[1])

    def _close_log(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> None:
        del made[Log, numbers[0]]

    def _keep_log(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> bytes:
        return _NUMBER.pack(ARCHIVE.keep(made[Log, numbers[0]].log))

    def _fetch_log(self, numbers: tuple[Any, ...], found: Sequence[Any], made: Made) -> bytes:
        if (log := ARCHIVE.fetch(numbers[0])) is None:
            raise RuntimeError(_DROPPED)
        return _opened(log, made)


def _opened(log: Log, made: Made) -> bytes:
    made[Log, (handle := next(_HANDLES))] = Cursor(log)
    return _NUMBER.pack(handle)


def _tag(external: External) -> bytes:
    return zlib.crc32(f"{external.__name__} {external.signature}".encode()).to_bytes(4)


def serve(requests: Sequence[Request], found: Sequence[Any], made: Made, number: int, data: bytes) -> Any:
    """The handler of one call, once its first three arguments are bound."""
    request = requests[number]
    return request.answer(request.args.unpack_from(data), found, made)


def _exception_class(name: str | int, found: Sequence[Any]) -> type[BaseException]:
    if isinstance(name, int):
        return found[name]  # type: ignore[no-any-return]
    name = name.rpartition(".")[2]
    home = next(module for module in (builtins, np.linalg, np.exceptions, errors) if hasattr(module, name))
    return getattr(home, name)  # type: ignore[no-any-return]


@lru_cache(maxsize=256)
def _raising_at(place: Place) -> CodeType:
    filename, function, line = place
    tree = ast.parse("raise error.pop()")
    for node in ast.walk(tree):
        vars(node).update(lineno=line, end_lineno=line, col_offset=-1, end_col_offset=-1)
    return compile(tree, filename, "exec").replace(co_name=function, co_qualname=function)


def _passed_through(error: BaseException, place: Place) -> BaseException:
    code, box = _raising_at(place), [error]
    del error
    try:
        exec(code, {"error": box})
    except BaseException as raised:
        assert raised.__traceback__ is not None
        return raised.with_traceback(raised.__traceback__.tb_next)
    raise AssertionError("the statement raises")


def _flattened(value: Any, declared: Any, source: str, kept: list[Any], copy: bool) -> list[Any]:
    """An external's result as the numbers that compiled code expects."""

    def mismatch(wanted: str) -> TypeError:
        got = f"an array of {value.dtype} and shape {value.shape}" if isinstance(value, np.ndarray) else repr(value)
        return TypeError(f"{source} is declared to return {wanted}, but it returned {got}")

    if declared is None:
        return []
    if isinstance(declared, tuple):
        if not isinstance(value, tuple | list) or len(value) != len(declared):
            raise mismatch(f"a tuple of {len(declared)}")
        return [x for pair in zip(value, declared, strict=True) for x in _flattened(*pair, source, kept, copy)]
    is_array = isinstance(declared, ArrayType)
    dtype, ndim = (declared.dtype, declared.ndim) if is_array else (np.dtype(type(declared)), 0)
    array = np.asarray(value)
    if array.ndim != ndim or not np.can_cast(array.dtype, dtype, "same_kind"):
        raise mismatch(repr(declared) if is_array else type(declared).__name__)
    strides = packed_strides(array)
    kept.append(array := np.require(array.copy() if copy and is_array else array, dtype, ("C", "A")))
    if is_array:
        return [array.ctypes.data, *array.shape, *strides]
    return [array.view(np.int64).item() if dtype == np.uint64 else array.item()]
