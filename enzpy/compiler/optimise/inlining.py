"""Inlining: chooses the calls to inline, and `ir/inlining.py` inlines them.

The front end has inlined those that are small or in loops. Among the rest is a function with only one call:

    %f = function(%self, %x):   =>   %y = mul %a, %a
      return (mul %x, %x)
    %y = call %f, %a
"""

from __future__ import annotations

from collections import Counter

from enzpy.compiler.analysis.inlining import feeding_long_loops, must_inline_all
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.calls import is_recursive
from enzpy.compiler.ir.inlining import inline, inline_shared
from enzpy.compiler.ir.nodes import Function


def inline_calls(function: Function) -> Function:
    if ops.FUNCTION not in function.body.ops:
        return function
    if must_inline_all(function):
        function = inline_shared(function)
    while calls := feeding_long_loops(function):
        function = inline(function, lambda _: False, calls)
    counts = Counter(stmt.args[0] for stmt in function.body.walk() if stmt.op is ops.CALL)
    return inline(function, lambda callee: counts[callee.result] < 2 and not is_recursive(callee))
