"""An emulated lamp on a slide: a world in which a critic is trained in a second."""

from dataclasses import replace

import numpy as np

from robot_cl.core import JOINTS, Actor, Observation, Precautions, Step
from robot_cl.store import EpisodeStore, Labels, Origin
from support import EmulatedRobot, make_spec

SPEC = make_spec(rate_hz=20.0)
GOALS = {"right": 0.8, "left": -0.8}
QUICK = ["judging.steps=120", "judging.batch_size=8", "critic.image_size=16"]
QUICK += ["judging.pairs.wrong_instruction=0.2", "judging.augment.shift=0", "judging.hold_s=0.2"]
QUICK += ["judging.sure=0.5"]


def picture(position):
    columns = np.exp(-(((np.linspace(-1, 1, 16) - position) / 0.25) ** 2))
    return np.tile(255 * columns[None, :, None], (12, 1, 3)).astype(np.uint8)


class Lamp(EmulatedRobot):
    def __init__(self, clock):
        super().__init__(clock, spec=SPEC)

    def observe(self):
        return replace(super().observe(), images={"eye": picture(self.joints[0])})


class PhysicalLamp(Lamp):
    """Cannot reset itself."""

    precautions = Precautions(ramp=1, home={"a": 0, "b": 0})
    stop_reason = None

    def reset(self, task, seed):
        pass

    def stop(self, reason):
        self.stop_reason = reason

    def reset_stop(self):
        self.stop_reason = None


class Absent:
    def __init__(self, clock):
        raise AssertionError("The robot was opened.")


def slide(start, goal, steps=14):
    return np.append(np.linspace(start, goal, steps), [goal] * 2)


def store(workspace, positions, task="right", success=True, interrupted=False, dry=False, **origin):
    """Stores an episode that passes through these positions."""
    episodes = EpisodeStore(workspace)
    origin = replace(Origin("demonstration", task, len(episodes.ids())), **origin)
    writer = episodes.writer(SPEC, Labels(task, f"slide {task}"), origin, patient=True)
    taught = origin.kind == "demonstration"
    for index, position in enumerate(positions):
        time, action = index / SPEC.rate_hz, np.array([[*positions, position][index + 1], 0])
        images = dict.fromkeys(SPEC.camera_names, picture(position))
        times = dict.fromkeys((JOINTS, *images), time)
        seen = Observation(time, np.array([position, 0]), images, times)
        actor = Actor.TEACHER if taught else Actor.POLICY
        writer.append(Step(seen, actor, None, None if dry else action, action if taught else None))
    writer.finish(success, interrupted)
    writer.wait()
    return episodes.get(writer.id)


def demonstrate(workspace, count=8, tasks=GOALS):
    for task in tasks:
        for start in np.linspace(-0.2, 0.2, count):
            store(workspace, slide(start, GOALS[task]), task)
        (workspace / "tasks").mkdir(exist_ok=True)
        file = workspace / "tasks" / f"{task}.yaml"
        file.write_text(f"instruction: slide {task}\ntime_limit_s: 1.6\n")
