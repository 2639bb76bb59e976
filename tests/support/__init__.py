"""Helpers that the whole-program tests, the demo and the benchmarks share."""
