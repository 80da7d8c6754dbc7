"""Turn bytecode into steps. What differs between versions of Python ends here."""

import dis
import itertools
import sys
import types
from collections.abc import Hashable, Iterator
from enum import Enum, auto
from typing import Any

from .steps import Constant, Step, Unsupported, Variable, reachable

_JUMPS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_EXITS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_BOOKKEEPING = {
    *_JUMPS,
    *("COPY_FREE_VARS", "END_FOR", "EXTENDED_ARG", "LOAD_FAST_AND_CLEAR", "MAKE_CELL", "NOP", "NOT_TAKEN"),
    *("POP_ITER", "PRECALL", "PUSH_NULL", "RESUME", "RETURN_GENERATOR"),
}
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_COMPARISONS = {"IS_OP": ("is", "is not"), "CONTAINS_OP": ("in", "not in")}
_INTRINSICS = {"INTRINSIC_LIST_TO_TUPLE": "LIST_TO_TUPLE", "INTRINSIC_UNARY_POSITIVE": "UNARY_POSITIVE"}
_CONVERSIONS = (None, "s", "r", "a")
_COERCES_TO_BOOL = 16 if sys.version_info >= (3, 13) else 0

_Operation = tuple[str, object]


class _Slot(Enum):
    """What a stack slot holds. Steps deal only with values: the other kinds are CPython's own business."""

    VALUE = auto()
    CALL = auto()  # The NULL or the method that a call will consume.
    SPARE = auto()  # Only ever popped or restored: a loop's iterator, a shadowed variable, the `b` of `a < b < c`.
    EXIT = auto()  # What a `with` calls as it is left.


_Stack = tuple[_Slot, ...]


def decode(code: types.CodeType) -> Step:
    """Return the first step of `code`."""
    instructions = list(dis.get_instructions(code))
    # Handlers are not reached by any jump, so they would be lost without a trace.
    for first, second in itertools.pairwise(instructions):
        if first.opname == "PUSH_EXC_INFO" and second.opname != "WITH_EXCEPT_START":
            raise Unsupported("has a `try` statement")
    return _without_nops(_Decoder(code, instructions).run())


