"""The manual's links lead somewhere, and it lists all that is public."""

import importlib
import re
import shlex
from pathlib import Path

import pytest

from robot_cl import cli, workflows
from robot_cl.studio import studio

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
EXPORTERS = sorted(
    ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")
    for top in (ROOT, ROOT / "sim", ROOT / "hardware", ROOT / "policies")
    for path in top.glob("robot_cl*/**/*.py")
    if "\n__all__" in path.read_text()
)
SECTIONS = dict(
    re.findall(r"## `(.+?)`\n(.*?)(?=\n## |\Z)", (ROOT / "docs/api.md").read_text(), re.S)
)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    titles = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES + OTHER_PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_has_its_target(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in prose(PAGES[0])] == []


@pytest.mark.parametrize("package", EXPORTERS)
def test_every_exported_name_is_listed(package):
    """In its own section, or in that of the package which passes its names on."""
    section = SECTIONS.get(package) or SECTIONS.get(package.rpartition(".")[0], "")
    listed = set(re.findall(r"`(\w+)`", section))
    assert set(importlib.import_module(package).__all__) - listed == set()


def test_the_names_that_are_public_in_learn_can_be_imported():
    names = re.findall(r"`([a-z]+)\.(\w+)`", SECTIONS["robot_cl.learn.method"])
    assert ("critic", "Critic") in names
    for module, name in [*names, ("loading", "load_policy")]:
        assert hasattr(importlib.import_module(f"robot_cl.learn.{module}"), name)


@pytest.mark.parametrize("line", re.findall(r"^robot-cl (.+?)(?: &)?$", TUTORIAL, re.M))
def test_the_tutorials_commands_parse(line):
    """`make tutorial` runs them, but takes too long for every change."""
    verb, *words = shlex.split(line)
    function = studio if verb == "studio" else getattr(workflows, verb + "_" * (verb == "import"))
    assert len(cli._arguments(function, words)) == len(words)
