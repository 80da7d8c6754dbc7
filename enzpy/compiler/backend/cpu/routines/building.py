"""Turns a routine into a module of LLVM."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from enzpy.compiler.backend.cpu.lowering import CpuLowering, CpuProgram
from enzpy.compiler.backend.cpu.routines import decompositions, products, systems
from enzpy.compiler.backend.cpu.routines.calls import NO_MEMORY, PREFIX
from enzpy.compiler.backend.cpu.routines.fortran import Fortran, FortranCall
from enzpy.compiler.backend.cpu.routines.tiles import define_tiled, typed
from enzpy.compiler.backend.text import Module, llvm_type
from enzpy.compiler.ir import ops, routines
from enzpy.compiler.ir.attributes import Failure, MatrixFunction, Options
from enzpy.compiler.ir.matrices import Matrix, spelled
from enzpy.compiler.ir.nodes import ZERO, Block, Function, Stmt, Value
from enzpy.compiler.ir.types import BOOL, F32, F64, I32, INT, MAX_EXTENT, Type, pointer
from enzpy.compiler.optimise.scalar.dead_code import drop_dead_code
from enzpy.errors import Span

# Each takes its builder, its matrices and then its flags, and returns its status if it can fail.
_CODE: dict[MatrixFunction, Callable[..., Value | None]] = {
    routines.LU: systems.lu,
    routines.PLU: systems.lu,
    routines.SOLVE: systems.solve,
    routines.SUBSTITUTE: systems.substitute,
    routines.DET: systems.det,
    routines.COFACTORS: systems.cofactors,
    routines.SLOGDET: systems.slogdet,
    routines.CHOLESKY: systems.cholesky,
    routines.EIGH: decompositions.eigh,
    routines.EIGHR: decompositions.eighr,
    routines.EIGVALSH: decompositions.eigvalsh,
    routines.SVD: decompositions.svd,
    routines.SVDVALS: decompositions.svdvals,
    routines.QR: decompositions.qr,
    routines.PINV: decompositions.pinv,
    MatrixFunction("matmul", ("c",), ("x", "y")): products.matmul,  # its symbol also names a precision
}


def routine_module(name: str, integer_bits: int) -> str:
    """The module that defines a routine. It calls `dgemm` as `enzpy_fortran_dgemm`, and so on."""
    function = _build(name, I32 if integer_bits == 32 else INT)
    program, module = CpuProgram(function), Module()
    _RoutineLowering(program, module).define(function)
    module.parts.append(program.math.definitions())
    module.declarations |= program.math.declarations()
    return str(module)


def _build(name: str, integer: Type) -> Function:
    short, _, precision = name.partition("_")
    function = next(function for function in _CODE if function.name == short)
    operands, element = (*function.outputs, *function.inputs), F32 if precision == F32.name else F64
    matrices = [_parameter(operand, INT if operand == "swaps" else element) for operand in operands]
    flags = [Value(BOOL) for _ in range(4 if precision else len(Options._fields))]
    b = Fortran(integer)
    status = _CODE[function](b, *matrices, *flags) or ZERO
    return drop_dead_code(Function(PREFIX + name, Block([*spelled(matrices), *flags], b.root.stmts, [status])))


def _parameter(name: str, element: Type) -> Matrix:
    rows, columns = (Value(INT, f"{name}_{part}", 0, MAX_EXTENT) for part in ("rows", "columns"))
    return Matrix(Value(pointer(element), name), rows, columns, Value(INT), Value(INT))


class _RoutineLowering(CpuLowering):
    def define(self, function: Function) -> None:
        params = ", ".join(["ptr noalias %frame", *self.parameters(function.body.params)])
        (status,) = self.block(function.body)
        self.code.do(f"ret i64 {status}")
        self.code.define(f"i64 @{function.name}({params}) {self.program.attributes}")

    def block(self, block: Block) -> list[str]:
        """Gives back what it allocates, unless it is allocating for the block around it."""
        lists = self.program.lifetimes.lists
        kept = self.program.aliases.roots_of(block.results)
        if kept or not any(stmt.result in lists for stmt in _allocations(block)):
            return super().block(block)
        mark = self.code.call("ptr", "enzpy_mark", ("ptr", "%frame"), ("i32", "0"))
        results = super().block(block)
        self.release({0: mark}, block)
        return results

    def in_pieces(self, stmts: Sequence[Stmt], results: Sequence[Value]) -> None:
        self.statements(stmts)

    def require(self, condition: str, failure: Failure, details: Sequence[Value], span: Span | None) -> None:
        onward = self.code.unless(condition)
        self.code.do(f"ret i64 {NO_MEMORY}")
        self.code.begin(onward)

    def before_loop(self, loop: Stmt) -> object:
        return None

    def after_iteration(self, loop: Stmt, state: object) -> None:
        pass

    def lower_fortran(self, stmt: Stmt) -> None:
        args = [("ptr", self[arg] if arg.type.is_pointer else self.by_reference(arg)) for arg in stmt.args]
        lengths = [("i64", "1")] * stmt.attr(FortranCall).letters
        self.code.call("void", f"enzpy_fortran_{stmt.attr(FortranCall).name}", *args, *lengths, attributes="nounwind")

    def lower_tiled(self, stmt: Stmt) -> None:
        symbol = define_tiled(self.module, stmt.args[0].type.pointee, self.program.attributes)
        self.code.do(f"call void {symbol}(ptr %frame, {typed([self[arg] for arg in stmt.args])})")

    def by_reference(self, number: Value) -> str:
        slot = self.code.slot(llvm_type(number.type))
        self.write(slot, number.type, self[number])
        return slot


def _allocations(block: Block) -> list[Stmt]:
    """Those of the block itself, and those that its branches hand to it."""
    found = [stmt for stmt in block.stmts if stmt.op is ops.ALLOC]
    for stmt in block.stmts:
        if stmt.op is ops.IF and any(result.type.is_pointer for result in stmt.results):
            found += (nested for arm in stmt.blocks for nested in _allocations(arm))
    return found