class _Decoder:
    def __init__(self, code: types.CodeType, instructions: list[dis.Instruction]) -> None:
        self._code = code
        self._instructions = instructions
        self._index_at = {instruction.offset: index for index, instruction in enumerate(instructions)}
        # The second of a fused pair of instructions keeps its line, but not its columns.
        self._fused = {
            (each.argval[1], each.positions.lineno) for each in instructions if each.opname in _PAIRS and each.positions
        }
        self._entries: dict[int, Step] = {}
        self._pending: list[tuple[int, _Stack]] = []

    def run(self) -> Step:
        entry = self._entry(0, ())
        while self._pending:
            self._translate(*self._pending.pop())
        return entry

    def _entry(self, index: int, stack: _Stack) -> Step:
        if index not in self._entries:
            self._entries[index] = Step("NOP")
            self._pending.append((index, stack))
        return self._entries[index]

    def _translate(self, index: int, stack: _Stack) -> None:
        instruction = self._instructions[index]
        name, last = instruction.opname, self._entries[index]

        def step(op: str, arg: object, *successors: Step) -> Step:
            return Step(op, arg, list(successors), instruction.offset, self._place(index, op, arg), len(stack))

        def onward(*, jump: bool = False) -> Step:
            target = self._index_at[instruction.argval] if jump else index + 1
            return self._entry(target, _stack_after(instruction, stack, jump))

        if name in _JUMPS:
            last.successors = [onward(jump=True)]
        elif name == "FOR_ITER":
            last.successors = [step(name, None, onward(), onward(jump=True))]
        elif "JUMP" in name:
            taken, fallen = onward(jump=True), onward()
            if name.endswith("_OR_POP"):
                fallen = step("POP_TOP", None, fallen)
            jumps_if_false = "FALSE" in name or "NOT_NONE" in name
            branch = step("BRANCH", None, *((fallen, taken) if jumps_if_false else (taken, fallen)))
            if name.endswith("_OR_POP"):
                branch = step("COPY", 1, branch)
            elif name.endswith("_NONE"):
                branch = step("LOAD_CONST", Constant(None), step("COMPARE", "is", branch))
            last.successors = [branch]
        elif name == "BEFORE_WITH" or self._is_run(index, "COPY", "LOAD_SPECIAL"):
            length, exits = (1, 1) if name == "BEFORE_WITH" else (6, 2)
            inside = self._entry(index + length, (*stack[:-1], *[_Slot.EXIT] * exits, _Slot.VALUE))
            last.successors = [step("ENTER", None, inside)]
        elif stack[-1:] == (_Slot.EXIT,) and (length := self._exit_length(index)):
            # Where a `with` ends is dropped: the front end takes only managers that do nothing as they are left.
            last.successors = [self._entry(index + length, stack[: -2 if sys.version_info >= (3, 14) else -1])]
        elif name == "GET_YIELD_FROM_ITER":
            send = next(each for each in self._instructions[index:] if each.opname == "SEND")
            done = self._index_at[send.argval]
            last.successors = [step("YIELD_FROM", None, self._entry(done + self._is_run(done, "END_SEND"), stack))]
        elif self._is_run(index, "SWAP", "COPY") and self._starts_link(index):
            link = step("COMPARE_LINK", _comparison(self._instructions[index + 2]))
            link.successors = [self._entry(index + 3, (*stack[:-2], _Slot.SPARE, _Slot.VALUE))]
            last.successors = [link]
        elif self._is_run(index, "COPY", "LOAD_COMMON_CONSTANT", "IS_OP"):
            # 3.14 inlines `any`, `all` and `tuple` of a generator behind this guard, which jumps to the plain call.
            guard = next(each for each in self._instructions[index:] if "JUMP" in each.opname)
            last.successors = [self._entry(self._index_at[guard.argval], stack)]
        elif name == "RETURN_GENERATOR":
            last.successors = [self._entry(index + 2, stack)]  # Past the pop of the first value sent in.
        else:
            for op, arg in self._operations(index, stack):
                last.successors = [step(op, arg)]
                last = last.next
            if name not in _EXITS:
                last.successors = [onward()]

    def _is_run(self, index: int, *names: str) -> bool:
        return tuple(each.opname for each in self._instructions[index : index + len(names)]) == names

    def _starts_link(self, index: int) -> bool:
        copy, comparison = self._instructions[index + 1 : index + 3]
        return copy.arg == 2 and comparison.opname in ("COMPARE_OP", *_COMPARISONS)

    def _exit_length(self, index: int) -> int:
        """How many instructions call the `__exit__` that is on top of the stack; 0 if these are others."""
        run = [
            each for each in self._instructions[index : index + 12] if each.opname not in ("EXTENDED_ARG", "PRECALL")
        ]
        is_exit = [each.opname for each in run[:5]] == [*["LOAD_CONST"] * 3, "CALL", "POP_TOP"]
        return self._index_at[run[4].offset] + 1 - index if is_exit else 0

    def _place(self, index: int, op: str, arg: Any) -> Hashable:
        # A jump's own position may be its statement's, or differ between copies; that of its test does not.
        while "JUMP" in self._instructions[index].opname or self._instructions[index].opname == "EXTENDED_ARG":
            index -= 1
        positions = self._instructions[index].positions
        if positions is None or positions.lineno is None:
            return index
        if op in ("LOAD", "STORE") and (arg.name, positions.lineno) in self._fused:
            return (positions.lineno,)
        return positions

    def _operations(self, index: int, stack: _Stack) -> Iterator[_Operation]:
        instruction = self._instructions[index]
        name, arg, value = instruction.opname, instruction.arg or 0, instruction.argval
        match name:
            case _ if name in _BOOKKEEPING:
                pass
            case _ if name in _PAIRS:
                yield from self._access(_PAIRS[name][0], value[0], stack)
                yield from self._access(_PAIRS[name][1], value[1], stack[:-1])
            case _ if "_FAST" in name or name.endswith(("_DEREF", "_GLOBAL", "_CLOSURE")):
                yield from self._access(name, value, stack)
            case "POP_TOP" if stack[-1] is _Slot.SPARE:
                pass
            case "SWAP" if sum(slot not in (_Slot.SPARE, _Slot.EXIT) for slot in stack[-arg:]) < 2:
                pass
            case "LOAD_CONST" if isinstance(value, types.CodeType):
                yield "LOAD_CODE", value
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                yield "LOAD_CONST", Constant(value)
            case "RETURN_CONST":
                yield from (("LOAD_CONST", Constant(value)), ("RETURN_VALUE", None))
            case "LOAD_ASSERTION_ERROR" | "LOAD_COMMON_CONSTANT":
                yield "LOAD_EXCEPTION", instruction.argrepr or "AssertionError"
            case "LOAD_METHOD":
                yield "LOAD_ATTR", value
            case "LOAD_SUPER_ATTR":
                yield name, (value, bool(arg & 2))
            case "BINARY_OP":
                yield ("BINARY_SUBSCR", None) if instruction.argrepr == "[]" else (name, instruction.argrepr)
            case "COMPARE_OP" | "IS_OP" | "CONTAINS_OP":
                yield "COMPARE", _comparison(instruction)
                if arg & _COERCES_TO_BOOL:
                    yield "TO_BOOL", None
            case "CALL_INTRINSIC_1":
                yield _INTRINSICS.get(instruction.argrepr, instruction.argrepr), None
            case "KW_NAMES":
                yield "LOAD_CONST", Constant(self._code.co_consts[arg])
            case "CALL" if self._names_keywords(index):
                yield "CALL_KW", arg
            case "CALL":  # With neither a NULL nor a method, the slot for `self` holds one more argument.
                yield name, arg + (_Slot.CALL not in stack[-arg - 2 :][:2])
            case "CALL_FUNCTION_EX":
                yield name, stack[-1] is not _Slot.CALL if instruction.arg is None else bool(arg)
            case "FORMAT_VALUE":
                yield "FORMAT", (_CONVERSIONS[arg & 3], bool(arg & 4))
            case "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
                yield "FORMAT", (None, name == "FORMAT_WITH_SPEC")
            case "CONVERT_VALUE":
                yield name, _CONVERSIONS[arg]
            case "MAKE_FUNCTION":
                yield name, arg | self._attribute_flags(index + 1)
            case "SET_FUNCTION_ATTRIBUTE":
                pass
            case "YIELD_VALUE":
                yield name, None
            case _:
                yield name, value

    def _access(self, opname: str, name: str, stack: _Stack) -> Iterator[_Operation]:
        action = opname.partition("_")[0]
        if action == "STORE" and stack[-1] is _Slot.SPARE:
            return
        if opname.endswith("_GLOBAL"):
            yield action, Variable(name, "global")
        else:
            yield action, Variable(name, "free" if name in self._code.co_freevars else "local")

    def _names_keywords(self, call: int) -> bool:
        earlier = (self._instructions[index].opname for index in reversed(range(call)))
        return next(name for name in earlier if name not in ("PRECALL", "EXTENDED_ARG")) == "KW_NAMES"

    def _attribute_flags(self, index: int) -> int:
        instruction = self._instructions[index]
        if instruction.opname != "SET_FUNCTION_ATTRIBUTE":
            return 0
        return (instruction.arg or 0) | self._attribute_flags(index + 1)


