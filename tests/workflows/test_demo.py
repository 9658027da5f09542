"""The main job at full size, and what a user does next in its workspace."""

import base64
import io
import re
import sys
from pathlib import Path
from statistics import mean

import av
import numpy as np
import pytest

from robot_cl import workflows
from robot_cl.core import InputError, Task
from robot_cl.evaluate.demo_report import MethodReport
from robot_cl.evaluate.film import Clip
from robot_cl.evaluate.metrics import Score
from robot_cl.evaluate.report import render
from robot_cl.learn import edition
from robot_cl.rollout.runner import eval_attempt
from robot_cl.store import EpisodeStore
from robot_cl.workspace.versions import VersionStore
from robot_cl_sim import TaskCatalog
from support import cli_json, stored

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def demo(home):
    return cli_json("demo", "workers=2", cwd=home)


def test_replay_keeps_every_task_and_fine_tuning_only_the_last(demo):
    replay, sequential = demo["replay"]["matrix"], demo["sequential"]["matrix"]
    assert (len(demo["tasks"]), demo["rollouts"], demo["current"]) == (3, 100, "v3")
    assert mean(replay[-1]) >= 0.9 and min(replay[-1]) >= 0.8
    assert max(sequential[-1][:2]) < 0.3 and sequential[-1][2] >= 0.8


def test_no_evaluation_start_was_trained_on(demo, home):
    trained = {episode.origin.seed for episode in EpisodeStore(home / "workspace").episodes()}
    task = TaskCatalog().load(demo["tasks"][0])
    assert len(trained) >= 750
    assert not trained & {eval_attempt(task, 0, number).seed for number in range(100)}


def test_the_report_stands_alone_and_its_videos_move(demo):
    page = Path(demo["report"]).read_text()
    assert all(
        address.startswith("data:") for address in re.findall(r'(?:src|href|poster)="([^"]*)', page)
    )
    assert f"{100 * mean(demo['replay']['matrix'][-1]):.0f}%</span>" in page
    videos = re.findall(r'data:video/mp4;base64,([^"]*)', page)
    assert (page.count("<svg"), page.count("<table"), len(videos)) == (3, 2, 6)
    for video in videos:
        with av.open(io.BytesIO(base64.b64decode(video))) as container:
            frames = np.array(
                [frame.to_ndarray(format="gray") for frame in container.decode()], float
            )
        assert len(frames) > 20 and np.abs(frames - frames[0]).mean() > 1


def test_users_text_stays_text_in_the_report():
    task = Task("task", '"><script>alert(1)</script>')
    method = MethodReport("One", [[Score(1, 2)]], [Clip(b"", b"", True)])
    page = render("report.html", tasks=[task], methods=[method], setup="")
    assert "<script" not in page and "&lt;script&gt;" in page


def test_another_tasks_instruction_does_not_reach_the_goal(demo, home):
    said = [TaskCatalog().load(name).instruction for name in demo["tasks"]]
    for task, other in zip(demo["tasks"], said[1:] + said[:1], strict=True):
        scores = workflows.eval(task, instruction=other, episodes=25, workspace=home / "workspace")
        assert scores.tasks[task].successes < 5


def test_eval_repeats_the_demos_figure_on_one_core(demo, home):
    task = demo["tasks"][0]
    score = cli_json("eval", "version=v3", f"task={task}", "workers=1", cwd=home)["tasks"][task]
    assert score["successes"] / score["episodes"] == demo["replay"]["matrix"][-1][0]


def test_the_gate_promotes_each_task_with_replay_and_refuses_a_fourth_without(demo, home):
    record = VersionStore(home / "workspace").gate_record("v3")
    assert (record["verdict"], record["compared_with"], len(record["tasks"])) == ("pass", "v2", 3)
    cli_json("record", "task=red_to_purple", "episodes=20", cwd=home)
    forgetful = "method=sequential", "steps=150", "workers=2"
    refused = cli_json("learn", "task=red_to_purple", *forgetful, status=3, cwd=home)
    assert not refused["promoted"] and cli_json("versions", cwd=home)["current"] == "v3"


def test_a_demo_does_not_resume_after_the_code_has_changed(tmp_path, monkeypatch):
    def interrupt(*args, **keys):
        raise KeyboardInterrupt

    (package := tmp_path / "packages/edited_package").mkdir(parents=True)
    (package / "__init__.py").write_text("RATE = 1")
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr(edition, "_PACKAGES", ["edited_package"])
    monkeypatch.setitem(edition._LOADED, "edited_package", "")
    monkeypatch.setattr(sys.modules["robot_cl.workflows.demo"], "learn", interrupt)
    keys = {"episodes": 1, "workers": 1, "workspace": tmp_path / "demo"}
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            workflows.demo(**keys)
    assert len(stored(tmp_path / "demo")) == 1
    (package / "__init__.py").write_text("RATE = 2")
    with pytest.raises(InputError, match="a demo that other code made"):
        workflows.demo(**keys)
