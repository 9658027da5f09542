"""The studio in real Chromium."""

import re
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from browser import (
    CHROMIUM,
    PATIENCE_S,
    begin,
    button,
    chromium,
    joint,
    persist,
    start,
    studio,
    tab,
)
from robot_cl import workflows
from robot_cl.core import Actor, Guidance, Hold
from robot_cl.store import EpisodeStore
from robot_cl_sim import ScriptedTeacher
from support import make_spec, make_steps, store_episode, stored, video_spec, video_steps

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH."),
]
MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'


class Hesitant(ScriptedTeacher):
    """Brings the open jaws around the cube, and never closes them."""

    last = None

    def guide(self, observation, proposal):
        action = super().guide(observation, proposal).target
        if self.last is None or action[-1] >= self.last[-1]:
            self.last = action
        return Guidance(self.last, self.last)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def folder(_recorded, tmp_path_factory):
    return shutil.copytree(_recorded, tmp_path_factory.mktemp("studio") / "workspace")


@pytest.fixture(scope="module")
def server(folder):
    with studio(folder, "gate.round_pairs=1", "gate.max_pairs=1") as process:
        yield process
        assert "Traceback" not in process.log()


@pytest.fixture
def page(browser, server):
    with tab(browser, server.url) as opened:
        yield opened
        assert opened.problems == []


def test_a_failure_is_rewound_finished_by_keyboard_and_learned(page, folder, tmp_path):
    (teacher := tmp_path / "hesitant.yaml").write_text(f"_target_: {__name__}.Hesitant")
    [failed] = workflows.record(
        "lift_green", episodes=1, teacher=str(teacher), workspace=folder, workers=1
    ).episodes

    page.goto("/")
    page.get_by_label("Outcome").select_option("failure")
    page.locator(".episode-row", has_text="lift_green").click()
    slider = page.get_by_label("Step", exact=True)
    slider.press("End")
    for _ in range(3):
        slider.press("ArrowLeft")
    step = failed.steps - 4
    expect(page.locator("#episode .cameras")).to_have_attribute("data-step", str(step))

    button(page, "Take over from here").click()
    start(page)
    persist(page, "c", lambda: joint(page, "gripper") < 0.3)
    page.keyboard.down("c")
    page.wait_for_timeout(500)
    persist(page, "e", page.locator("#ended").is_visible)
    page.keyboard.up("c")
    expect(page.locator("#ended")).to_contain_text("Saved 1 episode")
    branch = stored(folder)[-1]
    assert branch.labels.success and branch.origin.parent == {"episode": failed.id, "step": step}
    assert Actor.TEACHER in branch.read("steps/actor")

    page.get_by_role("link", name="1: succeeded").click()
    page.get_by_role("link", name=f"Branches from step {step}").click()
    expect(page.get_by_role("link", name=f"Branch at step {step}")).to_be_visible()
    expect(slider).to_have_value(str(step))

    page.get_by_role("link", name="Versions").click()
    page.select_option("#learn [name=task]", "lift_green")
    page.fill("#learn [name=steps]", "3")
    button(page, "Learn").click()
    expect(page.locator("#learning")).to_contain_text(re.compile("v2 is|error", re.IGNORECASE))
    row = page.locator("#matrix tr", has_text="from v1")
    expect(row.locator(".score")).to_have_count(2)
    expect(page.locator("#verdict")).to_contain_text("The gate on v2")
    assert branch.id in (folder / "versions/v2/version.json").read_text()

    button(row, "Promote").click()
    expect(row).to_contain_text("current")
    assert workflows.versions(workspace=folder).current == "v2"
    button(page, "Roll back to v1").click()
    expect(button(row, "Promote")).to_be_visible()
    assert workflows.versions(workspace=folder).current == "v1"
    expect(page.locator("#learning")).to_contain_text("v2 is learned. It was then")


def test_labels_stay_text(page, folder):
    spec = video_spec(cameras=(MARKUP, "other"))
    episode = store_episode(folder, spec, video_steps(spec, 12), "marked")
    judgement = {"critic": MARKUP, "success": True, "progress": [0, -0.5, 1]}
    EpisodeStore(folder).relabel(episode, success=None, judgement=judgement)
    page.goto(f"/#/episodes/{episode.id}")
    button(page, "Play").click()
    expect(page.locator("#episode .cameras")).to_have_attribute("data-step", "11")
    expect(page.locator(".cameras figcaption").first).to_have_text(MARKUP)

    progress, row = page.locator(".progress"), page.locator(".episode-row", has_text="marked")
    expect(progress).to_contain_text(f"{MARKUP} saw it: 100%")
    page.get_by_label("Step", exact=True).press("ArrowLeft")
    expect(progress.locator("data")).to_have_text("73%")
    expect(row).to_contain_text("model-labelled")
    expect(row.get_by_role("img", name="success")).to_be_visible()
    expect(page.locator("#episode header")).to_contain_text("Success, model-labelled")

    button(page, "Edit").click()
    page.fill("#episode [name=instruction]", MARKUP)
    button(page, "Save").click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    button(page, "Failure").click()
    expect(button(page, "Failure")).to_have_attribute("aria-pressed", "true")
    expect(row.get_by_role("img", name="failure")).to_be_visible()
    expect(page.locator(".modelled, .suggested")).to_have_count(0)
    button(page, "Retire").click()
    expect(row).to_have_count(0)
    assert page.locator("#episode img, #episode b").count() == 0
    labels = EpisodeStore(folder).get(episode.id).labels
    assert (labels.instruction, labels.success, labels.retired) == (MARKUP, False, True)


