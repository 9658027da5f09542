"""The `check` verb."""

from pathlib import Path

from robot_cl.workspace.check import CheckResult, check_workspace
from robot_cl.workspace.workspace import DEFAULT, Workspace


def check(*, repair: bool = True, workspace: str | Path = DEFAULT) -> CheckResult:
    """Verifies every stored byte of the workspace, and repairs what it can.

    Damaged files that cannot be rebuilt are moved to the folder `damaged`. Only cache files are
    ever deleted. The exit status is 2 while any damage remains.

    Args:
        repair: With false, the problems are only reported. An episode that a crashed recorder left
            behind is still saved first.
    """
    return check_workspace(Workspace(workspace), repair)
