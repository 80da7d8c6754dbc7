"""`enzpy.torch`, against the real PyTorch."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from interop_models import Fit, Line, V, X, close, energy, gradient, in_place, second_differences, smooth, structured

import enzpy

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402

from enzpy.torch import function, graphs  # noqa: E402


def leaf(x, dtype=torch.float64, device="cpu"):
    return torch.tensor(x, dtype=dtype, device=device, requires_grad=True)


def test_gradcheck_in_both_modes_and_to_second_order():
    inputs = leaf(X), leaf(V)
    assert torch.autograd.gradcheck(function(smooth), inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function(smooth), inputs, check_fwd_over_rev=True)


def test_backward_uses_the_tape_and_does_not_run_f_again(capsys):
    def noisy(x):
        print("ran")
        return energy(x)

    x = leaf(X)
    function(noisy)(x).backward()
    assert capsys.readouterr().out == "ran\n"
    close(x.grad, gradient(energy, X))


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_tensors_are_not_copied(monkeypatch, needs_gradient):
    from enzpy.runtime.program import Program

    seen, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda self, fitted: seen.extend(fitted.values) or run(self, fitted))
    table = torch.ones(3, 4, requires_grad=needs_gradient)
    function(lambda a, b: a.T * b)(table, table.T)
    assert sum(x.ctypes.data == table.data_ptr() for x in seen) == 2


def test_structures_keywords_and_integer_results():
    w, b, k = leaf(X), leaf(0.5), leaf(2.0)
    result = function(structured)({"w": w, "b": [b]}, Line(k, V), power=4)
    expected = structured({"w": X, "b": [0.5]}, Line(2.0, V), power=4)
    assert type(result["fit"]) is Fit and result["note"] is None
    assert result["largest"] == expected["largest"] and not result["largest"].requires_grad
    (result["fit"].loss + result["fit"].residuals[1]).backward()

    def plain(p):
        loss, residuals = structured({"w": p[:5], "b": [p[5]]}, Line(p[6], V), power=4)["fit"]
        return loss + residuals[1]

    close(np.r_[w.grad, b.grad, k.grad], gradient(plain, np.r_[X, 0.5, 2.0]))


def test_inputs_are_not_changed_and_results_are_new():
    def views(x, y):
        return in_place(x), x, y, y[::-1]

    x = leaf(X)
    results = function(views)(x, x)
    close(x, X)
    assert len({y.data_ptr() for y in (x, *results)}) == 5
    results[0].mul_(2)
    sum(y @ torch.tensor(V) for y in results).backward()
    close(x.grad, gradient(lambda x: (3 * np.cumprod(x) + x + x[::-1]) @ V, X))


def test_a_result_changed_in_place_keeps_its_gradient():
    x = leaf(X)
    function(lambda x: np.exp(x))(x).add_(1).sum().backward()
    close(x.grad, np.exp(X))


def test_float32_expanded_and_integer_tensors():
    x = leaf(0.5, torch.float32)
    y = function(lambda x, index: x[index] ** 2)(x.expand(4), torch.tensor([0, 3, 3], dtype=torch.int32))
    y.sum().backward()
    assert (y.dtype, x.grad.dtype, float(x.grad)) == (torch.float32, torch.float32, 3.0)


def test_an_input_changed_before_backward_is_reported():
    x = leaf(X) * 1
    y = function(energy)(x)
    x.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_saved_copies_and_checkpoints():
    x = leaf(X)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        y = function(energy)(middle := x * 1)
    middle.mul_(2)
    close(torch.autograd.grad(y, x)[0], gradient(energy, X))
    y = torch.utils.checkpoint.checkpoint(lambda x: function(energy)(x * 1), x, use_reentrant=False)
    close(torch.autograd.grad(y, x)[0], gradient(energy, X))


def test_every_backward_pass_sees_what_the_call_saw():
    table, scale, state, extra = V.copy(), 2.0, np.ones(1), X.copy()

    def f(x, extra):
        state[0] += 1
        return np.sum(np.sin(x * table) * extra) * scale * state[0]

    x = leaf(X)
    y = function(f)(x, extra)
    table[:], extra[:], scale = 0, 0, 7.0
    for _ in range(3):
        close(torch.autograd.grad(y, x, retain_graph=True)[0], np.cos(X * V) * V * X * 4)
    assert state[0] == 2


def test_a_closure_over_a_parameter():
    gain = torch.nn.Parameter(torch.tensor(V))
    function(lambda x: smooth(x, gain)[-1])(torch.tensor(X)).backward()
    close(gain.grad, gradient(lambda gain: smooth(X, gain)[-1], V))


def test_a_method_of_a_module_reads_its_parameters():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.power = torch.nn.Linear(5, 1, dtype=torch.float64), 2
            self.register_buffer("scale", torch.tensor(V))

        def core(self, x):
            return np.sum(self.inner.weight * self.scale * x**self.power)

    model = Model()
    function(model.core)(torch.tensor(X)).backward()
    close(model.inner.weight.grad, [V * X**2])


def test_a_list_of_run_time_length_becomes_a_tensor():
    x = leaf(X)
    function(lambda x: [value**2 for value in x if value > 0])(x).sum().backward()
    close(x.grad, 2 * X * (X > 0))


def test_torch_func():
    x, layer, rows = torch.tensor(X), function(energy), np.stack([X, V])
    close(torch.func.vmap(torch.func.grad(layer), in_dims=1)(torch.tensor(rows.T)), [gradient(energy, x) for x in rows])
    close(torch.func.hessian(layer)(x), second_differences(energy, X), 1e-5)
    close(torch.func.jacrev(function(smooth))(x, torch.tensor(V)), gradient(lambda x: smooth(x, V), X))
    batch = leaf(rows)
    torch.vmap(layer)(batch).sum().backward()
    close(batch.grad, [gradient(energy, x) for x in rows])
    with forward_ad.dual_level():
        close(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, torch.tensor(V)))).tangent, gradient(energy, X) @ V)


def test_nothing_is_kept_after_the_graph_is_dropped():
    gc.disable()
    try:
        array = X.copy()
        alive, x = weakref.ref(array), torch.from_numpy(array).requires_grad_()
        function(energy)(leaf(X))  # compiling may leave cycles
        y = function(energy)(x)
        del array, x, y
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (lambda: torch.ones(3, dtype=torch.float16), TypeError, "float16"),
        (lambda: torch.ones(3).to_sparse(), TypeError, "sparse"),
        (lambda: torch.ones(3, device="meta"), TypeError, "meta"),
        (lambda: torch.ones(2, requires_grad=True), IndexError, "index 2"),
    ],
)
def test_errors(x, error, message):
    with pytest.raises(error, match=message):
        function(lambda x: x[2])(x())


# torch.compile.


@pytest.fixture
def compile_():
    yield torch.compile
    torch.compiler.reset()


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize("backend", ["aot_eager", "eager"])
def test_one_graph_under_torch_compile(compile_, backend):
    layer, total = function(smooth), function(lambda x, power: (np.sum(x**power), x[1:]))

    def model(x, gain, power):
        loss, rest = total(layer(x * x, gain), power=power)
        return loss + rest.sum()

    def plain(x, power):
        y = smooth(x * x, V[: x.size])
        return np.sum(y**power) + y[1:].sum()

    compiled = compile_(model, backend=backend, fullgraph=True)
    for n, power in [(5, 2), (3, 3), (4, 4)]:
        x = leaf(X[:n])
        y = compiled(x, torch.tensor(V[:n]), power)
        y.backward()
        close(y, plain(X[:n], power))
        close(x.grad, gradient(lambda x: plain(x, power), X[:n]))
    del y
    gc.collect()
    assert not graphs._RUNS


@pytest.mark.slow
def test_the_default_compiler(compile_):
    layer, total, x = function(smooth), function(energy), leaf(X)
    compile_(lambda x: total(layer(x, x)), fullgraph=True)(x).backward()
    close(x.grad, gradient(lambda x: energy(smooth(x, x)), X))


def test_a_compiled_graph_reads_captured_values_at_each_call(compile_):
    scale = 2.0
    layer = function(lambda x, k: scale * k * np.sum(x * x))
    compiled, x = compile_(lambda x, k: layer(x, k) + 1, backend="aot_eager", fullgraph=True), leaf(X)
    first = compiled(x, 1.0)
    scale = 5.0
    (first + compiled(x, 1.0) + compiled(x, 0.5) + compiled(x, 0.25)).backward()
    close(x.grad, 2 * X * (2 + 5 * 1.75))
    with torch.no_grad():
        close(compiled(x, 1.0), 5 * X @ X + 1)


def test_what_a_graph_cannot_hold_runs_beside_it(compile_):
    gain, x = torch.nn.Parameter(torch.tensor(V)), leaf(X)
    captured, returns_dict = function(lambda x: smooth(x, gain)), function(lambda x: {"y": 2 * x})

    def model(x):
        fit = function(structured)({"w": returns_dict(captured(x))["y"], "b": [0.5]}, Line(2.0, V))["fit"]
        return fit.loss + function(lambda x: np.sum(x[x > 0]))(x)

    def plain(x, gain):
        return structured({"w": 2 * smooth(x, gain), "b": [0.5]}, Line(2.0, V))["fit"].loss + np.sum(x[x > 0])

    compile_(model, backend="aot_eager")(x).backward()
    close(x.grad, gradient(lambda x: plain(x, V), X))
    close(gain.grad, gradient(lambda gain: plain(X, gain), V))


def test_a_tensor_given_to_enzpy_itself_points_here():
    with pytest.raises(TypeError, match=r"enzpy\.torch"):
        enzpy.grad(energy)(torch.tensor(X))


# CUDA.


def rows_of_products(x, gain):
    out = np.empty(x.shape[0])
    for i in enzpy.prange(x.shape[0]):
        p = gain
        for j in range(x.shape[1]):
            p *= x[i, j]
        out[i] = p
    return out, np.sum(out)


def check_on_device(device):
    x, gain = leaf(np.stack([X, V]), device=device), leaf(1.5, device=device)
    out, total = function(rows_of_products)(x, gain)
    assert out.device == total.device == x.device
    for _ in range(2):  # from the tape, and then without
        dx, dgain = torch.autograd.grad(out[0] + 2 * total, (x, gain), retain_graph=True)
        close(dx.cpu(), 1.5 * np.stack([3 * X.prod() / X, 2 * V.prod() / V]))
        close(dgain.cpu(), 3 * X.prod() + 2 * V.prod())


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_tensors():
    check_on_device("cuda")


@pytest.mark.gpu
def test_operands_on_the_device_by_way_of_copies(monkeypatch):
    """All of the way to the GPU but DLPack, so that it can run where CuPy is emulated and PyTorch has no CUDA."""
    cupy = pytest.importorskip("cupy")
    monkeypatch.setattr("enzpy.torch.runs.as_array", lambda tensor: cupy.asarray(tensor.numpy(force=True)))
    monkeypatch.setattr("enzpy.torch.runs.as_tensor", lambda array: torch.from_numpy(np.asarray(array.get())))
    check_on_device("cpu")


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = function(self.core)
        self.weight = torch.nn.Parameter(torch.tensor(V))

    def core(self, x):
        return np.sum(self.weight * x)

    def forward(self, x):
        return self.layer(x)


@function
def decorated(x):
    return x * x


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
def test_a_copy_of_a_module_uses_its_own_parameters(duplicate):
    model = Scaled()
    twin = duplicate(model)
    twin.weight.data *= 2
    y = twin(torch.tensor(X))
    y.backward()
    close(y.item(), 2 * V @ X)
    close(twin.weight.grad, X)
    assert model.weight.grad is None and duplicate(decorated) is decorated


def test_a_method_wrapped_before_its_module_has_parameters_can_be_compiled():
    model = Scaled()
    torch.compile(model, backend="aot_eager")(torch.tensor(X)).backward()
    close(model.weight.grad, X)


def test_a_wrapped_function_is_a_helper_to_another():
    x = leaf(X)
    function(lambda x: np.sum(decorated(x)))(x).backward()
    close(x.grad, 2 * X)


def test_a_graph_is_not_reused_for_another_function():
    call = torch.compile(lambda layer, x: layer(x * 1), backend="aot_eager", fullgraph=True)
    close(call(function(lambda x: x * x), torch.tensor(X)), X * X)
    close(call(function(lambda x: 3 * x), torch.tensor(X)), 3 * X)


def test_containers_of_modules_and_parameters_can_be_indexed():
    layers = torch.nn.ModuleList([torch.nn.Linear(5, 1, dtype=torch.float64) for _ in range(2)])
    scales = torch.nn.ParameterDict({"all": leaf(V)})
    total = function(lambda layers, scales: sum(np.sum(each.weight * scales["all"]) for each in layers))
    total(layers, scales).backward()
    close(layers[1].weight.grad, [V])


def test_tracers_that_would_record_a_constant_are_refused():
    with pytest.raises(NotImplementedError, match="as a constant"):
        torch.func.linearize(decorated, torch.tensor(X))


def test_batched_cotangents_of_the_old_kind_are_refused():
    with pytest.raises(NotImplementedError, match="jacrev"):
        torch.autograd.functional.jacobian(decorated, torch.tensor(X), vectorize=True)


def test_forward_mode_and_torch_func_inside_a_compiled_function():
    def tangent(x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, torch.ones_like(x))
            return forward_ad.unpack_dual(decorated(dual) + dual).tangent

    close(torch.compile(tangent, backend="aot_eager")(torch.tensor(X)), 2 * X + 1)
    close(torch.compile(torch.func.grad(lambda x: decorated(x).sum()), backend="aot_eager")(torch.tensor(X)), 2 * X)
