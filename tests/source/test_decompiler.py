"""Bytecode back to source: the same program for the supported language, and a refusal for anything else."""

import ast
import itertools
import textwrap
import warnings
from pathlib import Path

import pytest
from random_sources import behaviour, random_function

from enzpy.compiler.source.compiling import nested_code
from enzpy.compiler.source.decompiler import Unsupported, decompile
from enzpy.compiler.source.decompiler.checking import same_instructions

ROOT = Path(__file__).parents[2]
NAMES = [f"v{index}" for index in range(40)]

EXPRESSIONS = [
    "a + b - c * d / a // b % c ** d @ a, a & b | c ^ d << a >> b, -a, +b, ~c, not d, not not a",
    "(-1) ** a, -0.0, 0.0, 0, False, 1e309, -1e309, 2j, -2j, 1.5 - 2j, b'x', ..., (1, (-2.5, None))",
    "a and b and c, a or b or c, a and b or c, (a or b) and c, not (a and b), not a and b or c",
    "a < b <= c != d, a < b < c and d, d or a < b < c, a is b, a is not None, a not in b, a in (1, 2), a in {1, 2}",
    "g(a if b else c if d else 0, (a if b else c) if d else 0, a if b and c or d else 0, a if 0 < b < c else d)",
    "g(a or (b if c else d), (a or b if c else d) and a, a if (b if c else d) else 0)",
    "a and None",
    "g(), g(a, key=b), a.method(b, key=c), g(a)(b), g[a](b), g(*G), g(a, *b, c), g(a, **b), g(*a, x=b, **c, y=d)",
    "a[b], a[:], a[1:], a[:-1], a[b:c], a[::2], a[b:c:d], a[1:2, ::-1, None, ...], a[b, c].x.y",
    "(), (a,), [], [a], [1, 2, 3], [*a, b], (*a, *b), {a, b}, {1, 2, 3}, {}, {a: b}, {'x': a, 'y': b}, {**a, 'x': b}",
    "f'{a}', f'{a!r} is {b:.3f} and {c!s:>{d}} {{x}}'",
    "lambda: None, lambda x, /, y=a, *z, w=b, **v: x if y else c, lambda: lambda: a or b",
    "(y := a) + y, g(z := b and c)",
    "[x * y for x in a if x and b for y in x if 0 < y < c], {x: y for x, y in a}, {x for x in a}",
    "[[x + y for x in a] for y in b], [a for a in a], [lambda: x for x in a], [y for x in a for y in [g(x)]]",
    "sum(x if x else b for x in g()), any(x for x in a if not x or b), tuple(x for x in a), [y := x for x in a]",
    f"[{', '.join(NAMES)}], g({', '.join(NAMES)}), g({', '.join(f'{name}=a' for name in NAMES)})",
    "{" + ", ".join(f"{name!r}: a" for name in NAMES) + "}",
]
BODIES = [
    *(f"return {expression}" for expression in EXPRESSIONS),
    "pass",
    "a = b = c.x = d[0] = g()",
    "a, b = b, a + b",
    "a, b, c = c, a, b",
    "a, b, c, d = d, c, b, a",
    "a[b], a[c] = a[c], a[b]",
    "a.x, b = b, [x for x in a]",
    "(a, b), c = d, a",
    "a, (b, *c), d.x = e = g()",
    "_, _, a = b",
    "a += 1\nb.x *= c\nb[c, d] -= a if c else d\nb[c:d] //= 2\nb[1:] **= 2",
    "a[b:c] = d\ndel a[b:c]\ndel a[0]\ndel a.x\ndel b",
    "if a:\n    b = 1\nelif b is None or not c:\n    b = 2\nelse:\n    b = 3\nreturn b",
    "if a < b < c:\n    g()",
    "if not a < b:\n    return 1\nif b:\n    return 2\nreturn 3",
    "for x in a:\n    for y, z in x:\n        if y:\n            return z\nreturn 0",
    "for x in a:\n    if x:\n        g()\n        break\n    b += x\nreturn b",
    "for x in a:\n    if x:\n        break\nelse:\n    raise ValueError(a)\nreturn g(x, a, b)",
    "for x in a:\n    if x:\n        if b:\n            continue\n        g()\n    g(x)",
    "for x in a:\n    for y in b:\n        if y:\n            break\n    else:\n        continue\n    break\ng()",
    "while a < b and c:\n    a += 1",
    "while (x := g()) > 0:\n    a += x\n    if a:\n        break\nelse:\n    a = 0\nreturn a",
    "while True:\n    a = g(a)\n    if a:\n        break\n    b += 1\nreturn g(a, b, c)",
    "while True:\n    for x in a:\n        if x:\n            return x\n    a = g(a)",
    "while True:\n    pass",
    "assert a\nassert b and not c, g()\nassert 0 < d < 1, f'{d}'\nraise ValueError from a",
    "def h(x: float, y=1, *, z: G.T = b) -> int:\n    return x + a\nreturn h",
    "@g\n@g(a)\ndef h():\n    nonlocal a\n    a += 1",
    "global G\nG = a\ndef h():\n    global a\n    return a",
    "import math\nimport os.path\nimport a.b.c as x\nimport numpy as np\nfrom ..p import q, r as s\nreturn math.sin(a)",
    "return super(G, a).method(b)",
    "return (*(a, b, c), d), [*(1, 2, g())], [*(1, 2, 3), *a]",
    "for x in a:\n    yield x\n    yield from g(x)\nyield 1",
]


