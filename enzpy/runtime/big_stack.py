"""Lends a large stack to a thread whose own is too small for Python's parser, the compiler and LLVM."""

from __future__ import annotations

import contextvars
import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

from enzpy.compiler.locks import compiler_lock

T = TypeVar("T")
_ENOUGH, _LENT = 2 * 2**20, 32 * 2**20  # bytes


def with_a_large_stack(work: Callable[[], T]) -> T:
    if threading.current_thread() is threading.main_thread() or _stack_size() >= _ENOUGH:
        return work()
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    helper = threading.Thread(target=contextvars.copy_context().run, args=(run,), name="enzpy compiler")
    with compiler_lock:  # the size is one setting for the whole process
        usual = threading.stack_size(_LENT)
        try:
            helper.start()
        except RuntimeError:  # no thread can start, as when Python is exiting
            return work()
        finally:
            threading.stack_size(usual)
    helper.join()
    if errors:
        raise errors.pop()
    return results.pop()


def _stack_size() -> int:
    libc, thread = ctypes.CDLL(None), ctypes.c_void_p(threading.get_ident())
    if hasattr(libc, "pthread_get_stacksize_np"):
        libc.pthread_get_stacksize_np.restype = ctypes.c_size_t
        return int(libc.pthread_get_stacksize_np(thread))
    attributes, size = ctypes.create_string_buffer(256), ctypes.c_size_t()
    if hasattr(libc, "pthread_getattr_np") and libc.pthread_getattr_np(thread, attributes) == 0:
        libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        libc.pthread_attr_destroy(attributes)
    return size.value
