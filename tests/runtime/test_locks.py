"""What other threads may do while one compiles."""

import threading

from llvmlite import binding

import enzpy
from enzpy.compiler import driver, pipeline
from enzpy.compiler.locks import compiler_lock


def in_another_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()
    thread.join(20)
    return results


def test_tracing_and_the_passes_keep_out_other_compilations_but_not_other_users_of_llvm(monkeypatch, tmp_path):
    seen = []

    def watched(stage):
        def run(*args, **kwargs):
            parsed = in_another_thread(lambda: binding.parse_assembly("").close())
            seen.append((parsed, in_another_thread(lambda: compiler_lock.acquire(blocking=False))))
            return stage(*args, **kwargs)

        return run

    def cube(x):
        return x * x * x

    monkeypatch.setenv("ENZPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(driver, "trace", watched(driver.trace))
    monkeypatch.setattr(pipeline, "transform", watched(pipeline.transform))
    assert enzpy.grad(cube)(2.0) == 12.0
    assert seen == [([None], [False])] * 2
