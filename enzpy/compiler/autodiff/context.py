"""What both modes need to know about one region, and the errors that they share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce

from enzpy.compiler.analysis.activity import Activity
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import reachable
from enzpy.compiler.analysis.formulas import Formulas
from enzpy.compiler.analysis.overwrites import Overwrites
from enzpy.compiler.analysis.reductions import Reductions
from enzpy.compiler.analysis.ruled_zeros import results_with_true_zeros
from enzpy.compiler.analysis.singularities import Singularities
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Atomic, Callback, Rule
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.calls import Functions
from enzpy.compiler.ir.nodes import Stmt, Value
from enzpy.compiler.ir.regions import Region, TrueZeros
from enzpy.errors import CompileError
from enzpy.rules.partials import PARTIALS, Absorbing, Gate, Partial, Term, scale

# A value of the primal, or its tangent or shadow for one member of a batch.
Key = tuple[Value, int]
PRIMAL = -1


class Context:
    def __init__(self, stmt: Stmt, aliases: Aliases, optimise: bool) -> None:
        self.stmt, self.body, self.region = stmt, stmt.body, Region.of(stmt)
        self.settings, self.aliases, self.optimise = self.region.settings, aliases, optimise
        self.lanes, self.reverse = range(self.settings.width), stmt.op is ops.REVERSE
        self.active = Activity(stmt, aliases)

    @cached_property
    def functions(self) -> Functions:
        return Functions(self.body)

    @cached_property
    def _active_functions(self) -> set[Stmt]:
        """The functions whose own statements touch derivatives, ignoring their callees."""
        functions = set(self.functions.values())
        returning = {f for f in functions if any(x.type.is_float and x in self.active for x in f.body.results)}
        return returning.union(filter(self._touches_derivatives, functions))

    @cached_property
    def overwrites(self) -> Overwrites:
        return Overwrites(self.body, self.aliases)

    @cached_property
    def reductions(self) -> Reductions:
        return Reductions(self.body)

    @cached_property
    def formulas(self) -> Formulas:
        return Formulas(self.body, self.active, lambda: self.reductions)

    @cached_property
    def singularities(self) -> Singularities:
        return Singularities(self.stmt, self.active, lambda: self.formulas)

    @cached_property
    def zeros(self) -> TrueZeros:
        if self.region.zeros is not None:
            return self.region.zeros
        zeros = self.singularities.zeros
        return zeros._replace(strong=zeros.strong | results_with_true_zeros(self.stmt, self.active))

    def has_true_zeros(self, call: Stmt) -> bool:
        """Whether a rule's derivative is zero where all that it is given is zero."""
        given = call.results if self.reverse else call.args
        return not self.zeros.strong.isdisjoint(call.results) or any(self.active.guarded(x) for x in given if x.serial)

    @cached_property
    def running_extremes(self) -> set[Value]:
        """The minima and maxima that a loop carries. As in a reduction, one of equal values has the derivative."""
        bodies = (stmt.body for stmt in self.body.walk() if stmt.op in ops.LOOPS)
        carried = (pair for body in bodies for pair in zip(body.params[1:], body.results, strict=True))
        scanned = {stmt.args[-1] for stmt in self.body.walk() if stmt.op is ops.STORE}  # each step is a result
        return {y for x, y in carried if (update := y.made_by(*ops.EXTREMES)) and x in update.args} - scanned

    def touches_derivatives(self, stmt: Stmt) -> bool:
        """Whether the statement has an active result or writes active memory, or calls a function that does.

        All the calls of one function agree, as they must: each takes from the stack what its primal has pushed.
        """
        called = self.functions.reached_from(stmt)
        return self._touches_derivatives(stmt) or any(function in self._active_functions for function in called)

    def _touches_derivatives(self, stmt: Stmt) -> bool:
        own = [*(result for result in stmt.results if result.type.is_float), *ops.pointers_written(stmt)]
        own += stmt.results if stmt.op in (ops.CUSTOM, ops.CALLBACK) else ()
        own += [stmt.args[k] for k in stmt.attrs.changes] if isinstance(stmt.attrs, Rule) else ()
        nested = (inner for block in stmt.blocks[: 1 if stmt.op is ops.CUSTOM else None] for inner in block.stmts)
        return any(value in self.active for value in own) or any(map(self._touches_derivatives, nested))

    def chain_rule(
        self, b: Builder, stmt: Stmt, fetch: Callable[[Value], Value]
    ) -> Iterator[tuple[Value, Callable[[Value], Value]]]:
        """Each active operand of a pure op, with a function that scales a derivative by its partial."""
        result, zeros = stmt.result, self.zeros
        terms = [Term(b, partial(fetch, value)) for value in (*stmt.args, result)]
        for position, rule in enumerate(PARTIALS[ops.NORM if result in zeros.flat else stmt.op]):
            operand = stmt.args[position]
            if rule is not None and operand in self.active:
                factor = _unshared(stmt, terms, position) if result in self.running_extremes else rule(*terms)
                guarded = result in zeros.strong or self.active.guarded(result if self.reverse else operand)
                guarded &= self.reverse or not isinstance(
                    factor, Absorbing
                )  # only an adjoint comes from an untaken result
                absorbing = (result, position) in zeros.absorbing
                times = partial(scale, b, guarded=guarded, absorbing=absorbing)
                steps = (1 / terms[1], -terms[2]) if result in zeros.tiny else (factor,)
                yield operand, partial(reduce, times, steps)

    def borrowed_pointers(self) -> list[Value]:
        """The constant arrays that need a shadow for the time being, since derivatives pass through them."""
        return [value for value in self.body.free if value.type.is_pointer and value in self.active]

    def refuse_ambiguous_aliases(self) -> None:
        """An array that is changed cannot be both differentiated and constant."""
        if self.settings.piece:
            return
        roots = self.aliases.roots_of
        written = roots(
            p for stmt in self.body.walk() if stmt.op is not ops.CLOBBER for p in ops.pointers_written(stmt)
        )
        # `distance` only compares addresses, so it is no access to the array.
        used = {arg for stmt in self.body.walk() if stmt.op is not ops.DISTANCE for arg in stmt.args}
        used.update(result for stmt in self.stmt.walk() for block in stmt.blocks for result in block.results)
        captured = reachable(roots(used.intersection(self.body.free)), self.aliases.contents)
        if written & roots(self.body.params) & captured:
            raise CompileError(
                "an array that the function changes reaches it both with a shadow and without one",
                self.stmt.span,
                "pass the same shadow wherever the array is passed, or pass a copy",
            )

    def refuse_writes_without_derivatives(self) -> None:
        """A write through `stop_gradient(x)` would go unnoticed by the shadow of `x`."""
        stopped = [
            stmt.result for stmt in self.body.walk() if stmt.op is ops.STOP_ARRAY and stmt.args[0] in self.active
        ]
        if not stopped:
            return
        views = reachable(stopped, self.aliases.derivations(self.body))
        for writer in self.body.walk():
            if writer.op is not ops.CLOBBER and not views.isdisjoint(ops.pointers_written(writer)):
                raise CompileError(
                    "this array is changed through a view that has no derivative, while another view of it has one",
                    writer.span,
                    "copy what `stop_gradient` or the inactive function returned",
                )

    def refuse_opaque(self, stmt: Stmt) -> None:
        if stmt.op is ops.ATOMIC and stmt.attrs.inactive:
            return
        if self.touches_derivatives(stmt) and any(map(self.active.varies, stmt.args)):
            name = stmt.attrs.name if isinstance(stmt.attrs, Atomic | Callback) else stmt.op.name
            mode = self.stmt.op.name
            if stmt.op is ops.ATOMIC:
                raise CompileError(
                    f"cannot differentiate this `{name}`: what is read from its array depends on the order of threads",
                    stmt.span,
                    "leave its result unused, and read the array only after a barrier or in a later launch",
                )
            raise CompileError(
                f"cannot differentiate `{name}`: it has no {mode} rule",
                stmt.span,
                f"give it one with `enzpy.rules.{mode}_rule`, or mark it with `enzpy.rules.inactive`",
            )

    def refuse_incomplete_rule(self, stmt: Stmt) -> None:
        """A rule accounts only for its arguments, and only a split rule for changes to them."""
        name, roots = stmt.attr(Rule).name, self.aliases.roots_of
        if any(map(self.active.varies, stmt.body.free)):
            raise CompileError(
                f"`{name}` has a rule, but captures a value that is being differentiated",
                stmt.span,
                "pass that value as an argument, so that the rule can give its derivative",
            )
        # What the body allocates is no argument, though what it allocated in an earlier iteration may be.
        given = reachable((*stmt.body.params, *stmt.body.free), self.aliases.derivations(stmt.body))
        written = roots(p for nested in stmt.body.walk() for p in ops.pointers_written(nested) if p in given)
        declared = roots(stmt.args[k] for k in stmt.attr(Rule).changes)
        if (written - declared) & roots(arg for arg in stmt.args if arg in self.active):
            raise CompileError(
                f"`{name}` changes an array that is being differentiated, which its rule cannot describe",
                stmt.span,
                "use `enzpy.rules.split_rule` for reverse mode, or have the function return a new array",
            )


def _unshared(stmt: Stmt, terms: Sequence[Term], position: int) -> Partial:
    """The partial of a minimum or maximum whose first operand wins a tie."""
    x, y = terms[:2]
    second_wins = y < x if stmt.op in ops.MINIMA else x < y
    return Gate(second_wins if position == 1 else ~second_wins)
