"""The driver node's logic, in this process."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

pytest.importorskip("rclpy")
from robot_cl.core import SimClock, Task
from robot_cl_hardware.nodes.driver import Driver, Parameters
from robot_cl_hardware.nodes.steps import Announcer
from support import EmulatedRobot, make_spec


class Blocked(EmulatedRobot):
    """It does not move, and does not say whether its servos still follow their last command."""

    def act(self, action):
        self.command = action


def test_after_a_stop_a_users_own_robot_starts_from_where_it_is():
    clock = SimClock()
    robot = Blocked(clock)
    driver = Driver(Mock(), Mock(), robot, clock, None, Parameters())

    def tick():
        driver._commands._on_forward(SimpleNamespace(data=[1.0, 1.0]))
        driver._loop.act(driver._loop.sense())
        driver._loop.wait()
        return robot.command

    first, *_, last = (tick() for _ in range(50))
    assert (last > 5 * first).all()
    driver._stop()
    driver._reset_stop()
    np.testing.assert_allclose(tick(), first)


def test_an_episodes_end_is_announced_even_if_it_cannot_be_stored():
    node, writer = Mock(), Mock()
    publisher = node.create_publisher.return_value
    writer.finish.side_effect = OSError("The disk is full.")
    announcer = Announcer(node)
    announcer.begin(Task("wave", "wave"), make_spec(), {"kind": "rollout"}, writer)
    with pytest.raises(OSError, match="full"):
        announcer.finish(True)
    assert "success" in [call.args[0].data for call in publisher.publish.call_args_list]
