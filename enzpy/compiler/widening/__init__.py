"""Keeps long float32 sums in float64, so that they are as accurate as NumPy's pairwise sum."""
