"""The control flow that completes a partial formula by sending its invalid lanes to libm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .formats import Type
from .values import Body, Partial, Real

_LIKELY = '!prof !{!"branch_weights", i32 2000, i32 1}'


@dataclass(frozen=True)
class Kernel:
    """A partial formula, and for each of its results the LLVM intrinsic that reaches libm. It returns a struct."""

    name: str
    formula: Callable[..., Partial]
    parameters: tuple[str, ...]
    fallbacks: tuple[str, ...]

    @property
    def repair_name(self) -> str:
        return f"{self.name}.libm"

    def result_type(self, type_: Type) -> str:
        return f"{{{', '.join(str(type_) for _ in self.fallbacks)}}}"

    def signature(self, type_: Type) -> str:
        return f"{self.result_type(type_)} {type_.symbol(self.name)}({type_.annotate(self.parameters)})"

    def repair_signature(self, type_: Type) -> str:
        parameters = f"{type_.annotate(self.parameters)}, i{type_.lanes} %invalid"
        return f"{self.result_type(type_)} {type_.symbol(self.repair_name)}({parameters})"

    def body(self, type_: Type) -> Body:
        """The formula comes ahead of the branch, so that inlined copies with the same operands share it."""
        body = Body(type_)
        operands = [Real(body, parameter) for parameter in self.parameters]
        partial = self.formula(*operands)
        # The vectoriser may pass poison in lanes that it will discard, and to branch on poison is undefined.
        valid = body.emit(f"freeze {type_.mask} {partial.valid.name}")
        flags = f"i{type_.lanes or 1}"
        valid_lanes = body.emit(f"bitcast {type_.mask} {valid} to {flags}")
        body.lines += [
            f"%invalid = xor {flags} {valid_lanes}, -1",
            f"%all_valid = icmp eq {flags} %invalid, 0",
            f"br i1 %all_valid, label %done, label %slow, {_LIKELY}",
            "slow:",
        ]
        if type_.lanes:
            from_libm = body.emit(f"call {self.repair_signature(type_)}")
            repaired = []
            for position, fast in enumerate(partial.results):
                slow = body.emit(f"extractvalue {self.result_type(type_)} {from_libm}, {position}")
                repaired.append(body.emit(f"select {type_.mask} {valid}, {type_.annotate([fast.name, slow])}"))
        else:
            repaired = [body.intrinsic(fallback, *operands).name for fallback in self.fallbacks]
        body.lines += ["br label %done", "done:"]
        pairs = zip(partial.results, repaired, strict=True)
        self._return(body, [body.emit(f"phi {type_} [{fast.name}, %entry], [{slow}, %slow]") for fast, slow in pairs])
        return body

    def repair_body(self, type_: Type) -> Body:
        """A loop over the set bits of %invalid, of which there is at least one. Other lanes come back as zero."""
        scalar, flags = Type(type_.format), f"i{type_.lanes}"
        body = Body(type_, declarations={f"declare {flags} @llvm.cttz.{flags}({flags}, i1)"})
        body.lines += ["br label %loop", "loop:", f"%pending = phi {flags} [%invalid, %entry], [%rest, %loop]"]
        body.lines += [
            f"%{name} = phi {type_} [zeroinitializer, %entry], [%{name}.next, %loop]" for name in self.fallbacks
        ]
        body.lines.append(f"%lane = call {flags} @llvm.cttz.{flags}({flags} %pending, i1 true)")
        lane = body.retyped(scalar)
        operands = [Real(lane, lane.emit(f"extractelement {type_} {name}, {flags} %lane")) for name in self.parameters]
        for name in self.fallbacks:
            result = lane.intrinsic(name, *operands).name
            body.lines.append(f"%{name}.next = insertelement {type_} %{name}, {scalar} {result}, {flags} %lane")
        body.lines += [
            f"%borrowed = sub {flags} %pending, 1",
            f"%rest = and {flags} %pending, %borrowed",
            f"%finished = icmp eq {flags} %rest, 0",
            "br i1 %finished, label %done, label %loop",
            "done:",
        ]
        self._return(body, [f"%{name}.next" for name in self.fallbacks])
        return body

    def _return(self, body: Body, results: Sequence[str]) -> None:
        struct_type, struct = self.result_type(body.type), "poison"
        for position, result in enumerate(results):
            struct = body.emit(f"insertvalue {struct_type} {struct}, {body.type} {result}, {position}")
        body.lines.append(f"ret {struct_type} {struct}")
