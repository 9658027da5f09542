"""Push and pull: one step for each kind of thing that a workspace holds."""
