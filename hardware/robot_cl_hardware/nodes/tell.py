"""Calls the nodes' services from the command line, with the same ROS as they use."""

import argparse
import sys
import time
from typing import Any

from robot_cl_hardware.ros.connection import call, connection, resolved, wait_for

# isort: split
from std_msgs.msg import String
from std_srvs.srv import SetBool, Trigger

from robot_cl.core import InputError

_SERVICES = {
    "start": "policy/start_episode",
    "end": "policy/stop_episode",
    "success": "policy/label_episode",
    "failure": "policy/label_episode",
    "stop": "policy/stop",
    "reset": "policy/reset",
    "release": "driver/release",
}
_FIND_S, _ANSWER_S = 5.0, 30.0


def _say(node: Any, topic: str, text: str) -> str:
    publisher = node.create_publisher(String, topic, 1)
    if not wait_for(publisher.get_subscription_count, _FIND_S):
        raise InputError(f"{topic} has no subscriber. Is the policy node running?")
    time.sleep(0.3)  # Until it has found us too.
    publisher.publish(String(data=text))
    publisher.wait_for_all_acked()
    return "Said."


def _ask(node: Any, service: str, word: str) -> str:
    labels = word in ("success", "failure")
    client = node.create_client(SetBool if labels else Trigger, service)
    if not wait_for(client.service_is_ready, _FIND_S):
        hint = "Check --namespace and ROS_DOMAIN_ID."
        if word == "release":
            hint = f"Only our driver has one: hold any other arm with `tell stop`. {hint}"
        raise InputError(f"There is no service {service}. {hint}")
    request = SetBool.Request(data=word == "success") if labels else Trigger.Request()
    if not (answer := call(client, request, _ANSWER_S)).success:
        raise InputError(answer.message)
    return str(answer.message)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tell", description=__doc__)
    parser.add_argument("word", choices=[*_SERVICES, "say"])
    parser.add_argument("instruction", nargs="*", help="what to say")
    parser.add_argument("--namespace", default="", help="that of the nodes")
    given = parser.parse_args()
    if bool(given.instruction) != (given.word == "say"):
        parser.error("an instruction goes with `say`, and only with it")
    try:
        with connection() as node:
            name = resolved(node, given.namespace, _SERVICES.get(given.word, "policy/instruction"))
            text = " ".join(given.instruction)
            print(_say(node, name, text) if text else _ask(node, name, given.word))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
