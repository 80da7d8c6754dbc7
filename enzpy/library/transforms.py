"""`autodiff`, `grad` and their kin. Called from Python, `grad(f)` is compiled through these too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from enzpy import activities
from enzpy.compiler.frontend.derivatives.arguments import every_leaf, private_copy, reunited, separated
from enzpy.compiler.frontend.derivatives.copies import Preserved, independent_copy
from enzpy.compiler.frontend.derivatives.declared_floats import as_float, is_integer, with_declared_floats
from enzpy.compiler.frontend.derivatives.derive import autodiff_result
from enzpy.compiler.frontend.derivatives.regions import Request
from enzpy.compiler.frontend.flow.control import require
from enzpy.compiler.frontend.flow.trees import (
    has_derivative,
    is_branch,
    leaves,
    map_leaves,
    with_arrays_for_series,
    zero_like,
)
from enzpy.compiler.frontend.python.iteration import fixed_items
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.logs import close_log, logged, logged_by_caller, open_log
from enzpy.compiler.frontend.values.numbers import as_bool, static_int, type_of
from enzpy.compiler.frontend.values.objects import Annotated, Function, Known, Object, Partial, Record, is_number
from enzpy.compiler.frontend.values.registry import intrinsic, primitive
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View, require_same_shape
from enzpy.compiler.ir.attributes import Failure
from enzpy.errors import CompileError
from enzpy.library.constructors import derive_attributes
from enzpy.library.jacobians import jacobian_of
from enzpy.library.sweeps import derive, pull_back, push_forward
from enzpy.modes import Mode
from enzpy.rules.custom import Rules
from enzpy.structures import Ref

_INTEGER_TANGENT = Failure("TypeError", "an int has the tangent 0 or None; to differentiate it, make it a float")


def _annotate(name: str, t: Tracer, value: Object, *shadow: Object) -> Annotated:
    if len(shadow) != ("Duplicated" in name):
        raise CompileError(f"`{name}` takes a value" + " and its shadow" * ("Duplicated" in name))
    return Annotated(name, value, fixed_items(t, shadow[0], f"`{name}`") if name.startswith("Batch") else shadow)


for _name in activities.BY_NAME:
    intrinsic(f"enzpy.{_name}", lenient=True)(partial(_annotate, _name))
intrinsic("enzpy.Ref", lenient=True)(
    lambda t, value: Record(Known("enzpy.Ref", Ref), {"value": t.cell(value)}, t.clock)
)
intrinsic("enzpy.make_zero")(lambda t, x: map_leaves(t, partial(zero_like, t), x))


@intrinsic("Mode.replace")
def replace_mode(t: Tracer, mode: Mode, /, **changes: Object) -> Mode:
    known = {
        name: static_int(t, x, "the width") if name == "width" and is_number(x) else x for name, x in changes.items()
    }
    return mode.replace(**known)


@intrinsic("enzpy.autodiff", lenient=True)
def autodiff(t: Tracer, mode: Object, f: Object, *args: Object) -> Object:
    if not isinstance(mode, Mode) or mode.split:
        raise CompileError("inside compiled code, `autodiff` needs a forward or a combined reverse mode")
    returns = None
    if args and isinstance(args[0], Known) and args[0].name.removeprefix("enzpy.") in activities.BY_NAME:
        returns, args = args[0].name.removeprefix("enzpy."), args[1:]
    annotated = [x if isinstance(x, Annotated) else Annotated("Const", x) for x in (f, *args)]
    return autodiff_result(mode, derive(t, Request(mode, annotated, (), returns)))


def _plain(args: Sequence[Object]) -> list[Object]:
    for x in args:
        if isinstance(x, Annotated) and x.activity not in ("Val", "Const"):
            raise TypeError(f"`{x.activity}` is for `autodiff`; this function takes plain values")
    return [x.value if isinstance(x, Annotated) else x for x in args]


def _positions(t: Tracer, argnums: Object, count: int) -> list[int]:
    positions = [static_int(t, k, "`argnums`") for k in (argnums if isinstance(argnums, tuple) else (argnums,))]
    if not all(-count <= k < count for k in positions) or len({k % count for k in positions}) < len(positions):
        raise TypeError(f"argnums is {argnums}, but must name different ones among the {count} positional arguments")
    return [k % count for k in positions]


def _differentiable(t: Tracer, x: Object, label: str) -> Object:
    """An independent copy, in which each integer that can only be meant as a float is one."""
    x = with_declared_floats(t, separated(t, x))
    found = leaves(t, x)
    if all(is_integer(leaf) or (isinstance(leaf, View) and leaf.sequence) for leaf in found):
        return map_leaves(t, partial(as_float, t), x)
    if not any(map(has_derivative, found)):
        raise TypeError(f"{label} is {describe(x)}, which holds no floats to differentiate; convert it to floats")
    return x


def _label(f: Object, position: int) -> str:
    if isinstance(f, Partial) and isinstance(f.function, Known) and f.function.name.startswith("enzpy.apply_"):
        return _label(f.args[0], position)
    if isinstance(f, Partial):
        return _label(f.function, position + len(f.args))
    names = [*(a := f.tree()[0].args).posonlyargs, *a.args] if isinstance(f, Function) else []
    return f"argument `{names[position].arg}`" if position < len(names) else f"argument {position}"


def _with_leaves(
    t: Tracer, tree: Object, values: Sequence[Object], others: Callable[[Object], Object] = lambda x: x
) -> Object:
    remaining = iter(values)
    return map_leaves(t, lambda leaf: next(remaining) if has_derivative(leaf) else others(leaf), tree)


def _on_leaves(
    t: Tracer, f: Object, args: Sequence[Object], chosen: Sequence[int], kwargs: dict[str, Object]
) -> tuple[Object, Object, list[Object]]:
    """`f` as a function of the floats and arrays in the chosen arguments; those arguments; and those leaves."""
    args = [private_copy(t, require(t, x) if k in chosen else x, k) for k, x in enumerate(_plain(args))]
    point = tuple(_differentiable(t, args[k], _label(f, k)) for k in chosen)
    keywords = {name: private_copy(t, x, name) for name, x in zip(kwargs, _plain(list(kwargs.values())), strict=True)}

    def flat(t: Tracer, *values: Object) -> Object:
        moved = zip(chosen, _with_leaves(t, point, values), strict=True)
        given = {k: reunited(t, args[k], every_leaf(t, x), k, partial(derive_attributes, t)) for k, x in moved}
        return t.call(f, *(given.get(k, x) for k, x in enumerate(args)), **keywords)

    return primitive(flat), point, [leaf for leaf in leaves(t, point) if has_derivative(leaf)]


def _nothing(_: Object) -> None:
    """The derivative with respect to what is not a float."""


@intrinsic("enzpy.apply_jit", lenient=True)
def apply_jit(t: Tracer, f: Object, argnums: Object, /, *args: Object, **kwargs: Object) -> Object:
    return t.call(f, *_plain(args), **dict(zip(kwargs, _plain(list(kwargs.values())), strict=True)))


@intrinsic("enzpy.apply_value_and_grad", lenient=True)
def apply_value_and_grad(t: Tracer, f: Object, argnums: Object, /, *args: Object, **kwargs: Object) -> Object:
    flat, point, inputs = _on_leaves(t, f, args, _positions(t, argnums, len(args)), kwargs)
    y, (adjoints,) = pull_back(t, flat, inputs)
    gradients = _with_leaves(t, point, adjoints, _nothing)
    return y, gradients if isinstance(argnums, tuple) else gradients[0]


@intrinsic("enzpy.apply_grad", lenient=True)
def apply_grad(t: Tracer, f: Object, argnums: Object, /, *args: Object, **kwargs: Object) -> Object:
    return apply_value_and_grad(t, f, argnums, *args, **kwargs)[1]


def _tangent_for(t: Tracer, leaf: Object, tangent: Object) -> Object:
    if tangent is None:
        return zero_like(t, leaf)
    array = t.call(Known("numpy.asarray"), tangent, type_of(leaf)[0])
    if array.ndim != getattr(leaf, "ndim", 0):
        raise TypeError(f"the tangent of {describe(leaf)} is {describe(tangent)}")
    if not isinstance(leaf, View):
        return array.load(t.b, ()) if isinstance(tangent, View) else tangent
    require_same_shape(t.b, leaf, array, "an array of shape {} has a tangent of shape {}")
    return independent_copy(t, array)


def _varies(t: Tracer, x: Object, tangent: Object) -> bool:
    """An integer is taken as a float only if its tangent is one, since it may as well be a count."""
    if tangent is None:
        return False
    if any(map(has_derivative, leaves(t, (with_declared_floats(t, x), tangent)))):
        return True
    for step in (leaf for leaf in leaves(t, tangent) if is_integer(leaf)):
        t.b.check(t.b.not_(as_bool(t, step)), _INTEGER_TANGENT)
    return False


@intrinsic("enzpy.apply_jvp", lenient=True)
def apply_jvp(t: Tracer, f: Object, _: Object, primals: Object, tangents: Object) -> Object:
    primals, tangents = (fixed_items(t, x, "`jvp`") for x in (primals, tangents))
    if len(primals) != len(tangents):
        raise TypeError(f"jvp was given {len(primals)} primals and {len(tangents)} tangents")
    chosen = [k for k, x in enumerate(_plain(primals)) if _varies(t, x, tangents[k])]
    flat, point, inputs = _on_leaves(t, f, primals, chosen, {})
    lane: list[Object] = []

    def pair(x: Object, dx: Object) -> None:
        if has_derivative(x):
            lane.append(_tangent_for(t, x, dx))
        elif has_derivative(dx) and (is_number(x) or isinstance(x, View)):
            t.b.check(t.b.not_(as_bool(t, t.call(Known("numpy.any"), dx))), _INTEGER_TANGENT)

    map_leaves(t, pair, point, tuple(tangents[k] for k in chosen))
    y, (dy,) = push_forward(t, flat, inputs, [lane])
    return y, dy


@intrinsic("enzpy.apply_hvp", lenient=True)
def apply_hvp(t: Tracer, f: Object, _: Object, x: Object, v: Object) -> Object:
    return apply_jvp(t, Partial(Known("enzpy.apply_grad"), (f, 0)), 0, (x,), (v,))[1]


@intrinsic("enzpy.vjp", lenient=True)
def vjp(t: Tracer, f: Object, *primals: Object) -> Object:
    """Inside compiled code the pullback runs `f` again, so that it can be called any number of times."""
    primals = tuple(private_copy(t, with_declared_floats(t, x), k) for k, x in enumerate(_plain(primals)))
    chosen = tuple(k for k, x in enumerate(primals) if _is_data(x) and any(map(has_derivative, leaves(t, x))))

    def call() -> Object:
        return t.call(f, *(private_copy(t, x, (k, "again")) for k, x in enumerate(primals)))

    preserved, log = Preserved.of(t, f, call), open_log(t)
    with logged(t, log):
        return call(), Partial(primitive(_pullback), (preserved, log, primals, chosen))


def _is_data(x: Object) -> bool:
    return not isinstance(x, Function | Partial)


def _pullback(
    t: Tracer, preserved: Preserved, log: Object, primals: Sequence[Object], chosen: Sequence[int], cotangent: Object
) -> Object:
    seed = independent_copy(t, cotangent)
    with preserved.resumed(t) as f:
        flat, point, inputs = _on_leaves(t, f, primals, chosen, {})
        _, (adjoints,) = pull_back(t, Partial(primitive(_run_again), (log, flat)), inputs, cotangents=lambda _: [seed])
    found = dict(zip(chosen, _with_leaves(t, point, adjoints, _nothing), strict=True))
    return tuple(found.get(k) for k in range(len(primals)))


def _run_again(t: Tracer, log: Object, f: Object, *args: Object) -> Object:
    with logged(t, log):
        return t.call(f, *args)


@intrinsic("enzpy.apply_unboxed", lenient=True)
def apply_unboxed(t: Tracer, f: Object, sharing: tuple[int, ...], /, *given: Object) -> Object:
    """For `vjp` called from Python, which boxes each float so that it can have a shadow.

    The arguments at the positions in `sharing` hold something twice. For each there follows a copy that still does, or
    None if the argument is such a copy itself.
    """

    def is_box(x: Object) -> bool:
        return isinstance(x, Record) and x.cls.object.__name__ == "FloatBox"

    def unbox(x: Object) -> Object:
        return x.cell("value").value if is_box(x) else x

    def opens(x: Object) -> bool:
        return is_branch(x) and not is_box(x)

    args = list(map_leaves(t, unbox, given, opens=opens, cells_of=lambda x: x.state()))
    count, complete = len(args) - len(sharing), partial(derive_attributes, t)
    patterns = dict(zip(sharing, args[count:], strict=True))
    for k, x in enumerate(args[:count]):
        if k in patterns and patterns[k] is None:
            args[k] = private_copy(t, x, k)
        elif k in patterns or any(map(has_derivative, every_leaf(t, x))):
            whole = private_copy(t, patterns[k], k) if k in patterns else x
            args[k] = reunited(t, whole, every_leaf(t, x), k, complete)
    with logged_by_caller(t):
        return t.call(f, *args[:count])


def _jacobian(
    t: Tracer,
    f: Object,
    argnums: Object,
    args: Sequence[Object],
    kwargs: dict[str, Object],
    forward: bool | None,
    log: Object,
) -> Object:
    """It runs `f` many times, each time on a copy of what `f` captures. Only the first run calls Python."""
    chosen = _positions(t, argnums, len(args))
    _, point, inputs = _on_leaves(t, f, args, chosen, kwargs)

    met: list[Rules] = []
    with t.setting(rules_met=met):
        preserved = Preserved.of(t, f, partial(_call_for_effects, t, f, argnums, args, kwargs))

    def at(t: Tracer, values: Sequence[Object]) -> Object:
        with preserved.resumed(t) as resumed, logged(t, log):
            flat, _, _ = _on_leaves(t, resumed, args, chosen, kwargs)
            return t.call(flat, *(independent_copy(t, value) for value in values))

    y = with_arrays_for_series(t, at(t, inputs))
    if t.rules_met is not None:
        t.rules_met += met
    # A rule for only one direction decides, since the other would go round it.
    one_sided = {
        rules.forward is not None for rules in met if (rules.forward is None) != (not (rules.reverse or rules.split))
    }
    forward = one_sided.pop() if len(one_sided) == 1 else forward
    outputs = iter(range(len(leaves(t, y))))

    def blocks(output: Object) -> Object:
        j = next(outputs)
        if not has_derivative(output):
            return None

        def block(k: int) -> Object:
            part = primitive(lambda t, x: leaves(t, at(t, [*inputs[:k], x, *inputs[k + 1 :]]))[j])
            with t.setting(higher_order=t.higher_order or len(one_sided) > 1):  # then either direction lacks a rule
                return jacobian_of(t, part, inputs[k], output, forward)

        found = _with_leaves(t, point, [block(k) for k in range(len(inputs))], _nothing)
        return found if isinstance(argnums, tuple) else found[0]

    return map_leaves(t, blocks, y)


def _call_for_effects(t: Tracer, f: Object, argnums: Object, args: Sequence[Object], kwargs: dict[str, Object]) -> None:
    """Leaves what `f` captures as one call would. If there is nothing to leave, it is optimised away."""
    flat, _, inputs = _on_leaves(t, f, args, _positions(t, argnums, len(args)), kwargs)
    t.call(flat, *inputs)


@intrinsic("enzpy.apply_jacobian", lenient=True)
def apply_jacobian(t: Tracer, f: Object, argnums: Object, /, *args: Object, **kwargs: Object) -> Object:
    jacobian = _jacobian(t, f, argnums, args, kwargs, None, log := open_log(t))
    with logged(t, log):
        _call_for_effects(t, f, argnums, args, kwargs)
    close_log(t, log)
    return jacobian


@intrinsic("enzpy.apply_hessian", lenient=True)
def apply_hessian(t: Tracer, f: Object, argnums: Object, /, *args: Object, **kwargs: Object) -> Object:
    gradient, log = Partial(Known("enzpy.apply_grad"), (f, argnums)), open_log(t)
    with t.setting(higher_order=True):
        hessian = _jacobian(t, gradient, argnums, args, kwargs, True, log)
        with logged(t, log):  # it has the calls that rules made too
            _call_for_effects(t, f if log is None else gradient, argnums, args, kwargs)
    close_log(t, log)
    return hessian


def _transform(name: str, t: Tracer, f: Object, argnums: Object = 0) -> Object:
    return Partial(Known(f"enzpy.apply_{name}"), (f, argnums))


for _name in ("grad", "value_and_grad", "jacobian", "hessian"):
    intrinsic(f"enzpy.{_name}")(partial(_transform, _name))
intrinsic("enzpy.jit")(lambda t, f: _transform("jit", t, f))
intrinsic("enzpy.jvp", lenient=True)(lambda t, f, primals, tangents: apply_jvp(t, f, 0, primals, tangents))
intrinsic("enzpy.hvp", lenient=True)(lambda t, f, x, v: apply_hvp(t, f, 0, x, v))
