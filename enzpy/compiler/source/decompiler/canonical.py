"""One graph for a function, whichever jumps CPython threaded and whichever blocks it copied.

Those choices depend on line numbers and on the version, and they change nothing but how often a value's truth is asked.
"""

import types
from collections.abc import Hashable

from .decoding import decode
from .steps import Step, reachable

_POSITIVE = {"is not": "is", "not in": "in"}


def canonical_steps(code: types.CodeType) -> Step:
    entry = decode(code)
    changed = True
    while changed:
        changed = False
        for step in reachable(entry):
            changed |= _drop_unused_constant(step) or _fold_into_branch(step) or _thread(step)
    for step in reachable(entry):
        _mark_kept_value(step)
    return _merge_copies(entry)


def _drop_unused_constant(step: Step) -> bool:
    if step.op != "LOAD_CONST" or step.next.op != "POP_TOP" or step.next.next is step:
        return False
    step.become_copy_of(step.next.next)
    return True


def _fold_into_branch(step: Step) -> bool:
    """Let a branch absorb the coercion or negation of its test."""
    if step.op == "TO_BOOL" and step.next.op in ("BRANCH", "UNARY_NOT", "TO_BOOL"):
        step.become_copy_of(step.next)
    elif step.op == "UNARY_NOT" and step.next.op == "BRANCH":
        step.become("BRANCH", None, step.next.successors[::-1])
    elif step.op == "COMPARE" and step.arg in _POSITIVE and step.next.op == "BRANCH":
        inverse = Step("BRANCH", None, step.next.successors[::-1], step.offset, step.place)
        step.become("COMPARE", _POSITIVE[step.arg], [inverse])
    else:
        return False
    return True


def _tests_a_copy(step: Step) -> bool:
    return step.matches("COPY", 1) and step.next.op == "BRANCH"


def _thread(step: Step) -> bool:
    """Where `and` or `or` keeps a value whose truth is known, skip the next test of it."""
    if not _tests_a_copy(step):
        return False
    arms = step.next.successors
    if all(arm.op == "POP_TOP" for arm in arms):
        step.become("BRANCH", None, [arm.next for arm in arms])
        return True
    for outcome, arm in enumerate(arms):
        if _tests_a_copy(arm):
            arms[outcome] = arm.next.successors[outcome]
            return True
        if arm.op == "BRANCH":
            arms[outcome] = Step("POP_TOP", None, [arm.successors[outcome]], step.offset, step.place)
            return True
    return False


def _mark_kept_value(step: Step) -> None:
    if _tests_a_copy(step):
        if_true, if_false = step.next.successors
        if if_false.op == "POP_TOP":
            step.become("BRANCH", True, [if_true, if_false.next])
        elif if_true.op == "POP_TOP":
            step.become("BRANCH", False, [if_true.next, if_false])


def _merge_copies(entry: Step) -> Step:
    """Merge steps that do the same from the same place onwards: the two tests of a `while`, and inlined exits."""
    steps = sorted(reachable(entry), key=lambda step: step.offset)
    leaders = _leaders({step: (step.op, step.arg, None if _returns(step) else step.place) for step in steps})
    while True:
        refined = _leaders({step: (leaders[step], *(leaders[each] for each in step.successors)) for step in steps})
        if refined == leaders:
            break
        leaders = refined
    for step in steps:
        step.successors = [leaders[each] for each in step.successors]
    return leaders[entry]


def _returns(step: Step) -> bool:
    """Copies of the implicit `return None` borrow the position of whatever comes before them."""
    return step.op == "RETURN_VALUE" or step.loads_none_to_return


def _leaders(keys: dict[Step, Hashable]) -> dict[Step, Step]:
    """Map each step to the first that has its key."""
    first: dict[Hashable, Step] = {}
    return {step: first.setdefault(key, step) for step, key in keys.items()}
