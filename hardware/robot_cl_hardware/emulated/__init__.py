"""An emulated SO-101 with its leader and cameras, for trying things without hardware."""
