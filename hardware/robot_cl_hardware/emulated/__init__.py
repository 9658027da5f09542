"""Emulated devices, and a private network to run nodes in, for tests and benchmarks."""
