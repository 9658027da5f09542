"""The `push` and `pull` verbs."""

from pathlib import Path

from robot_cl.core import InputError
from robot_cl.store.remotes import Remote, open_remote
from robot_cl.store.remotes.folder import Folder
from robot_cl.sync.steps import run
from robot_cl.sync.transfer import Transfer, Transferred
from robot_cl.workspace.workspace import DEFAULT, Workspace


def push(
    remote: str | Path,
    *,
    endpoint: str | None = None,
    verify: bool = False,
    sole_writer: bool = False,
    workspace: str | Path = DEFAULT,
) -> Transferred:
    """Copies to a remote the episodes, labels, versions and task files that it does not have.

    Promotions, rollbacks and edits of task files are copied too, unless the remote has newer or
    conflicting ones. Nothing is deleted, and your workspace may be read-only. If the command is
    interrupted, repeat it to resume.

    Args:
        remote: A folder or s3://BUCKET/PREFIX. A folder becomes a workspace itself.
        endpoint: The URL of an S3-compatible server. The default is $AWS_ENDPOINT_URL, or else AWS
            itself.
        verify: With true, the remote's contents are first read back, and whatever is damaged there
            is sent again.
        sole_writer: With true, you state that nobody else pushes at the same time. You need this
            for an S3 server that does not support conditional writes.
    """
    source = _not_empty(open_remote(Workspace(workspace).path), "workspace")
    target = open_remote(remote, endpoint, sole_writer)
    return run(Transfer(source, target, pulling=False, replaces_damage=verify))


def pull(
    remote: str | Path, *, endpoint: str | None = None, workspace: str | Path = DEFAULT
) -> Transferred:
    """Fetches the episodes, labels, versions and task files that this workspace does not have.

    If the remote has newer promotions or rollbacks, they change the current version. A newer edit
    of a task file replaces your file. Episodes that you purged here are not fetched again.

    Args:
        remote: A folder that you pushed to, another workspace, or s3://BUCKET/PREFIX.
        endpoint: The URL of an S3-compatible server. The default is $AWS_ENDPOINT_URL, or else AWS
            itself.
    """
    target = open_remote(Workspace(workspace).path)
    source = _not_empty(open_remote(remote, endpoint), "remote")
    return run(Transfer(source, target, pulling=True))


def _not_empty(remote: Remote, key: str) -> Remote:
    unfinished = isinstance(remote, Folder) and remote.store.unfinished()
    if not (unfinished or remote.units("episodes") or remote.units("versions")):
        raise InputError(f"{remote} has no episodes or versions. Check {key}=.")
    return remote
