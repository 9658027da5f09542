"""Files and commands as people type them, and as they mistype them."""

import contextlib
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robot_cl import cli, config, workflows
from robot_cl.bench.suite import read_suite
from robot_cl.core import InputError
from robot_cl.inference.settings import read_settings
from robot_cl_hardware.ros.controllers import read_controllers
from robot_cl_hardware.ros.urdf import read_urdf

METHOD = "# Café\ndefaults: [balanced]\nkeeper:\n  budget: 1e3\n"
SUITE = "tasks: [goal_0, mine.yaml]\ntuning:\n  - goal_1\nrobot: sim\n"
BACKENDS = """backends:
  edge: {url: "ws://127.0.0.1:8000", batch: 2, jpeg: true}
  cloud:
    url: ws://[::1]:8001
    place: cloud
    cost: 0.1
    openpi: {joints: {a: rad}, cameras: {front: image}, rate_hz: 10}
fallback: {onnx: ~/model}
budget_per_hour: 500
"""
CONTROLLERS = """controller_manager:
  ros__parameters:
    arm: {type: position_controllers/JointGroupPositionController}
/**/arm:
  ros__parameters:
    joints: [$(var prefix)a, b]
"""
URDF = """<?xml version="1.0" encoding="utf-8"?>
<robot><joint name="a" type="revolute"><limit lower="-1" upper="2" velocity="3"/></joint></robot>"""
JUNK = st.text("\n\t -:,[]{}&*!|<>/='\"#%@?$~0.ax\0é", max_size=6) | st.sampled_from(
    ["nan", "inf", "null", "???", "${a}", "&a [*a]", "!!binary ", "\ndefaults: 1\n"]
)


@st.composite
def edits(draw, clean):
    start = draw(st.integers(0, len(clean)))
    return clean[:start] + draw(JUNK) + clean[start + draw(st.integers(0, 12)) :]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("typed") / "mine.yaml"

    def save(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return str(path)

    return save


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (METHOD, "cp1252"),
        (METHOD.replace("\n", "\r\n"), "utf-16"),
        (METHOD.replace(": ", ":\N{NO-BREAK SPACE}"), "utf-8-sig"),
        (METHOD.replace(": ", ":\t"), "utf-8"),
        (METHOD.replace("budget: 1e3", "<<: {budget: 1e3}"), "utf-8"),
    ],
)
def test_a_config_as_people_save_it(saved, text, encoding):
    assert config.compose(method=saved(text, encoding))["method"].node["keeper"]["budget"] == 1000


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"```yaml\n{METHOD}```\n", "line 1: .*cannot start any token in '```yaml'"),
        (METHOD.replace("  ", "\t"), "line 4: .*not with tabs"),
        (METHOD + "a: \x07", "line 5: remove the control character"),
        ("- replay", "must hold `key: value` lines"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "aliases repeat over 10,000 values",
        ),
    ],
)
def test_a_config_that_cannot_be_read_is_explained(saved, text, words):
    with pytest.raises(InputError, match=words):
        config.compose(method=saved(text))


@settings(max_examples=40)
@given(edits(SUITE))
def test_any_edit_gives_a_suite_or_a_message(saved, text):
    with contextlib.suppress(InputError):
        assert all(isinstance(name, str) for name in read_suite(saved(text))["tasks"])


@given(edits(BACKENDS))
def test_any_edit_gives_back_ends_worth_asking_or_a_message(saved, text):
    with contextlib.suppress(InputError):
        assert all(0 <= b.cost < b.benefit < math.inf for b in read_settings(saved(text)).backends)


@given(edits(CONTROLLERS))
def test_any_edit_gives_controllers_with_joints_or_a_message(saved, text):
    with contextlib.suppress(InputError):
        assert all(each.joints for each in read_controllers(saved(text)))


@given(edits(URDF))
def test_any_robot_description_gives_only_limits_that_can_be_kept(text):
    assert all(j.ends[0] <= j.ends[1] and j.speed > 0 for j in read_urdf(text).values())


@given(st.sampled_from([workflows.learn, workflows.bench, workflows.episodes]), st.data())
def test_any_word_gives_a_verbs_argument_or_a_message(verb, data):
    key = data.draw(st.sampled_from([*cli._parameters(verb), "a.b"]) | JUNK)
    with contextlib.suppress(InputError):
        assert cli._arguments(verb, [f"{key}={data.draw(JUNK)}"]).keys() <= {*cli._parameters(verb)}
