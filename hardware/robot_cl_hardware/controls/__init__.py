"""A keyboard and a gamepad as `Controls`, with a window or a terminal to look at."""
