import ctypes
import gc
import math
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from llvmlite import binding

from enzpy.compiler import llvm
from enzpy.runtime import loader
from enzpy.runtime.support import library

SCALED_TANH = """
@scale = external global double
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyFloat_FromDouble(double)
declare double @tanh(double)
declare void @enzpy_begin(ptr)
declare void @enzpy_end(ptr)

define ptr @scaled_tanh(ptr %self, ptr %args, i64 %count) {
  %frame = alloca [256 x i8], align 16
  call void @enzpy_begin(ptr %frame)
  %argument = load ptr, ptr %args
  %x = call double @PyFloat_AsDouble(ptr %argument)
  %tanh = call double @tanh(double %x)
  %scale = load double, ptr @scale
  %product = fmul double %scale, %tanh
  call void @enzpy_end(ptr %frame)
  %result = call ptr @PyFloat_FromDouble(double %product)
  ret ptr %result
}
"""
SCALE = ctypes.c_double(2.0)


def load_scaled_tanh():
    return loader.load(llvm.emit_object(SCALED_TANH), ["scaled_tanh"], {"scale": ctypes.addressof(SCALE)})


def test_a_builtin_keeps_its_library_alive():
    loaded = load_scaled_tanh()
    function, alive = loaded.builtin("scaled_tanh"), weakref.ref(loaded)
    del loaded
    gc.collect()
    assert (function.__name__, function(0.5)) == ("scaled_tanh", 2 * math.tanh(0.5))
    del function
    assert alive() is None


def test_failed_links_leave_the_loader_usable():
    obj = llvm.emit_object(SCALED_TANH)
    for broken, export in [(obj, "scaled_tanh"), (obj, "absent"), (obj[:100], "scaled_tanh")]:
        with pytest.raises(RuntimeError):
            loader.load(broken, [export])
    assert load_scaled_tanh().address("scaled_tanh")


def test_the_compilers_own_helpers_resolve():
    text = """
        declare double @llvm.powi.f64.i32(double, i32)
        define double @power(double %x, i32 %n) {
          %power = call double @llvm.powi.f64.i32(double %x, i32 %n)
          ret double %power
        }"""
    loaded = loader.load(llvm.emit_object(text), ["power"])
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_int32)(loaded.address("power"))(2.0, 5) == 32.0


def test_threads_load_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: load_scaled_tanh().builtin("scaled_tanh")(0.0), range(8))) == {0.0}


def test_a_warm_process_compiles_nothing(fresh_python):
    script = "from enzpy.compiler import llvm; from enzpy.runtime.support import library; {}; library.symbols()"
    fresh_python(script.format("pass"))
    fresh_python(script.format("llvm.emit_object = None"))


@pytest.mark.parametrize(
    ("triple", "platform"),
    [("aarch64-unknown-linux-gnu", "linux"), ("arm64-apple-darwin", "darwin"), ("x86_64-apple-darwin", "darwin")],
)
def test_the_support_library_assembles_for_other_systems(triple, platform):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(triple).create_target_machine(opt=0, reloc="pic", codemodel="small")
    except RuntimeError:
        pytest.skip("this llvmlite lacks the target")
    text = f'target datalayout = "{machine.target_data}"\ntarget triple = "{triple}"\n{library.source(platform)}'
    with binding.create_context() as context, binding.parse_assembly(text, context=context) as module:
        module.verify()
        assert machine.emit_object(module)
