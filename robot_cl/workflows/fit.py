"""The `fit` verb."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from robot_cl import config
from robot_cl.core import JOINTS, InputError, SimClock
from robot_cl.core.text import table
from robot_cl.progress import progress_bar
from robot_cl.rollout.robots import is_simulator
from robot_cl.store import Episode
from robot_cl.store.files import write_atomically
from robot_cl.workspace.workspace import DEFAULT, Workspace


@dataclass(frozen=True)
class Fitted:
    to: Path
    latency_s: float
    servos: dict[str, dict[str, float]]
    """Factors on the model's gains, for each joint that moved enough to be fitted."""
    error_before: float
    error_after: float
    """Root mean square, in radians, over the last quarter of the episode, which is not fitted."""

    def __str__(self) -> str:
        rows = [(name, gains["stiffness"], gains["damping"]) for name, gains in self.servos.items()]
        return (
            f"{table(('joint', 'stiffness ×', 'damping ×'), rows)}\n\n"
            f"Delay {1000 * self.latency_s:.0f} ms. On the part of the episode that was not "
            f"fitted, the error went from {self.error_before:.4f} to {self.error_after:.4f} rad.\n"
            f"Wrote {self.to}."
        )


def fit(
    episode: str,
    *,
    to: str | Path = "twin.yaml",
    robot: str = "sim",
    workspace: str | Path = DEFAULT,
    overrides: Sequence[str] = (),
) -> Fitted:
    """Fits a simulator's servo gains and command delay to an episode from a physical robot.

    The result is written as a robot config for the digital twin.

    Args:
        episode: The id of the episode. Every joint should move quickly in it, and the arm should
            seldom touch anything.
        to: The config file to write.
        robot: The simulator to start from, as a robot config's name or YAML file.
        overrides: Hydra overrides, such as robot.arm=my_arm.xml.
    """
    path = Path(to).expanduser().absolute()
    if path.exists():
        raise InputError(f"{path} exists. Delete it, or give another to=.")
    recorded = Workspace(workspace).store.get(episode)
    configs = config.compose(overrides, robot=robot, fitter=None)
    found = _fit_servos(configs["fitter"], configs["robot"], recorded)
    twin = {**configs["robot"].node, "latency_s": found.latency_s, "servos": found.servos}
    write_atomically(path, yaml.safe_dump(twin, sort_keys=False, allow_unicode=True).encode())
    return Fitted(path, *found)


def _fit_servos(fitter: config.Config, simulator: config.Config, episode: Episode) -> Any:
    if not is_simulator(simulator):
        raise InputError("robot= must name the simulator to fit, and not the physical robot.")
    if episode.spec.action is None:
        raise InputError(
            f"Episode {episode.id} has no actions, so nothing shows how its servos follow."
        )
    with progress_bar("Fitting", None, "simulations") as bar:
        return fitter(
            simulator(clock=SimClock(), cameras=[]).arm,
            episode.spec,
            commands=(episode.read("steps/time"), episode.read("steps/executed")),
            readings=(episode.times(JOINTS), episode.read(f"sensors/{JOINTS}/values")),
            on_progress=bar.update,
        )
