"""A layer for JAX that loops until it is done, which `lax.while_loop` could not reverse: a throw through the air.

A small network learns the speed at which to throw a ball, given how far away it is to land.
"""

import math

import jax
import jax.numpy as jnp

import enzpy.jax

DT, DRAG, GRAVITY = 0.002, 0.02, 9.81


@enzpy.jax.function
def landing_point(speed, angle):
    x, height, vx, vy = 0.0, 1.0, speed * math.cos(angle), speed * math.sin(angle)
    while height > 0:
        braking = DRAG * math.hypot(vx, vy)
        vx, vy = vx - DT * braking * vx, vy - DT * (braking * vy + GRAVITY)
        x, height = x + DT * vx, height + DT * vy
    return x - vx * height / vy  # back to where it crossed the ground


def speed_for(params, distance):
    hidden = jnp.tanh(params["w1"] * (distance / 10 - 1.5) + params["b1"])
    return 12 * jnp.exp(hidden @ params["w2"] + params["b2"])


def misses(params, distances):
    return jax.vmap(lambda distance: landing_point(speed_for(params, distance), 0.7) - distance)(distances)


@jax.jit
def train(params, distances):
    def step(state, _):
        params, velocity = state
        gradient = jax.grad(lambda params: jnp.mean((misses(params, distances) / distances) ** 2))(params)
        velocity = jax.tree.map(lambda v, g: 0.9 * v - 0.02 * g, velocity, gradient)
        return (jax.tree.map(jnp.add, params, velocity), velocity), None

    (params, _), _ = jax.lax.scan(step, (params, jax.tree.map(jnp.zeros_like, params)), length=400)
    return params


def main():
    w1, b1 = jax.random.normal(jax.random.key(0), (2, 8))
    params = {"w1": w1, "b1": b1, "w2": jnp.zeros(8), "b2": jnp.zeros(())}
    trained = train(params, jnp.linspace(5, 25, 16))
    before, after = (abs(misses(each, jnp.array([6.0, 13.0, 22.0]))).max() for each in (params, trained))
    print(f"largest miss in metres, at new distances: from {before:.3f} to {after:.3f}")


if __name__ == "__main__":
    main()
