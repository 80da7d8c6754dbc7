"""More programs of the kinds that the race holds. No optimisation was designed on these.

Each input maker takes a random state and gives `(wrt, fixed)`: the arrays to differentiate, then the other arguments.
"""

import math

import numpy as np


def softmax_regression(w, x, label):
    score = np.empty(len(w))
    loss = 0.0
    for i in range(len(x)):
        for c in range(len(w)):
            s = 0.0
            for j in range(x.shape[1]):
                s += w[c, j] * x[i, j]
            score[c] = s
        total = 0.0
        for c in range(len(w)):
            total += math.exp(score[c])
        loss += math.log(total) - score[label[i]]
    return loss


def logistic_regression(w, x, y):
    loss = 0.0
    for i in range(len(x)):
        z = 0.0
        for j in range(len(w)):
            z += w[j] * x[i, j]
        loss += math.log1p(math.exp(z)) - y[i] * z
    return loss


def option_paths(market, noise):
    rate, volatility, strike = market[0], market[1], market[2]
    dt = 1.0 / noise.shape[1]
    total = 0.0
    for p in range(len(noise)):
        price, mean = 1.0, 0.0
        for t in range(noise.shape[1]):
            price *= math.exp((rate - 0.5 * volatility**2) * dt + volatility * math.sqrt(dt) * noise[p, t])
            mean += price * dt
        total += max(mean - strike, 0.0)
    return total / len(noise)


def chamfer(a, b):
    total = 0.0
    for i in range(len(a)):
        nearest = 1e300
        for j in range(len(b)):
            d = (a[i, 0] - b[j, 0]) ** 2 + (a[i, 1] - b[j, 1]) ** 2 + (a[i, 2] - b[j, 2]) ** 2
            nearest = min(nearest, d)
        total += math.sqrt(nearest)
    return total


def springs(x, rest, edges):
    energy = 0.0
    d = np.empty(3)
    for e in range(len(edges)):
        for k in range(3):
            d[k] = x[edges[e, 0], k] - x[edges[e, 1], k]
        energy += (math.sqrt(d[0] ** 2 + d[1] ** 2 + d[2] ** 2) - rest[e]) ** 2
    return energy


def wave(speed, u0, steps):
    before, now, after = u0.copy(), u0.copy(), np.zeros_like(u0)
    for _ in range(steps):
        for i in range(1, u0.shape[0] - 1):
            for j in range(1, u0.shape[1] - 1):
                laplace = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4.0 * now[i, j]
                after[i, j] = 2.0 * now[i, j] - before[i, j] + speed[i, j] * laplace
        before, now, after = now, after, before
    return np.sum(now * now)


def burgers(u0, dt, steps):
    n = len(u0)
    u, new = u0.copy(), np.empty(n)
    for _ in range(steps):
        for i in range(n):
            left, right = u[i - 1], u[(i + 1) % n]
            new[i] = u[i] - dt * u[i] * (right - left) + dt * (left - 2.0 * u[i] + right)
        u[:] = new
    return np.sum(u * u)


def traffic_flow(density, speed, out):
    out[0] = 0.0
    for i in range(1, len(density)):
        inflow = density[i - 1] * (1.0 - density[i - 1])
        out[i] = speed * (inflow - density[i] * (1.0 - density[i]))


def traffic_by_heun(start, speed, dt, steps):
    n = len(start)
    density, guess, first, second = start.copy(), np.empty(n), np.empty(n), np.empty(n)
    for _ in range(steps):
        traffic_flow(density, speed[0], first)
        for i in range(n):
            guess[i] = density[i] + dt * first[i]
        traffic_flow(guess, speed[0], second)
        for i in range(n):
            density[i] += 0.5 * dt * (first[i] + second[i])
    return np.sum(density * density)


def gravity(pos0, vel0, mass, dt, steps):
    pos, vel, n = pos0.copy(), vel0.copy(), len(pos0)
    for _ in range(steps):
        for i in range(n):
            ax = ay = az = 0.0
            for j in range(n):
                dx, dy, dz = pos[j, 0] - pos[i, 0], pos[j, 1] - pos[i, 1], pos[j, 2] - pos[i, 2]
                r2 = dx * dx + dy * dy + dz * dz + 0.01
                pull = mass[j] / (r2 * math.sqrt(r2))
                ax += pull * dx
                ay += pull * dy
                az += pull * dz
            vel[i, 0] += dt * ax
            vel[i, 1] += dt * ay
            vel[i, 2] += dt * az
        pos += dt * vel
    return np.sum(pos * pos)


