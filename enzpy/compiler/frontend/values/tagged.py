"""Operations on tagged numbers. Each case gets the result that Python gives it; the holder's serves where it can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

from enzpy.compiler.frontend.values.cases import (
    Case,
    Form,
    Home,
    Tagged,
    array_dtype,
    form_of_constant,
    holder,
    is_held,
    unite,
)
from enzpy.compiler.frontend.values.numbers import (
    as_ir,
    cases_of,
    constant_of,
    convert,
    narrowed,
    number,
    own_value,
    promote,
    static_value,
    told_apart,
    type_of,
    value_of,
)
from enzpy.compiler.frontend.values.objects import FLOAT64, INT64, DType, Object, Scalar, storage
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir.builder import Kind
from enzpy.compiler.ir.nodes import FALSE, Value, zero

Operation = Callable[..., Object]  # of numbers, to a number
_SUMS = ("add", "subtract")


class _Result(NamedTuple):
    form: Form
    when: Value
    value: Object = None  # None if only the holder has it


def by_cases(t: Tracer, operation: Operation, operands: Sequence[Object], name: str = "") -> Object:
    """`operation(*operands)`. `name` is NumPy's for an operator."""
    if not any(isinstance(x, Tagged) for x in operands):
        return operation(*operands)
    dtype, weak = promote(*map(type_of, operands))
    rows = list(product(*map(cases_of, operands)))
    types = {told_apart(t, promote(*(case.form.type for case in row))) for row in rows}
    uniform = types == {told_apart(t, (dtype, weak))}
    if name and dtype.kind == "f":
        return _in_floats(t, operation, operands, name, uniform)
    if uniform and all(map(is_held, operands)):
        return operation(*map(holder, operands))
    results = [_evaluate(t, operation, operands, row) for row in rows]
    dtypes = [type_of(value) for _, value in results]
    return _chosen(t, results, promote(*dtypes))


def in_holders_type(t: Tracer, function: Operation, operands: Sequence[Object]) -> Object:
    """One of NumPy's functions. Beside a float32, the float64 that it makes of a Python number counts as one again."""
    dtype, weak = type_of(_trial(t, function, [_sample(x) for x in operands])[0])
    if dtype.kind != "f":
        return by_cases(t, function, operands)
    if all(map(is_held, operands)) and type_of(operands[0])[0].kind == "f":
        return function(*map(holder, operands))
    results = [_evaluate(t, function, operands, row) for row in product(*map(cases_of, operands))]
    if dtype != FLOAT64:
        results = [(when, _as_python(x) if type_of(x)[0] in (FLOAT64, INT64) else x) for when, x in results]
    return _chosen(t, results, (dtype, weak))


def beside_arrays(t: Tracer, x: Object, dtypes: Sequence[DType]) -> Object:
    """A number that goes into an array, whose dtype cannot depend on the path: in a type that loses no case."""
    if not isinstance(x, Tagged) or (x.dtype.kind == "f" and is_held(x)):
        return x
    types = {promote(case.form.type, *((dtype, False) for dtype in dtypes))[0] for case in x.cases}
    if len(types) == 1:
        return x
    return Scalar(convert(t, x, array_dtype(x)), array_dtype(x))


def as_one_number(t: Tracer, x: Object) -> Object:
    """For a derivative, which takes one IR value for a number: in Python's type, if the holder would lose a case."""
    if type(x) is tuple:
        return tuple(as_one_number(t, item) for item in x)
    if is_held(x):
        return x
    dtype = FLOAT64 if x.dtype.kind == "f" else INT64
    return number(convert(t, x, dtype), dtype, weak=True)


def _sample(x: Object) -> Object:
    return Scalar(Value(x.ir.type), x.dtype, x.weak) if isinstance(x, Tagged) else x


def _as_python(x: Object) -> Object:
    return number(x.ir, x.dtype, weak=True) if isinstance(x, Scalar) else x


def _trial(t: Tracer, operation: Operation, values: Sequence[Object]) -> tuple[Object, bool]:
    """The result, for its type or its constant value, and whether making it cannot fail."""
    with t.b.inside(t.b.open(Kind.SEALED)) as scope:
        return operation(*values), all(stmt.op.pure for stmt in scope.stmts)


def _when(t: Tracer, row: Sequence[Case]) -> Value:
    return reduce(t.b.and_, (case.when for case in row))


def _evaluate(t: Tracer, operation: Operation, operands: Sequence[Object], row: Sequence[Case]) -> tuple[Value, Object]:
    """When the operands are in these cases, and the result then."""
    when, values = _when(t, row), [value_of(t, x, case) for x, case in zip(operands, row, strict=True)]
    sample, is_pure = _trial(t, operation, values)
    if is_pure:
        return when, holder(operation(*values))
    dtype, weak = type_of(sample)
    (ir,) = t.b.branch(when, lambda: [as_ir(t, operation(*values))], lambda: [zero(storage(dtype).loaded)])
    return when, Scalar(ir, dtype, weak)


def _form(x: Object, dtype: DType) -> Form:
    return cases_of(holder(x))[0].form.moved(type_of(x)[0], dtype)


def _chosen(t: Tracer, results: Sequence[tuple[Value, Object]], type_: tuple[DType, bool]) -> Object:
    ir = narrowed(t, results[-1][1], type_[0])
    for when, value in results[-2::-1]:
        ir = t.b.select(when, narrowed(t, value, type_[0]), ir)
    return _assembled(t, ir, type_, [_Result(_form(value, type_[0]), when, value) for when, value in results])


