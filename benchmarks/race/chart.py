#!/usr/bin/env python3
"""Draws the output of `race.py --json`: `chart.py results.json chart.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

from report import fastest_peer, seconds

PEERS = {"enzyme": "o", "enzyme-tuned": "s", "jax": "^", "torch": "D", "warp": "v"}


def draw(results, path):
    names = sorted(
        results, key=lambda name: seconds(results[name], fastest_peer(results[name])) / seconds(results[name], "enzpy")
    )
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "race"})
    figure, axes = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
    for peer, marker in PEERS.items():
        timed = [name for name in names if seconds(results[name], peer)]
        ratios = [seconds(results[name], peer) / seconds(results[name], "enzpy") for name in timed]
        axes.scatter(ratios, [names.index(name) for name in timed], marker=marker, label=peer, alpha=0.8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="the peer's time over enzpy's: right of the line, enzpy is faster")
    axes.set_yticks(range(len(names)), names)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(PEERS), frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text())["results"], sys.argv[2])
