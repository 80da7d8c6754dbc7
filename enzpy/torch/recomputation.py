"""`torch.utils.checkpoint` makes a call again in the backward pass, and does not say which one it repeats.

So its externals are called again and its state has moved on. The result must be one that an earlier call gave.
"""

from __future__ import annotations

import hashlib
import traceback
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch

from enzpy.bridge.operations import Operation

_MOST_DIGESTS = 2**18
_DIGESTS: OrderedDict[bytes, None] = OrderedDict()
_RECOMPUTING = ("torch.utils.checkpoint", "enzpy.torch.graphs")


def require_repeatable(operation: Operation, results: Sequence[Any]) -> None:
    """After each call of a function that calls Python or may keep state."""
    digest = hashlib.blake2b(digest_size=8)
    for x in results:
        digest.update(x.tobytes())
    if (key := digest.digest()) not in _DIGESTS and _is_recomputing():
        raise RuntimeError(
            f"`torch.utils.checkpoint` ran `{operation}` again, and an external or its state answered differently; "
            "call this function of `enzpy.torch` outside the checkpoint, or pass it the draws or the state as a tensor"
        )
    _DIGESTS.pop(key, None)
    _DIGESTS[key] = None
    if len(_DIGESTS) > _MOST_DIGESTS:
        _DIGESTS.popitem(last=False)


def _is_recomputing() -> bool:
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return bool(torch._C._current_graph_task_id() >= 0) and any(module in _RECOMPUTING for module in modules)
