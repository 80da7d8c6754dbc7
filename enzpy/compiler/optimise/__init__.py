"""Optimisations that suit every target."""
