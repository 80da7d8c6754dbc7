"""The ways to format a message, besides f-strings."""

from __future__ import annotations

import re
import string

from enzpy.compiler.frontend.boundary.text import formatted
from enzpy.compiler.frontend.python.iteration import fixed_items
from enzpy.compiler.frontend.python.operators import concatenate
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.objects import Known, Object, Text
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.errors import CompileError

_DIRECTIVE = re.compile(r"%([-+ 0#]*)(\d*)(\.\d+)?(.?)")


def _known(x: Object) -> str:
    if not isinstance(x, str):
        raise CompileError(f"expected a string that is known when compiling, but this is {describe(x)}")
    return x


@intrinsic("str.format", lenient=True)
def format_fields(t: Tracer, template: Object, /, *args: Object, **kwargs: Object) -> Object:
    pieces: list[str | Text] = []
    values, automatic = {str(k): x for k, x in enumerate(args)} | kwargs, 0
    try:
        fields = list(string.Formatter().parse(template))
    except ValueError as error:
        raise CompileError(f"bad format: {error}") from None
    for text, name, spec, conversion in fields:
        pieces.append(text)
        if name is not None:
            key, automatic = name or str(automatic), automatic + (not name)
            if key not in values or "{" in (spec or ""):
                raise CompileError(f"cannot fill the field `{key}` of this format", remedy="use an f-string")
            pieces.append(formatted(t, values[key], f"!{conversion}" if conversion else "", spec or ""))
    return concatenate(pieces)


@intrinsic("str.__mod__", lenient=True)
def format_directives(t: Tracer, template: Object, values: Object, /) -> Object:
    left, pieces, end = list(values) if isinstance(values, tuple) else [values], [], 0
    for directive in _DIRECTIVE.finditer(template):
        flags, width, precision, kind = directive.groups("")
        pieces.append(template[end : directive.start()])
        end = directive.end()
        if kind == "%":
            pieces.append("%")
            continue
        if not left or not kind or kind not in "srdieEfFgGxo":
            raise CompileError(f"cannot fill `{directive[0]}` in this format", remedy="use an f-string")
        value, align = left.pop(0), "<" if "-" in flags else "" if "0" in flags and kind not in "sr" else ">"
        if kind in "sr":
            pieces.append(formatted(t, value, f"!{kind}", f"{align}{width}{precision}"))
            continue
        sign = "+" if "+" in flags else " " if " " in flags else ""
        spec = f"{align}{sign}{'#' * ('#' in flags)}{'0' * (not align)}{width}{precision}{kind.replace('i', 'd')}"
        pieces.append(formatted(t, t.call(Known(f"builtins.{'int' if kind in 'dixo' else 'float'}"), value), "", spec))
    if left:
        raise CompileError("this format has too few directives for its values")
    return concatenate([*pieces, template[end:]])


@intrinsic("str.join")
def join(t: Tracer, separator: Object, iterable: Object, /) -> Object:
    items = fixed_items(t, iterable, "`join`")
    pieces = [piece for item in items for piece in (separator, item if isinstance(item, Text) else _known(item))]
    return concatenate(pieces[1:])


intrinsic("builtins.repr", lenient=True)(lambda t, obj, /: formatted(t, obj, "!r"))
intrinsic("builtins.format")(lambda t, value, format_spec="", /: formatted(t, value, "", _known(format_spec)))
intrinsic("str.lower")(lambda t, text, /: text.lower())
intrinsic("str.upper")(lambda t, text, /: text.upper())
intrinsic("str.startswith")(lambda t, text, prefix, /: text.startswith(_known(prefix)))
intrinsic("str.endswith")(lambda t, text, suffix, /: text.endswith(_known(suffix)))
