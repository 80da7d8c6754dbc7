"""The math library's IR, compiled for this CPU and compared with NumPy."""

import ctypes
import functools
import itertools
import re

import llvmlite.binding as llvm
import numpy as np
import pytest

from enzpy.compiler.backend.cpu.vecmath import MathLibrary

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

ULP_BOUNDS = {"exp": 1.1, "expm1": 1.5, "log": 1.6, "log1p": 1.6, "sin": 1.6, "cos": 1.6, "tanh": 1.7, "pow": 1.5}
DTYPES = {"double": np.float64, "float": np.float32}
FEATURES = llvm.get_host_cpu_features()
HOST = (llvm.get_process_triple(), llvm.get_host_cpu_name(), FEATURES.flatten())
HOST_BITS = 512 if FEATURES.get("avx512f") else 256 if FEATURES.get("avx2") else 128
TARGETS = {
    128: ("aarch64-unknown-linux-gnu", "neoverse-n1", ""),
    256: ("x86_64-unknown-linux-gnu", "haswell", ""),
    512: ("x86_64-unknown-linux-gnu", "skylake-avx512", ""),
}
BLOCK = 256  # Arrays are padded to a multiple of this, so that no element is left to a scalar remainder loop.

every_function = pytest.mark.parametrize("name", ULP_BOUNDS)
every_format = pytest.mark.parametrize("element", DTYPES)


def loop(symbol, type_, body, bits, *, vectorise=True):
    """A function of (xs, ys, out, n) whose `body` computes %result from %x and %y."""
    hint = "" if vectorise else ", !llvm.loop !0"
    return f"""
        define void @{symbol}(ptr noalias %xs, ptr noalias %ys, ptr noalias %out, i64 %n)
            "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" {{
        entry:
          br label %loop
        loop:
          %i = phi i64 [0, %entry], [%next, %loop]
          %x.at = getelementptr inbounds {type_}, ptr %xs, i64 %i
          %y.at = getelementptr inbounds {type_}, ptr %ys, i64 %i
          %out.at = getelementptr inbounds {type_}, ptr %out, i64 %i
          %x = load {type_}, ptr %x.at, align 4
          %y = load {type_}, ptr %y.at, align 4
          {body}
          store {type_} %result, ptr %out.at, align 4
          %next = add nuw nsw i64 %i, 1
          %more = icmp slt i64 %next, %n
          br i1 %more, label %loop, label %exit{hint}
        exit:
          ret void
        }}
        """


def applying(library, name, type_):
    return "%result = " + library.call(name, type_, ["%x", "%y"] if name == "pow" else ["%x"])


def optimise(library, text, target):
    triple, cpu, features = target
    machine = llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=3, reloc="pic", codemodel="small"
    )
    stay_scalar = '!0 = distinct !{!0, !{!"llvm.loop.vectorize.width", i32 1}, !{!"llvm.loop.interleave.count", i32 1}}'
    module = llvm.parse_assembly("\n".join([text, library.definitions(), *library.declarations(), stay_scalar]))
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    return module, machine


@functools.cache
def jit():
    return llvm.create_lljit_compiler(use_jit_link=True)


_library_names = (f"vecmath{index}" for index in itertools.count())


def load(library, text, symbols):
    module, machine = optimise(library, text, HOST)
    builder = llvm.JITLibraryBuilder().add_object_img(machine.emit_object(module)).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    return builder.link(jit(), next(_library_names))


