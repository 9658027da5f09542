"""When the policy node may move the arm."""

import contextlib

from hypothesis import given
from hypothesis import strategies as st

from robot_cl.core import InputError
from robot_cl_hardware.nodes.episode_state import EpisodeState

UNASKING = {
    "activate": lambda state: state.activate(True),
    "deactivate": lambda state: state.activate(False),
    "end": lambda state: state.end(pause=True),
    "label": lambda state: state.end(pause=False),
    "say": lambda state: state.set_instruction("go"),
    "hear": EpisodeState.take_instruction,
    "turn": lambda state: state.finish() if state.running else state.begin(),
}
EVENTS = UNASKING | {"start": EpisodeState.start, "halt": EpisodeState.halt}


@given(
    series=st.booleans(),
    before=st.lists(st.sampled_from(sorted(EVENTS))),
    cause=st.sampled_from(["halt", "end"]),
    after=st.lists(st.sampled_from(sorted(UNASKING))),
)
def test_after_a_stop_or_an_end_only_a_start_begins_an_episode(series, before, cause, after):
    state = EpisodeState(series)
    for name in ("activate", *before, cause):
        with contextlib.suppress(InputError):
            EVENTS[name](state)
    for name in after:
        EVENTS[name](state)
        assert not state.due and not (cause == "halt" and state.idle)
    state.finish()
    state.take_instruction()
    state.activate(True)
    state.start()
    assert state.begin() and state.ending() is None


def test_no_episode_of_a_series_begins_while_the_last_is_being_labelled():
    (state := EpisodeState(series=True)).activate(True)
    with state.labelling():
        assert not state.begin()
    assert state.begin()
