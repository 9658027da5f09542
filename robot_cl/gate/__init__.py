"""The test that decides whether a candidate version may replace the current one."""
