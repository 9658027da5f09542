"""The manual's links lead somewhere, and it lists all that is public."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SECTIONS = dict(
    re.findall(r"## `(.+?)`\n(.*?)(?=\n## |\Z)", (ROOT / "docs/api.md").read_text(), re.S)
)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    titles = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_has_its_target(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in prose(PAGES[0])] == []


@pytest.mark.parametrize("package", SECTIONS)
def test_every_exported_name_is_listed(package):
    listed = set(re.findall(r"`(\w+)`", SECTIONS[package]))
    assert set(importlib.import_module(package).__all__) - listed == set()
