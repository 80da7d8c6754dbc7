"""Labels that say which object an object is, after it has passed a branch, a loop or a list as a copy.

They are added only to a program that returns such objects, so that Python gets one object for each label.
"""

from __future__ import annotations

from enzpy.compiler.frontend.values.objects import Container, Entity, Record
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir.labels import instance_label, open_loops
from enzpy.compiler.ir.nodes import ZERO, Value, const
from enzpy.compiler.ir.types import INT


def is_mutable(x: Entity) -> bool:
    return isinstance(x, Container) or (isinstance(x, Record) and not x.frozen)


def is_labelled(t: Tracer, x: Entity) -> bool:
    return x.label is not None or x in t.sites


def label_of(t: Tracer, x: Entity) -> Value:
    """It is 0 for one that was made in a recursion, whose calls have no counter to tell them apart."""
    if x.label is not None:
        label: Value = x.label.value.ir
        return label
    site = t.sites.setdefault(x, len(t.sites) + 1)
    if x.born < 0:
        return const(INT, site)
    if any(call is not None and call.recursion is not None and call.began <= x.born for call in t.activations):
        return ZERO
    return instance_label(t.b, site, [loop for loop in open_loops(t.b) if t.loop_starts.get(loop, 0) <= x.born])
