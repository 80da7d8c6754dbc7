"""Says, for the log, why a job has had to be compiled."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from enzpy.compiler.job import classification, manifest
from enzpy.compiler.job.description import Arguments, Interface, Job
from enzpy.runtime.program import Program


def reason(job: Job, arguments: Arguments, name: str, programs: Mapping[Job, Sequence[Program]]) -> str:
    """Why none of the earlier programs would do. Those of each job are newest first."""
    for program in programs.get(job, ()):
        return _change(program.interface, arguments) or "two objects that were distinct are now the same"
    relatives = [(_differences(job, other), other) for other in [*programs][::-1] if other.function == job.function]
    if not relatives:
        return (
            "its code is new"
            if any(p[0].interface.name == name != "<lambda>" for p in programs.values())
            else "its first use"
        )
    fields, earlier = min(relatives, key=lambda pair: len(pair[0]))
    if fields == ["types"] and len(job.types) == len(earlier.types):
        return _change(programs[earlier][0].interface, arguments) or "its arguments have other types"
    return "; ".join(
        _field_change(field, job, earlier) for field in fields if field != "activities" or "mode" not in fields
    )


def _differences(job: Job, other: Job) -> list[str]:
    return [field.name for field in dataclasses.fields(job) if getattr(job, field.name) != getattr(other, field.name)]


def _field_change(field: str, job: Job, earlier: Job) -> str:
    if field == "types":
        return "it is under another transform" if job.types[0] != earlier.types[0] else "its arguments are others"
    if field in ("overlap", "joined"):
        shared = job.overlap != "none" or job.joined
        return "its arrays share memory" if shared else "its arrays no longer share memory"
    before, now = (
        getattr(each, field)[1:] if field == "activities" else getattr(each, field) for each in (earlier, job)
    )
    return f"the {field.replace('_', ' ')} changed from {before} to {now}"


def _change(interface: Interface, arguments: Arguments) -> str | None:
    found = manifest.matching(interface.steps, *arguments)
    if len(found) == len(interface.steps):
        return None
    (access, parent, key, kind), label = interface.steps[len(found)], interface.labels[len(found)]
    if access == "rules" or label.startswith("the rules of "):
        return f"{label.partition('[')[0]} have changed"
    if access == "root":
        x = arguments.values[key[0]] if key[1] < 0 else arguments.shadows[key[0]][key[1]]
    else:
        x = manifest.follow(access, found[parent] if parent >= 0 else None, key)
    now = (kind[0] == "constant" and classification.constant_kind(x)) or classification.describe(x)
    before, after = _in_words(kind, interface), _in_words(now, interface)
    return f"`{label}` has changed" if before == after else f"`{label}` was {before} and is now {after}"


def _in_words(kind: classification.Kind, interface: Interface) -> str:
    details: list[Any] = list(kind[1:])
    match kind[0]:
        case "constant":
            return repr(float.fromhex(details[1])) if details[0] in ("float", "float64") else str(details[1])
        case "array":
            layout = "contiguous" if details[2] == "C" else "strided"
            return f"a {layout} {details[1]}-d array of {details[0]}" + (" on the GPU" if details[3] == "cuda" else "")
        case "tuple" | "list":
            return f"a {kind[0]} of {details[0]}"
        case "dict":
            return f"a dict with the keys {details}"
        case "scalar" | "object" | "opaque":
            return f"of type {details[0]}"
        case "known":
            return f"`{details[0]}`"
        case "same":
            return f"the same object as `{interface.labels[details[0]]}`"
        case "transformed":
            return f"under `{details[0]}`" + ("" if details[0] == "operation" else f" with argnums={details[1]}")
        case "missing":
            return "undefined"
    return f"{'an' if kind[0][0] in 'aeiou' else 'a'} {kind[0]}"