def test_a_recording_of_joints_alone_is_shown(page, folder):
    spec = replace(make_spec(cameras=()), action=None)
    episode = store_episode(folder, spec, make_steps(spec, 1), "watched")
    page.goto(f"/#/episodes/{episode.id}")
    expect(page.locator(".plot")).to_have_count(2)
    expect(page.locator(".progress")).to_have_count(0)
    expect(button(page, "Take over")).to_have_count(0)


def test_one_tab_drives_a_closed_one_holds_and_any_stops(browser, server, page, folder):
    with tab(browser, server.url) as first:
        begin(first, "record", "push_puck")
        start(first)
        page.goto("/#/live")
        expect(page.locator("#veil")).to_contain_text("Someone else has control")
        expect(button(page, "Keep")).to_be_disabled()
        before = joint(page, "shoulder_pan")
        persist(first, "a", lambda: abs(joint(page, "shoulder_pan") - before) > 0.03)
        first.keyboard.down("d")
        assert first.problems == []
    expect(page.locator("#actor")).to_have_text("Holding")

    button(page, "Take control").click()
    expect(page.locator("#actor")).to_have_text("The teacher drives")
    page.evaluate("document.hasFocus = () => false")  # A headless page never loses it.
    expect(page.locator("#actor")).to_have_text("Holding")
    page.reload()
    button(page, "Take control").click()
    expect(page.locator("#actor")).to_have_text("The teacher drives")

    with tab(browser, server.url) as watcher:
        watcher.goto("/")
        button(watcher, "Stop").click()
    expect(page.locator("#ended")).to_contain_text("Saved 1 episode")
    episode = stored(folder)[-1]
    held = episode.read("steps/hold") == Hold.WAITING_FOR_TEACHER
    assert episode.interrupted and held.any()
    assert np.isnan(episode.read("steps/executed")[held]).all()


def test_learning_shows_its_errors_and_can_be_cancelled_and_resumed(page, folder):
    rollout = workflows.record("blue_to_yellow", episodes=1, workspace=folder, workers=1)
    workflows.episodes(episode=rollout.episodes[0].id, set_success=False, workspace=folder)
    page.goto("/#/versions")
    page.select_option("#learn [name=task]", "blue_to_yellow")
    button(page, "Learn").click()
    expect(page.locator("#learning .error")).to_contain_text("Record demonstrations")

    page.select_option("#learn [name=task]", "red_to_yellow")
    page.fill("#learn [name=steps]", "100000")
    button(page, "Learn").click()
    expect(page.locator("#learning")).to_contain_text("of 100000 steps")
    button(page, "Cancel").click()
    expect(page.locator("#learning")).to_contain_text("Cancelled")
    [checkpoint] = (folder / "training").glob("*.safetensors")

    page.reload()
    button(page, "Resume").click()
    expect(page.locator("#learning")).to_contain_text("of 100000 steps")
    button(page, "Cancel").click()
    expect(page.locator("#learning")).to_contain_text("Cancelled: red_to_yellow, 100,000 steps.")
    assert [*(folder / "training").glob("*.safetensors")] == [checkpoint]


def test_with_a_token_a_plan_is_questioned_and_ctrl_c_saves(browser, workspace, tmp_path):
    (file := tmp_path / "token").write_text(token := "a token of the test's own")
    with (
        studio(workspace, f"token_file={file}") as server,
        tab(browser, server.url) as page,
    ):
        assert "token" not in server.url
        page.goto("/#/live")
        page.get_by_label("Token").fill(token)
        button(page, "Open").click()
        expect(page.locator("#activity")).to_contain_text("Robot")
        page.problems.clear()
        page.fill("#teach [name=target]", "0.1")
        page.select_option("#teach [name=task]", "red_to_yellow")
        button(page, "Start teaching").click()
        start(page)

        def rejected():
            if "link was lost" in (prompt := page.inner_text("#prompt")):
                button(page, "Hand back").click()
            return prompt == "You have control."

        persist(page, "n", rejected)
        assert page.problems == []

        server.send_signal(signal.SIGINT)
        expect(page.locator("#offline")).to_be_visible()
        assert server.wait(PATIENCE_S) == 0 and "Traceback" not in server.log()
    assert not any((workspace / "drafts").glob("*.journal"))
    episode = stored(workspace)[-1]
    assert episode.interrupted and episode.origin.kind == "correction"
    assert -1 in [review.feedback for review in episode.reviews().values()]
