"""Skills as pure functions of the present state, so that they can take over at any moment.

Each returns where the hand should be a tenth of a second from now. Heights blend smoothly with
distance, because a policy imitates a smooth rule from far fewer examples than a switching one.
"""

import math
from dataclasses import dataclass

import numpy as np

from robot_cl.core import Floats
from robot_cl_sim.teacher.hand import Hand
from robot_cl_sim.world import LIFTED_M, World

_STRIDE_M = 0.028
_CLIMB_M = 0.025
_TURN_RAD = 0.35
_CLEARANCE_M = 0.04
"""How far above its destination the hand travels."""
_FINGER_M = 0.012
"""How far a closed gripper's tip reaches from its own centre."""


@dataclass(frozen=True)
class Move:
    position: Floats
    yaw: float
    closed: bool
    delicate: bool = False
    """Whether a small error here would spoil the attempt."""


def pick(world: World, hand: Hand, name: str, opening: float) -> Move:
    """Closes the jaws on an object. `opening` runs from 0 (closed) to 1 (open)."""
    goal = world.position(name).copy()
    goal[2] = max(goal[2], world.top(name) - 0.0125)
    turn = _turn_to_face(world, hand, name)
    across, along, below = np.abs((goal - hand.position) @ hand.rotation)
    # A round object that meets the edge of a finger slips out as the jaws close.
    is_round = world.objects[name].round
    centred = across < 0.012 and along < (0.005 if is_round else 0.008)
    between_jaws = centred and below < 0.007 and abs(turn) < 0.3
    # With a finger resting on a neighbour, a shallow grip is the best there is.
    blocked = across < 0.014 and along < 0.01 and below < 0.015 and world.obstructed(name)
    if between_jaws or blocked:
        return Move(_towards(hand.position, goal), hand.yaw + turn, closed=True, delicate=is_round)
    misfit = (
        math.dist(goal[:2], hand.position[:2]) + 0.03 * abs(turn) + 0.04 * max(0, 0.8 - opening)
    )
    position = _arc(hand.position, goal, _ramp(misfit, 0.008, 0.045))
    return Move(position, hand.yaw + _limit(turn, _TURN_RAD), closed=False)


def place(world: World, hand: Hand, name: str, support: str) -> Move:
    """Carries a held object to `support` and lets go."""
    held, below = world.position(name), world.objects[support]
    goal = world.position(support).copy()
    goal[2] = world.top(support) + held[2] - world.bottom(name) + 0.002
    tolerance = max(0.005, (below.size - world.objects[name].size) / 3)
    distance = math.dist(goal[:2], held[:2])
    down = held[2] - goal[2] < (0.004 if below.movable else 0.01) or world.obstructed(name)
    arrived = distance < tolerance and down
    position = _arc(held, goal, _ramp(distance, 0.7 * tolerance, tolerance + 0.04))
    return Move(
        hand.position + position - held,
        hand.yaw - _limit(0.3 * hand.twist, _TURN_RAD) + _swing(held, position),
        closed=not arrived,
        delicate=below.movable and distance < 0.03,
    )


def lift(world: World, hand: Hand, name: str) -> Move:
    rise = _limit(LIFTED_M + 0.015 - world.bottom(name), _CLIMB_M)
    return Move(hand.position + np.array([0, 0, rise]), hand.yaw, closed=True)


def withdraw(world: World, hand: Hand, name: str, opening: float) -> Move:
    """Opens the jaws around an object and then rises clear of it."""
    goal = hand.position.copy()
    if math.dist(goal[:2], world.position(name)[:2]) < 0.02:
        goal[:2] = world.position(name)[:2]
    if opening > 0.7 or not world.touched(name):
        goal[2] = world.top(name) + _CLEARANCE_M
    return Move(_towards(hand.position, goal), hand.yaw, closed=False, delicate=True)


