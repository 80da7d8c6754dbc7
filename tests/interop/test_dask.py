"""`enzpy.dask`, on clusters that the tests start on loopback."""

import os
import signal
import time

import numpy as np
import pytest
from interop_models import Line, V, X, close, gradient
from reference import run_script

import enzpy

distributed = pytest.importorskip("distributed")

import dask  # noqa: E402
import dask.array  # noqa: E402
import psutil  # noqa: E402

from enzpy.dask import value_and_grad  # noqa: E402

SHARDS = [np.random.default_rng(rows).uniform(-1, 1, (rows, 5)) for rows in range(1, 20)]


@pytest.fixture(scope="module")
def client():
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def make_misfit(penalty=0.1):
    """A closure, which travels by value."""
    return lambda params, shard: np.sum(np.tanh(shard @ params) ** 2) + penalty * np.sum(params**2)


def check(objective, f, shards, params):
    value, slopes = objective(params)
    close(value, sum(f(params, shard) for shard in shards))
    close(slopes, gradient(lambda p: sum(f(p, shard) for shard in shards), params))


def test_each_worker_compiles_once_and_the_shards_stay_where_they_are(client):
    def programs():
        return np.array(list(client.run(lambda: sum(enzpy.cache_info())).values()))

    def received():
        logs = client.run(lambda dask_worker: [list(entry["keys"]) for entry in dask_worker.transfer_incoming_log])
        return {key for log in logs.values() for keys in log for key in keys}

    misfit, shards, before = make_misfit(), [np.full((2000, 5), k / 2000) for k in range(4)], programs()
    with value_and_grad(misfit, shards, client) as objective:
        objective(X)  # the function is sent now
        holders = client.who_has(objective._placement.futures)
        for params in (X, V, X * V):
            check(objective, misfit, shards, params)
        assert list(programs() - before) == [1, 1]
        assert client.who_has(objective._placement.futures) == holders and received().isdisjoint(holders)
        assert sorted(map(len, objective._placement.homes.values())) == [2, 2]
    with pytest.raises(ValueError, match="closed"):
        objective(X)
    deadline = time.monotonic() + 30
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(client.has_what().values())


def test_structures_in_the_parameters_and_the_shards(client):
    def f(params, shard):
        rows, weight = shard
        return weight["w"] * np.sum(
            (rows @ params["line"].offsets * params["line"].slope + params["b"][0]) ** params["n"]
        )

    shards = [(rows, {"w": k}) for k, rows in enumerate(SHARDS[:6])]
    value, slopes = value_and_grad(f, shards, client)({"line": Line(0.5, X), "b": (0.1,), "n": 2})

    def plain(p):
        return sum(f({"line": Line(p[5], p[:5]), "b": (p[6],), "n": 2}, shard) for shard in shards)

    assert slopes["n"] is None
    close(value, plain(np.r_[X, 0.5, 0.1]))
    close(np.r_[slopes["line"].offsets, slopes["line"].slope, slopes["b"]], gradient(plain, np.r_[X, 0.5, 0.1]))


def test_shards_that_are_made_on_the_cluster(client):
    blocks = dask.array.from_array(SHARDS[9], chunks=(4, 5)).to_delayed().ravel()
    shards = [client.submit(np.copy, SHARDS[0]), dask.delayed(np.copy)(SHARDS[1]), *blocks, dask.array.ones((2, 5))]
    misfit = make_misfit(0.0)
    check(value_and_grad(misfit, iter(shards), client), misfit, [*SHARDS[:2], SHARDS[9], np.ones((2, 5))], X)


def test_captured_values_count_as_they_are_at_each_call(client):
    scale, table = 1.0, np.ones(5)

    def f(params, shard):
        return scale * np.sum(shard @ (params * table)) ** 2

    objective = value_and_grad(f, SHARDS[:2], client)
    check(objective, f, SHARDS[:2], X)
    scale, table[0] = 3.0, 7.0
    check(objective, f, SHARDS[:2], X)


