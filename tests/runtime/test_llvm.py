import platform

import pytest
from processors import AVX2, code_for

from enzpy.compiler import llvm

DOUBLE_ALL = """
define void @double_all(ptr %x, i64 %n) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %at = getelementptr inbounds double, ptr %x, i64 %i
  %old = load double, ptr %at
  %new = fadd double %old, %old
  store double %new, ptr %at
  %next = add nsw i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""


@code_for(AVX2)
def test_loops_are_vectorised():
    assert " x double>" in llvm.optimise(DOUBLE_ALL)
    assert " x double>" not in llvm.optimise(DOUBLE_ALL, level=0)


@pytest.mark.parametrize("level", [None, 0, 1, 2, 3])
def test_optimised_text_compiles_at_every_level(level):
    text = llvm.optimise(DOUBLE_ALL)
    assert b"double_all" in llvm.emit_object(text, level=level)
    assert "double_all" in llvm.emit_assembly(text, level=level)


@pytest.mark.parametrize("text", ["nonsense", "define i64 @f() {\n %a = add i64 %a, 1\n ret i64 %a\n}", "; \0"])
def test_bad_text_raises(text):
    for step in (llvm.optimise, llvm.emit_object, llvm.emit_assembly):
        with pytest.raises(RuntimeError):
            step(text)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
def test_the_cpu_can_be_chosen(fresh_python):
    script = f"""
        from enzpy.compiler import llvm
        print(*llvm.host()[1:5], "ymm" in llvm.emit_assembly({DOUBLE_ALL!r}))
    """
    assert fresh_python(script, ENZPY_CPU="x86-64") == "x86-64  False 128 False"
    assert fresh_python(script, ENZPY_CPU="haswell") == "haswell  True 256 True"


def test_an_unknown_cpu_is_refused(monkeypatch):
    monkeypatch.setenv("ENZPY_CPU", "abacus")
    with pytest.raises(ValueError, match="ENZPY_CPU is 'abacus'"):
        llvm.host.__wrapped__()


def test_a_child_forked_during_a_compile_can_compile(fresh_python):
    fresh_python(f"""
        import os, threading, time
        from enzpy.compiler import llvm

        def compile_forever():
            while True:
                llvm.emit_object({DOUBLE_ALL!r})
                time.sleep(0.001)

        threading.Thread(target=compile_forever, daemon=True).start()
        for _ in range(5):
            time.sleep(0.005)
            if (child := os.fork()) == 0:
                llvm.emit_object({DOUBLE_ALL!r})
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """)
