"""Lowers a program for the CPU."""
