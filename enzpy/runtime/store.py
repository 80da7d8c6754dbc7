"""The disk cache's bytes: checksummed entries in a private folder of bounded size.

An entry is the file `code-<k>/<key>-<checksum>.enzpy`: one line of JSON, then the blob. Entries are spread over
sixteen shards, each with its share of the size limit, so that no read or write has to list the whole cache.
Trouble with the disk is never an error here: a read misses, and a write is dropped.
"""

import hashlib
import json
import os
import re
import stat
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from enzpy.compiler import llvm

MAX_BYTES = 512 * 2**20
MAX_VARIANTS = 32
_SHARDS = "0123456789abcdef"
_ABANDONED_AFTER_NS = 600 * 10**9
_OUR_FILE = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}\.(enzpy|tmp)")


class _File(NamedTuple):
    written_ns: int
    size: int
    path: Path


def folder() -> Path:
    """Where the cache is: $ENZPY_CACHE_DIR, else the user's cache folder. It need not exist."""
    if chosen := os.environ.get("ENZPY_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("enzpy")


@cache
def fingerprint() -> str:
    """A digest of what all compiled code depends on: enzpy's own source, the Python version and the host."""
    package = os.path.dirname(os.path.dirname(__file__))
    digest = hashlib.sha256(repr((sys.implementation.cache_tag, sys.hexversion, sys.abiflags, llvm.host())).encode())
    for parent, folders, names in os.walk(package):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(names):
            if name.endswith((".py", ".ll")) and not name.startswith("."):
                with open(os.path.join(parent, name), "rb", buffering=0) as file:
                    source = file.read()
                digest.update(f"{parent.removeprefix(package)}/{name} {len(source)}\n".encode())
                digest.update(source)
    return digest.hexdigest()


def read(key: str) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Yield the metadata and blob of every sound entry under `key`, newest first."""
    stem = _stem(key)
    for file in _files(_shard(stem[0]), prefix=stem):
        if file.path.suffix != ".enzpy":
            continue
        try:
            content = file.path.read_bytes()
        except OSError:
            continue
        if file.path.name == _entry_name(stem, content):
            meta, _, blob = content.partition(b"\n")
            yield json.loads(meta), blob
        else:
            _remove(file.path)


def write(key: str, meta: dict[str, Any], blob: bytes) -> None:
    """Add a variant under `key`. `meta` must be JSON data."""
    stem = _stem(key)
    shard = _shard(stem[0])
    content = json.dumps(meta).encode() + b"\n" + blob
    if len(content) > MAX_BYTES // len(_SHARDS):
        return
    with suppress(OSError):
        if _make_private(shard.parent) and _make_private(shard):
            _write_atomically(shard / _entry_name(stem, content), content)
            _evict(shard, stem)


def object_file(key: str, source: Callable[[], str], only_inline: bool = False) -> bytes:
    """A part of enzpy's own native code, compiled once. It is written close to its final form, so level 1 will do."""
    for _, blob in read(key):
        return blob
    blob = llvm.emit_object(source(), level=1, only_inline=only_inline)
    write(key, {}, blob)
    return blob


def clear() -> None:
    """Delete every entry, and nothing else that the folder may hold."""
    for shard in map(_shard, _SHARDS):
        for file in _files(shard):
            _remove(file.path)


def size() -> tuple[int, int]:
    """How many entries there are, and their bytes."""
    sizes = [file.size for shard in map(_shard, _SHARDS) for file in _files(shard) if file.path.suffix == ".enzpy"]
    return len(sizes), sum(sizes)


def _stem(key: str) -> str:
    return hashlib.sha256((fingerprint() + key).encode()).hexdigest()[:32]


def _shard(digit: str) -> Path:
    return folder() / f"code-{digit}"


def _entry_name(stem: str, content: bytes) -> str:
    return f"{stem}-{hashlib.sha256(stem.encode() + content).hexdigest()[:32]}.enzpy"


def _is_private(status: os.stat_result) -> bool:
    """Entries are run as code, so only this user may be able to write them."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _make_private(path: Path) -> bool:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if _is_private(path.stat()):
        return True
    warnings.warn(
        f"enzpy is not caching compiled code in {path}, because another user owns it or can write to it; "
        "run `chmod 700` on it, or set ENZPY_CACHE_DIR to a folder of your own",
        RuntimeWarning,
        stacklevel=1,
    )
    return False


def _files(shard: Path, prefix: str = "") -> list[_File]:
    """Our trusted files in a shard, newest first."""
    try:
        names = os.listdir(shard) if _is_private(shard.parent.stat()) and _is_private(shard.stat()) else []
    except OSError:
        return []
    files = []
    for name in names:
        if name.startswith(prefix) and _OUR_FILE.fullmatch(name):
            with suppress(OSError):  # Another process may have evicted it.
                status = (path := shard / name).lstat()
                if stat.S_ISREG(status.st_mode) and _is_private(status):
                    files.append(_File(status.st_mtime_ns, status.st_size, path))
    return sorted(files, reverse=True)


def _write_atomically(path: Path, content: bytes) -> None:
    temporary = path.with_name(f"{path.name[:32]}-{os.urandom(16).hex()}.tmp")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
        now = time.time_ns()
        os.utime(temporary, ns=(now, now))  # The file system's own clock is too coarse to order quick writes.
        temporary.replace(path)
    finally:
        _remove(temporary)


def _evict(shard: Path, stem: str) -> None:
    """Delete what is oldest beyond the shard's size and the key's variants, and what killed writers left behind."""
    used = variants = 0
    for file in _files(shard):
        if file.path.suffix == ".tmp":
            if time.time_ns() - file.written_ns > _ABANDONED_AFTER_NS:
                _remove(file.path)
            continue
        is_variant = file.path.name.startswith(stem)
        variants += is_variant
        used += file.size
        if used > MAX_BYTES // len(_SHARDS) or (is_variant and variants > MAX_VARIANTS):
            _remove(file.path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
