"""Moves an arm's hand as a person's controls say, by inverse kinematics."""