def push(world: World, hand: Hand, name: str, region: str) -> Move:
    """Slides an object into a region with the closed gripper."""
    centre, tip = world.position(name), hand.fingertips
    heading = world.position(region)[:2] - centre[:2]
    remaining = float(np.linalg.norm(heading))
    heading /= max(remaining, 1e-9)
    behind, aside = (centre[:2] - tip[:2]) @ np.array([heading, (-heading[1], heading[0])]).T
    contact = world.objects[name].size / 2 + _FINGER_M / 2
    height = min(0.012, centre[2] + 0.004)
    in_position = behind > 0.5 * contact and abs(aside) < 0.55 * contact
    if remaining < 0.25 * world.objects[region].size:
        position = tip + np.array([*(-0.01 * heading), 0.01])
    elif in_position and tip[2] < height + 0.008:
        advance = min(0.012, remaining) * (1 - _ramp(abs(aside), 0.15 * contact, 0.7 * contact))
        goal = np.array([*(centre[:2] - heading * (contact - advance)), height])
        position = _towards(tip, goal)
    else:
        goal = np.array([*(centre[:2] - heading * (contact + 0.018)), height])
        position = _arc(tip, goal, _ramp(math.dist(goal[:2], tip[:2]), 0.01, 0.035))
    return Move(
        hand.position + position - tip,
        hand.yaw - _limit(0.5 * hand.twist, _TURN_RAD) + _swing(tip, position),
        closed=True,
        delicate=bool(tip[2] < world.top(name) + 0.01),
    )


def _arc(start: Floats, goal: Floats, height_share: float) -> Floats:
    """Steps towards a point above `goal`, climbing first if it is too low to travel."""
    above = goal + np.array([0, 0, _CLEARANCE_M * height_share])
    return _towards(start, above, _STRIDE_M * (1 - _ramp(above[2] - start[2], 0.01, 0.038)))


def _towards(start: Floats, goal: Floats, stride: float = _STRIDE_M) -> Floats:
    step = goal - start
    step[:2] *= min(1.0, stride / max(math.hypot(*step[:2]), 1e-9))
    step[2] = _limit(step[2], _CLIMB_M)
    return start + step


def _swing(start: Floats, end: Floats) -> float:
    """The change in bearing from the base, by which a hand turns if its wrist does not."""
    return _wrap(math.atan2(end[1], end[0]) - math.atan2(start[1], start[0]), math.tau)


def _turn_to_face(world: World, hand: Hand, name: str) -> float:
    """The turn that squares the jaws with an object: small, with room for the fingers, and
    without winding up the wrist."""
    rotation, twist = world.rotation(name), hand.twist
    if world.objects[name].shape == "cube":
        side = rotation[:, np.abs(rotation[2]).argmin()]
    elif world.objects[name].shape == "cylinder" and abs(rotation[2, 2]) < 0.7:
        side = rotation[:, 2]
    else:  # A ball or an upright cylinder has no faces: take those of a cube that faces the base.
        side = world.position(name)
    nearest = _wrap(math.atan2(side[1], side[0]) - hand.yaw, math.pi / 2)

    def cost(turn: float) -> float:
        wound_up = max(0, abs(twist + turn) - 1.15)
        return abs(turn) + 8 * wound_up + 400 * _crowding(world, name, hand.yaw + turn)

    return min((nearest, nearest - math.pi / 2, nearest + math.pi / 2), key=cost)


def _crowding(world: World, name: str, yaw: float) -> float:
    """How deep, in metres, open fingers at this yaw would come down into a neighbour."""
    x, y, _ = world.position(name)
    reach = world.objects[name].size / 2 + _FINGER_M
    fingers = [(x + side * math.cos(yaw), y + side * math.sin(yaw)) for side in (-reach, reach)]
    deepest = 0.0
    for other in world.objects.values():
        if other.name != name and (other.movable or other.walled):
            offsets = np.array(fingers) - world.position(other.name)[:2]
            if other.movable:
                gaps = np.hypot(*offsets.T) - 0.6 * other.size
            elif other.round:
                gaps = np.abs(np.hypot(*offsets.T) - other.size / 2)
            else:
                local = offsets @ world.rotation(other.name)[:2, :2]
                gaps = np.abs(np.abs(local).max(axis=1) - other.size / 2)
            deepest = max(deepest, _FINGER_M - gaps.min())
    return deepest


def _wrap(angle: float, period: float) -> float:
    return (angle + period / 2) % period - period / 2


def _limit(value: float, bound: float) -> float:
    return min(max(value, -bound), bound)


def _ramp(value: float, start: float, end: float) -> float:
    """Rises linearly from 0 at `start` to 1 at `end`."""
    return min(max((value - start) / (end - start), 0.0), 1.0)
