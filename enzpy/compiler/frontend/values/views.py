"""Arrays. A view is a rule for turning its own indices into the subscripts of some memory, so it costs nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from enzpy.compiler.frontend.values.objects import DType, Scalar, storage
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.maps import for_each_index
from enzpy.compiler.ir.nodes import ONE, TRUE, ZERO, Access, Value
from enzpy.compiler.ir.types import MAX_EXTENT

_NEGATIVE = Failure("ValueError", "negative dimensions are not allowed")
_TOO_LARGE = Failure("ValueError", "array is too big")


@dataclass(frozen=True)
class Axis:
    size: Value
    steps: tuple[tuple[int, Value], ...] = ()  # how far one step along it moves each subscript; none if broadcast


@dataclass(frozen=True)
class View:
    pointer: Value
    dtype: DType
    axes: tuple[Axis, ...]
    origin: tuple[Value, ...]  # the subscripts of its first element
    strides: tuple[Value, ...]  # of the subscripts, in elements
    contiguous: bool = False
    readonly: bool = False
    repeats: bool = False  # whether two of its indices may name one element, as in a broadcast
    is_flat: bool = False  # it is some array's `.flat`, whose slices are copies
    sequence: type | None = None  # list or tuple, if that is what it was in Python
    numpy_items: bool = False  # whether the items of that sequence are NumPy's numbers, rather than Python's
    nominal: tuple[Value, ...] | None = None  # the subscripts' strides in NumPy, if others: see `orders.py`
    descending: bool = field(default=False, compare=False)  # whether the subscripts are known to be in C order

    @staticmethod
    def strided(pointer: Value, dtype: DType, shape: Sequence[Value], strides: Sequence[Value]) -> View:
        axes = tuple(Axis(size, ((k, ONE),)) for k, size in enumerate(shape))
        return View(pointer, dtype, axes, (ZERO,) * len(axes), tuple(strides))

    @staticmethod
    def dense(b: Builder, pointer: Value, dtype: DType, shape: Sequence[Value]) -> View:
        return replace(View.strided(pointer, dtype, shape, b.dense_strides(shape)), contiguous=True, descending=True)

    @staticmethod
    def check_shape(b: Builder, shape: Sequence[Value]) -> Value:
        """Returns the number of elements."""
        elements: Value = ONE
        for size in shape:
            b.check(b.le(0, size), _NEGATIVE)
            b.check(b.le(size, MAX_EXTENT), _TOO_LARGE)
        for size in reversed(shape):
            b.check(b.emit(ops.MUL_FITS, elements, size), _TOO_LARGE)
            elements = b.mul(elements, size)
        return elements

    @staticmethod
    def empty(b: Builder, dtype: DType, shape: Sequence[Value], zeroed: bool = False) -> View:
        return View.dense(b, b.alloc(storage(dtype), View.check_shape(b, shape), zeroed), dtype, shape)

    @staticmethod
    def generate(
        b: Builder, dtype: DType, shape: Sequence[Value], element: Callable[[tuple[Value, ...]], Value]
    ) -> View:
        """A new array, each of whose elements is a function of its index."""
        view = View.empty(b, dtype, shape)
        for_each_index(b, shape, lambda index: b.store(view.access(b, index), element(index)), fills=True)
        return view

    @property
    def shape(self) -> tuple[Value, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_c_ordered(self) -> bool:
        """Whether NumPy's strides are known to fall from each axis to the next."""
        long = [axis.steps for axis in self.axes if axis.size is not ONE]
        if len(long) < 2 or (self.contiguous and not self.nominal):
            return True
        known = self.descending and not (self.nominal or self.repeats) and all(len(steps) == 1 for steps in long)
        return known and all(outer[0][0] < inner[0][0] for outer, inner in pairwise(long))

    def in_numpy(self) -> View:
        """With NumPy's strides, for reckoning with those alone."""
        return replace(self, strides=self.nominal, nominal=None, contiguous=False) if self.nominal else self

    def with_nominal(self, b: Builder, strides: Sequence[Value]) -> View:
        """The same array, whose axes have these strides in NumPy."""
        moves = {axis.steps[0]: stride for axis, stride in zip(self.axes, strides, strict=True) if len(axis.steps) == 1}
        nominal = {k: stride for (k, step), stride in moves.items() if step is ONE}
        if len(nominal) < sum(bool(axis.steps) or axis.size is not ONE for axis in self.axes):
            return replace(self.plain(b), nominal=tuple(strides))
        return replace(self, nominal=tuple(nominal.get(k, ONE) for k in range(len(self.strides))))

    def ir_values(self) -> Iterator[Value]:
        yield from (self.pointer, *self.origin, *self.strides, *self.shape, *(self.nominal or ()))
        yield from (step for axis in self.axes for _, step in axis.steps)

    def moved(self, b: Builder, axes: Sequence[Axis], index: Sequence[Value]) -> tuple[Value, ...]:
        """The subscripts that lie `index` steps along `axes` from the first element."""
        subscripts = list(self.origin)
        for axis, position in zip(axes, index, strict=True):
            for k, step in axis.steps:
                subscripts[k] = b.add(subscripts[k], b.mul(position, step))
        return tuple(subscripts)

    def with_axes(self, axes: Sequence[Axis]) -> View:
        """The same memory from the same first element, along other axes."""

        def long(axes: Sequence[Axis]) -> list[Axis]:
            return [axis for axis in axes if axis.size is not ONE]

        return replace(self, axes=tuple(axes), contiguous=self.contiguous and long(axes) == long(self.axes))

    def transposed(self, order: Sequence[int]) -> View:
        return self.with_axes([self.axes[k] for k in order])

    def narrowed(self, b: Builder, axis: int, start: Value, count: Value, step: Value = ONE) -> View:
        """A slice along one axis that is known to be in range."""
        old = self.axes[axis]
        count = b.min(count, 1) if old.size.high <= 1 else count  # so that it is not taken for a broadcast
        new = Axis(count, tuple((k, b.mul(stride, step)) for k, stride in old.steps))
        leading = all(size is ONE for size in self.shape[:axis])
        return replace(
            self,
            axes=(*self.axes[:axis], new, *self.axes[axis + 1 :]),
            origin=self.moved(b, [old], [start]),
            contiguous=self.contiguous and step is ONE and (leading or count is old.size),
        )

    def access(self, b: Builder, index: Sequence[Value]) -> Access:
        return Access(self.pointer, self.moved(b, self.axes, index), self.strides)

    def load(self, b: Builder, index: Sequence[Value]) -> Scalar:
        return Scalar(b.load(self.access(b, index)), self.dtype, weak=bool(self.sequence and not self.numpy_items))

    def copy(self, b: Builder) -> View:
        return View.generate(b, self.dtype, self.shape, lambda index: b.load(self.access(b, index)))

    def axis_strides(self, b: Builder) -> tuple[Value, ...]:
        if self.contiguous:
            return b.dense_strides(self.shape)
        return tuple(b.dot([step for _, step in a.steps], [self.strides[k] for k, _ in a.steps]) for a in self.axes)

    def plain(self, b: Builder) -> View:
        """The same array as a pointer to its first element and a stride for each axis.

        A broadcast one is copied, because the IR assumes that different subscripts name different elements.
        """
        if self.repeats or any(not axis.steps and axis.size.high > 1 for axis in self.axes):
            return self.copy(b).standing_for(b, self)
        return self.rebased(b)

    def rebased(self, b: Builder) -> View:
        """The same, but never a copy. Repeated elements may then only be read, and have no shadow."""
        first = b.offset(self.pointer, b.dot(self.origin, self.strides))
        view = View.strided(first, self.dtype, self.shape, self.axis_strides(b))
        view = replace(view, nominal=self.nominal and self.in_numpy().axis_strides(b), descending=self.is_c_ordered)
        return replace(view.as_sequence(self), contiguous=self.contiguous, readonly=self.readonly)

    def as_sequence(self, like: View) -> View:
        """The same numbers, as a list or tuple if the other is one."""
        return replace(self, sequence=like.sequence, numpy_items=like.numpy_items)

    def standing_for(self, b: Builder, original: View, condition: Value = TRUE) -> View:
        """This copy, where NumPy has a view of the original if the condition holds."""
        b.add_stmt(ops.STANDS_IN, (self.pointer, original.pointer, condition))
        return replace(self, readonly=self.readonly or (original.readonly and condition is TRUE))

    def snapshot(self, b: Builder, against: View | None = None) -> View:
        """Its present contents. They are copied only if they change later, or if given, may overlap `against`."""
        first = b.dot(self.origin, self.strides)
        lowest, elements = b.reach(self.shape, self.axis_strides(b))
        args = [self.pointer, b.add(first, lowest), elements, *([against.pointer] if against else [])]
        return replace(self, pointer=b.add_stmt(ops.SNAPSHOT, args, (self.pointer.like(),))[0])

    def zeros_like(self, b: Builder) -> View:
        """Zeros with the same strides, for a plain view. They pass for an array in C order."""
        zeros = b.zeros_like(storage(self.dtype), self.shape, self.strides)
        nominal = None if self.contiguous else b.dense_strides(self.shape)
        return replace(self, pointer=zeros, readonly=False, nominal=nominal)


def require_same_shape(b: Builder, first: View, second: View, message: str) -> None:
    """`message` has two `{}`, for the shapes."""
    condition: Value = TRUE
    for a, other in zip(first.shape, second.shape, strict=True):
        condition = b.and_(condition, b.eq(a, other))
    failure = Failure("ValueError", message.format(shape_template(first.ndim), shape_template(second.ndim)))
    b.check(condition, failure, *first.shape, *second.shape)


def shape_template(ndim: int) -> str:
    return "({},)" if ndim == 1 else f"({','.join(['{}'] * ndim)})"
