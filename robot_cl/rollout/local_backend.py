"""Makes the policies of back ends that run in this process. This runs on the light install too."""

import sys
from dataclasses import dataclass
from pathlib import Path

from robot_cl import config
from robot_cl.core import InputError, Policy
from robot_cl.inference.settings import BackendSettings


@dataclass(frozen=True)
class Loader:
    """Loads the policy that a back end's entry names: an ONNX export or a version."""

    workspace: Path
    device: str = "auto"
    version: str = "current"
    """The version that a simulated server runs, if its entry names no model."""

    def __call__(self, entry: BackendSettings) -> Policy:
        if entry.onnx is not None:
            policy: Policy = config.compose(onnx=None)["onnx"](entry.onnx, self.device)
            return policy
        if sys.version_info < (3, 12):
            raise InputError(
                "Versions need Python 3.12. Run `robot-cl export format=onnx` on a full install, "
                "and give that folder as onnx."
            )
        from robot_cl.learn.loading import VersionedPolicy
        from robot_cl.workspace.versions import VersionStore

        versions = VersionStore(self.workspace)
        version = versions.get(entry.version or self.version)
        # Each back end gets its own copy, because they run on different threads.
        return VersionedPolicy(
            self.workspace, version, config.registered("policy", version.policy), self.device
        )

    def current(self) -> str | None:
        from robot_cl.workspace.versions import VersionStore

        return VersionStore(self.workspace).current()
