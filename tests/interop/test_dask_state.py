"""What the workers of `enzpy.dask` must see as the client does."""

import random
import threading

import interop_settings as settings
import numpy as np
import pytest
from numpy.testing import assert_allclose

from enzpy.rules import external, reverse_rule

distributed = pytest.importorskip("distributed")

from enzpy.dask import value_and_grad  # noqa: E402


@pytest.fixture(scope="module")
def client():
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def test_the_variables_of_an_importable_module(client, monkeypatch):
    with value_and_grad(settings.loss, [1.0, 2.0], client) as objective:
        for owner, name, value in [(settings, "SCALE", 3.0), (settings.Prior, "weight", 5.0), (settings, "SCALE", 1.0)]:
            monkeypatch.setattr(owner, name, value)
            assert_allclose(objective(1.0), [settings.loss(1.0, 1.0) + settings.loss(1.0, 2.0)] * 2)


def test_threads_take_turns_with_a_captured_scratch_array(client):
    scratch = np.zeros(1_000_000)

    def f(a, shard):
        scratch[:] = shard
        return a * np.sum(np.sin(scratch[::-1]))

    with value_and_grad(f, np.arange(16.0).tolist(), client) as objective:
        assert_allclose(objective(1.0), [1e6 * np.sin(np.arange(16.0)).sum()] * 2)


def test_a_shard_that_has_changed_is_not_sent_again(client):
    shard = np.ones(3)
    with value_and_grad(lambda a, shard: a * shard.sum(), [shard], client) as objective:
        shard[0] = 2.0
        client.restart()
        with pytest.raises(ValueError, match="shard 0 must be sent again, but has changed"):
            objective(1.0)


def test_a_rule_that_cannot_be_sent_is_refused(client):
    lock = threading.Lock()
    reverse_rule(settings.rounded)(lambda args, y, dy, lock=lock: (dy,))
    with pytest.raises(TypeError, match="the rules of `rounded` cannot be sent"):
        value_and_grad(lambda a, shard: settings.rounded(a), [1.0], client)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_that_each_worker_would_copy_is_refused(client, make):
    rng = make(0)
    draw = external(rng.random, returns=float)
    with value_and_grad(lambda a, shard: a * (draw() if shard else 2.0), [0, 1], client) as objective:
        for _ in range(2):
            with pytest.raises(ValueError, match="would all draw the same numbers"):
                objective(1.0)
    with value_and_grad(lambda a, shard: a * (draw() if shard else 3.0), [0, 0], client) as objective:
        assert objective(1.0) == (6.0, 6.0)


def test_a_generator_in_each_shard(client):
    draw = external(lambda rng: rng.random(), returns=float)
    wanted = np.sum([rng.random(2) for rng in np.random.default_rng(0).spawn(3)], axis=0)
    shards = [(1.0, rng) for rng in np.random.default_rng(0).spawn(3)]
    with value_and_grad(lambda a, shard: a * shard[0] * draw(shard[1]), shards, client) as objective:
        assert_allclose([objective(1.0)[1], objective(1.0)[1]], wanted)
