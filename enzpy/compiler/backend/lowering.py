"""What every target shares: values, accesses, branches and loops."""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.reductions import Reductions
from enzpy.compiler.backend.scalars import lower_pure
from enzpy.compiler.backend.text import Code, Module, literal_text, llvm_type, memory_type
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import CONTRACT, Atomic
from enzpy.compiler.ir.nodes import ONE, Access, Block, Const, Function, Stmt, Value
from enzpy.compiler.ir.types import BOOL, NARROW_RANGES, Type


class Program:
    """A function that is being lowered, with the facts about it that LLVM could not find for itself."""

    def __init__(self, function: Function) -> None:
        self.function, self.aliases = function, Aliases(function)
        reductions = Reductions(function.body)
        self.accumulations = {
            addition
            for loop in function.body.walk()
            if loop.op in ops.LOOPS
            for k, result in enumerate(loop.results)
            if result.type.is_float and (found := reductions.reduction(loop, k)) and found.op is ops.ADD
            for addition in found.steps
        }
        self._leaders: dict[Value, Value] = {}
        for stmt in function.body.walk():
            if stmt.op.data_operands is not None:
                roots = sorted(self.aliases.roots(stmt.args[0]), key=lambda root: root.serial)
                for root in roots[1:]:
                    if self._leader(root) is not self._leader(roots[0]):
                        self._leaders[self._leader(root)] = self._leader(roots[0])
        self._numbers: dict[Value, int] = {}

    def _leader(self, root: Value) -> Value:
        while root in self._leaders:
            root = self._leaders[root]
        return root

    def alias_class(self, pointer: Value) -> str | None:
        """A name that two pointers share if they may point into the same memory."""
        root = next(iter(self.aliases.roots(pointer)), None)
        return None if root is None else f"memory {self._numbers.setdefault(self._leader(root), len(self._numbers))}"


