"""Private-name mangling: inside `class Model`, `__rate` means `_Model__rate`."""

import ast


def mangle_private_names(function: ast.AST, class_name: str) -> None:
    """Rename in place. As in CPython, the keywords of a call are left alone."""

    def mangled(name: str) -> str:
        prefix = class_name.lstrip("_")
        is_private = name.startswith("__") and not name.endswith("__") and "." not in name
        return f"_{prefix}{name}" if prefix and is_private else name

    pending = list(ast.iter_child_nodes(function))
    while pending:
        node = pending.pop()
        match node:
            case ast.Name():
                node.id = mangled(node.id)
            case ast.Attribute():
                node.attr = mangled(node.attr)
            case ast.arg():
                node.arg = mangled(node.arg)
            case ast.FunctionDef():
                node.name = mangled(node.name)
            case ast.Global() | ast.Nonlocal():
                node.names = [mangled(name) for name in node.names]
            case ast.alias():
                node.name = mangled(node.name)
                node.asname = node.asname and mangled(node.asname)
            case ast.ClassDef():
                mangle_private_names(node, node.name)
                continue
        pending.extend(ast.iter_child_nodes(node))
