"""The steps that use up a value, and so finish a statement: stores, deletions, imports and raises."""

import ast

from .evaluation import pop_element
from .literals import is_none
from .stack import Iteration, Part, Stack, Unpacking, expect
from .steps import Step, Unsupported


def execute(step: Step, stack: Stack, statements: list[ast.stmt]) -> bool:
    """Run `step` if it is one of those that make statements, and say whether it was."""
    op, arg = step.op, step.arg
    match op:
        case "STORE" | "STORE_ATTR" | "STORE_SUBSCR" | "STORE_SLICE":
            target = ast.Name(arg.name) if op == "STORE" else pop_element(op, arg, stack)
            _store(stack.pop(), target, stack, statements)
        case "DELETE" | "DELETE_ATTR" | "DELETE_SUBSCR":
            statements.append(ast.Delete([ast.Name(arg.name) if op == "DELETE" else pop_element(op, arg, stack)]))
        case "UNPACK_SEQUENCE":
            stack += _parts(stack.pop(), arg)[::-1]
        case "UNPACK_EX":
            after, before = divmod(arg, 256)
            stack += _parts(stack.pop(), before + 1 + after, starred=before)[::-1]
        case "SWAP":
            if all(isinstance(item, ast.expr) for item in stack):
                _assign_in_parallel(stack)
            stack[-1], stack[-arg] = stack[-arg], stack[-1]
        case "POP_TOP":
            _discard(step, stack, statements)
        case "LOOP_FOREVER":
            statements.append(ast.While(ast.Constant(True), [ast.Pass()], []))
        case "RAISE_VARARGS" if stack and isinstance(stack[-1], ast.Assert):
            statements.append(expect(stack.pop(), ast.Assert))
        case "RAISE_VARARGS":
            statements.append(ast.Raise(*stack.pop_expressions(arg)))
        case "CALL" if arg == 1 and isinstance(stack[-2], ast.Assert):
            message = stack.pop_expression()
            expect(stack[-1], ast.Assert).msg = message
        case "CALL" if arg == 1 and isinstance(stack[-1], ast.FunctionDef):
            definition = expect(stack.pop(), ast.FunctionDef)
            definition.decorator_list.insert(0, stack.pop_expression())
            stack.append(definition)
        case "IMPORT_NAME":
            level, names = stack.pop_expressions(2)
            statement = ast.ImportFrom(arg or None, [], ast.literal_eval(level))
            alias = ast.alias(arg)
            statements.append(ast.Import([alias]) if is_none(names) else statement)
            stack.append(alias if is_none(names) else statement)
        case "IMPORT_FROM" if isinstance(stack[-1], ast.ImportFrom):
            stack[-1].names.append(alias := ast.alias(arg))
            stack.append(alias)
        case "IMPORT_FROM":  # `import a.b as c` walks down from `a`.
            alias = expect(stack[-1], ast.alias)
            alias.asname = arg
            stack.append(alias)
        case _:
            return False
    return True


def _parts(whole: object, count: int, starred: int | None = None) -> list[Part]:
    unpacking = Unpacking(whole, [None] * count, starred)
    return [Part(unpacking, index) for index in range(count)]


def _assign_in_parallel(stack: Stack) -> None:
    """`a, b = x, y` builds no tuple, and may store in either order: treat the values as parts of that tuple."""
    count = len(stack)
    stack += _parts(ast.Tuple(stack.pop_expressions(count)), count)


def _store(value: object, target: ast.expr, stack: Stack, statements: list[ast.stmt]) -> None:
    match value:
        case Part(unpacking, index):
            unpacking.targets[index] = ast.Starred(target) if index == unpacking.starred else target
            if None not in unpacking.targets:
                _store(unpacking.whole, ast.Tuple([*filter(None, unpacking.targets)]), stack, statements)
        case ast.For():
            value.target = target
        case ast.withitem():
            statements.append(ast.With([ast.withitem(value.context_expr, target)], [ast.Pass()]))
        case ast.AugAssign():
            statements.append(value)
        case ast.FunctionDef():
            value.name = expect(target, ast.Name).id
            statements.append(value)
        case ast.alias():
            name = expect(target, ast.Name).id
            value.asname = name if value.asname or name != value.name.partition(".")[0] else None
        case ast.expr() if stack and stack[-1] is value:
            # Also how `a = b = x` starts, so the target may be anything until the statement is finished.
            stack[-1] = ast.NamedExpr(target, value)  # type: ignore[arg-type]
        case ast.expr() if stack:
            stack.append(value)
            _assign_in_parallel(stack)
            _store(stack.pop(), target, stack, statements)
        case ast.expr():
            statements.append(_assignment([target], value))
        case _:
            raise Unsupported


def _assignment(targets: list[ast.expr], value: ast.expr) -> ast.Assign:
    if isinstance(value, ast.NamedExpr):
        return _assignment([value.target, *targets], value.value)
    return ast.Assign(targets, value)


def _discard(step: Step, stack: Stack, statements: list[ast.stmt]) -> None:
    value = stack.pop()
    if isinstance(value, ast.expr) and not stack:
        statements.append(ast.Expr(value))
    elif isinstance(value, ast.withitem):
        statements.append(ast.With([value], [ast.Pass()]))
    elif isinstance(value, ast.expr | Part):
        # Since 3.13, the first store of `_, _ = pair` is a pop.
        while step.op == "POP_TOP":
            step = step.next
        if step.op != "STORE":
            raise Unsupported
        _store(value, ast.Name(step.arg.name), stack, statements)
    elif isinstance(value, Iteration):
        raise Unsupported
