"""Loop rolling: which loops over long lists, tuples and dicts are traced once, over tables, instead of unrolled.

Unrolling can compile more programs, so it is what every failure falls back to: first for the loop in which it happened,
then for the loops that build lists, and at last for all.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from enzpy.compiler.ir.builder import Scope
from enzpy.compiler.ir.nodes import Value


@dataclass
class RollingHints:
    """What earlier attempts have shown."""

    makes_tables: bool = True
    unrolled: set[Hashable] = field(default_factory=set)  # the sites of loops


@dataclass
class Rolling:
    """What the present attempt has done."""

    tables: dict[tuple[Scope, tuple[Value, ...]], Value] = field(default_factory=dict)  # by their scopes and entries
    loaded: dict[tuple[Value, Value], Value] = field(default_factory=dict)  # by the table and the index
    sites: dict[Value, Hashable] = field(default_factory=dict)  # of the rolled loops, by their counters
    open: list[Value] = field(default_factory=list)  # the counters of those around the present code
    builders: set[Hashable] = field(default_factory=set)  # the sites of those that add to a list

    @property
    def is_used(self) -> bool:
        return bool(self.tables or self.sites)

    def retreat(self, hints: RollingHints) -> bool:
        """After a failure: have the next attempt roll less. False if it cannot."""
        if not hints.makes_tables or not self.is_used:
            return False
        if self.builders <= hints.unrolled:
            hints.makes_tables = False
        hints.unrolled |= self.builders
        return True
