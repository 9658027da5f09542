"""Emulated networks, controllers and policies that the tests and the benchmarks share."""
