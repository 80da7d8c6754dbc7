"""What a statement says besides its operands. Each op takes one kind of record, and the verifier checks which."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Positions = tuple[int, ...]


@dataclass(frozen=True)
class Attributes:
    """Nothing, in itself. The properties are what the analyses ask of any statement."""

    @property
    def reads(self) -> Positions | None:
        """The operands whose memory the statement reads. None stands for all."""
        return None

    @property
    def writes(self) -> Positions | None:
        return None

    @property
    def inactive(self) -> bool:
        """Whether no derivative passes through the statement."""
        return False

    @property
    def absorbs(self) -> bool:
        """Whether a zero in an operand may win over infinity and NaN."""
        return False


NONE = Attributes()


@dataclass(frozen=True)
class Contraction(Attributes):
    """A float sum that may fuse with a product, and so round differently."""


CONTRACT = Contraction()


@dataclass(frozen=True)
class Failure(Attributes):
    """What a failed check raises. `message` has a `{}` for each further operand of the check."""

    exception: str | int  # a built-in exception's name, or the input that holds the class
    message: str | None
    explicit: bool = False  # from `raise` or `assert`, so no other failure may overtake it


# Loops.


class ArrayLoop(NamedTuple):
    """A loop of whole-array code, whose iterations may run in any order."""

    fills: bool = False  # it is the outermost of a nest whose one store fills a new array, at the loops' own counters
    reduction: str | None = None  # the op that folds each iteration into the one carried value, unless a float sum


class Launch(NamedTuple):
    """The loop over a kernel's blocks. See Note [A launch is a nest of loops]."""

    name: str
    threads: int
    checked: bool = True  # whether its indices are
    shared_bytes: int = 0


class Phase(NamedTuple):
    """A loop over a block's threads."""

    votes: bool = False  # it only counts the threads for which a condition holds


class Lanes(NamedTuple):
    """So many iterations run at once, in vectors."""

    width: int


@dataclass(frozen=True)
class Loop(Attributes):
    """What is promised of a loop, what is requested for it, and how it is scheduled."""

    # Promises, from the front end.
    parallel: bool = False  # the iterations are independent but for sums
    unverified: bool = False  # so says a `prange`, which `checks/dependent_loops.py` has yet to test
    array: ArrayLoop | None = None
    grid: Launch | Phase | None = None
    # Requests of reverse mode: keep some states and compute the rest again, keep them all, or run each iteration again.
    checkpoint: Literal["some", "all"] | None = None
    replay: bool = False
    # Choices for the CPU, made after differentiation. Each iteration may be a task for a thread, or the loop may be
    # a copy that is done as a transpose.
    schedule: Lanes | Literal["tasks", "transpose"] | None = None
    cold: bool = False  # it is seldom run

    @property
    def lanes(self) -> int | None:
        return self.schedule.width if isinstance(self.schedule, Lanes) else None

    @property
    def may_reshape(self) -> bool:
        """Whether no kernel, request or schedule relies on its iterations being just these, and those of one loop."""
        return self.grid is None and self.checkpoint is None and not self.replay and self.schedule is None


PLAIN_LOOP, PARALLEL, COLD_LOOP = Loop(), Loop(parallel=True), Loop(cold=True)


@dataclass(frozen=True)
class Branch(Attributes):
    cold: bool = False  # its first arm is seldom taken
    loop_guard: bool = False  # it only says whether, or in which version, a loop runs
    doubt: bool = False  # in a kernel: it holds the checks, and the host computes its condition


COLD_BRANCH, LOOP_GUARD = Branch(cold=True), Branch(loop_guard=True)


@dataclass(frozen=True)
class Callee(Attributes):
    """Those of a function. See `calls.py`."""

    shared: bool = False  # it is called from many places, none of which is in a loop or a recursion
    has_inlined_base: bool = False


# Memory.


@dataclass(frozen=True)
class Allocation(Attributes):
    zeroed: bool = False
    totals: bool = False  # it holds the running sums of a reduction
    table: bool = False  # it holds values to choose among, some of which may never be chosen
    # In a kernel: the block's shared memory, a part for each thread, or the lanes of a shuffle with this pattern.
    shared: bool = False
    per_thread: bool = False
    pattern: str | None = None


ZEROED = Allocation(zeroed=True)


@dataclass(frozen=True)
class Rewrite(Attributes):
    """A store of the value that the element already has, so that threads cannot race through it."""


