"""Turns the formulas into LLVM functions, defining each for a type when it is first called.

Note [Vectorising a slow path]
A formula that holds everywhere is inlined, and LLVM vectorises it like any arithmetic. A partial one must branch to
libm, and that branch would stop the loop vectoriser. So its scalar function stays out of line, and the call names
vector variants for the vectoriser to substitute. These run the formula on all lanes and then, rarely, repair the
invalid ones. As the scalar function is pure, sin(x) and cos(x) merge into one call of it.

The variants have no caller until the vectoriser has run, so `@llvm.compiler.used` keeps them alive. It lists the
scalar function too, or LLVM would drop an unused result from its signature and the variants would no longer match.
"""

from collections.abc import Sequence

from .exponential import exp, expm1, tanh
from .formats import Type
from .kernels import Kernel
from .logarithm import log, log1p
from .power import power
from .trigonometric import sincos
from .values import Body, Real

_PURE = "nounwind willreturn nosync memory(none)"
_TOTAL = {"exp": exp, "expm1": expm1, "log": log, "log1p": log1p, "tanh": tanh}
_KERNELS = (Kernel("sincos", sincos, ("%x",), ("sin", "cos")), Kernel("power", power, ("%x", "%y"), ("pow",)))
_PARTIAL = {name: kernel for kernel in _KERNELS for name in kernel.fallbacks}


class MathLibrary:
    """The elementary functions that one LLVM module uses.

    The largest errors measured, in ulp, over at least 7 million arguments for each function and format:

                exp   expm1  log   log1p  sin   cos   tanh  pow
        double  1.04  1.38   1.44  1.44   1.49  1.47  1.59  1.30
        float   1.05  1.22   1.51  1.51   1.50  1.53  1.58  0.57

    Special values are those of C, apart from the sign and payload of a NaN. Neither errno nor the floating-point
    exception flags mean anything afterwards. The module must not define `@llvm.compiler.used` itself.
    """

    def __init__(self, *, has_fma: bool, vector_bits: int) -> None:
        if vector_bits not in (128, 256, 512):
            raise ValueError(f"vector_bits must be 128, 256 or 512, not {vector_bits}")
        self._has_fma = has_fma
        self._vector_bits = vector_bits
        self._definitions: dict[str, str] = {}
        self._declarations: set[str] = set()
        self._pinned: set[str] = set()

    def provides(self, name: str) -> bool:
        """Whether `call` accepts the name. Without hardware FMA the formulas are slower than libm."""
        return self._has_fma and (name in _TOTAL or name in _PARTIAL)

    def call(self, name: str, type_: str, args: Sequence[str]) -> str:
        """The right-hand side of an instruction that applies a function to operands which all have the given type."""
        if not self.provides(name):
            raise ValueError(f"the math library does not provide `{name}` for this CPU")
        parsed = Type.parse(type_)
        parameters = ("%x",) if name in _TOTAL else _PARTIAL[name].parameters
        if len(args) != len(parameters):
            raise ValueError(f"`{name}` takes {len(parameters)} operand(s), not {len(args)}")
        symbol = parsed.symbol(name)
        if symbol not in self._definitions:
            body = Body(parsed)
            result = _TOTAL[name](Real(body, "%x")).name if name in _TOTAL else self._call_kernel(name, body)
            body.lines.append(f"ret {parsed} {result}")
            self._define(symbol, f"{parsed} {symbol}({parsed.annotate(parameters)}) alwaysinline", body)
        return f"call {parsed} {symbol}({parsed.annotate(args)})"

    def definitions(self) -> str:
        """Module-level text for everything called so far."""
        texts = list(self._definitions.values())
        if self._pinned:
            symbols = ", ".join(f"ptr {symbol}" for symbol in sorted(self._pinned))
            array = f"[{len(self._pinned)} x ptr] [{symbols}]"
            texts.append(f'@llvm.compiler.used = appending global {array}, section "llvm.metadata"\n')
        return "\n".join(texts)

    def declarations(self) -> set[str]:
        """The `declare` lines that the definitions need."""
        return set(self._declarations)

    def _call_kernel(self, name: str, body: Body) -> str:
        kernel, type_ = _PARTIAL[name], body.type
        self._define_kernel(kernel, type_)
        attributes = "" if type_.lanes else self._offer_variants(kernel, type_)
        results = body.emit(f"call {kernel.signature(type_)}{attributes}")
        return body.emit(f"extractvalue {kernel.result_type(type_)} {results}, {kernel.fallbacks.index(name)}")

    def _offer_variants(self, kernel: Kernel, scalar: Type) -> str:
        """The attribute of a scalar call that lets it vectorise. See Note [Vectorising a slow path]."""
        symbol = scalar.symbol(kernel.name)
        self._pinned.add(symbol)
        mappings = []
        # A loop has as many lanes as its widest type allows, so floats need a variant for loops with doubles in them.
        for widest_bits in sorted({scalar.format.bits, 64}):
            vector = Type(scalar.format, self._vector_bits // widest_bits)
            self._define_kernel(kernel, vector)
            variant = vector.symbol(kernel.name)
            self._pinned.add(variant)
            mappings.append(f"_ZGV_LLVM_N{vector.lanes}{'v' * len(kernel.parameters)}_{symbol[1:]}({variant[1:]})")
        return f' "vector-function-abi-variant"="{",".join(mappings)}"'

    def _define_kernel(self, kernel: Kernel, type_: Type) -> None:
        symbol = type_.symbol(kernel.name)
        if symbol in self._definitions:
            return
        inlining = "alwaysinline" if type_.lanes else "noinline"
        self._define(symbol, f"{kernel.signature(type_)} {inlining}", kernel.body(type_))
        if type_.lanes:
            header = f"{kernel.repair_signature(type_)} noinline cold optsize"
            self._define(type_.symbol(kernel.repair_name), header, kernel.repair_body(type_))

    def _define(self, symbol: str, header: str, body: Body) -> None:
        widths = f'"prefer-vector-width"="{self._vector_bits}" "min-legal-vector-width"="{self._vector_bits}"'
        lines = "".join(f"{line}\n" if line.endswith(":") else f"  {line}\n" for line in body.lines)
        self._definitions[symbol] = f"define internal {header} {_PURE} {widths} {{\nentry:\n{lines}}}\n"
        self._declarations |= body.declarations