def test_rules_travel_with_the_function(client):
    def rounded(x):
        return np.floor(x)

    def slope_of(y):
        return 5 * y

    enzpy.rules.inactive(slope_of)
    enzpy.rules.reverse_rule(rounded)(lambda args, y, dy: (dy * slope_of(y),))
    assert value_and_grad(lambda x, k: k * rounded(x) + slope_of(x), [1.0, 2.0], client)(2.5) == (31.0, 30.0)


def test_errors_reach_the_caller(client):
    objective = value_and_grad(lambda params, shard: params[shard], [1, 4], client)
    with pytest.raises(IndexError, match="index 4"):
        objective(X[:3])
    close(objective(X)[1], [0, 1, 0, 0, 1])
    with pytest.raises(enzpy.CompileError, match="`open`"):
        value_and_grad(lambda params, shard: open(shard), [1], client)(X)
    for arguments, error in [((3, [1]), TypeError), ((abs, []), ValueError), ((abs, {"a": 1}), TypeError)]:
        with pytest.raises(error):
            value_and_grad(*arguments, client)


@pytest.mark.parametrize("during_a_step", [False, True])
def test_the_same_bits_after_a_worker_is_killed(client, during_a_step, tmp_path):
    armed = tmp_path / "armed"

    def die_once():
        try:
            armed.unlink()
        except FileNotFoundError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

    misfit, maybe_die = make_misfit(), enzpy.rules.external(die_once, returns=None)

    def f(params, shard):
        maybe_die()
        return misfit(params, shard)

    client.wait_for_workers(2)
    objective, workers = value_and_grad(f, SHARDS, client), client.run(os.getpid)
    check(objective, misfit, SHARDS, X)
    value, slopes = objective(X)
    if during_a_step:
        armed.touch()
    else:
        os.kill(next(iter(workers.values())), signal.SIGKILL)
    for _ in range(2):
        again = objective(X)
        assert again[0] == value and np.array_equal(again[1], slopes)
    assert not set(workers) <= set(client.nthreads())


def test_the_default_cluster_listens_only_on_loopback_and_ends_with_the_objective():
    def listening():
        return {c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN}

    before, misfit = listening(), make_misfit()
    with value_and_grad(misfit, SHARDS[:3]) as objective:
        check(objective, misfit, SHARDS[:3], X)
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
    assert listening() <= before


def test_a_function_and_rules_of_the_main_script(client, tmp_path):
    script = f"""
        import distributed, numpy as np, enzpy, enzpy.dask
        exec("def f(x, k):\\n    return k * np.cbrt(x) + k * x**POWER")
        POWER = 3
        enzpy.rules.reverse_rule(np.cbrt)(lambda args, y, dy: (10 * dy,))
        with distributed.Client({client.scheduler.address!r}):
            print(*enzpy.dask.value_and_grad(f, [1.0, 2.0])(8.0))
        """
    assert run_script(tmp_path, script).split() == ["1542.0", "606.0"]


def test_parameters_and_shards_keep_what_they_share(client):
    def misfit(params, shard):
        params["tail"] *= 2.0
        shard[1][:] = params["all"][1:]
        return np.sum(shard[0] ** 2)

    w, shards = np.array([1.0, 2.0, 3.0]), [(u, u[1:]) for u in np.ones((2, 3))]
    with value_and_grad(misfit, shards, client) as objective:
        y, slopes = objective({"all": w, "tail": w[1:]})
    assert (y, slopes["all"].tolist(), slopes["tail"].tolist()) == (106.0, [0.0, 32.0, 48.0], [0.0, 0.0])


def test_a_shard_keeps_its_gaps(client):
    def f(params, shard):
        shard.reshape(-1)[0] = 0.0  # into a copy
        return np.sum(shard @ params)

    shards = [np.ones((3, 4))[:, :2]]
    with value_and_grad(f, shards, client) as objective:
        check(objective, f, shards, np.ones(2))
