"""A person's keys and clicks in a session, in real Chromium."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from browser import (
    CHROMIUM,
    begin,
    button,
    chromium,
    click_again,
    insist,
    joint,
    middle,
    persist,
    start,
    studio,
    tab,
)
from robot_cl.workspace.versions import VersionStore
from support import stored

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH."),
]
_TASK = "{instruction: be brief, scene: lift_green, time_limit_s: %g, goal: [lifted: red_cube]}"


@pytest.fixture(scope="module")
def folder(_recorded, tmp_path_factory):
    """Its current version has a second task, to which a plan can be relabelled."""
    path = shutil.copytree(_recorded, tmp_path_factory.mktemp("studio") / "workspace")
    store = VersionStore(path)
    first = store.get("v1")
    tasks = {"green_to_purple": "put the green cube in the purple zone"} | first.tasks
    store.promote(store.add(replace(first, name="", tasks=tasks), store.weights("v1")).name)
    (path / "tasks").mkdir(exist_ok=True)
    (path / "tasks/brief.yaml").write_text(_TASK % 0.2)
    return path


@pytest.fixture(scope="module")
def opened(folder):
    with chromium() as browser, studio(folder, "train.steps=100000") as server:
        yield browser, server.url
        assert "Traceback" not in server.log()


@pytest.fixture
def page(opened):
    with tab(*opened, viewport={"width": 1366, "height": 650}) as page:
        yield page
        page.keyboard.press("Escape")
        expect(button(page, "Stop")).to_be_disabled()
        assert page.problems == []


def shows(page, selector, text):
    return lambda: text in page.inner_text(selector)


def until_saved(page, count, act):
    """Acts only in an episode, as the same key may start the next."""

    def act_and_wait():
        if button(page, "Keep").is_enabled():
            act()
        page.wait_for_timeout(1000)

    insist(act_and_wait, lambda: page.locator("#saved .badge").count() == count)


def tab_to(page, name):
    focused = button(page, name).and_(page.locator(":focus"))
    insist(lambda: page.keyboard.press("Tab"), focused.count)


def test_enter_presses_the_focused_button_and_each_outcome_is_shown(page, folder):
    def enter_on(name):
        tab_to(page, name)
        page.keyboard.press("Enter")

    begin(page, "record", "push_puck")
    start(page)
    until_saved(page, 1, lambda: enter_on("Fail"))
    assert stored(folder)[-1].labels.success is False
    start(page)
    until_saved(page, 2, button(page, "Redo").click)
    start(page)  # A button that was clicked must not take this Enter.
    until_saved(page, 3, lambda: page.keyboard.press("Enter"))
    start(page)
    enter_on("Stop")
    outcomes = ["1: failed", "2: retired", "3: kept, unjudged", "4: stopped"]
    expect(page.locator("#ended .badge")).to_have_text(outcomes)
    assert stored(folder)[-1].interrupted


def test_enter_on_reject_rejects_the_plan(page, folder):
    def asked():
        if "link was lost" in page.inner_text("#prompt"):
            page.keyboard.press("h")
        return button(page, "Reject").is_visible()

    def reject():
        if asked():
            tab_to(page, "Reject")
            page.keyboard.press("Enter")
        page.wait_for_timeout(1000)

    begin(page, "teach", "red_to_yellow", episodes=1, target=0.1)
    start(page)
    insist(reject, shows(page, "#prompt", "You have control."))
    page.keyboard.press("Escape")
    expect(page.locator("#ended .badge")).to_have_text("1: stopped")  # Keep was not pressed.
    assert [review.feedback for review in stored(folder)[-1].reviews().values()] == [-1]


def test_the_time_limit_is_counted_down_and_named(page):
    begin(page, "record", "brief", episodes=1)
    expect(page.get_by_role("timer")).to_have_text("0:03 left")
    place, outcome = middle(button(page, "Start Enter")), page.locator("#ended .badge")
    insist(lambda: page.mouse.click(*place, delay=1000), outcome.count)
    expect(outcome).to_have_text("1: failed, out of time")


def test_keys_move_by_their_place(page):
    def strike():
        """The key that is A in English is this letter in Russian."""
        for kind in ("keyDown", "keyUp"):
            keyboard.send("Input.dispatchKeyEvent", {"type": kind, "key": "ф", "code": "KeyA"})
            page.wait_for_timeout(250)

    keyboard = page.context.new_cdp_session(page)
    begin(page, "record", "push_puck")
    start(page)
    before = joint(page, "shoulder_pan")
    insist(strike, lambda: abs(joint(page, "shoulder_pan") - before) > 0.03)


def test_no_button_comes_under_the_pointer_and_teaching_ends_in_plain_sight(page, opened, folder):
    def click_twice(name, done):
        """Returns once `done`, having checked that a second click finds nothing to press."""
        place = middle(button(page, name))
        insist(lambda: page.mouse.click(*place, delay=250), done)
        found = page.evaluate(
            "([x, y]) => document.elementFromPoint(x, y).closest('button:enabled')?.textContent",
            place,
        )
        assert found is None
        click_again(page, 1)

    def asked():
        if "link was lost" in page.inner_text("#prompt"):
            page.keyboard.press("h")
        return button(page, "green_to_purple").is_visible()

    begin(page, "teach", "red_to_yellow", episodes=1, target=0.1, learn_every=1)
    expect(button(page, "Start Enter")).to_be_enabled()
    click_twice("Start Enter", button(page, "Keep").is_enabled)
    insist(lambda: page.wait_for_timeout(100), asked)
    expect(button(page, "green_to_purple")).to_be_in_viewport(ratio=1)
    click_twice("green_to_purple", lambda: not asked() and button(page, "Hand back").is_enabled())

    page.evaluate("document.hasFocus = () => false")  # A headless page never loses it.
    expect(page.locator("#prompt")).to_contain_text("the robot waits")
    page.evaluate("delete document.hasFocus")
    persist(page, "h", lambda: "the robot waits" not in page.inner_text("#prompt"))
    assert page.inner_text("#prompt") != "You have control."

    persist(page, "f", page.locator("#ended").is_visible)
    with tab(*opened) as other:
        other.goto("/#/live")
        for each in (page, other):
            expect(each.locator("#ended")).to_contain_text("The robot is free. Learning goes on")
            expect(each.locator("#ended .badge")).to_have_text("1: failed")
            expect(each.locator("#session")).to_be_hidden()
        button(other, "Stop").click()
    expect(page.locator("#ended")).to_contain_text("The rest was cancelled.")
    expect(page.locator("#ended")).to_contain_text("Saved 1 episode")
    assert not stored(folder)[-1].labels.retired
