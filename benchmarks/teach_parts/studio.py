"""How quickly the studio answers, in real Chromium on loopback."""

import runpy
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from playwright.sync_api import Page

from harness import Journal, Row
from robot_cl import workflows
from robot_cl.store import EpisodeStore

PRESSES, EPISODES = 100, 10_000
_LATER_OPENINGS = 5
_STILL_S, _TICK_S = 0.12, 0.1
_TASK = "{instruction: move about, scene: lift_green, time_limit_s: 60, goal: [lifted: red_cube]}"

# The arm has moved once 30 pixels of the view differ by an eighth of their range from before the
# key went down. A frame counts as painted at the first task after the next animation frame.
# A press that moves nothing counts as five seconds.
_WATCH = """
const painted = () => new Promise((resolve) => requestAnimationFrame(() => {
  const channel = new MessageChannel();
  channel.port1.onmessage = () => resolve(performance.now());
  channel.port2.postMessage(null);
}));
const view = () => document.querySelector("#live-cameras canvas");
const pixels = () => view().getContext("2d").getImageData(0, 0, view().width, view().height).data;
let trial = null;
window.begin = () => {
  trial = { before: pixels(), changed: 0 };
  trial.done = new Promise((resolve) => (trial.resolve = resolve));
};
window.isStill = () => trial.changed < 3;
window.latency = () => Promise.race([trial.done, new Promise((r) => setTimeout(r, 5000, 5000))]);
addEventListener("keydown", (event) => trial && (trial.pressed = event.timeStamp));
const draw = CanvasRenderingContext2D.prototype.drawImage;
CanvasRenderingContext2D.prototype.drawImage = function (...values) {
  draw.apply(this, values);
  if (!trial || trial.changed >= 30 || this.canvas !== view()) return;
  const [now, { before, pressed, resolve }] = [pixels(), trial];
  trial.changed = 0;
  for (let i = 1; i < now.length; i += 4) trial.changed += Math.abs(now[i] - before[i]) > 32;
  if (trial.changed >= 30) painted().then((time) => resolve(time - pressed));
};
window.listed = new Promise((resolve) => new MutationObserver((_, observer) => {
  if (!document.querySelector(".episode-row")) return;
  observer.disconnect();
  painted().then(resolve);
}).observe(document, { childList: true, subtree: true }));
"""

_support = runpy.run_path(str(Path(__file__).parents[2] / "tests/browser.py"))
chromium, studio, tab = (_support[name] for name in ("chromium", "studio", "tab"))


def run(seed: int, journal: Journal) -> Row:
    large, empty = journal.folder / "large", journal.folder / "empty"
    journal.once("fill", lambda: _fill(large, seed))
    (empty / "tasks").mkdir(parents=True, exist_ok=True)
    (empty / "tasks/move_about.yaml").write_text(_TASK)
    with chromium() as browser:
        began, openings = time.perf_counter(), []
        with studio(large) as server:
            start_s = time.perf_counter() - began
            for _ in range(1 + _LATER_OPENINGS):
                with tab(browser, server.url) as page:  # Each has an empty cache.
                    openings.append(_opening_s(page))
        with studio(empty) as server, tab(browser, server.url) as page:
            latencies = _latencies_ms(page, np.random.default_rng(seed))
    return {"server_start_s": start_s, "episode_list_s": openings, "key_to_frame_ms": latencies}


def figures(rows: Sequence[Row]) -> dict[str, float]:
    latencies = np.concatenate([row["key_to_frame_ms"] for row in rows])
    openings = np.array([row["episode_list_s"] for row in rows])
    return {
        "key_to_frame_p95_ms": float(np.percentile(latencies, 95)),
        "key_to_frame_median_ms": float(np.median(latencies)),
        "episode_list_s": float(np.median(openings[:, 0])),
        "episode_list_later_s": float(np.median(openings[:, 1:])),
        "studio_start_s": float(np.median([row["server_start_s"] for row in rows])),
    }


def _fill(workspace: Path, seed: int) -> None:
    """Copies one episode's metadata, which is all that a list reads, and links to its arrays."""
    shutil.rmtree(workspace, ignore_errors=True)
    [first] = workflows.record("lift_green", episodes=1, workspace=workspace, seed=seed).episodes
    index = EpisodeStore(workspace).index
    for number in range(1, EPISODES):
        (folder := first.path.with_name(f"{first.id}-{number}")).mkdir()
        shutil.copyfile(first.path / "zarr.json", folder / "zarr.json")
        for group in ("steps", "sensors"):
            (folder / group).symlink_to(Path("..", first.id, group))
        index.add(folder.name)


def _opening_s(page: Page) -> float:
    """From the start of navigation."""
    page.add_init_script(_WATCH)
    page.goto("/")
    listed_ms: float = page.evaluate("listed")
    assert f"{EPISODES:,}" in page.inner_text("#count")
    return round(listed_ms / 1000, 3)


def _latencies_ms(page: Page, rng: np.random.Generator) -> list[float]:
    """Each press finds the arm at rest, at a random moment of the control loop's tick."""
    page.add_init_script(_WATCH)
    page.goto("/#/live")
    page.get_by_text("Robot: sim").wait_for()
    page.fill("#record [name=task]", "move_about")
    page.get_by_role("button", name="Start recording").click()
    page.get_by_role("button", name="Start Enter").click()
    page.get_by_text("The teacher drives").wait_for()
    latencies: list[float] = []
    while len(latencies) < PRESSES:
        page.evaluate("begin()")
        time.sleep(_STILL_S + rng.uniform(0, _TICK_S))
        if page.evaluate("isStill()"):
            page.keyboard.down(key := "adeqws"[len(latencies) % 6])
            latencies.append(round(page.evaluate("latency()"), 1))
            page.keyboard.up(key)
            time.sleep(2 * _TICK_S)
    return latencies
