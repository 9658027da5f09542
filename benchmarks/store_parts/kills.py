"""Kills recorders at random moments, beside a sampler, and then counts what is left."""

import itertools
import logging
import multiprocessing
import os
import random
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np

from robot_cl import workflows
from robot_cl.core import JOINTS, InputError, Spec, Step
from robot_cl.learn.dataset import ReplayDataset
from robot_cl.progress import progress_bar
from robot_cl.store import Episode, EpisodeStore
from store_parts import content

KILLS = 200
_WRITERS = 2
_MAX_STEPS = 60
_MAX_WAIT_S = 0.9
_FRAMES = 4


def measure(folder: Path, spec: Spec, steps: Sequence[Step], seed: int) -> dict[str, Any]:
    workspace, logs, rng = folder / "kills", folder / "logs", random.Random(seed)
    logs.mkdir()
    context = multiprocessing.get_context("forkserver")
    # So that a new process records at once. Python 3.12's server does not inherit `sys.path`.
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    context.set_forkserver_preload([__name__, "av", "cv2"])
    frames, numbers = list(steps[:: len(steps) // _FRAMES][:_FRAMES]), itertools.count()

    def start(writes: bool) -> BaseProcess:
        log = logs / f"{'writer' if writes else 'sampler'}{next(numbers)}"
        work = (
            (_record, (workspace, log, spec, frames, rng.random()))
            if writes
            else (_sample, (workspace, log))
        )
        (process := context.Process(target=work[0], args=work[1], daemon=True)).start()
        return process

    processes = [start(place < _WRITERS) for place in range(_WRITERS + 1)]
    kills, crashes = 0, 0
    with progress_bar("Killing", KILLS, "kills") as bar:
        while kills < KILLS:
            time.sleep(rng.uniform(0, _MAX_WAIT_S))
            # The sampler dies too, as it may be recovering a recording at the time.
            [place] = rng.choices(range(len(processes)), [5] * _WRITERS + [1])
            crashes += _kill(processes[place])
            processes[place] = start(place < _WRITERS)
            kills += place < _WRITERS
            bar.update(place < _WRITERS)
    crashes += sum(map(_kill, processes))
    return {"kills": kills, "crashes": crashes} | _audit(workspace, logs, frames)


def _kill(process: BaseProcess) -> bool:
    """Returns whether it had already died of something else."""
    process.kill()
    process.join()
    return process.exitcode != -9


def _record(workspace: Path, log: Path, spec: Spec, frames: Sequence[Step], seed: float) -> None:
    """Logs each step once it has been handed over, and each episode once it has been saved."""
    rng, notes = random.Random(seed), os.open(log, os.O_WRONLY | os.O_CREAT)
    while True:
        writer, start = content.begin(workspace, spec), time.monotonic()
        for number in range(rng.randint(1, _MAX_STEPS)):
            time.sleep(max(start + number / content.RATE_HZ - time.monotonic(), 0))
            step = content.at(frames[number % len(frames)], number)
            joints = np.full(len(spec.joints), float(number))
            writer.append(replace(step, observation=replace(step.observation, joints=joints)))
            os.write(notes, f"{writer.id} {number + 1} running\n".encode())
        writer.finish(True)
        writer.wait()
        os.write(notes, f"{writer.id} {number + 1} finished\n".encode())


def _sample(workspace: Path, log: Path) -> None:
    logging.disable(logging.WARNING)
    rng, notes, dataset = random.Random(0), os.open(log, os.O_WRONLY | os.O_CREAT), None
    while dataset is None:
        try:
            dataset = ReplayDataset(workspace, image_size=64)
        except InputError:  # Nothing has been finished yet.
            time.sleep(0.1)
    while True:
        dataset.refresh()
        for index in (len(dataset) - 1, rng.randrange(len(dataset))):
            if (sample := dataset[index])["joints"][0] != sample["step"]:
                raise SystemExit(f"Sample {index} has another step's joints.")
            os.write(notes, b".")
        time.sleep(0.02)


def _audit(workspace: Path, logs: Path, frames: Sequence[Step]) -> dict[str, Any]:
    lines = (line.split() for log in logs.glob("writer*") for line in log.read_text().splitlines())
    told = {episode_id: (int(steps), state == "finished") for episode_id, steps, state in lines}
    logging.disable(logging.WARNING)
    problems = workflows.check(workspace=workspace).problems
    logging.disable(logging.NOTSET)
    stored = {episode.id: episode for episode in EpisodeStore(workspace).episodes()}
    lost, tails = 0, []
    for episode_id, (steps, finished) in told.items():
        episode = stored.get(episode_id)
        kept = episode.steps if episode is not None and _is_true(episode, frames) else 0
        if finished:
            lost += kept != steps or stored[episode_id].interrupted
        else:
            tails.append(max(steps - kept, 0) / content.RATE_HZ)
            unmarked = episode is not None and kept < steps and not episode.interrupted
            lost += tails[-1] > 1 or unmarked
    return {
        "finished": len(told) - len(tails),
        "interrupted": len(tails),
        "lost": lost,
        "longest_tail_lost_s": max(tails),
        "problems": len(problems),
        "samples": sum(log.stat().st_size for log in logs.glob("sampler*")),
    }


def _is_true(episode: Episode, frames: Sequence[Step]) -> bool:
    """Whether every step has its own joints, and images that are like the ones given."""
    if not (episode.seen(JOINTS)[:, 0] == np.arange(episode.steps)).all():
        return False
    for camera in episode.spec.camera_names:
        given = [step.observation.images[camera][::8, ::8].astype(float) for step in frames]
        for number, image in enumerate(episode.seen(camera)):
            errors = [np.abs(image[::8, ::8] - each).mean() for each in given]
            if np.argmin(errors) != number % len(frames) or min(errors) > 8:
                return False
    return True