@dataclass(frozen=True)
class Atomic(Attributes):
    kind: str  # "add", "exch", "min", "max", "umin" or "umax"
    name: str = "atomic"  # in messages
    inactive: bool = False


@dataclass(frozen=True)
class Shuffle(Attributes):
    pattern: str  # how the source lane follows from the thread's own: see `Storage`


@dataclass(frozen=True)
class StackSlot(Attributes):
    slot: Hashable  # the same for a push and the pops that may undo it


@dataclass(frozen=True)
class StaleView(Attributes):
    problem: tuple[str, str]  # the message and the remedy, if they are not the usual ones


# Python.


@dataclass(frozen=True)
class Callback(Attributes):
    request: tuple[Any, ...]  # its purpose, and then what `runtime/requests.py` needs for that
    name: str = "callback"  # in messages
    writes: Positions | None = None
    inactive: bool = False
    arrays: tuple[tuple[int, int], ...] = ()  # an external's: where each is in the results, and how many extents follow

    @staticmethod
    def passive(*request: Any) -> Callback:
        """One that writes no memory and has no derivative."""
        return Callback(request, writes=(), inactive=True)


@dataclass(frozen=True)
class Export(Attributes):
    index: int  # which of the call's results it is
    dtype: str
    whole: bool  # whether it is contiguous


# Differentiation.


@dataclass(frozen=True)
class Settings:
    """What a derivative's region is to do, apart from its operands."""

    width: int = 1
    level: int = 0  # how many derivatives enclose this one in the source
    strong_zero: bool = False
    split: bool = False
    piece: bool = False  # it is one iteration or branch of a larger region, so its tape stays in cache
    large: bool = False  # it is a piece, but a whole time step, whose tape may not stay in cache
    guarded: bool = False  # it is such a piece, and its seeds may be zeros from a branch not taken
    inert: bool = False  # it is in an `inactive` function, so what it stores has no further derivative

    @property
    def cached(self) -> bool:
        return self.piece and not self.large


@dataclass(frozen=True)
class Differentiation(Attributes):
    """Those of a region. `regions.Region` makes and reads them."""

    settings: Settings
    outputs: int
    writes: Positions = ()  # the shadows
    zeros: Any = None


@dataclass(frozen=True)
class Rule(Attributes):
    """Those of `custom`, whose second block is the derivative of its first, for one member of a batch.

    The first block takes the statement's operands, which are floats and pointers, and yields its results,
    of which the first `outputs` are differentiable. The second block takes those results, then a bool for each input
    (in reverse mode each output too) that says whether it has a derivative, and one for whether zeros in give zeros
    out. In reverse mode it goes on to take the member's index, a shadow for each pointer input and an adjoint or shadow
    for each output, and yields an adjoint for each float input. In forward mode it takes a tangent or shadow for each
    input, and yields one for each output. A shadow that does not exist is null. The attribute `changes` lists the
    operands that may be written.
    """

    name: str
    level: int  # the derivative that it is for; any other differentiates the first block
    outputs: int
    changes: Positions = ()  # the operands that may be written
    further: tuple[int, ...] = ()  # for a split rule: the levels of the derivatives around its own


# Matrices.


class Product(NamedTuple):
    negated: bool = False  # it is subtracted
    absorbing: tuple[bool, bool] = (False, False)  # whether a zero in each factor wins over infinity and NaN


class Options(NamedTuple):
    lower: bool = False  # which triangle is read
    unit: bool = False  # a triangle's diagonal is taken to be ones
    transposed: bool = False  # `solve` is for the transpose of its matrix
    absorbing: bool = False  # a column of zeros is solved by zeros, whatever the matrix
    single: bool = False  # the matrix came from float32, and the results go back to it
    full: bool = False  # orthogonal factors are square


@dataclass(frozen=True)
class Multiplication(Attributes):
    product: Product
    reads: Positions = ()
    writes: Positions = ()
    overwrites: bool = False  # the target is new memory, and is not added to

    @property
    def absorbs(self) -> bool:
        return any(self.product.absorbing)


class MatrixFunction(NamedTuple):
    """See `routines.py`. Its operands are matrices, here by their names."""

    name: str
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    inactive: bool = False


@dataclass(frozen=True)
class Routine(Attributes):
    """A function of whole matrices, which fills new memory."""

    function: MatrixFunction
    options: Options
    reads: Positions = ()
    writes: Positions = ()

    @property
    def inactive(self) -> bool:
        return self.function.inactive

    @property
    def absorbs(self) -> bool:
        return self.options.absorbing
