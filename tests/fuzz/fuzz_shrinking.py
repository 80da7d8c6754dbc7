"""Makes a failing program smaller, by editing its syntax tree. One try costs a compilation, so it is greedy."""

import ast
from dataclasses import replace


def shrink(program, still_fails):
    """`still_fails` is asked about each candidate. It must say no to one that CPython cannot run."""
    for edits in (_settings, _statements, _expressions, _statements, _settings):
        position = 0
        while position < len(candidates := list(edits(program))):
            if still_fails(candidate := candidates[position]()):
                program = candidate
            else:
                position += 1
    return program


def _settings(program):
    changes = [{"level": 0}] * bool(program.level) + [{"strided": ()}] * bool(program.strided)
    changes += [{"single": False}] * program.single + [{"on_gpu": False}] * program.on_gpu
    if len(program.active) > 1:
        changes += [{"active": tuple(x for x in program.active if x != name)} for name in program.active]
    (size,) = program.sizes
    for axis, extent in enumerate(size):
        smaller = [x for x in (2, 3, 8, 9, 17) if x < extent]
        changes += [{"sizes": ((*size[:axis], x, *size[axis + 1 :]),)} for x in smaller]
    return [lambda change=change: replace(program, **change) for change in changes]


def _edited(program, place, field, value):
    """A candidate in which one field of the node at this place in the walk is `value(node)`."""

    def candidate():
        tree = ast.parse(program.source)
        node = list(ast.walk(tree))[place]
        setattr(node, field, value(node))
        return replace(program, source=ast.unparse(tree) + "\n")

    return candidate


def _statements(program):
    for place, node in enumerate(ast.walk(ast.parse(program.source))):
        for field in ("body", "orelse"):
            block = getattr(node, field, None)
            for k, stmt in reversed(list(enumerate(block if isinstance(block, list) else ()))):
                if isinstance(stmt, ast.Return) and isinstance(node, ast.FunctionDef):
                    continue
                inner = [stmt.body, stmt.orelse] if isinstance(stmt, ast.If) else []
                for lines in ([], *filter(None, inner)):
                    if new := block[:k] + lines + block[k + 1 :] or field == "orelse":
                        yield _edited(program, place, field, lambda _, new=new: [] if new is True else new)


def _expressions(program):
    """Indices and conditions are left alone, since they keep a `prange` free of races and ties away."""
    tree = ast.parse(program.source)
    kept = (getattr(node, field, None) for node in ast.walk(tree) for field in ("slice", "test", "iter"))
    frozen = {inner for node in kept if node for inner in ast.walk(node)}
    for place, node in enumerate(ast.walk(tree)):
        if node in frozen or isinstance(node, ast.Attribute | ast.Subscript):
            continue
        for field in ("value", "left", "right"):
            for part in _parts(getattr(node, field, None)):
                yield _edited(program, place, field, lambda _, part=part: part)
        if isinstance(node, ast.Call) and node.args:
            for part in _parts(node.args[0]):
                yield _edited(program, place, "args", lambda call, part=part: [part, *call.args[1:]])


def _parts(node):
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    if isinstance(node, ast.UnaryOp):
        return [node.operand]
    allocates = isinstance(node, ast.Call) and getattr(node.func, "attr", "") in (
        "zeros",
        "ones",
        "empty",
        "array",
        "astype",
    )
    return node.args[:2] if isinstance(node, ast.Call) and not allocates and ast.unparse(node.func) != "len" else []
