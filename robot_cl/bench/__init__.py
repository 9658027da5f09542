"""Compares learning methods on a suite of tasks that are learned one after another."""
