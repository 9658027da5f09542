"""Finds an arm's parts among the topics of a running system, for `setup` to offer."""

from collections.abc import Sequence
from typing import Any

from robot_cl.core import WallClock
from robot_cl_hardware.readings import Readings
from robot_cl_hardware.ros.commanders import KINDS, gripper_actions
from robot_cl_hardware.ros.connection import resolved
from robot_cl_hardware.ros.controllers import Controller
from robot_cl_hardware.ros.subscribers import JointSubscriber, SubscriberContext, require, topics_of

STATES = "joint_states"

_PATIENCE_S = 5.0


def running_namespaces(node: Any, controllers: Sequence[Controller]) -> set[str]:
    return {
        topic.removesuffix(each.topic).strip("/")
        for topic in topics_of(node, list(KINDS), published=False)
        for each in controllers
        if topic.endswith(f"/{each.topic}")
    }


def states_topic(node: Any, namespace: str) -> str:
    """Returns the topic of an arm's joints, within its namespace.

    A joint_state_publisher stamps old positions anew, which would hide a lost arm. So where one
    publishes the usual topic, as for a Franka, this is the broadcaster's own.
    """

    def publishers(topic: str) -> set[str]:
        return {offer.node_name for offer in node.get_publishers_info_by_topic(topic)}

    if "joint_state_publisher" in publishers(resolved(node, namespace, STATES)):
        for name in _within(node, namespace, topics_of(node, list(JointSubscriber.types))):
            if "joint_state_broadcaster" in publishers(resolved(node, namespace, name)):
                return name
    return STATES


def hands(node: Any, namespace: str) -> dict[str, str]:
    """Returns each gripper's action with the topic of its joints, both within the namespace."""
    found = {}
    for action in _within(node, namespace, sorted(gripper_actions(node))):
        beside = f"{action.rpartition('/')[0]}/{STATES}".lstrip("/")
        found[action] = (
            beside if node.count_publishers(resolved(node, namespace, beside)) else STATES
        )
    return found


def joint_names(node: Any, namespace: str, topic: str) -> list[str]:
    context = SubscriberContext(node, WallClock(), _PATIENCE_S, stamps=False)
    states = JointSubscriber(context, resolved(node, namespace, topic), Readings(0), {})
    require([states.problem], _PATIENCE_S)
    return sorted(filter(None, list(states.names)))


def _within(node: Any, namespace: str, names: Sequence[str]) -> list[str]:
    prefix = resolved(node, namespace, STATES).removesuffix(STATES)
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