def definition(body):
    return "def f(a, b, c, d):\n" + textwrap.indent(body, "    ")


def function_of(text):
    namespace = {}
    exec(text, namespace)
    return namespace["f"]


def code_of(body):
    return function_of(definition(body)).__code__


@pytest.mark.parametrize("body", BODIES, ids=lambda body: body[:40])
def test_the_corpus_comes_back_as_written(body):
    assert ast.unparse(decompile(code_of(body)).tree) == ast.unparse(ast.parse(definition(body)))


@pytest.mark.parametrize(
    "body, flat",
    [
        ("with g(a) as (x, y), b:\n    c += x\nreturn c", "with g(a) as (x, y): pass\nwith b: pass\nc += x\nreturn c"),
        ("with a:\n    if b:\n        return c + 1\n    return d", "with a: pass\nif b: return c + 1\nreturn d"),
        (
            "for x in a:\n    with x:\n        if b: break\n        if c: return x\n    g()\nreturn g(a, b, c)",
            "for x in a:\n    with x: pass\n    if b: break\n    if c: return x\n    g()\nreturn g(a, b, c)",
        ),
    ],
)
def test_a_with_is_entered_in_its_place_and_its_body_follows_it(body, flat):
    assert ast.unparse(decompile(code_of(body)).tree) == ast.unparse(ast.parse(definition(flat)))


PATTERNS = [
    *("1", "-2.5", "'text'", "G.member", "None", "True", "1 | 2 | None", "(1 | 2) as x", "x", "_"),
    *(
        "[]",
        "[x]",
        "[_, _]",
        "[x, 3, *rest]",
        "[*_]",
        "[*rest]",
        "[x, *_]",
        "[1, _, *_, x, _]",
        "[[x, y], (0 | 1) as z]",
    ),
    *("{}", "{'k': x}", "{'k': 1, G.key: [x], **rest}", "{**rest}"),
    *("float()", "int(x)", "G.Point(x, y=None)", "G(x=_, y=G(0, z)) as whole"),
    *("[x, 0] | [0, x]", "G(x, y) | [y, x] | {1: x, 2: y}"),
]
MATCHES = [
    "match g(a):\n    case {0}{1}:\n        b = 1\nreturn g(a, b, c)",
    "match a, b:\n    case 0:\n        return 1\n    case {0}{1}:\n        return 2\n    case _:\n        raise G",
    "match a:\n    case 0:\n        return\n    case {0} if d:\n        b = 1\n"
    "    case {0} if not c or b:\n        pass\n    case y:\n        g(y)",
    "for e in a:\n    match e:\n        case 0:\n            pass\n        case {0} if d:\n"
    "            g()\n            continue\n"
    "        case 7:\n            if b:\n                break\n        case {0}{1}:\n            c += 1\n    g(c)",
]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns_come_back_wherever_they_stand(pattern):
    spelling = ast.unparse(ast.parse(f"match a:\n case {pattern}: pass").body[0].cases[0].pattern)
    guards = (" if c and d",) if pattern in ("x", "_") else ("", " if c and d")
    for template, guard in itertools.product(MATCHES, guards):
        text = ast.unparse(decompile(code_of(template.format(pattern, guard))).tree)
        assert f"case {spelling}" in text or template is MATCHES[0], text  # A lone case may come back as an `if`.


