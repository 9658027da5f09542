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
from pathlib import Path

from playwright.sync_api import sync_playwright

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
PATIENCE_S = 120
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def studio(workspace, *words, env=None):
    """Yields the process, with its `url` and a function that reads its `log`."""
    command = [sys.executable, "-m", "robot_cl", "studio", "port=0", f"workspace={workspace}"]
    env = os.environ | {"ROBOT_CL_TOKEN": ""} | (env or {})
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
def tab(browser, url, **settings):
    """Yields a blank page of its own, whose `problems` are its errors and outside requests."""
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
