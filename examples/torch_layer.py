"""A layer for PyTorch that is a loop with a branch: an envelope follower, whose attack and release are learnt."""

import numpy as np
import torch

import enzpy.torch


def follow(signals, attack, release):
    """Each row's level, which rises at one rate and falls at another."""
    levels = np.empty_like(signals)
    for row in range(signals.shape[0]):
        level = 0.0
        for t in range(signals.shape[1]):
            size = abs(signals[row, t])
            level += (attack if size > level else release) * (size - level)
            levels[row, t] = level
    return levels


follow_tensors = enzpy.torch.function(follow)


class Follower(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.tensor([-1.0, -1.0]))

    def forward(self, signals):
        attack, release = torch.sigmoid(self.logits)
        return follow_tensors(signals, attack, release)


def main():
    torch.manual_seed(0)
    signals = torch.randn(8, 500) * (torch.rand(8, 500) < 0.1)
    true = (0.6, 0.05)
    targets = torch.from_numpy(follow(signals.numpy(), *true))

    model = Follower()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(300):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(signals), targets).backward()
        optimiser.step()

    print(f"{'':8}{'fitted':>8}{'true':>8}")
    for row in zip(("attack", "release"), torch.sigmoid(model.logits).tolist(), true, strict=True):
        print("{:8}{:8.3f}{:8.3f}".format(*row))


if __name__ == "__main__":
    main()