def test_random_functions_behave_the_same_or_are_refused():
    seeds, refused = range(40), 0
    for seed in seeds:
        original = function_of(random_function(seed))
        try:
            rebuilt = function_of(ast.unparse(decompile(original.__code__).tree))
        except Unsupported:
            refused += 1
        else:
            assert all(behaviour(rebuilt, run) == behaviour(original, run) for run in range(3)), seed
    assert refused <= len(seeds) // 10


@pytest.mark.parametrize(
    "one, other",
    [
        ("return 0", "return 0.0"),
        ("return 0.0", "return -0.0"),
        ("return 1", "return True"),
        ("return a", "return not not a"),
        ("return a < b", "return not not a < b"),
        ("return a and b", "return b if a else a"),
        ("return a < g() < b", "return a < g() and g() < b"),
        ("return g(a, b)", "return g(a, x=b)"),
        ("return lambda: a", "return lambda: b"),
        ("return lambda a: a", "return lambda *a: a"),
        ("a, b = b, a + b", "a = b\nb = a + b"),
        ("a += b", "a = a + b"),
        ("x = 1", "global x\nx = 1"),
        ("if a < b:\n    g()", "if not a >= b:\n    g()"),
        ("for x in a:\n    if x:\n        break\n    g()", "for x in a:\n    if x:\n        continue\n    g()"),
    ],
)
def test_the_check_tells_near_misses_apart(one, other):
    assert same_instructions(code_of(one), code_of(one))
    assert not same_instructions(code_of(one), code_of(other))


@pytest.mark.parametrize(
    "body, reason",
    [
        ("try:\n    return a / b\nexcept ZeroDivisionError:\n    return 0", "a `try`"),
        ("def h():\n    try:\n        g()\n    finally:\n        pass", "a `try`"),
        ("class C:\n    pass", "a class"),
        ("a < g() < b", "cannot be rebuilt"),  # Read as two comparisons, it would call `g` twice.
    ],
)
def test_the_rest_is_refused(body, reason):
    with pytest.raises(Unsupported, match=reason):
        decompile(code_of(body))


def is_outside_the_language(node):
    match node:
        case ast.Try() | ast.TryStar() | ast.ClassDef() | ast.AsyncFunctionDef():
            return True
        case ast.Expr(ast.Compare(ops=[_, _, *_])):
            return True
        case ast.IfExp(ast.BoolOp(values=tests)) | ast.comprehension(ifs=[ast.BoolOp(values=tests)]):
            return any(isinstance(test, ast.Constant) for test in tests)  # It leaves a test that decides nothing.
    return False


def outermost_functions(node):
    """Those in the language. Decompiling one decompiles all that it holds."""
    if isinstance(node, ast.FunctionDef | ast.Lambda) and not any(map(is_outside_the_language, ast.walk(node))):
        yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from outermost_functions(child)


def heading(node):
    first = min([node, *getattr(node, "decorator_list", [])], key=lambda each: each.lineno)
    return getattr(node, "name", "<lambda>"), first.lineno


@pytest.mark.parametrize(
    "path",
    sorted(path for folder in ("tests", "examples") for path in (ROOT / folder).rglob("*.py")),
    ids=lambda path: str(path.relative_to(ROOT)),
)
def test_every_function_of_the_tests_and_examples_comes_back(path):
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(path.read_bytes())
        module = compile(tree, path, "exec", dont_inherit=True)
    wanted, refused = set(map(heading, outermost_functions(tree))), []
    for code in nested_code(module):
        if (code.co_name, code.co_firstlineno) in wanted:
            try:
                decompile(code)
            except Unsupported as reason:
                refused.append(f"line {code.co_firstlineno}: {code.co_name} {reason}")
    assert not refused
