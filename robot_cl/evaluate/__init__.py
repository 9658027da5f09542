"""Rollouts, the gate, lifelong metrics and the report."""
