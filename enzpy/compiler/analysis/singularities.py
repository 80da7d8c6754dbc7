"""Where the chain rule meets zero times infinity, and whether the true product is zero.

Note [Zero times infinity]
A zero is *true* if it stays zero nearby: that of a branch not taken, a constant factor, a seed, or a function that has
saturated. It makes any product zero. The zero of a partial at a *stationary* point says nothing of the product:
`cos(sqrt(x))` has the slope -1/2 at 0. There the derivative must be NaN. Two facts add to that:

- If `u` is zero and differentiable, `u * v` has the derivative `u' * v` whatever the slope of `v`.
- If a smooth `x` is zero and stationary, `sqrt(x)` is flat or has a kink like that of `abs`, so its derivative is 0.
  The same goes for any root of a length that is zero.

Only the formulas around a pole or an overflow pay for these rules. Untaken branches are guarded by `activity.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from enzpy.compiler.analysis.activity import Activity
from enzpy.compiler.analysis.formulas import CHOICES, LINEAR, PRODUCTS, Formulas, is_seed, is_square
from enzpy.compiler.analysis.radicands import Radicands
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.matrices import MATMUL, operands_of
from enzpy.compiler.ir.nodes import Stmt, Value, literal
from enzpy.compiler.ir.regions import Region, TrueZeros

_SQUARE_ROOTS = (ops.SQRT, ops.ASIN, ops.ACOS, ops.ACOSH)  # each behaves like `sqrt` at its pole
_ROOTS = (*_SQUARE_ROOTS, ops.CBRT, ops.POW)  # finite at their poles
_LOGARITHMS = (ops.LOG, ops.LOG2, ops.LOG10, ops.LOG1P, ops.ATANH)
_POLES = (*_ROOTS, *_LOGARITHMS, ops.DIV)
_OVERFLOWING = (ops.EXP, ops.EXP2, ops.EXPM1, ops.SINH, ops.COSH, ops.TGAMMA)
_FAST_DECAY = (ops.EXP, ops.EXP2, ops.EXPM1, ops.TANH, ops.ERF, ops.ERFC)  # flat at infinity, to every order
_SLOW_DECAY = (ops.DIV, ops.POW, ops.ATAN)
_LENGTHS = (ops.ABS, ops.NORM, ops.HYPOT)
_STATIONARY = (ops.COS, ops.COSH, ops.POW, *_LENGTHS)
_LARGEST_CONE = 64  # values


class Cone(NamedTuple):
    """What pure ops compute from the result of a pole, up to those that may be stationary there."""

    pole: Stmt
    apex: Value  # that result, or a load of it
    inner: Sequence[Stmt]
    stationary: Sequence[Stmt]
    exits: Sequence[Value]  # where the walk stopped following it
    finite: bool  # whether the apex is, at the pole. That depends on the exponent of a power, which has both cones.
    beyond: Sequence[Stmt] = ()  # the last ops that may be stationary past the exits, if the apex reaches them all
    leaving: Sequence[Stmt] = ()  # the ops whose results go by an exit straight to a decay


class Cusp(NamedTuple):
    """In forward mode, a root whose operand may be stationary at the pole."""

    root: Stmt
    turning: Stmt  # whose tangent may be zero where an operand is
    inner: Sequence[Stmt]  # what computes the root's operand


def singular_operand(stmt: Stmt) -> Value:
    return stmt.args[stmt.op is ops.DIV]


class Singularities:
    """`zeros` is for the chain rule. `cones` and `cusps` are where a guard alone would make up a zero."""

    def __init__(self, stmt: Stmt, active: Activity, slices: Callable[[], Formulas]) -> None:
        self._active, self._region, self._body = active, Region.of(stmt), stmt.body
        self._reverse = stmt.op is ops.REVERSE
        self.cones: list[Cone] = []
        self.cusps: list[Cusp] = []
        self.zeros = TrueZeros()
        if stmt.body.ops.isdisjoint((*_POLES, *_OVERFLOWING, *_FAST_DECAY)) or self._region.settings.strong_zero:
            return
        self._formulas = formulas = slices()
        self._radicands = Radicands(formulas)
        self._strong = set(formulas.results(lambda s: s.op is ops.INDETERMINATE))
        self._absorbing: set[tuple[Value, int]] = set()
        poles = [s for s in formulas.stmts if self._has_pole(s)]
        nested = self._region.settings.level > 0
        flat = {s.result for s in poles if s.op is ops.SQRT and self._radicands.is_flat(s.args[0], nested)}
        if self._reverse and not nested:
            flat.update(s.result for s in poles if s.op is ops.SQRT and self._is_softened_divisor(s))
        self._lengths = flat.union(formulas.results(lambda s: s.op in _LENGTHS))
        self._poles = [s for s in poles if s.result not in flat]
        self._roots = [s for s in self._poles if s.op in _ROOTS]
        self._rooted = formulas.after(s.result for s in self._roots)
        self._saturate()
        if self._seeds_may_be_zero:  # a logarithm's infinite value is the partial of a product
            logarithms = {s.result for s in self._poles if s.op in _LOGARITHMS}
            logarithms = formulas.downstream(logarithms, lambda _: ())
            self._strong.update(formulas.results(lambda s: s.op is ops.MUL and not logarithms.isdisjoint(s.args)))
        (self._for_reverse if self._reverse else self._for_forward)()
        if ops.LIMIT in stmt.body.ops:
            cones = (cone for pole in self._poles if pole.op not in _ROOTS for cone in self._cones(pole, finite=False))
            self.cones += (cone for cone in cones if any(s.op is ops.LIMIT for s in cone.stationary))
        vast = formulas.downstream(formulas.results(self._overflows), _keeps_infinite)
        tiny = formulas.results(lambda s: s.op is ops.DIV and not s.args[0].serial and s.args[1] in vast)
        self.zeros = TrueZeros(frozenset(self._strong), frozenset(self._absorbing), frozenset(flat), frozenset(tiny))

    # Poles.

    def _has_pole(self, stmt: Stmt) -> bool:
        if stmt.op not in _POLES or singular_operand(stmt) not in self._active:
            return False
        if stmt.op is ops.POW and (literal(stmt.args[1]) or 0) >= 1:
            return False
        at_zero = stmt.op not in (ops.ASIN, ops.ACOS, ops.ACOSH, ops.ATANH)
        if at_zero and stmt.op is not ops.LOG1P and self._radicands.is_tested(stmt, singular_operand(stmt)):
            return False
        return not (at_zero and self._radicands.is_positive(singular_operand(stmt), stmt.op is not ops.LOG1P))

    def _is_softened_divisor(self, root: Stmt) -> bool:
        """As in `m / sqrt(x * x + eps)`. At the pole its adjoint is a true zero or not finite, so one guard will do."""
        formulas, total = self._formulas, root.args[0].made_by(ops.ADD)
        if not total or all(x in self._active for x in total.args):
            return False
        powers = formulas.downstream([root.result], lambda s: s.args if s.op is ops.MUL else ())
        uses = [(x, formulas.makers.get(user)) for x in powers for user in self._active.successors.get(x, ())]
        divides = all(s and (s.op is ops.MUL or (s.op is ops.DIV and s.args[0] is not x)) for x, s in uses)
        ends = powers.intersection(self._body.results)
        return divides and not ends and self._radicands.is_sum_of_squares(root.args[0], exactly=False)

    @cached_property
    def _seeds_may_be_zero(self) -> bool:
        """Whether the derivative is one of several, as a row or a column of a Jacobian is."""
        params, outputs = self._body.params, self._body.results[: self._region.outputs]
        ends = outputs if self._reverse else params
        written = self._reverse and any(
            x.type.is_pointer and self._active.predecessors.get(x) for x in self._formulas.inputs
        )
        return len(ends) != 1 or ends[0].type.is_pointer or written or any(map(is_seed, self._formulas.all))

    # Overflow, and constants that are infinite.

    def _saturate(self) -> None:
        """Where a finite result is computed from an infinite operand, as in `1 / (1 + exp(x))`, it is flat."""
        formulas, active = self._formulas, self._active

        def keeping(stmt: Stmt) -> Iterable[Value]:
            return stmt.args if stmt.op in _LOGARITHMS and self._saturates_at_once(stmt) else _keeps_infinite(stmt)

        def spread(wanted: Callable[[Stmt], object]) -> set[Value]:
            return formulas.downstream(formulas.results(wanted), keeping)

        def may_be_infinite(x: Value) -> bool:
            return x.type.is_float and x not in active and (bool(x.serial) or math.isinf(literal(x)))

        overflowed = spread(lambda s: self._overflows(s) or (s.op is ops.DIV and may_be_infinite(s.args[1])))
        infinite = overflowed | spread(lambda s: any(map(may_be_infinite, _keeps_infinite(s))))
        quotients = formulas.downstream((s.result for s in self._poles if s.op is ops.DIV), _keeps_infinite)
        fast, slow = {}, {}  # the position of each decay's operand
        for stmt in (stmt for stmt in formulas.stmts if stmt.op in (*_FAST_DECAY, *_SLOW_DECAY)):
            position = int(stmt.op is ops.DIV or stmt.args[0] not in active)
            if stmt.op in _FAST_DECAY or self._overflows(stmt):
                if stmt.args[position] in infinite or stmt.args[position] in quotients:
                    fast[stmt] = position
            elif stmt.args[position] in (overflowed if stmt.op is ops.DIV else infinite):  # too common to pay for data
                slow[stmt] = position
        if self._reverse:  # a pole whose infinity a decay undoes is not guarded, or is found by its cone
            chains = formulas.upstream((s.args[k] for s, k in fast.items()), keeping) & (infinite | quotients)
            chains |= formulas.upstream((s.args[k] for s, k in slow.items()), keeping) & infinite
            self._strong |= chains - self._under_logarithm
            self._absorb_in_strong_products(overflowed)
        elif fast or slow:
            self._absorb_in_decays(fast | slow)

    def _absorb_in_decays(self, decays: dict[Stmt, int]) -> None:
        """A slow decay may undo a pole, as in `1 / (1 + 1 / x)`, and any decay a logarithm. Cones say where."""
        divided = self._steeply_from(pole.result for pole in self._poles if pole.op is ops.DIV)
        from_logarithms = self._formulas.after(pole.result for pole in self._poles if pole.op in _LOGARITHMS)
        # Quotients of quotients are too common to pay for that.
        decays = {stmt: k for stmt, k in decays.items() if stmt.op is not ops.DIV or stmt.args[k] not in divided}
        for pole in (pole for pole in self._poles if pole.op not in _ROOTS or _may_be_negative_power(pole)):
            cones = self._cones(pole, finite=False)
            lost = [x for cone in cones for x in cone.exits]
            if logged := pole.op in _LOGARITHMS:
                lost += [pole.result] * (pole.args[0] in self._from_pole or pole.args[0] in from_logarithms)
                undone = self._formulas.downstream(lost, _keeps_infinite)
            else:
                undone = self._steeply_from(lost)
            decays = {s: k for s, k in decays.items() if not (s.args[k] in undone and _undoes(s, undone, logged))}
            undoing = {s for s, k in decays.items() if pole.op is not ops.DIV or s.args[k] in divided}
            self.cones += (cone._replace(stationary=[s for s in cone.stationary if s in undoing]) for cone in cones)
        self._absorbing.update((stmt.result, k) for stmt, k in decays.items())

    def _overflows(self, stmt: Stmt) -> bool:
        return stmt.op in _OVERFLOWING or (stmt.op is ops.POW and stmt.args[0] not in self._active)

    def _steeply_from(self, poles: Iterable[Value]) -> set[Value]:
        """The values that these may make infinite, but no faster than a slow decay undoes."""
        return self._formulas.downstream(poles, lambda s: () if s.op in _OVERFLOWING else _keeps_infinite(s))

    @cached_property
    def _from_pole(self) -> set[Value]:
        return self._steeply_from(s.result for s in self._poles if s.op is ops.DIV or _may_be_negative_power(s))

    def _saturates_at_once(self, logarithm: Stmt) -> bool:
        """Whether it is of something positive, and only `tanh` is taken of it."""
        users = [self._formulas.makers.get(x) for x in self._active.successors.get(logarithm.result, ())]
        return not self._has_pole(logarithm) and all(user and user.op is ops.TANH for user in users)

    def _absorb_in_strong_products(self, overflowed: set[Value]) -> None:
        """A true zero that an inner derivative multiplied by infinity has an infinite adjoint. Its factors stop it."""
        formulas = self._formulas
        products = [stmt.args for stmt in formulas.stmts if stmt.op is ops.STRONG_MUL]
        steep = formulas.downstream(formulas.results(lambda s: s.op is ops.SQRT), lambda s: s.args) if products else ()
        zeros = (x for x, y in products if y in overflowed or y in steep or math.isnan(literal(y) or 0))
        for value in formulas.upstream(zeros, lambda s: s.args if s.op in (*LINEAR, *PRODUCTS, ops.DIV) else ()):
            self._absorbing.update(((value, 0), (value, 1)))

    @cached_property
    def _under_logarithm(self) -> set[Value]:
        """An infinity here gives an infinite result and a zero partial, as in `log(1 + exp(x))`."""
        logarithms = (s for s in self._formulas.stmts if s.op in (*_LOGARITHMS, ops.ASINH))
        flattening = (s.args[0] for s in logarithms if not self._saturates_at_once(s))
        return self._formulas.upstream(
            flattening, lambda s: () if s.op in (*_OVERFLOWING, ops.POW) else _keeps_infinite(s)
        )

    # Reverse mode.

    def _for_reverse(self) -> None:
        formulas, active, noted = self._formulas, self._active, []
        for pole in self._poles:
            if _may_be_negative_power(pole):
                self.cones += self._cones(pole, finite=False)
            guarded = active.guarded(pole.result) or pole.result in self._strong
            if not (guarded or pole.op in _ROOTS or self._seeds_may_be_zero):
                continue
            cones = self._cones(pole, finite=pole.op in _ROOTS)
            feeding = self._feeding_stationary if pole.op in _ROOTS else self._feeding_decay
            followed = all(feeding.isdisjoint(cone.exits) for cone in cones)
            troubled = [cone for cone in cones if cone.stationary]
            if followed and (self._seeds_may_be_zero or not troubled):
                self._strong.add(pole.result)
            elif not guarded:
                continue
            if pole.op in _LOGARITHMS and not followed and self._is_of_inputs(pole.args[0]):
                self.cones += (cone._replace(stationary=(), leaving=self._leaving(cone)) for cone in cones)
            # The root of a sum of squares has a bounded slope, so there every zero is true to first order.
            bounded = pole.op is ops.SQRT and self._radicands.is_sum_of_squares(pole.args[0], exactly=False)
            if troubled and (self._region.settings.level or not bounded):
                self.cones += troubled
                noted.append(pole)
            if not (followed or bounded or active.guarded_by_a_choice(pole.result)) and pole in self._outermost_roots:
                beyond = formulas.after(cones[0].exits) - self._feeding_stationary
                last = [s for s in formulas.stmts if s.result in beyond and self._may_be_stationary(s)]
                self.cones.append(cones[0]._replace(stationary=(), beyond=last))
        if self._seeds_may_be_zero:
            self._strong |= set(formulas.results(lambda s: s.op in _OVERFLOWING)) - self._under_logarithm

        sharp = [s for s in (*self._roots, *noted) if s.op not in _SQUARE_ROOTS]
        under_sharp = formulas.upstream(map(singular_operand, sharp), lambda s: s.args)
        radicands = (s.args[0] for s in self._roots if s.op in _SQUARE_ROOTS)
        under_square = formulas.upstream(radicands, lambda s: () if is_square(s) else s.args)
        for stmt in (formulas.makers[x] for x in under_sharp | under_square if x in formulas.makers):
            smooth = stmt.result not in under_sharp and stmt.op not in _ROOTS
            true = smooth or stmt.op is ops.EXP or stmt.result in self._lengths
            positions = range(len(stmt.args)) if true else self._constant_partials(stmt)
            self._absorbing.update((stmt.result, position) for position in positions)
        self._absorbing.update((s.result, 1) for s in self._roots if s.op is ops.POW)  # 0**y is flat in y
        logged = (s.args[0] for s in self._poles if s.op in _LOGARITHMS)
        under_log = formulas.upstream(logged, lambda s: s.args if s.op is ops.ADD and self._seeds_may_be_zero else ())
        for stmt in (formulas.makers[x] for x in under_log if x in formulas.makers):
            self._absorbing.update((stmt.result, position) for position in self._constant_partials(stmt))
        under = under_sharp | under_square | (under_log if self._seeds_may_be_zero else set())
        self._absorb_in_matrix_products(lambda product, _: product in under)

    def _is_of_inputs(self, value: Value) -> bool:
        """Whether it is an input, or a sum or a share of inputs. No constant factor can then have made it zero."""
        formulas = self._formulas

        def is_plain(node: Value) -> bool:
            if stmt := formulas.makers.get(node):
                shares = stmt.op is ops.DIV and stmt.args[0] in self._active
                return shares or stmt.op in (ops.ADD, ops.SUB, ops.NEG, ops.CAST)
            sources = formulas.sources(node)
            return sources is not None and not (node.type.is_pointer and set(sources) - {node, *formulas.stored[node]})

        return all(map(is_plain, formulas.upstream([value], lambda s: s.args)))

    def _leaving(self, cone: Cone) -> list[Stmt]:
        """As `s = log(p) + w` does, for `exp(s - s.max())`. The maximum guards the pole, but this zero is false."""
        formulas = self._formulas
        decaying = (stmt.args[0] for stmt in formulas.stmts if stmt.op in _FAST_DECAY)
        barriers = (*CHOICES, *_OVERFLOWING)
        exits = formulas.upstream(decaying, lambda s: () if s.op in barriers else _keeps_infinite(s)) & set(cone.exits)
        stmts = [*cone.inner, *[cone.pole] * (cone.apex is cone.pole.result)]
        return [stmt for stmt in stmts if not exits.isdisjoint(self._active.successors.get(stmt.result, ()))]

    @cached_property
    def _outermost_roots(self) -> set[Stmt]:
        return set(self._roots).intersection(self._body.stmts)

    def _absorb_in_matrix_products(self, near_root: Callable[[Value, Value], bool]) -> None:
        """The zeros of a constant factor are true. `near_root` is asked of the product and the other factor."""
        node = self._active.node
        for stmt in (stmt for stmt in self._formulas.all if stmt.op is MATMUL):
            product, *factors = (matrix.pointer for matrix in operands_of(stmt))
            for k in (0, 1):
                if factors[1 - k] not in self._active and near_root(node(product), node(factors[k])):
                    self._absorbing.add((product, k))

    def _constant_partials(self, stmt: Stmt) -> Iterator[int]:
        """The operands whose partial is zero wherever a constant operand is."""
        for position in (0, 1) if stmt.op in PRODUCTS else (1,) if stmt.op is ops.DIV else ():
            if stmt.args[1 - position] not in self._active:
                yield position

    def _loads_of(self, pole: Stmt) -> Iterator[Value]:
        """The loads from each array that holds nothing else with a derivative."""
        successors = self._active.successors
        for array in successors.get(pole.result, ()):
            if self._holds_only(array, pole.result):
                yield from (x for x in successors.get(array, ()) if x.type.is_float)

    def _holds_only(self, array: Value, value: Value) -> bool:
        if not array.type.is_pointer or array in self._formulas.inputs:
            return False
        users, sources = self._active.successors.get(array, ()), self._active.predecessors[array]
        return all(x is value for x in sources if x in self._active) and all(x in self._loaded for x in users)

    @cached_property
    def _loaded(self) -> set[Value]:
        return {stmt.result for stmt in self._formulas.all if stmt.op is ops.LOAD}

    def _cones(self, pole: Stmt, finite: bool) -> list[Cone]:
        return [self._cone(pole, apex, finite) for apex in (pole.result, *self._loads_of(pole))]

    def _cone(self, pole: Stmt, apex: Value, finite: bool) -> Cone:
        makers, successors = self._formulas.makers, self._active.successors
        bent, inner, stationary, exits = {apex: False}, [], [], []  # `bent`: whether it is nonlinear in the apex
        pending, seen, logged = [apex], {apex}, {apex} if pole.op in _LOGARITHMS else set()
        while pending:
            pending.sort(key=lambda x: -x.serial)  # operands before their users
            value = pending.pop()
            if value is not apex:
                stmt = makers[value]
                after_log = not logged.isdisjoint(stmt.args)
                stops = self._is_stationary(stmt, bent) if finite else _undoes(stmt, bent, after_log)
                stationary += [stmt] * stops
                takes_log = stmt.op in _LOGARITHMS and pole.op not in _LOGARITHMS  # as in `log(p / (1 - p))`
                passing = stmt.args if takes_log or stmt.op is ops.LIMIT else _keeps_infinite(stmt)
                if stops if finite else not any(x in bent for x in passing):
                    continue
                logged.update([value] * (after_log or takes_log))
                inner.append(stmt)
                linear = stmt.op in (*LINEAR, *PRODUCTS) or (stmt.op is ops.DIV and stmt.args[1] not in bent)
                bent[value] = not linear or any(bent.get(x) for x in stmt.args)
            for user in (user for user in successors.get(value, ()) if user not in seen and user in self._active):
                if user in makers and len(seen) < _LARGEST_CONE:
                    pending += [user] * (makers[user].op is not ops.INDETERMINATE or makers[user].args[0] is value)
                    seen.add(user)
                elif not (value is pole.result and self._holds_only(user, value)):
                    exits.append(value if user in makers else user)
        return Cone(pole, apex, inner, stationary, exits, finite)

    def _is_stationary(self, stmt: Stmt, bent: dict[Value, bool]) -> bool:
        """Whether its partial may be zero at the pole, or cancel another."""
        if stmt.op in (ops.ADD, ops.SUB):
            return all(x in bent for x in stmt.args) and any(bent[x] for x in stmt.args)
        return self._may_be_stationary(stmt)

    def _may_be_stationary(self, stmt: Stmt) -> bool:
        both = stmt.op in (*PRODUCTS, ops.DIV, ops.ATAN2) and self._rooted.issuperset(stmt.args)
        return both or stmt.op in _STATIONARY

    @cached_property
    def _feeding_stationary(self) -> set[Value]:
        formulas = self._formulas
        operands = (x for stmt in formulas.stmts if self._may_be_stationary(stmt) for x in stmt.args)
        return formulas.before([*operands, *formulas.opaque_operands(self._rooted)])

    @cached_property
    def _feeding_decay(self) -> set[Value]:
        formulas = self._formulas
        operands = (singular_operand(stmt) for stmt in formulas.stmts if stmt.op in (*_FAST_DECAY, *_SLOW_DECAY))
        return formulas.before([*operands, *formulas.opaque_operands(formulas.after(s.result for s in self._poles))])

    # Forward mode.

    def _for_forward(self) -> None:
        formulas, active = self._formulas, self._active
        rough = formulas.downstream(formulas.results(lambda s: s.op in (ops.POW, ops.CBRT)), lambda s: s.args)
        turning = set(formulas.results(self._may_turn))
        turned = formulas.after([*turning, *formulas.opaque_operands(formulas.after(self._formulas.inputs))])
        for pole in self._poles:
            operand = singular_operand(pole)
            smooth = pole.op in _SQUARE_ROOTS and operand not in rough
            if pole.op not in _ROOTS:
                if self._seeds_may_be_zero and not (operand in turned and pole.result in self._feeding_decay):
                    self._strong.add(pole.result)
            elif smooth or operand not in turned or self._is_scaled_length(operand):
                self._strong.add(pole.result)
            elif active.guarded(operand) and operand in formulas.makers:
                near = formulas.upstream([operand], lambda s: (x for x in s.args if x in formulas.makers))
                inner = [formulas.makers[x] for x in sorted(near, key=lambda x: x.serial)]
                self.cusps += (Cusp(pole, stmt, inner) for stmt in inner if stmt.result in turning)
        if self._seeds_may_be_zero:
            self._strong.update(formulas.results(lambda s: s.op in _OVERFLOWING))
        for root in self._roots if self._region.settings.level else ():  # an outer reverse mode meets these zeros
            self.cones += self._cones(root, finite=True)

        near_roots = formulas.downstream((s.result for s in self._roots), lambda s: s.args)
        for stmt in (stmt for stmt in formulas.stmts if stmt.op in (*PRODUCTS, ops.DIV)):
            for position in (1,) if stmt.op is ops.DIV else (0, 1):
                x, other = stmt.args[position], stmt.args[1 - position]
                decays = stmt.op is ops.DIV and x in self._from_pole
                if x in near_roots and other not in self._rooted and not decays:
                    self._absorbing.add((stmt.result, position))
        self._absorb_in_matrix_products(lambda _, factor: factor in near_roots)

    def _is_scaled_length(self, value: Value) -> bool:
        stmt = value.made_by(ops.MUL, ops.DIV)
        varying = [x for x in stmt.args[: 1 if stmt.op is ops.DIV else 2] if x in self._active] if stmt else []
        return value in self._lengths or (len(varying) == 1 and self._is_scaled_length(varying[0]))

    def _may_turn(self, stmt: Stmt) -> bool:
        """Whether its tangent may be zero where its operands' are not."""
        return stmt.op in (*_STATIONARY, ops.SIN) or (stmt.op in PRODUCTS and all(x in self._active for x in stmt.args))


def _keeps_infinite(stmt: Stmt) -> Iterable[Value]:
    """The operands that make the result infinite by being so."""
    if stmt.op in (ops.DIV, ops.INDETERMINATE):
        return stmt.args[:1]
    return stmt.args if stmt.op in (*LINEAR, *PRODUCTS, *_OVERFLOWING, ops.POW, ops.ABS, ops.SQRT) else ()


def _may_be_negative_power(stmt: Stmt) -> bool:
    return stmt.op is ops.POW and (literal(stmt.args[1]) or -1) < 0


def _undoes(stmt: Stmt, infinite: Container[Value], logarithmic: bool) -> bool:
    """Whether it may make a finite slope of a pole's infinite value."""
    if stmt.op is ops.DIV:
        return stmt.args[1] in infinite
    return stmt.op in _SLOW_DECAY or (logarithmic and stmt.op in (*_FAST_DECAY, ops.LIMIT))
