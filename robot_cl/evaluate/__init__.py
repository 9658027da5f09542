"""Measures a version's success, and writes reports and videos."""
