"""What is to be compiled, and what comes of it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from enzpy.compiler.job.classification import Kind
from enzpy.compiler.job.manifest import Step
from enzpy.compiler.job.target import Target
from enzpy.modes import Mode

ENTRIES = ("enzpy_entry", "enzpy_resume")  # the symbols that compiled code exports; the second in split mode only
NATIVE_ENTRY = (
    "enzpy_native"  # `i32 (frame, slots)`: it takes the parameters in slots of eight bytes, and gives a status
)


@dataclass(frozen=True)
class Job:
    """The cache's key, and the input of the driver and of every view of the code.

    Position 0 of `types` and `activities` is the function itself. What lies deeper in the arguments, and what the
    function reads from globals and closures, is found while compiling and recorded in the manifest.
    """

    function: str  # a digest of its code
    types: tuple[Kind, ...]
    activities: tuple[str, ...]  # the name of each annotation
    mode: Mode | None = None  # None: the function alone
    return_activity: str | None = None
    keywords: tuple[str, ...] = ()  # the names of the last arguments
    # Which arrays may share memory although one of them is written: "none", those that are "identical", or "any".
    overlap: str = "none"
    optimise: bool = True
    native_entry: bool = False  # whether it is to be called without Python too
    # The labels of arrays that overlap within an argument that is copied, although one of the copies is written.
    joined: tuple[tuple[str, str], ...] = ()
    target: Target = field(default_factory=Target.host)  # the driver adds the GPU if it finds an array there

    @property
    def key(self) -> str:
        return hashlib.blake2b(repr(self).encode(), digest_size=16).hexdigest()


class Arguments(NamedTuple):
    """The live objects that a job is about: the function, its arguments, and the shadows of each."""

    values: tuple[Any, ...]
    shadows: tuple[tuple[Any, ...], ...]


class Parameter(NamedTuple):
    """One argument of the native entry."""

    step: int  # where in the manifest its value comes from
    dtype: str  # NumPy's name for its type, or for that of its elements
    ndim: int | None = None  # None for a scalar
    contiguous: bool = True
    shadow_of: int | None = None  # the parameter whose shape and strides it shares
    written: bool = False
    mirrored: bool = False  # the code makes arrays with its strides, so its elements must be distinct and near
    # Arrays of one `argument` that the code copies may overlap if they are of one `family`, or neither copy is written.
    argument: int = -1
    family: int = -1
    copy_written: bool = False
    used: bool = True  # its value or its elements, and not just its shape
    carries_state: bool = False  # it may: see `analysis/carried_state.py`. Known only for another framework.


class Outcome(NamedTuple):
    """How to turn what a native entry returns into Python's result. `frontend/boundary/export.py` has the recipes."""

    result: Any
    updates: list[Any]  # (step, access, key, recipe) for each attribute or container that the call changed
    arrays: Sequence[Any] = ()  # those that are not simply new and in C order: see `runtime/results.py`


class DeviceCode(NamedTuple):
    """The part of a program that runs on the GPU."""

    ptx: str
    misaligned: str  # LLVM that promises no alignment, and is compiled only if a call needs it
    kernels: list[Any]  # each a `kernel_abi.Kernel`
    failures: list[Any]  # the requests that kernels make to raise an exception


@dataclass
class Interface:
    """All that the runtime must know to call compiled code. It is stored as JSON beside the machine code."""

    name: str
    steps: list[Step]
    labels: list[str]  # what to call each step in a message
    parameters: list[Parameter]
    outcomes: list[Outcome]  # one for each entry: split mode has two
    late_seeds: list[Any] = field(default_factory=list)  # in split mode: a member of the caller's seed batch, or [step]
    requests: list[Any] = field(default_factory=list)  # what each call into Python is for, failures included
    untaped: list[int] = field(default_factory=list)  # the steps of the arrays that the second pass reads in place
    returns_nothing: bool = False
    differentiates: bool = False
    device: DeviceCode | None = None

    @property
    def uses_device(self) -> bool:
        return any(map(is_on_device, self.steps))

    @staticmethod
    def from_json(data: dict[str, Any]) -> Interface:
        interface = Interface(**data)
        interface.steps = [Step(*_tuples(step)) for step in interface.steps]
        interface.parameters = [Parameter(*parameter) for parameter in interface.parameters]
        interface.outcomes = [Outcome(*outcome) for outcome in interface.outcomes]
        interface.device = interface.device and DeviceCode(*interface.device)
        return interface


def is_on_device(step: Step) -> bool:
    return step.kind[0] == "array" and "cuda" in step.kind


def _tuples(data: Any) -> Any:
    return tuple(map(_tuples, data)) if isinstance(data, list) else data
