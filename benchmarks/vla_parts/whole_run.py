"""A whole fine-tune of one checkpoint on the same demonstrations: `learn`, and `lerobot-train`.

It has fewer demonstrations than the preset can use, or LeRobot's side would take over an hour, but
passes over each frame as often. Start-up then weighs more, which favours LeRobot.
"""

import subprocess
import sys
import time
from collections.abc import Sequence
from statistics import median

from harness import Journal, Row
from robot_cl import config, workflows
from vla_parts.common import CAMERAS, TASKS, from_the_start

DEMONSTRATIONS = 25
ABSOLUTE = "policy.relative_actions=false"
"""`lerobot-train` cannot give SmolVLA relative actions. They make no difference to the cost."""


def run(seed: int, journal: Journal) -> Row:
    folder, task = journal.folder, TASKS[0]
    workspace, start, data = folder / "workspace", folder / "start", folder / "data"
    preset = config.compose(policy="smolvla_cpu", train=None)["train"].settings

    def set_up() -> int:
        common = {"workspace": workspace, "seed": seed}
        workflows.record(task, episodes=DEMONSTRATIONS, overrides=CAMERAS, **common)
        first = workflows.learn(
            task, policy="smolvla_cpu", steps=0, gate=False, overrides=[ABSOLUTE], **common
        )
        workflows.export("lerobot", start, version=first.version, workspace=workspace)
        episodes = workflows.episodes(workspace=workspace).episodes
        used = [episode.id for episode in episodes if episode.success and not episode.held_out]
        return workflows.export("lerobot", data, episode=used, workspace=workspace).steps

    frames = journal.once("set up", set_up)
    steps = round(preset["steps"] * frames / preset["max_frames"])
    ours = ["robot_cl", "learn", f"task={task}", "policy=smolvla_cpu", f"checkpoint={start}"]
    ours += [f"steps={steps}", "gate=false", "device=cpu", f"workspace={workspace}", f"seed={seed}"]
    ours += [ABSOLUTE]
    theirs = ["lerobot.scripts.lerobot_train", f"--policy.path={start}", "--policy.device=cpu"]
    theirs += [
        "--policy.push_to_hub=false",
        "--dataset.repo_id=local/data",
        f"--dataset.root={data}",
    ]
    theirs += ["--dataset.video_backend=pyav", f"--output_dir={folder / f'{time.time():.0f}'}"]
    theirs += [f"--steps={steps}", f"--batch_size={preset['batch_size']}", "--num_workers=1"]

    def time_ours() -> float:
        with from_the_start(workspace):
            return _timed(ours)

    return {
        "frames": frames,
        "steps": steps,
        "ours_s": journal.once("ours", time_ours),
        "lerobot_s": journal.once("lerobot", lambda: _timed(theirs)),
    }


def _timed(words: Sequence[str]) -> float:
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", *words], stdout=sys.stderr, check=True)
    return round(time.monotonic() - start, 1)


def figures(rows: Sequence[Row]) -> dict[str, float]:
    return {"run_vs_lerobot": median(row["lerobot_s"] / row["ours_s"] for row in rows)}
