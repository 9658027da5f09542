"""Optional abilities are found wherever an attribute lookup finds them."""

from types import SimpleNamespace

from robot_cl.core.abilities import Closable, calibration_of, close, history_of, is_led


class Wrapper:
    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        return getattr(self._inner, name)


def test_a_wrapper_has_the_abilities_of_what_it_wraps():
    closed = []
    robot = Wrapper(SimpleNamespace(calibration={"pan": {}}, close=lambda: closed.append(True)))
    close(robot)
    assert closed and calibration_of(robot) == {"pan": {}}
    assert not isinstance(Wrapper(object()), Closable) and calibration_of(Wrapper(object())) is None


def test_a_class_can_be_asked_before_it_is_built():
    class Leader:
        is_led = True

    assert is_led(Leader) and not is_led(Wrapper) and not is_led(None)


def test_a_policy_may_have_either_attribute_of_its_history_alone():
    assert history_of(object()) == (1, True)
    assert history_of(SimpleNamespace(history=3)) == (3, True)
    assert history_of(SimpleNamespace(sees_past_images=False)) == (1, False)
