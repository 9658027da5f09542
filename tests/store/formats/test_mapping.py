"""Mapping files, as people type them and as `import` drafts them."""

import contextlib
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robot_cl import workflows
from robot_cl.core import InputError
from robot_cl.store.formats.alignment import align
from robot_cl.store.formats.draft_mapping import draft_text
from robot_cl.store.formats.mapping import Columns, Cut, SourceMapping, read_mapping
from robot_cl.store.formats.recording import Proposed, Recording, numbers
from sources import CAMERA, imported, lerobot, motion

PROPOSED = SourceMapping(Columns(("state",)), Columns(("action",), mode="relative"))
CLEAN = "joints:\n  units: [deg, percent]\ncut: {gap_s: 2.5}\ninstruction: saisis le café\n"


def read(folder, content):
    (folder / "mapping.yaml").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return read_mapping(folder / "mapping.yaml", PROPOSED)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("[deg, percent]", "Degrees, %"),
        CLEAN.replace(" [deg, percent]", "\n    - deg\n    - percent"),
    ],
)
def test_what_is_given_overrides_and_the_rest_stays(tmp_path, content):
    assert read(tmp_path, content) == replace(
        PROPOSED,
        joints=Columns(("state",), units=("deg", "percent")),
        cut=Cut(gap_s=2.5),
        instruction="saisis le café",
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("task: a\njionts: x", "line 2.*Did you mean: joints"),
        ("joints:\n  units: degre", "line 2.*Did you mean: deg"),
        ("joints: {from: x, mode: relative}", "Unknown key 'mode'"),
        ("rate_hz: 29,97", "line 1.*point for decimals"),
        ("cut: {gap_s: 1, every_s: 2}", "one way to cut"),
        ("cut: {at_s: [[5, 2]]}", r"\[start, end\]"),
        (CLEAN.encode("cp1252"), "line 4.*Save it as UTF-8"),
        ("task: ../up", "cannot name a task"),
        ("task: a\ntask: b", "also given on line 1"),
        ("cameras: " + "[" * 50 + "]" * 50, "nested deeper"),
    ],
)
def test_a_mistake_names_its_line_and_the_fix(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


WORDS = [
    "joints",
    "action",
    "cameras",
    "signals",
    "cut",
    "from",
    "units",
    "at_s",
    "topic",
    "lossless",
]
VALUES = st.recursive(
    st.sampled_from([*WORDS, "none", "all", "~", "1", "-3", "deg", "''"]),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3).map(
            lambda entries: (
                "{" + ", ".join(f"{key}: {value}" for key, value in entries.items()) + "}"
            )
        )
    ),
    max_leaves=8,
)


@settings(max_examples=300)
@given(key=st.sampled_from(WORDS), value=VALUES | st.text(max_size=12))
def test_any_file_is_read_or_refused(tmp_path_factory, key, value):
    with contextlib.suppress(InputError):
        assert isinstance(read(tmp_path_factory.getbasetemp(), f"{key}: {value}"), SourceMapping)


NAMES = st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=8).filter(str.split)


@given(
    stream=NAMES | st.sampled_from(["none", "null", "a, b", "no", "#x"]),
    names=st.lists(NAMES, min_size=1, max_size=3),
)
def test_a_draft_works_as_it_stands_whatever_the_source_calls_things(
    tmp_path_factory, stream, names
):
    recording = Recording(stream, {stream: numbers(stream, motion(3, len(names)), names)}, steps=3)
    proposed = SourceMapping(Columns((stream,)))
    path = tmp_path_factory.getbasetemp() / "draft.yaml"
    path.write_text(draft_text(stream, recording, Proposed(proposed, names, names)))
    [expected], [found] = (
        align(recording, each) for each in (proposed, read_mapping(path, SourceMapping()))
    )
    assert found.spec == expected.spec


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ("joints: observation.stat", "Did you mean: observation.state"),
        (
            "joints: {units: [deg, deg]}",
            "2 units for the 3 columns.*pan.pos, lift.pos, gripper.pos",
        ),
        ("joints: {only: [pan]}", "Did you mean: pan.pos"),
        ("joints: {names: [a, a, b]}", "a is repeated"),
        (f"cameras: {{joints: {CAMERA}}}", "joints is repeated"),
        ("cameras: {front: action}", "no colour images"),
        (f"action: {CAMERA}", "not a row of numbers"),
        ("cut: {at_s: [100, 200]}", "No step lies"),
    ],
)
def test_a_mapping_that_does_not_fit_the_source_imports_nothing(tmp_path, mapping, message):
    with pytest.raises(InputError, match=message):
        imported(lerobot(tmp_path / "set", lengths=[3]), tmp_path, mapping)
    assert not [*tmp_path.glob("workspace/*/*")]


def test_a_draft_on_request_changes_nothing_and_an_edited_one_is_kept(tmp_path):
    source = lerobot(tmp_path / "set")
    _, episodes = imported(source, tmp_path)
    draft = workflows.import_(source, draft=True, workspace=tmp_path / "workspace").mapping
    assert imported(source, tmp_path, draft.read_text())[1] == episodes
    draft.write_text(edited := draft.read_text().replace("  top:", "  front:"))
    assert workflows.import_(source, draft=True, workspace=tmp_path / "workspace").mapping != draft
    assert draft.read_text() == edited
    assert imported(source, tmp_path, edited)[1][-1].spec.camera_names == ("front",)
