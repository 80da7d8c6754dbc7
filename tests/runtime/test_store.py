import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from enzpy.runtime import store


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ENZPY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def blobs(key):
    return [blob for _, blob in store.read(key)]


def test_variants_come_back_newest_first():
    for blob in (b"one\n", b"two", b"", b"two"):
        store.write("ab", {"name": "é\n"}, blob)
    assert list(store.read("ab")) == [({"name": "é\n"}, blob) for blob in (b"two", b"", b"one\n")]
    assert blobs("cd") == []
    assert store.size()[0] == 3


def test_looking_creates_nothing(cache):
    store.clear()
    assert (blobs("ab"), store.size(), store.folder()) == ([], (0, 0), cache)
    assert not cache.exists()


def test_another_fingerprint_misses(monkeypatch):
    store.write("ab", {}, b"code")
    monkeypatch.setattr(store, "fingerprint", lambda: "0" * 64)
    assert blobs("ab") == []


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!"])
def test_a_damaged_entry_misses_and_is_replaced(cache, damage):
    store.write("ab", {}, b"code")
    (path,) = cache.glob("*/*")
    path.write_bytes(damage(path.read_bytes()))
    assert blobs("ab") == []
    store.write("ab", {}, b"code")
    assert blobs("ab") == [b"code"]


def test_the_cache_is_private(cache):
    store.write("ab", {}, b"code")
    assert all(path.stat().st_mode & 0o077 == 0 for path in (cache, *cache.rglob("*")))


@pytest.mark.parametrize("pattern", ["../cache", "*", "*/*"])
def test_what_others_can_write_is_not_read(cache, pattern):
    store.write("ab", {}, b"code")
    next(cache.glob(pattern)).chmod(0o777)
    assert blobs("ab") == []


def test_another_users_folder_is_not_used(monkeypatch):
    store.write("ab", {}, b"code")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert blobs("ab") == []
    with pytest.warns(RuntimeWarning, match="ENZPY_CACHE_DIR"):
        store.write("cd", {}, b"code")


def test_a_folder_that_cannot_be_made_costs_only_time(cache):
    cache.write_text("a file")
    store.write("ab", {}, b"code")
    assert blobs("ab") == []


def test_variants_are_bounded(monkeypatch):
    monkeypatch.setattr(store, "MAX_VARIANTS", 3)
    for k in range(6):
        store.write("ab", {}, bytes([k]))
    assert blobs("ab") == [b"\5", b"\4", b"\3"]


def test_size_is_bounded_and_the_oldest_go_first(monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 40_000)
    for k in range(300):
        store.write(f"{k:x}", {}, bytes(1000))
    store.write("ffff", {}, bytes(40_000))
    assert 20_000 < store.size()[1] <= 40_000
    assert blobs(f"{299:x}")
    assert not blobs("0")


def test_only_abandoned_temporary_files_are_removed(cache):
    store.write("ab", {}, b"code")
    (shard,) = cache.iterdir()
    abandoned, in_progress = (shard / f"{'0' * 32}-{digit * 32}.tmp" for digit in "12")
    abandoned.touch(0o600)
    in_progress.touch(0o600)
    os.utime(abandoned, (0, 0))
    store.write("ab", {}, b"more")
    assert (abandoned.exists(), in_progress.exists()) == (False, True)


def test_clear_spares_other_files(cache):
    store.write("ab", {}, b"code")
    others = {cache / "notes.enzpy", next(cache.iterdir()) / "notes.tmp"}
    for path in others:
        path.touch(0o600)
    store.clear()
    assert {path for path in cache.rglob("*") if path.is_file()} == others


def test_concurrent_writers_leave_whole_entries():
    def work(k):
        store.write("ab", {}, bytes([k % 4]) * 50_000)
        return set(blobs("ab"))

    with ThreadPoolExecutor(4) as pool:
        assert set().union(*pool.map(work, range(40))) == {bytes([k]) * 50_000 for k in range(4)}
