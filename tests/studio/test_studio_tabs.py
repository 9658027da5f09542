"""The studio's pages in real Chromium, while other tabs and commands change the store."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from browser import CHROMIUM, button, chromium, click_again, middle, studio, tab
from robot_cl import workflows
from robot_cl.store import EpisodeStore
from robot_cl.workspace.versions import VersionStore
from support import make_spec, make_steps, store_episode, until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH."),
]
SERVERS_TOKEN = "the token for inference servers"
NAMES = [f"v{number}" for number in range(1, 8)]


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def folder(_recorded, tmp_path_factory):
    """Has seven versions."""
    path = shutil.copytree(_recorded, tmp_path_factory.mktemp("studio") / "workspace")
    store = VersionStore(path)
    for parent in map(store.get, NAMES[:-1]):
        child = replace(parent, name="", parent=parent.name, created=datetime.now(UTC).isoformat())
        store.add(child, store.weights("v1"))
    return path


@pytest.fixture(scope="module")
def server(folder):
    with studio(folder, env={"ROBOT_CL_TOKEN": SERVERS_TOKEN}) as process:
        yield process
        assert "Traceback" not in process.log()


def _tab(browser, server):
    with tab(browser, server.url, viewport={"width": 1366, "height": 650}) as opened:
        yield opened
        assert [each for each in opened.problems if "status of 40" not in each] == []


page, other = (pytest.fixture(_tab, name=name) for name in ("page", "other"))


@pytest.fixture
def versions(folder):
    """v3 is current, after v2 and v1."""
    for name in NAMES[:3]:
        workflows.promote(name, workspace=folder)
    return VersionStore(folder)


@pytest.fixture
def episode(folder):
    return store_episode(folder, spec := make_spec(), make_steps(spec, 3), "plain")


def labels_of(episode):
    return EpisodeStore(episode.folder.parent).get(episode.id).labels


def row_of(page, version):
    return page.locator("#matrix tr", has=page.get_by_role("link", name=version, exact=True))


def freeze(page, path):
    """The page hears no more of this route, as in the moment before it next asks."""
    page.route(f"**/api/{path}", lambda route: None)


def test_only_the_printed_address_opens_it_also_after_a_restart(browser, server, tmp_path):
    bare = server.url.split("/?")[0]
    with tab(browser, bare) as page:
        for headers in ({}, {"Authorization": f"Bearer {SERVERS_TOKEN}"}):
            assert page.request.get("/api/versions", headers=headers).status == 401
        page.goto("/#/versions")
        expect(page.get_by_label("Token")).to_be_visible()
        second = page.context.new_page()
        second.goto(server.url)
        expect(second.locator(".episode-row").first).to_be_visible()
        assert "token" not in second.url
        expect(row_of(page, "v1")).to_be_visible()
        second.goto(f"{bare}/?token=outdated")
        expect(second.locator(".episode-row").first).to_be_visible()

    with studio(tmp_path) as first, tab(browser, first.url) as page:
        page.goto("/")
        expect(page.locator("#activity")).to_contain_text("Robot")
        first.terminate()
        first.wait()
        with studio(tmp_path, port=int(page.evaluate("location.port"))) as again:
            assert len({each.url.split("=")[1] for each in (server, first, again)}) == 3
            expect(page.get_by_label("Token")).to_be_visible()


def test_damage_is_reported_once_however_often_the_page_asks(browser, tmp_path):
    (tmp_path / "versions/v1").mkdir(parents=True)
    with studio(tmp_path) as server, tab(browser, server.url) as page:
        page.goto("/#/versions")
        counts = []
        for _ in range(3):
            page.wait_for_event("response", lambda response: response.url.endswith("/versions"))
            counts.append(server.log().count("v1 is damaged"))
    assert counts[0] == counts[-1] > 0


def test_versions_follow_other_tabs_and_commands(page, other, versions, folder):
    page.goto("/#/versions")
    other.goto("/#/versions")
    expect(row_of(page, "v3")).to_contain_text("current")
    button(row_of(other, "v5"), "Promote").click()
    expect(row_of(page, "v5")).to_contain_text("current")
    expect(button(page, "Roll back")).to_have_text("Roll back to v3")

    other.get_by_role("link", name="Live").click()
    expect(other.locator("#teach [name=version]")).to_contain_text("Current (v5)")
    workflows.rollback(workspace=folder)
    expect(button(page, "Roll back")).to_have_text("Roll back to v2")
    expect(other.locator("#teach [name=version]")).to_contain_text("Current (v3)")


def test_a_stale_view_changes_no_version(page, versions, folder):
    page.goto("/#/versions")
    expect(row_of(page, "v3")).to_contain_text("current")
    freeze(page, "versions")
    workflows.promote("v6", workspace=folder)
    for stale in (button(page, "Roll back"), button(row_of(page, "v4"), "Promote")):
        with page.expect_response(lambda response: response.request.method == "POST"):
            stale.click()
        assert versions.current() == "v6"
    expect(page.locator("#toasts")).to_contain_text("v6 is current now")


def test_a_double_click_rolls_back_once(page, versions):
    page.goto("/#/versions")
    button(page, "Roll back").click()
    expect(row_of(page, "v2")).to_contain_text("current")
    expect(button(page, "Roll back")).to_be_enabled()
    asked = []
    page.on("request", lambda request: asked.append(request.method))
    click_again(page)
    page.reload()
    assert "POST" not in asked and versions.current() == "v2"


def test_the_verdict_is_readable_on_a_small_screen(page, versions):
    finding = {"evidence": "rollouts", "episodes": 40, "candidate": 0.7, "current": 0.8}
    finding |= {"task": "red_to_yellow", "verdict": "refuse", "best": 0.95, "best_version": "v2"}
    gate = {"verdict": "refuse", "compared_with": "v3", "tasks": [finding]}
    versions.set_gate_record("v7", gate)
    versions.set_gate_record("v1", {"verdict": "untested", "compared_with": None, "tasks": []})
    page.goto("/#/versions")
    page.get_by_role("link", name="v7", exact=True).click()
    expect(page.locator("#verdict")).to_contain_text("The gate on v7")
    assert page.locator("#verdict").evaluate("card => card.scrollHeight <= card.clientHeight")
    expect(page.get_by_role("cell", name="Also held to v2's 95%")).to_be_in_viewport(ratio=1)
    expect(row_of(page, "v1")).to_contain_text("untested")


def test_a_version_is_marked_once_an_episode_of_its_own_is_withdrawn(page, versions, folder):
    page.goto("/#/versions/v1")
    expect(row_of(page, "v1")).to_be_visible()
    expect(row_of(page, "v1")).not_to_contain_text("withdrawn")
    learned = versions.get("v1").episodes[0]
    workflows.episodes(episode=learned, set_retired=True, workspace=folder)
    expect(row_of(page, "v1")).to_contain_text("1 withdrawn")
    expect(page.locator("#verdict").get_by_role("link", name=learned)).to_be_visible()


@pytest.mark.parametrize("count", [2, 1])
def test_a_second_click_on_retire_does_not_undo_it(page, episode, count):
    page.goto(f"/#/episodes/{episode.id}")
    page.mouse.click(*middle(button(page, "Retire")))
    expect(button(page, "Bring back")).to_be_visible()
    asked = []
    page.on("request", lambda request: asked.append(request.method))
    click_again(page, count)
    page.reload()
    assert "PATCH" not in asked and labels_of(episode).retired
    button(page, "Bring back").click()
    until(lambda: not labels_of(episode).retired)


def test_an_open_episode_follows_the_store_and_its_label_can_be_cleared(page, other, episode):
    for each in (page, other):
        each.goto(f"/#/episodes/{episode.id}")
    expect(button(page, "Success")).to_have_attribute("aria-pressed", "true")
    button(other, "Failure").click()
    expect(button(page, "Failure")).to_have_attribute("aria-pressed", "true")
    button(page, "Clear").click()
    expect(other.locator("[aria-pressed=true]")).to_have_count(0)
    assert labels_of(episode).success is None

    judgement = {"critic": "c1", "success": True, "progress": [0, 1]}
    (store := EpisodeStore(episode.folder.parent)).relabel(episode, judgement=judgement)
    expect(page.locator(".progress")).to_contain_text("c1 saw it: 0%")
    store.purge([store.relabel(episode, retired=True)], lambda *done: None)
    expect(page.locator("#episode .error")).to_contain_text(episode.id)


def edit(page, **fields):
    for name, text in fields.items():
        page.fill(f"#episode [name={name}]", text)
    button(page, "Save").click()


def test_saving_never_undoes_an_edit_that_was_not_seen(page, other, episode):
    for each in (page, other):
        each.goto(f"/#/episodes/{episode.id}")
        button(each, "Edit").click()
    freeze(page, "episodes/*/labels")
    edit(other, instruction="the other tab's")
    expect(other.locator("h1")).to_have_text("the other tab's")
    edit(page)
    expect(button(page, "Edit")).to_be_visible()
    assert labels_of(episode).instruction == "the other tab's"

    page.reload()
    button(page, "Edit").click()
    page.unroute_all(behavior="ignoreErrors")
    page.fill("#episode [name=instruction]", "this tab's")
    button(other, "Edit").click()
    edit(other, instruction="a newer one")
    expect(other.locator("h1")).to_have_text("a newer one")
    edit(page)
    expect(page.locator("#toasts")).to_contain_text('its instruction became "a newer one"')
    assert labels_of(episode).instruction == "a newer one"
    edit(page)
    expect(other.locator("h1")).to_have_text("this tab's")


def test_a_task_brings_its_instruction_only_if_none_was_typed(page, episode):
    page.goto(f"/#/episodes/{episode.id}")
    button(page, "Edit").click()
    task, instruction = (page.locator(f"#episode [name={n}]") for n in ("task", "instruction"))
    expect(page.locator("#task-names [value=push_puck]")).to_be_attached()
    task.fill("push_puck")
    expect(instruction).not_to_have_value("do plain")
    task.fill("push_puck_again")
    assert instruction.input_value() == "do plain"
    edit(page, instruction="my own words", task="push_puck")
    expect(page.locator("h1")).to_be_visible()
    assert (labels_of(episode).task, labels_of(episode).instruction) == (
        "push_puck",
        "my own words",
    )


def test_each_step_of_a_long_episode_shows_its_own_numbers(page, folder):
    spec = make_spec(cameras=())
    episode = store_episode(folder, spec, make_steps(spec, 4500), "long")
    page.goto(f"/#/episodes/{episode.id}")
    for step in (3000, 3001, 3002):
        page.get_by_label("Step", exact=True).fill(str(step))
        expect(page.locator(".clock")).to_contain_text(f"Step {step} ")
        assert page.locator(".values .measured").first.inner_text() == str(step)