class Lowering:
    """Emits one LLVM function. A target adds a method `lower_<name>` for each op that depends on it."""

    def __init__(self, program: Program, module: Module) -> None:
        self.program, self.module, self.code = program, module, Code(module)
        self.names: dict[Value, str] = {}

    def __getitem__(self, value: Value) -> str:
        return literal_text(value) if isinstance(value, Const) else self.names[value]

    def typed(self, value: Value) -> tuple[str, str]:
        return llvm_type(value.type), self[value]

    def parameters(self, values: Sequence[Value]) -> list[str]:
        """Name the values as parameters of the function, and return their declarations."""
        self.names.update((value, self.code.name(value.name)) for value in values)
        return [" ".join(self.typed(value)) for value in values]

    def block(self, block: Block) -> list[str]:
        self.statements(block.stmts)
        return [self[result] for result in block.results]

    def statements(self, stmts: Sequence[Stmt]) -> None:
        for stmt in stmts:
            if stmt.op.pure:
                args = [self[arg] for arg in stmt.args]
                self.names[stmt.result] = lower_pure(self.code, stmt, args, self.flags(stmt), self.math)
            else:
                getattr(self, f"lower_{stmt.op.name}")(stmt)

    def flags(self, stmt: Stmt) -> str:
        return " reassoc contract" if stmt in self.program.accumulations else " contract" * (stmt.attrs is CONTRACT)

    def math(self, code: Code, name: str, type_: str, args: Sequence[str]) -> str:
        raise NotImplementedError

    # Memory.

    def tag(self, alias_class: str | None) -> str:
        """Tells LLVM that accesses of different classes never meet."""
        if alias_class is None:
            return ""
        metadata = self.module.metadata
        root = metadata('!"enzpy"')
        kind = metadata(f'!"{alias_class}", {root}, i64 0')
        return f", !tbaa {metadata(f'{kind}, {kind}, i64 0')}"

    def address(self, access: Access, element: str | None = None) -> str:
        """`element` is the type that a subscript steps over, if it is not the pointer's."""
        code, address, element = self.code, self[access.pointer], element or memory_type(access.pointer.type.pointee)
        for subscript, stride in zip(access.subscripts, access.strides, strict=True):
            offset = self[subscript] if stride is ONE else code.let(f"mul nsw i64 {self[subscript]}, {self[stride]}")
            address = code.let(f"getelementptr {element}, ptr {address}, i64 {offset}")
        return address

    def read(self, address: str, element: Type, tag: str = "", hint: str | None = None, volatile: bool = False) -> str:
        stored = memory_type(element)
        raw = self.code.let(f"load {'volatile ' * volatile}{stored}, ptr {address}, align {element.size}{tag}", hint)
        if element is BOOL:
            return self.code.let(f"icmp ne i8 {raw}, 0", hint)
        if element in NARROW_RANGES:
            return self.code.let(f"{'sext' if NARROW_RANGES[element][0] else 'zext'} {stored} {raw} to i64", hint)
        return raw

    def write(self, address: str, element: Type, value: str, tag: str = "", volatile: bool = False) -> None:
        stored = memory_type(element)
        if element is BOOL or element in NARROW_RANGES:
            value = self.code.let(f"zext i1 {value} to i8" if element is BOOL else f"trunc i64 {value} to {stored}")
        self.code.do(f"store {'volatile ' * volatile}{stored} {value}, ptr {address}, align {element.size}{tag}")

    def place(self, stmt: Stmt) -> tuple[str, Type, str]:
        """The address, the element's type and the tag of an access."""
        pointer = stmt.args[0]
        return self.address(stmt.access), pointer.type.pointee, self.tag(self.program.alias_class(pointer))

    def lists_an_entry(self, stmt: Stmt) -> bool:
        """Whether it is one of a table's accesses at literal indices, which LLVM would compare in pairs."""
        maker = self.program.aliases.makers.get(stmt.args[0])
        is_table = maker is not None and maker.op is ops.ALLOC and maker.allocation.table
        return is_table and not any(index.serial for index in stmt.access.subscripts)

    def lower_load(self, stmt: Stmt) -> None:
        self.names[stmt.result] = self.read(*self.place(stmt), stmt.result.name, self.lists_an_entry(stmt))

    def lower_store(self, stmt: Stmt) -> None:
        address, element, tag = self.place(stmt)
        self.write(address, element, self[stmt.args[-1]], tag, self.lists_an_entry(stmt))

    def lower_accumulate(self, stmt: Stmt) -> None:
        address, element, tag = self.place(stmt)
        old = self.read(address, element, tag)
        total = self.code.let(f"fadd reassoc contract {llvm_type(element)} {old}, {self[stmt.args[-1]]}")
        self.write(address, element, total, tag)

    def lower_atomic(self, stmt: Stmt) -> None:
        code, element, kind = self.code, stmt.args[0].type.pointee, stmt.attr(Atomic).kind
        address, stored, value = self.address(stmt.access), memory_type(element), self[stmt.args[-1]]
        narrow = NARROW_RANGES.get(element)
        value = code.let(f"trunc i64 {value} to {stored}") if narrow else value
        how = "xchg" if kind == "exch" else "f" * element.is_float + kind
        old = code.let(f"atomicrmw {how} ptr {address}, {stored} {value} monotonic")
        self.names[stmt.result] = (
            code.let(f"{'sext' if narrow[0] else 'zext'} {stored} {old} to i64") if narrow else old
        )

    def lower_stop_array(self, stmt: Stmt) -> None:
        self.names[stmt.result] = self[stmt.args[0]]

    # Control flow.

    def merge(self, results: Sequence[Value], arrivals: Sequence[tuple[Sequence[str], str]]) -> None:
        """Define values from what each path brings, given with the label that it comes from."""
        for k, result in enumerate(results):
            incoming = ", ".join(f"[ {values[k]}, %{label} ]" for values, label in arrivals)
            self.names[result] = self.code.let(f"phi {llvm_type(result.type)} {incoming}", result.name)

    def lower_if(self, stmt: Stmt) -> None:
        code, arrivals = self.code, []
        *labels, done = map(code.new_label, ("then", "else", "endif"))
        code.fork(self[stmt.args[0]], labels[0], labels[1], likely=False if stmt.branch.cold else None)
        for label, arm in zip(labels, stmt.blocks, strict=True):
            code.begin(label)
            arrivals.append((self.block(arm), code.label))
            code.jump(done)
        code.begin(done)
        self.merge(stmt.results, arrivals)

    def lower_for(self, stmt: Stmt) -> None:
        code, body = self.code, stmt.body
        count, *initial = (self[arg] for arg in stmt.args)
        head, done = code.new_label("loop"), code.new_label("endloop")

        def goes_on(counter: str, carried: Sequence[str]) -> str:
            more = code.let(f"icmp slt i64 {counter}, {count}")
            return code.let(f"and i1 {more}, {carried[0]}") if stmt.op is ops.WHILE else more

        state = self.before_loop(stmt)
        code.fork(goes_on("0", initial), head, done)
        before = code.label
        code.begin(head)
        self.parameters(body.params)
        phis = len(code.lines)
        yielded = self.block(body)
        self.after_iteration(stmt, state)
        following = code.let(f"add nuw nsw i64 {self[body.params[0]]}, 1")
        code.fork(goes_on(following, yielded), head, done)
        code.lines[-1] += self.loop_tag(stmt, head)
        last = code.label
        code.lines[phis:phis] = [
            f"  {self[param]} = phi {llvm_type(param.type)} [ {first}, %{before} ], [ {later}, %{last} ]"
            for param, first, later in zip(body.params, ["0", *initial], [following, *yielded], strict=True)
        ]
        code.begin(done)
        self.merge(stmt.results, [(initial, before), (yielded, last)])

    lower_while = lower_for

    def loop_tag(self, loop: Stmt, label: str) -> str:
        """Says where a loop came from. LLVM keeps this on whatever it makes of the loop, and `explain` reads it."""
        anchor = loop.span and loop.span.in_user_code()[0].anchor
        notes = [f'!"enzpy.origin", i32 {anchor[0]}, i32 {anchor[1]}, !"{label}"'] if anchor else []
        cold = loop.loop.cold
        notes += ['!"llvm.loop.vectorize.enable", i1 false'] * (cold or self.would_mask_a_changing_load(loop))
        notes += ['!"llvm.loop.unroll.disable"'] * cold
        tag = ", ".join(map(self.module.metadata, notes))
        return tag and f", !llvm.loop {self.module.distinct_metadata(tag)}"

    def would_mask_a_changing_load(self, loop: Stmt) -> bool:
        """Note [Masked loads]
        LLVM 22 folds a select into the masked load that feeds it, and so moves that load past any store between the
        two (llvm-project issue 215453). Its own vectoriser must not make such a load, and ours hides it in a `freeze`.
        """
        if ops.IF not in loop.body.ops:
            return False
        aliases = self.program.aliases
        loaded = aliases.roots_of(stmt.args[0] for stmt in loop.walk() if stmt.op is ops.LOAD)
        return not loaded.isdisjoint(aliases.effects(loop).writes)

    def before_loop(self, loop: Stmt) -> object:
        """A target's own work ahead of a loop. What it returns is given to `after_iteration`."""

    def after_iteration(self, loop: Stmt, state: object) -> None:
        pass
