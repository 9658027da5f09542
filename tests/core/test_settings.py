"""Settings whose limits and defaults are declared in their annotations."""

import dataclasses
import inspect
import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robot_cl import config
from robot_cl.core import InputError
from robot_cl.core.settings import Fraction, between, checked, defaults_of


@checked("arm.noise")
@dataclass(frozen=True)
class Noise:
    std: Fraction = 0.1


@checked("arm")
@dataclass(frozen=True)
class Arm:
    joints: Annotated[int, between(1, 1000)] | None = 6
    mode: Literal["position", "velocity"] = "position"
    homes: bool = True
    noise: Noise = field(default_factory=Noise)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"joints": 0}, "arm.joints must be a whole number from 1 to 1,000, not 0."),
        ({"joints": 2.0}, "whole number"),
        ({"joints": True}, "whole number"),
        ({"joints": "6"}, "whole number"),
        ({"mode": "velocty"}, "Did you mean: velocity"),
        ({"homes": "no"}, "arm.homes must be true or false"),
        ({"noise": 0.1}, "arm.noise is a group of keys. Set one of them: std."),
        ({"noise": {"sdt": 0.1}}, "Did you mean: std"),
        ({"noise": {"std": math.nan}}, "arm.noise.std must be a number from 0 to 1, not nan."),
        ({"noise": {"std": None}}, "must be a number"),
        ({"noise": {"std": True}}, "must be a number"),
    ],
)
def test_a_bad_setting_is_named_with_its_limits(settings, message):
    with pytest.raises(InputError, match=message):
        Arm(**settings)
    with pytest.raises(InputError, match=message):
        dataclasses.replace(Arm(), **settings)


@given(st.floats() | st.integers())
def test_exactly_the_numbers_within_the_limits_pass_unchanged(number):
    @checked()
    def mix(share: Fraction):
        return share

    if 0 <= number <= 1:
        assert mix(number) is number
    else:
        with pytest.raises(InputError, match="share must be"):
            mix(number)


def test_the_defaults_are_plain_data_that_builds_the_class_again():
    assert defaults_of(Arm)["noise"] == {"std": 0.1}
    assert Arm(**defaults_of(Arm)) == Arm()
    assert Arm(joints=None).joints is None


def test_a_key_that_only_its_class_declares_can_be_overridden():
    gate = config.compose(["gate.drop=0.1"], gate=None)["gate"]
    assert (gate().drop, gate.settings["max_pairs"]) == (0.1, 600)
    with pytest.raises(InputError, match=r"Did you mean: gate\.drop"):
        config.compose(["gate.dropp=0.1"], gate=None)


@pytest.mark.parametrize(
    "choice",
    [
        *("robot=sim", "robot=gym", "robot=lerobot", "policy=small", "critic=small"),
        *("teacher=scripted", "teacher=humanlike", "teacher=browser", "teacher=ros_leader"),
    ],
)
def test_a_plug_ins_base_config_agrees_with_the_defaults_of_its_class(choice):
    group, name = choice.split("=")
    base = config.registered(group, name)
    defaults = {
        key: parameter.default
        for key, parameter in inspect.signature(base.target).parameters.items()
        if parameter.default is not parameter.empty
    }
    written = {
        key: value
        for key, value in base.settings.items()
        if key in defaults and not isinstance(value, dict | list)  # In Python, those are None.
    }
    assert written and written == {key: defaults[key] for key in written}
