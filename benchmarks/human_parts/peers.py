"""LeRobot's policies on Push-T, as `lerobot-train` trains them in ten minutes."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

from harness import Journal, Row
from human_parts import pusht
from robot_cl import workflows

MINUTES = 10
EPISODES = {"diffusion": 50, "act": 100}
"""The first of our own policy's start states. Diffusion Policy takes 18 s of CPU for each."""
_EXECUTED = "policy.replan_s=0.8"
"""LeRobot executes all 8 actions. We would ask Diffusion Policy again after half of them."""
PEERS = {
    "diffusion": [
        # These three are the model card's.
        *("--policy.crop_shape=[84,84]", "--policy.horizon=16", "--policy.n_action_steps=8"),
        "--policy.num_inference_steps=10",  # With 100, a CPU would take hours for one row.
        "--policy.scheduler_warmup_steps=20",  # Its own 500 would outlast the training.
    ],
    # As shipped, it would run 10 of an episode's 30 seconds blind.
    "act": ["--policy.chunk_size=16", "--policy.n_action_steps=8"],
}
_LEAST_STEP_S = 0.05
_TRIAL_STEPS = 1, 5, 25
"""The first only warms the caches of the machine."""


def run(seed: int, journal: Journal) -> Row:
    """Two short runs give the pace, so that start-up and saving take none of the ten minutes."""
    output = journal.folder / "lerobot"

    def train(steps: int) -> float:
        return journal.once(f"{steps} steps", lambda: _train(journal, seed, steps, output))

    (_, few, more), (_, few_s, more_s) = _TRIAL_STEPS, map(train, _TRIAL_STEPS)
    step_s = max((more_s - few_s) / (more - few), _LEAST_STEP_S)
    steps = round(60 * MINUTES / step_s)
    minutes = round((train(steps) - (few_s - few * step_s)) / 60, 2)
    if not 0.9 * MINUTES <= minutes <= 1.5 * MINUTES:
        shutil.rmtree(journal.folder)
        sys.exit(f"It trained for {minutes} minutes, not {MINUTES}. Run this on an idle machine.")
    keys = pusht.imported(seed, journal)
    checkpoint = output / "checkpoints" / "last" / "pretrained_model"
    stored = workflows.learn(
        checkpoint=checkpoint, steps=0, gate=False, overrides=[_EXECUTED], **keys
    )
    scores = pusht.scored(EPISODES[journal.case], version=stored.version, **keys)
    return {"steps": steps, "minutes": minutes} | scores


def _train(journal: Journal, seed: int, steps: int, output: Path) -> float:
    shutil.rmtree(output, ignore_errors=True)
    command = [
        *(sys.executable, "-m", "lerobot.scripts.lerobot_train"),
        *(f"--policy.type={journal.case}", *PEERS[journal.case]),
        *("--policy.device=cpu", "--policy.push_to_hub=false"),
        *("--dataset.repo_id=lerobot/pusht", f"--dataset.root={journal.input('pusht')}"),
        *("--dataset.video_backend=pyav", "--num_workers=1"),
        *(f"--output_dir={output}", f"--steps={steps}", f"--seed={seed}"),
    ]
    began = time.monotonic()
    subprocess.run(command, stdout=sys.stderr, check=True)
    return time.monotonic() - began