def _comparison(instruction: dis.Instruction) -> str:
    if instruction.opname in _COMPARISONS:
        return _COMPARISONS[instruction.opname][instruction.argval]
    return str(instruction.argval)


def _stack_after(instruction: dis.Instruction, stack: _Stack, jump: bool) -> _Stack:
    name, arg = instruction.opname, instruction.arg or 0
    effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)
    if sys.version_info < (3, 12) and name in ("PRECALL", "CALL"):
        effect = 0 if name == "PRECALL" else -arg - 1  # `dis` shares the effect out between the two.
    slots = [*stack, *[_Slot.VALUE] * effect][: len(stack) + effect]
    loads_method = name in ("LOAD_ATTR", "LOAD_METHOD") and effect == 1
    if name == "SWAP":
        slots[-1], slots[-arg] = slots[-arg], slots[-1]
    elif name == "FOR_ITER" and effect > 0:
        slots[-2] = _Slot.SPARE
    elif name == "LOAD_FAST_AND_CLEAR":
        slots[-1] = _Slot.SPARE
    elif name == "PUSH_NULL" or (name == "LOAD_GLOBAL" and arg & 1 and sys.version_info >= (3, 13)):
        slots[-1] = _Slot.CALL
    elif loads_method or (name in ("LOAD_GLOBAL", "LOAD_SUPER_ATTR") and arg & 1):
        slots[-2] = _Slot.CALL
    elif name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX", "COMPARE_OP", *_COMPARISONS, "STORE_FAST_LOAD_FAST"):
        slots[-1] = _Slot.VALUE  # Whatever the slot held before.
    return tuple(slots)


def _without_nops(entry: Step) -> Step:
    def first_real(step: Step) -> Step:
        passed = set()
        while step.op == "NOP":
            if step in passed:
                return Step("LOOP_FOREVER")
            passed.add(step)
            step = step.next
        return step

    for step in reachable(entry):
        if step.op != "NOP":
            step.successors = [first_real(each) for each in step.successors]
    return first_real(entry)