def _assembled(t: Tracer, ir: Value, type_: tuple[DType, bool], results: Sequence[_Result]) -> Object:
    b, groups = t.b, dict[object, list[_Result]]()
    for result in results:
        if b.decide(result.when) is not FALSE:
            groups.setdefault(told_apart(t, result.form.type), []).append(result)
    cases = []
    for group in groups.values():
        form, own = unite([result.form for result in group]), None
        for result in group if form.has_value else ():
            value = own_value(t, Scalar(ir, *type_) if result.value is None else result.value, form, result.when)
            own = value if own is None else b.select(result.when, value, own)
        cases.append(Case(form, reduce(b.or_, (result.when for result in group)), own))
    if len(cases) > 1:
        return Tagged(ir, *type_, tuple(cases))
    only = cases[0] if cases else None
    if only is None or (only.form.dtype == type_[0] and only.form.is_held):
        return number(ir, *type_) if only is None else number(ir, *only.form.type)
    return value_of(t, Tagged(ir, *type_, (only,)), only)


# Floats. The holder's own arithmetic is kept wherever it is right, so that a loop's sums stay plain sums.


def _in_floats(t: Tracer, operation: Operation, operands: Sequence[Object], name: str, uniform: bool) -> Object:
    b, (dtype, weak) = t.b, promote(*map(type_of, operands))
    running = name in _SUMS and any(isinstance(x, Tagged) and _is_carried(t, x.ir) for x in operands)

    def converted(x: Object) -> Object:
        if not isinstance(x, Tagged):
            return x
        return holder(x) if running and x.dtype == dtype else Scalar(convert(t, x, dtype), dtype, weak)

    plain = operation(*map(converted, operands))
    if uniform and not (type_of(plain)[0].kind == "b" and weak and not all(map(is_held, operands))):
        return plain
    ir, type_, results = as_ir(t, plain), type_of(plain), []
    for row in product(*map(cases_of, operands)):
        forms = [case.form.moved(type_of(x)[0], dtype) for x, case in zip(operands, row, strict=True)]
        when = _when(t, row)
        samples = [_stand_in(form) for form in forms]
        sample, is_pure = _trial(t, operation, samples)
        form, known = Form(*type_of(sample), Home.HELD), static_value(sample) if is_pure else None
        if known is not None and not isinstance(sample, Tagged) and _agrees(t, operation, samples, dtype, sample):
            results.append(_Result(form_of_constant(form.type, known, type_[0]), when, sample))
        elif _is_zero(name, forms):
            results.append(_Result(form._replace(home=Home.ZERO), when))
        elif _stays_held(name, forms, dtype, type_[0], running):
            results.append(_Result(form, when))
        elif running and all(f.weak for f in forms):
            results.append(_Result(form._replace(home=Home.TOTAL), when, _total(t, operation, operands, row)))
        else:
            value = _evaluate(t, operation, operands, row)[1]
            if name not in _SUMS or all(f.home is not Home.ZERO for f in forms):
                ir = b.select(when, narrowed(t, value, type_[0]), ir)
            results.append(_Result(_form(value, type_[0]), when, value))
    return _assembled(t, ir, type_, results)


def _stand_in(form: Form) -> Object:
    return Scalar(Value(storage(form.dtype).loaded), *form.type) if form.constant is None else constant_of(form)


def _is_carried(t: Tracer, ir: Value) -> bool:
    scope = t.b.home(ir)
    return scope.kind is Kind.LOOP and ir in scope.params


def _agrees(t: Tracer, operation: Operation, constants: Sequence[Object], dtype: DType, result: Object) -> bool:
    """Whether constants give the same result in the holder's type."""
    if any(static_value(x) is None for x in constants):
        return False
    plain = _trial(t, operation, [Scalar(narrowed(t, x, dtype), dtype) for x in constants])[0]
    return bool(static_value(plain) == static_value(Scalar(narrowed(t, result, plain.dtype), plain.dtype)))


def _stays_held(name: str, forms: Sequence[Form], dtype: DType, result: DType, running: bool) -> bool:
    """Whether Python too works in the holder's type, or adds what the holder adds exactly: a zero, or small ints."""
    held = all(form.is_held for form in forms)
    if promote(*(form.type for form in forms))[0] == dtype:
        return held or result.kind == "f"
    if name in _SUMS and any(form.home is Home.ZERO for form in forms):
        return held
    return running and held and dtype == FLOAT64 and all(form.weak for form in forms)


def _is_zero(name: str, forms: Sequence[Form]) -> bool:
    zeros = [form.home is Home.ZERO for form in forms]
    if name == "power":
        return zeros[0] and (forms[1].constant or 0) > 0
    if name in ("multiply", "divide"):
        return zeros[0] or (zeros[1] and name == "multiply")
    return name in (*_SUMS, "negative", "positive", "absolute") and all(zeros)


def _total(t: Tracer, operation: Operation, operands: Sequence[Object], row: Sequence[Case]) -> Object:
    """The next value of a sum of Python's numbers. Terms that a float holds cannot make an int overflow."""
    values = [value_of(t, x, case) for x, case in zip(operands, row, strict=True)]
    if any(case.form.is_held for case in row) and all(case.form.dtype == INT64 for case in row):
        return _as_python(operation(*(Scalar(as_ir(t, x), INT64) for x in values)))
    return _evaluate(t, operation, operands, row)[1]
