"""When the policy node may move the arm."""

import contextlib

from hypothesis import given
from hypothesis import strategies as st

from robot_cl.core import InputError
from robot_cl_hardware.nodes.orders import Orders

UNASKING = {
    "activate": lambda orders: orders.activate(True),
    "deactivate": lambda orders: orders.activate(False),
    "end": lambda orders: orders.end(pause=True),
    "label": lambda orders: orders.end(pause=False),
    "say": lambda orders: orders.say("go"),
    "hear": Orders.take_instruction,
    "turn": lambda orders: orders.finish() if orders.running else orders.begin(),
}
EVENTS = UNASKING | {"start": Orders.start, "halt": Orders.halt}


@given(
    series=st.booleans(),
    before=st.lists(st.sampled_from(sorted(EVENTS))),
    cause=st.sampled_from(["halt", "end"]),
    after=st.lists(st.sampled_from(sorted(UNASKING))),
)
def test_after_a_stop_or_an_end_only_a_start_begins_an_episode(series, before, cause, after):
    orders = Orders(series)
    for name in ("activate", *before, cause):
        with contextlib.suppress(InputError):
            EVENTS[name](orders)
    for name in after:
        EVENTS[name](orders)
        assert not orders.due and not (cause == "halt" and orders.idle)
    orders.finish()
    orders.take_instruction()
    orders.activate(True)
    orders.start()
    assert orders.begin() and orders.ending() is None


def test_no_episode_of_a_series_begins_while_the_last_is_being_labelled():
    (orders := Orders(series=True)).activate(True)
    with orders.labelling():
        assert not orders.begin()
    assert orders.begin()
