"""The questions behind `robot-cl setup`."""
