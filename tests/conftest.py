import os
import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings

from robot_cl import workflows

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
os.environ |= {"HF_HUB_OFFLINE": "1", "SVT_LOG": "1"}
# Tests run side by side, so each takes one core unless it asks for workers, and no thread spins.
os.environ |= {"LOKY_MAX_CPU_COUNT": "1", "OMP_NUM_THREADS": "1"}
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
# Or each command of a new installation would compile PyTorch anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _ordinary_priority():
    """Run as root, SVT-AV1 makes its caller real-time. Later tests' servers would inherit that."""
    yield
    if hasattr(os, "sched_getscheduler") and os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@pytest.fixture(scope="session")
def _recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("recorded")
    for task in ("red_to_yellow", "green_to_purple"):
        workflows.record(task, episodes=8, workspace=path)
    workflows.learn("red_to_yellow", steps=5, gate=False, workspace=path, workers=1)
    workflows.promote("v1", workspace=path)
    return path


@pytest.fixture
def workspace(_recorded, tmp_path):
    """Eight demonstrations of two tasks, and a barely trained v1 of the first as current."""
    return shutil.copytree(_recorded, tmp_path / "workspace")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Returns a function that gives the folder of a small checkpoint which LeRobot saved."""
    import lerobot_support

    top, made = tmp_path_factory.mktemp("checkpoints"), {}

    def saved(kind, **settings):
        if kind == "smolvla":
            if not (top / "backbone").exists():
                lerobot_support.make_tiny_backbone(top / "backbone")
            settings = {"vlm_model_name": str(top / "backbone")} | settings
        if (key := repr((kind, settings))) not in made:
            made[key] = lerobot_support.save_checkpoint(top / str(len(made)), kind, **settings)
        return made[key]

    return saved


@pytest.fixture
def ros():
    """A spinning node in a private network, which the processes that a test starts share."""
    pytest.importorskip("rclpy")
    from emulators.network import private_network
    from robot_cl_hardware.ros.connection import connection

    with private_network(), connection() as node:
        yield node
