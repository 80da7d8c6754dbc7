"""Higher derivatives of a split rule: they must differentiate the code of `augmented`, so refuse it if that is flat."""

from __future__ import annotations

from enzpy.compiler.analysis.activity import Activity
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Rule, Settings
from enzpy.compiler.ir.nodes import Stmt
from enzpy.compiler.ir.regions import Region
from enzpy.errors import CompileError


def refuse_flat_augmented(call: Stmt, aliases: Aliases) -> None:
    """Refuse it if, by that code, nothing that the function returns or writes varies with its arguments."""
    rule = call.attr(Rule)
    for level in rule.further:  # the levels of the derivatives around the rule's own
        region = Region(Settings(level=level), call.args, tuple((arg,) for arg in call.args), rule.outputs)
        active = Activity(call.replace(op=ops.FORWARD, args=region.args, attrs=region.attrs), aliases)
        given = aliases.roots_of(call.args)
        writers = (stmt for stmt in call.body.walk() if given & aliases.roots_of(ops.pointers_written(stmt)))
        written = [value for stmt in writers for value in (stmt.args[-1:] if stmt.op is ops.STORE else stmt.args)]
        products = [*call.body.results[: rule.outputs], *written]
        if products and not any(map(active.varies, products)):
            raise CompileError(
                f"a higher derivative of `{rule.name}` must differentiate its `augmented`, whose derivative is zero",
                call.span,
                "give the step that finds the result a `reverse_rule` or a `forward_rule`, and call it in `augmented`",
            )
