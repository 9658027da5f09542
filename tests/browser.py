"""The real `studio` command, and real Chromium to look at it, all on loopback."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.parse
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
PATIENCE_S = 120
expect.set_options(timeout=1000 * PATIENCE_S)
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def studio(workspace, *words, port=0, env=None):
    """Yields the process, with the `url` that it printed and a function that reads its `log`."""
    command = [sys.executable, "-m", "robot_cl", "studio", f"port={port}", f"workspace={workspace}"]
    env = os.environ | (env or {})
    with tempfile.NamedTemporaryFile("a") as log:
        process = subprocess.Popen([*command, *words], stdout=log, stderr=log, env=env)
        process.log = Path(log.name).read_text
        try:
            deadline = time.monotonic() + PATIENCE_S
            while not (found := re.search(r"The studio is at (\S+)\n", process.log())):
                assert process.poll() is None and time.monotonic() < deadline, process.log()
                time.sleep(0.02)
            process.url = found[1]
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(PATIENCE_S)
            finally:
                process.kill()


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def tab(browser, printed, **settings):
    """Yields a blank page of its own, whose `problems` are its errors and outside requests.

    It has any token of the printed address, as if that had been opened before.
    """
    parts = urllib.parse.urlsplit(printed)
    url = f"{parts.scheme}://{parts.netloc}"
    kept = [{"name": name, "value": value} for name, value in urllib.parse.parse_qsl(parts.query)]
    settings["storage_state"] = {"origins": [{"origin": url, "localStorage": kept}]}
    settings = {"base_url": url, "viewport": {"width": 1280, "height": 800}} | settings
    with contextlib.closing(browser.new_context(**settings)) as context:
        context.set_default_timeout(1000 * PATIENCE_S)
        page = context.new_page()
        page.problems = problems = []
        inside = (f"{url}/", f"{url.replace('http', 'ws')}/")
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        for event in ("request", "websocket"):
            page.on(event, lambda each: each.url.startswith(inside) or problems.append(each.url))
        yield page


def button(page, name):
    return page.get_by_role("button", name=re.compile(f"^{name}"))


def middle(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_again(page, count=2):
    """Clicks where the mouse is. 2 is the second half of a double click, and 1 a slower one."""
    page.mouse.down(click_count=count)
    page.mouse.up(click_count=count)


def insist(act, done):
    """Acts again and again, as a machine this busy may drop the link for a moment."""
    deadline = time.monotonic() + PATIENCE_S
    while not done():
        assert time.monotonic() < deadline, "It had no effect."
        act()


def persist(page, key, done):
    insist(lambda: page.keyboard.press(key, delay=250), done)


def start(page):
    expect(button(page, "Start Enter")).to_be_enabled()
    for _ in range(PATIENCE_S // 10):
        page.keyboard.press("Enter")
        with contextlib.suppress(AssertionError):  # Too soon, another Enter would mean Keep.
            return expect(button(page, "Keep")).to_be_enabled(timeout=10_000)
    raise AssertionError("It did not start.")


def begin(page, verb, task, **fields):
    """Fills in the form for `record` or `teach`, and sends it."""
    page.goto("/#/live")
    expect(page.locator("#activity")).to_contain_text("Robot")
    for name, value in {"task": task, **fields}.items():
        field = page.locator(f"#{verb} [name={name}]")
        is_list = field.evaluate("field => field.tagName") == "SELECT"
        (field.select_option if is_list else field.fill)(str(value))
    button(page, f"Start {verb}ing").click()


def joint(page, name):
    return float(page.locator(".gauge", has_text=name).locator("data").inner_text())
