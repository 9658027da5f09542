"""One robot's folder: its tasks, its episodes and its versions."""

import sys

if sys.version_info >= (3, 12):  # The light install has only `calibrations`.
    from robot_cl.workspace.versions import Version
    from robot_cl.workspace.workspace import Workspace

__all__ = ["Version", "Workspace"]
