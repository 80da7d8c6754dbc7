"""`python -m enzpy`: what is installed, what it runs on, and the cache of compiled code."""

from __future__ import annotations

import argparse
import platform
from collections.abc import Iterator, Sequence
from importlib import metadata

import llvmlite
import numpy as np

from enzpy.compiler import llvm
from enzpy.runtime import store, variants
from enzpy.runtime.support.machine import default_threads

_OPTIONAL = ("scipy", "jax", "torch", "distributed", "numba")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m enzpy", description="With no command, report the versions, the CPU, the GPU and the cache."
    )
    cache = parser.add_subparsers(dest="command").add_parser("cache", help="show or clear the cache of compiled code")
    cache.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    options = parser.parse_args(arguments)
    try:
        if options.command is None:
            for subject, facts in _report():
                print(f"{subject:<11}{facts}")
        elif options.action == "show":
            print(_cache())
        else:
            _clear(parser)
    except ValueError as error:  # from a bad setting in the environment
        parser.exit(1, f"{parser.prog}: {error}\n")


def _report() -> Iterator[tuple[str, str]]:
    host = llvm.host()
    yield "enzpy", _version("enzpy") or "not installed, and run from its source"
    yield "Python", f"{platform.python_version()} on {platform.platform()}"
    yield "NumPy", np.__version__
    yield "LLVM", f"{'.'.join(map(str, host.llvm_version))}, from llvmlite {llvmlite.__version__}"
    yield "optional", ", ".join(f"{name} {version}" for name in _OPTIONAL if (version := _version(name))) or "none"
    yield "CPU", f"{host.cpu}, {host.vector_bits}-bit vectors{', FMA' * host.has_fma}, {default_threads()} threads"
    yield from (("GPU", gpu) for gpu in _gpus())
    yield "libdevice", _libdevice()
    yield "cache", _cache()


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _gpus() -> list[str]:
    try:
        import cupy
    except ImportError as error:
        return ["none: CuPy is not installed" if error.name == "cupy" else f"none: CuPy cannot be imported: {error}"]
    runtime = cupy.cuda.runtime
    try:
        devices = [runtime.getDeviceProperties(k) for k in range(runtime.getDeviceCount())]
        driver = runtime.driverGetVersion()
    except RuntimeError as error:
        return [f"none: {error}"]
    software = f"CUDA driver {driver // 1000}.{driver % 1000 // 10}, CuPy {cupy.__version__}"
    return [f"{d['name'].decode()}, sm_{d['major']}{d['minor']}, {software}" for d in devices] or ["none"]


def _libdevice() -> str:
    from enzpy.compiler.backend.ptx.nvptx import libdevice_path

    try:
        return libdevice_path()
    except ImportError as error:
        return f"none: {error}"


def _cache() -> str:
    entries, size = store.size()
    return f"{store.folder()}: {_entries(entries)}, {size / 2**20:.1f} MiB of at most {store.MAX_BYTES >> 20}"


def _clear(parser: argparse.ArgumentParser) -> None:
    before, _ = store.size()
    variants.clear_cache()
    left, _ = store.size()
    print(f"removed {_entries(before - left)} from {store.folder()}")
    if left:
        parser.exit(1, f"{parser.prog}: could not remove {_entries(left)}\n")


def _entries(count: int) -> str:
    return f"{count} {'entry' if count == 1 else 'entries'}"


if __name__ == "__main__":
    main()
