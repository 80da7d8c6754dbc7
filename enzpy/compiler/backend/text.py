"""LLVM IR as text, which is much quicker to build than llvmlite's objects."""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Iterable

from enzpy.compiler.ir.nodes import Const
from enzpy.compiler.ir.types import BOOL, F32, F64, U8, Type


def llvm_type(type_: Type, lanes: int = 0) -> str:
    """A scalar type, or given `lanes`, a vector of it."""
    if lanes:
        return f"<{lanes} x {llvm_type(type_)}>"
    if type_.is_pointer:
        return "ptr"
    return "double" if type_ is F64 else "float" if type_ is F32 else "i1" if type_ is BOOL else f"i{8 * type_.size}"


def memory_type(type_: Type, lanes: int = 0) -> str:
    return llvm_type(U8 if type_ is BOOL else type_, lanes)


def suffix(type_: Type, lanes: int = 0) -> str:
    """How the name of an intrinsic spells a type."""
    return f"v{lanes}" * bool(lanes) + (f"f{8 * type_.size}" if type_.is_float else llvm_type(type_))


def literal_text(constant: Const) -> str:
    if constant.type.is_float:
        return "0x" + struct.pack(">d", constant.value).hex().upper()
    return "null" if constant.type.is_pointer else str(constant.value).lower()


def identifier(name: str | None) -> str:
    """A user's name, reduced to what is safe in LLVM and in PTX."""
    return re.sub(r"[^A-Za-z0-9_]|^(?=\d)", "_", name or "")[:40] or "v"


class Module:
    def __init__(self) -> None:
        self.parts: list[str] = []
        self.declarations: set[str] = set()
        self._nodes: dict[str, str] = {}
        self._serials = itertools.count()

    def symbol(self, name: str) -> str:
        return f"@{identifier(name)}_{next(self._serials)}"

    def declare(self, returns: str, name: str, params: Iterable[str], attributes: str = "") -> None:
        self.declarations.add(f"declare {returns} @{name}({', '.join(params)}) {attributes}".rstrip())

    def metadata(self, contents: str) -> str:
        return self._nodes.setdefault(contents, f"!{len(self._nodes)}")

    def distinct_metadata(self, contents: str) -> str:
        """A node that begins with itself, as a loop's must."""
        return self.metadata(f"!{len(self._nodes)}, {contents}")

    def __str__(self) -> str:
        # A function may have been declared with attributes and without: the longer form comes last, and wins.
        declared = {line.partition("@")[2].partition("(")[0]: line for line in sorted(self.declarations, key=len)}
        nodes = (f"{name} = !{{{contents}}}" for contents, name in self._nodes.items())
        return "\n".join([*self.parts, *sorted(declared.values()), *nodes, ""])


class Code:
    """The body of one function."""

    def __init__(self, module: Module) -> None:
        self.module, self.label = module, "entry"
        self.lines: list[str] = []
        self._entry: list[str] = []
        self._serials = itertools.count()

    def name(self, hint: str | None = None) -> str:
        return f"%{identifier(hint)}.{next(self._serials)}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, instruction: str, hint: str | None = None) -> str:
        name = self.name(hint)
        self.lines.append(f"  {name} = {instruction}")
        return name

    def slot(self, type_: str, hint: str | None = None, align: int = 8, initial: str | None = None) -> str:
        """Stack memory, made once on entry."""
        name = self.name(hint)
        self._entry.append(f"  {name} = alloca {type_}, align {align}")
        self._entry += [f"  store {type_} {initial}, ptr {name}"] * (initial is not None)
        return name

    def at(self, base: str, offset: int | str) -> str:
        return self.let(f"getelementptr i8, ptr {base}, i64 {offset}")

    def call(self, returns: str, name: str, *args: tuple[str, str], attributes: str = "", metadata: str = "") -> str:
        """Call a function from outside the module. Each argument is its type and its value."""
        self.module.declare(returns, name, (type_ for type_, _ in args), attributes)
        text = f"call {returns} @{name}({', '.join(f'{type_} {value}' for type_, value in args)}){metadata}"
        if returns != "void":
            return self.let(text)
        self.do(text)
        return ""

    def new_label(self, hint: str) -> str:
        return f"{hint}.{next(self._serials)}"

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def fork(
        self, condition: str, then: str, otherwise: str, likely: bool | None = None, finished_loop: bool = False
    ) -> None:
        """`finished_loop` marks the end of a loop that LLVM is neither to vectorise nor to unroll."""
        weights = "" if likely is None else '!"branch_weights", ' + ("i32 2000, i32 1" if likely else "i32 1, i32 2000")
        profile = f", !prof {self.module.metadata(weights)}" if weights else ""
        if finished_loop:
            hints = ['!"llvm.loop.isvectorized", i32 1', '!"llvm.loop.unroll.runtime.disable"']
            hints.append('!"llvm.loop.align", i32 32')  # or a short loop's time varies by a tenth with where it lies
            profile += f", !llvm.loop {self.module.distinct_metadata(', '.join(map(self.module.metadata, hints)))}"
        self.do(f"br i1 {condition}, label %{then}, label %{otherwise}{profile}")

    def unless(self, condition: str, hint: str = "fail") -> str:
        """Begin the rare block that runs if the condition is false. Returns the label at which to go on."""
        rare, onward = self.new_label(hint), self.new_label("ok")
        self.fork(condition, onward, rare, likely=True)
        self.begin(rare)
        return onward

    def define(self, header: str) -> None:
        self.module.parts.append("\n".join([f"define {header} {{", "entry:", *self._entry, *self.lines, "}\n"]))
