"""LeRobot's policies as trainable policies. Importing the modules here loads LeRobot."""
