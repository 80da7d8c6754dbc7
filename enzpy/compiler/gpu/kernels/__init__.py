"""Turns explicit kernels into loops that can be differentiated."""
