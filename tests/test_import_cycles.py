"""No modules import each other, even within a function or only for type checking."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import enzpy


def module_order(package):
    """Raises `CycleError`, which lists the modules of a cycle."""
    names = {path: ".".join(path.relative_to(package.parent).with_suffix("").parts) for path in package.rglob("*.py")}
    modules = {name.removesuffix(".__init__"): path for path, name in names.items()}

    def imported(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), names[path].rpartition(".")[0])
                members = (f"{base}.{alias.name}" for alias in node.names)
                yield from (member if member in modules else base for member in members)

    graph = {name: (set(imported(path)) & modules.keys()) - {name} for name, path in modules.items()}
    return list(TopologicalSorter(graph).static_order())


def test_the_package_has_no_import_cycle():
    order = module_order(Path(enzpy.__file__).parent)
    assert order.index("enzpy.compiler.ir.nodes") < order.index("enzpy.compiler.driver")


def test_a_cycle_through_an_import_for_type_checking_is_found(tmp_path):
    (package := tmp_path / "p").mkdir()
    (package / "a.py").write_text("from p import b")
    (package / "b.py").write_text("if TYPE_CHECKING:\n    from p.a import A")
    with pytest.raises(CycleError):
        module_order(package)
