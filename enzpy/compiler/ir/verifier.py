"""Checks that IR is well formed. The tests run it after every pass."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import MISSING, fields

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import NONE, StaleView
from enzpy.compiler.ir.calls import Functions, is_shared
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value
from enzpy.compiler.ir.types import BOOL, CODE, INT, STACK, Type

_MIXED_OPERANDS = (ops.SELECT, ops.INDETERMINATE, ops.OFFSET)


class MalformedError(AssertionError):
    pass


def verify(function: Function) -> None:
    _Verifier(Functions(function.body)).block(function.body)


def _types(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def _takes(stmt: Stmt) -> bool:
    """Whether the op takes the statement's attributes. Those whose fields all have defaults may be left out."""
    if stmt.attrs is NONE:
        return stmt.op.attributes is StaleView or all(f.default is not MISSING for f in fields(stmt.op.attributes))
    loop = stmt.loop
    consistent = loop.parallel or not (loop.unverified or loop.grid)
    return type(stmt.attrs) is stmt.op.attributes and consistent and (stmt.op is ops.FOR or loop.schedule is None)


class _Verifier:
    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        self.visible: set[Value] = set()
        self.seen: set[Value] = set()

    def define(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self.seen or not value.serial:
                raise MalformedError(f"{value} is defined twice")
            self.seen.add(value)
            self.visible.add(value)

    def use(self, values: Iterable[Value], user: object) -> None:
        for value in values:
            if value.serial and value not in self.visible:
                raise MalformedError(f"{value} is not defined where `{user}` uses it")

    def block(self, block: Block) -> None:
        self.define(block.params)
        for stmt in block.stmts:
            self.use(stmt.args, stmt)
            for nested in stmt.blocks:
                self.block(nested)
            if not _takes(stmt):
                raise MalformedError(f"`{stmt}` has the attributes {stmt.attrs}")
            if not self.well_typed(stmt):
                raise MalformedError(f"`{stmt}` has operands {_types(stmt.args)} and results {_types(stmt.results)}")
            self.define(stmt.results)
        self.use(block.results, "yield")
        self.visible.difference_update(block.defined())

    def well_typed(self, stmt: Stmt) -> bool:
        op, args, results = stmt.op, _types(stmt.args), _types(stmt.results)
        if op is ops.SELECT:
            return args == [BOOL, *results, *results]
        if op.pure:
            return stmt.result.source is stmt and (op in _MIXED_OPERANDS or len(set(args)) == 1)
        if op.data_operands is not None:
            pointer, subscripts, strides = stmt.access
            data = {*args[len(args) - op.data_operands :], *results}
            return set(_types(subscripts + strides)) <= {INT} and data == {pointer.type.pointee.loaded}
        if op is ops.IF:
            return args == [BOOL] and all(_types(block.results) == results for block in stmt.blocks)
        if op in ops.LOOPS:
            flagged = op is ops.FOR or results[:1] == [BOOL]
            return flagged and args == _types(stmt.body.params) == [INT, *results] == [INT, *_types(stmt.body.results)]
        if op is ops.FUNCTION:
            given = (x for x in stmt.free if is_shared(stmt) and x.type.is_pointer and x.type is not STACK)
            return not args and not any(given) and results == _types(stmt.body.params[:1]) == [CODE]
        if op is ops.CALL:
            body = self.functions[stmt.args[0]].body
            return args == _types(body.params) and results == _types(body.results)
        return op is not ops.CHECK or args[0] is BOOL