def run(loaded, symbol, operands, lanes=1):
    count = len(operands[0])
    padded = [np.resize(operand, count + -count % BLOCK) for operand in operands]
    out = np.empty_like(padded[0])
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)(loaded[symbol])
    function(padded[0].ctypes.data, padded[-1].ctypes.data, out.ctypes.data, len(out) // lanes)
    return out[:count]


@functools.cache
def compiled(name, element):
    library = MathLibrary(has_fma=True, vector_bits=HOST_BITS)
    vector = f"<4 x {element}>"
    text = (
        loop("scalar", element, applying(library, name, element), HOST_BITS, vectorise=False)
        + loop("automatic", element, applying(library, name, element), HOST_BITS)
        + loop("explicit", vector, applying(library, name, vector), HOST_BITS)
    )
    return load(library, text, ["scalar", "automatic", "explicit"])


@np.errstate(all="ignore")
def samples(name, dtype, count=10_000, seed=0):
    """Operands from every binade, and many more from where each function is hardest."""
    random, info = np.random.default_rng(seed), np.finfo(dtype)

    def uniform(limit):
        return random.uniform(-limit, limit, count)

    anything = np.frombuffer(random.bytes(count * info.dtype.itemsize), dtype)
    small = uniform(1) * 2.0 ** random.integers(-60, 0, count)
    denormal = uniform(1) * float(info.smallest_normal)
    widest = -np.log(float(info.smallest_subnormal)) + 2
    if name == "pow":
        bases = np.concatenate([abs(anything), 1 + small, 1 + uniform(0.5), abs(denormal)]).astype(dtype)
        exponents = random.uniform(-widest, widest, len(bases)) / np.log(bases.astype(float))
        x = [bases, abs(uniform(10)), uniform(10), anything]
        y = [exponents, uniform(10), np.rint(uniform(40)), anything[::-1]]
        return [np.concatenate(x).astype(dtype), np.concatenate(y).astype(dtype)]
    parts = [anything, small, denormal, 1 + small, small - 1, uniform(1), uniform(4), uniform(25), uniform(widest)]
    if name in ("sin", "cos"):
        large = uniform(1) * 2.0 ** random.integers(0, 55, count)
        parts += [large, np.rint(large) * (np.pi / 2), np.arange(count) * (np.pi / 2)]
    return [np.concatenate(parts).astype(dtype)]


def special_values(name, dtype):
    info = np.finfo(dtype)
    whole = 2.0**info.nmant
    magnitudes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 1.5, 2, 3, 1000, info.max, np.inf, np.nan]
    magnitudes += [whole / 2 - 1, whole / 2 + 0.5, whole / 2 + 1, whole + 1, 2 * whole - 1, 2 * whole]
    for edge in np.log(np.array([info.max, info.smallest_normal, info.smallest_subnormal], dtype)):
        magnitudes += [np.nextafter(edge, dtype(-np.inf)), edge, np.nextafter(edge, dtype(np.inf))]
    values = np.array(magnitudes + [-magnitude for magnitude in magnitudes], dtype)
    return [grid.ravel() for grid in np.meshgrid(values, values)] if name == "pow" else [values]


@np.errstate(all="ignore")
def truth(name, operands):
    wider = np.float64 if operands[0].dtype == np.float32 else np.longdouble
    if np.finfo(wider).nmant <= np.finfo(operands[0].dtype).nmant:
        pytest.skip("long double is no wider than double here")
    return getattr(np, "power" if name == "pow" else name)(*[operand.astype(wider) for operand in operands])


@np.errstate(all="ignore")
def ulp_errors(actual, exact):
    """Infinite where a NaN, an infinity or a sign is wrong."""
    info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    ulp = np.maximum(np.ldexp(exact.dtype.type(1), np.frexp(exact)[1] - info.nmant - 1), info.smallest_subnormal)
    errors = np.where(actual == rounded, 0, np.inf)
    errors = np.where(np.isfinite(rounded) & np.isfinite(actual), abs(actual - exact) / ulp, errors)
    errors[np.signbit(actual) != np.signbit(rounded)] = np.inf
    errors[np.isnan(actual) & np.isnan(rounded)] = 0
    return errors


def assert_same_bits(actual, expected):
    canonical = [np.where(np.isnan(array), np.nan, array).view(f"u{array.itemsize}") for array in (actual, expected)]
    np.testing.assert_array_equal(*canonical)


@every_format
@every_function
@pytest.mark.parametrize("inputs", [samples, special_values])
def test_errors_are_within_the_documented_bound(inputs, name, element):
    operands = inputs(name, DTYPES[element])
    errors = ulp_errors(run(compiled(name, element), "scalar", operands), truth(name, operands))
    assert errors.max() <= ULP_BOUNDS[name], [operand[errors.argmax()] for operand in operands]


@every_format
@every_function
def test_zeros_and_ones_are_exact_at_special_values(name, element):
    operands = special_values(name, DTYPES[element])
    exact = truth(name, operands)
    where = np.isin(exact, [-1, 0, 1])
    assert_same_bits(run(compiled(name, element), "scalar", operands)[where], exact[where].astype(DTYPES[element]))


@every_format
def test_representable_integer_powers_are_exact(element):
    largest = 2 ** np.finfo(DTYPES[element]).nmant
    cases = [(x, y, x**y) for x in range(-100, 101) for y in range(53) if abs(x**y) <= largest]
    x, y, expected = np.array(cases, DTYPES[element]).T
    assert_same_bits(run(compiled("pow", element), "scalar", [x, y]), expected)


