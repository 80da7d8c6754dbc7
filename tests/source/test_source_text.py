"""Finding a function's text, and refusing text that is not the function's."""

import __future__

import ast
import functools
import gc
import importlib
import linecache
import sys
import textwrap
import weakref
import zipfile

import pytest

from enzpy.compiler.source import SourceUnavailable, matching, recover


def source_of(function):
    return recover(function.__code__, function.__globals__)


def body_of(function):
    return ast.unparse(source_of(function).tree.body)


@pytest.fixture
def cell(request, monkeypatch):
    """Run a text that only `linecache` holds, one statement at a time as IPython does."""

    def run(text, **options):
        text, filename, namespace = textwrap.dedent(text), f"<cell {request.node.name}>", {}
        monkeypatch.setitem(linecache.cache, filename, (len(text), None, text.splitlines(keepends=True), filename))
        for statement in ast.parse(text).body:
            exec(compile(ast.Module([statement], []), filename, "exec", **options), namespace)
        return namespace

    return run


@pytest.fixture
def model_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "source_model.py"
    sys.modules.pop("source_model", None)


def test_a_decorated_nested_function_has_its_file_and_lines():
    @functools.cache
    def double(x):
        return 2 * x  # as written

    source = source_of(double.__wrapped__)
    returned = source.tree.body[0].value
    assert source.filename == __file__
    assert source.lines[returned.lineno][returned.col_offset :] == "2 * x  # as written"


def test_asserts_are_as_written_not_as_pytest_rewrote_them():
    def checked(x):
        assert x > 0, "positive"

    assert body_of(checked) == "assert x > 0, 'positive'"
    assert body_of(lambda x: x + 1) == "x + 1"


def test_lambdas_that_share_a_line_are_told_apart():
    functions = [lambda x: x * x, lambda x: x * x, (lambda k: lambda x: k * x)(5.0), lambda x: x + x]
    assert [body_of(function) for function in functions] == ["x * x", "x * x", "k * x", "x + x"]
    columns = [source_of(function).tree.col_offset for function in functions]
    assert columns == sorted(set(columns))


def test_private_names_are_mangled():
    class _Model:
        def rate(self, __x):
            return self.__scale(__x, __key=self.__dict__)

    assert body_of(_Model.rate) == "return self._Model__scale(_Model__x, __key=self.__dict__)"
    assert source_of(_Model.rate).tree.args.args[1].arg == "_Model__x"


def test_a_cell_compiled_statement_by_statement(cell):
    source = source_of(cell("import math\ndef f(x): return math.sin(x)  # as written")["f"])
    assert source.lines[2].endswith("# as written")


def test_a_future_import_from_an_earlier_cell(cell):
    text = "def f(x):\n    def g(y: Unknown): return y  # as written\n    return g(x)"
    source = source_of(cell(text, flags=__future__.annotations.compiler_flag)["f"])
    assert source.lines[2].endswith("# as written")


def test_asserts_that_were_optimised_away_are_dropped(cell):
    assert body_of(cell("def f(x):\n    assert x\n    return x", optimize=1)["f"]) == "pass\nreturn x"


def test_a_module_in_a_zip_file(model_file, monkeypatch):
    with zipfile.ZipFile(model_file.with_suffix(".zip"), "w") as archive:
        archive.writestr(model_file.name, "def f(x): return x  # as written\n")
    monkeypatch.syspath_prepend(model_file.with_suffix(".zip"))
    assert source_of(importlib.import_module("source_model").f).lines[1].endswith("# as written")


def test_a_reloaded_module_gives_its_new_text(model_file):
    model_file.write_text("def f(x): return 2 * x\n")
    model = importlib.import_module("source_model")
    assert body_of(model.f) == "return 2 * x"
    model_file.write_text("def f(x): return 50 * x  # edited\n")
    assert source_of(importlib.reload(model).f).lines[1].endswith("# edited")


def test_a_file_is_compiled_once_for_all_its_functions(model_file, monkeypatch):
    model_file.write_text("def once(x): return x\ndef only(x): return -x\n")
    model = importlib.import_module("source_model")
    first = source_of(model.once)
    monkeypatch.setattr(matching, "compile_module", None)
    assert body_of(model.only) == "return -x"
    assert source_of(model.once) is first


def test_the_cache_lets_go_with_the_code(cell):
    namespace = cell("def f(x): return x")
    source = weakref.ref(source_of(namespace.pop("f")))
    gc.collect()
    assert source() is None


def test_an_async_function_is_refused():
    async def wait(x):
        return x

    with pytest.raises(SourceUnavailable, match="plain `def`"):
        source_of(wait)