def recurrent(w, signal):
    n = len(w)
    state, new = np.zeros(n), np.empty(n)
    loss = 0.0
    for t in range(len(signal)):
        for i in range(n):
            s = signal[t, i]
            for j in range(n):
                s += w[i, j] * state[j]
            new[i] = math.tanh(s)
        for i in range(n):
            state[i] = new[i]
            loss += state[i] ** 2
    return loss


def hidden_markov(transition, means, seen):
    k = len(means)
    belief, ahead = np.full(k, 1.0 / k), np.empty(k)
    likelihood = 0.0
    for t in range(len(seen)):
        total = 0.0
        for j in range(k):
            s = 0.0
            for i in range(k):
                s += belief[i] * transition[i, j]
            ahead[j] = s * math.exp(-0.5 * (seen[t] - means[j]) ** 2)
            total += ahead[j]
        for j in range(k):
            belief[j] = ahead[j] / total
        likelihood += math.log(total)
    return likelihood


def convolution(kernel, image):
    size, loss = len(kernel), 0.0
    for i in range(image.shape[0] - size + 1):
        for j in range(image.shape[1] - size + 1):
            s = 0.0
            for a in range(size):
                for b in range(size):
                    s += kernel[a, b] * image[i + a, j + b]
            loss += max(s, 0.0) ** 2
    return loss


def kepler(eccentricity, anomaly):
    total = 0.0
    for i in range(len(anomaly)):
        angle = anomaly[i]
        for _ in range(5):
            angle -= (angle - eccentricity[i] * math.sin(angle) - anomaly[i]) / (1 - eccentricity[i] * math.cos(angle))
        total += math.cos(angle) - eccentricity[i]
    return total


def cholesky_likelihood(x, scale):
    n = len(x)
    factor = np.zeros((n, n))
    log_det = 0.0
    for i in range(n):
        for j in range(i + 1):
            s = math.exp(-((x[i] - x[j]) ** 2) / scale) + (0.5 if i == j else 0.0)
            for k in range(j):
                s -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(s) if i == j else s / factor[j, j]
        log_det += math.log(factor[i, i])
    return log_det


def merge(x, low, high):
    if high - low == 1:
        return x[low]
    middle = (low + high) // 2
    left, right = merge(x, low, middle), merge(x, middle, high)
    return (left + right) / (1.0 + left * right)


def tree(x):
    return merge(x, 0, len(x))


def _mesh(r):
    edges = np.sort(r.randint(0, 20_000, (100_000, 1)), axis=0) + [0, 1] * r.randint(1, 50, (100_000, 1))
    return (r.randn(20_050, 3), r.rand(100_000)), (edges,)


WORKLOADS = {
    function.__name__: (function, inputs)
    for function, inputs in [
        (softmax_regression, lambda r: ((0.1 * r.randn(10, 32),), (r.randn(20_000, 32), r.randint(0, 10, 20_000)))),
        (logistic_regression, lambda r: ((0.1 * r.randn(50),), (r.randn(40_000, 50), r.rand(40_000)))),
        (option_paths, lambda r: ((np.array([0.05, 0.2, 1.0]),), (r.randn(10_000, 64),))),
        (chamfer, lambda r: ((r.randn(2000, 3), r.randn(2000, 3)), ())),
        (springs, _mesh),
        (wave, lambda r: ((0.2 * r.rand(160, 160), r.randn(160, 160)), (150,))),
        (burgers, lambda r: ((r.rand(2000),), (0.05, 1000))),
        (traffic_by_heun, lambda r: ((0.4 * r.rand(2000), np.ones(1)), (0.1, 1000))),
        (gravity, lambda r: ((r.randn(300, 3), r.randn(300, 3), r.rand(300)), (0.001, 10))),
        (recurrent, lambda r: ((0.1 * r.randn(64, 64),), (r.randn(1000, 64),))),
        (hidden_markov, lambda r: ((r.rand(16, 16), r.randn(16)), (r.randn(10_000),))),
        (convolution, lambda r: ((r.randn(5, 5), r.randn(300, 300)), ())),
        (kepler, lambda r: ((0.5 * r.rand(50_000), 3 * r.rand(50_000)), ())),
        (cholesky_likelihood, lambda r: ((r.randn(250),), (1.5,))),
        (tree, lambda r: ((1e-6 * r.rand(400_000),), ())),
    ]
}