@every_format
@every_function
def test_scalar_and_vector_code_give_the_same_bits(name, element):
    operands = np.hstack([samples(name, DTYPES[element]), special_values(name, DTYPES[element])])
    operands = list(np.random.default_rng(0).permutation(operands, axis=1))  # Mixes fast and slow lanes.
    loaded = compiled(name, element)
    scalar = run(loaded, "scalar", operands)
    assert_same_bits(run(loaded, "automatic", operands), scalar)
    assert_same_bits(run(loaded, "explicit", operands, lanes=4), scalar)


@pytest.mark.parametrize(("lanes", "element"), [(1, "double"), (2, "float"), (16, "double"), (32, "float")])
def test_the_slow_path_reaches_every_lane(lanes, element):
    library, type_ = MathLibrary(has_fma=True, vector_bits=HOST_BITS), f"<{lanes} x {element}>"
    loaded = load(library, loop("f", type_, applying(library, "sin", type_), HOST_BITS), ["f"])
    operands = [(1 + 1e30 * np.eye(lanes)).ravel().astype(DTYPES[element])]
    assert_same_bits(run(loaded, "f", operands, lanes), run(compiled("sin", element), "scalar", operands))


@every_format
@pytest.mark.parametrize("bits", TARGETS)
def test_scalar_loops_vectorise_and_assemble(bits, element):
    library = MathLibrary(has_fma=True, vector_bits=bits)
    text = "".join(loop(f"map.{name}", element, applying(library, name, element), bits) for name in ULP_BOUNDS)
    module, machine = optimise(library, text, TARGETS[bits])
    lanes = bits // np.finfo(DTYPES[element]).bits
    scalar = [n for n in ULP_BOUNDS if f"store <{lanes} x {element}>" not in str(module.get_function(f"map.{n}"))]
    assert scalar == []
    assert machine.emit_object(module)


def test_a_conditional_call_vectorises():
    library = MathLibrary(has_fma=True, vector_bits=256)
    body = f"""%positive = fcmp ogt double %y, 0.0
          br i1 %positive, label %then, label %join
        then:
          %sine = {library.call("sin", "double", ["%x"])}
          br label %join
        join:
          %result = phi double [%sine, %then], [%y, %loop]"""
    text = loop("f", "double", body, 256).replace("[%next, %loop]", "[%next, %join]")
    assert "store <4 x double>" in str(optimise(library, text, TARGETS[256])[0].get_function("f"))


@pytest.mark.parametrize("type_", ["double", "<4 x double>"])
def test_sin_and_cos_of_one_argument_share_their_work(type_):
    def work(second):
        library = MathLibrary(has_fma=True, vector_bits=256)
        body = f"""%a = {library.call("sin", type_, ["%x"])}
          %b = {library.call(second, type_, ["%x"])}
          %result = fmul {type_} %a, %b"""
        module, _ = optimise(library, loop("f", type_, body, 256), TARGETS[256])
        return len(re.findall(r"@llvm\.fma|@enzpy\.sincos\.(v4)?f64\(\S+ [^)]", str(module.get_function("f"))))

    assert work("cos") == work("sin") > 0


def test_only_what_is_called_is_defined():
    library = MathLibrary(has_fma=True, vector_bits=256)
    assert (library.definitions(), library.declarations()) == ("", set())
    library.call("exp", "double", ["1.0"])
    assert library.call("exp", "double", ["%x"]) == "call double @enzpy.exp.f64(double %x)"
    assert re.findall(r"define internal \S+ (@[\w.]+)", library.definitions()) == ["@enzpy.exp.f64"]
    assert library.declarations() == {"declare double @llvm.fma.f64(double, double, double)"}


def test_definitions_cannot_collide_with_the_numbering_of_the_caller():
    library = MathLibrary(has_fma=True, vector_bits=256)
    for name in ULP_BOUNDS:
        applying(library, name, "double")
    assert not re.search(r"declare|[#!]\d", library.definitions())


def test_nothing_is_provided_without_fma():
    assert all(map(MathLibrary(has_fma=True, vector_bits=128).provides, ULP_BOUNDS))
    assert not any(map(MathLibrary(has_fma=False, vector_bits=128).provides, ULP_BOUNDS))


@pytest.mark.parametrize(
    ("name", "type_", "args", "message"),
    [
        ("erf", "double", ["%x"], "does not provide `erf`"),
        ("exp", "<3 x double>", ["%x"], "not `<3 x double>`"),
        ("pow", "double", ["%x"], "takes 2 operand"),
    ],
)
def test_a_bad_call_is_rejected(name, type_, args, message):
    with pytest.raises(ValueError, match=message):
        MathLibrary(has_fma=True, vector_bits=256).call(name, type_, args)
