"""The parts of the continual-learning methods. A method's config says which ones it uses."""
