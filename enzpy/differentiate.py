"""`autodiff`: Enzyme's way to differentiate a call."""

from __future__ import annotations

from typing import Any

from enzpy.activities import Annotation
from enzpy.modes import Mode
from enzpy.runtime.calls import code_of, parse, require_mode, result_activity
from enzpy.runtime.dispatch import SHARED_SITES, Form, site_for
from enzpy.runtime.shortcuts import MISS


def autodiff(mode: Mode, f: Any, /, *args: Any) -> Any:
    """Call `f` and differentiate it: `autodiff(mode, f, [return_activity], *annotated_arguments)`.

    `Reverse` returns `(derivatives,)`, with an entry for each argument that is None unless it is `Active`, and adds
    the gradients of `Duplicated` arguments into their shadows. `Forward` returns `(tangent,)`. The `WithPrimal` modes
    add the result of `f` at the end.
    """
    try:
        site = SHARED_SITES[id(f.__code__)]
    except (AttributeError, KeyError):
        site = site_for(id(code_of(f) or f))
    for shortcut in site.shortcuts:
        result = shortcut(mode, f, args)
        if result is not MISS:
            return result
    if require_mode(mode).split:
        raise TypeError(f"`{mode}` has two passes, which `autodiff_thunk` returns; `autodiff` takes `Reverse`")
    declared = bool(args) and isinstance(args[0], type) and issubclass(args[0], Annotation)
    call = parse(mode, (f, *args[declared:]), result_activity(args[0]) if declared else None)
    return site.run(call, Form(mode, (f, *args), int(declared)))
