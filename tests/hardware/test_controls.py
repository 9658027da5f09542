"""The keyboard and the gamepad, on a pseudo-terminal and on SDL's dummy and virtual devices."""

import contextlib
import ctypes
import os
import pty
import select
import subprocess
import sys
import termios
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from robot_cl.core import (
    Button,
    Chunk,
    InputError,
    Motion,
    Observation,
    Press,
    Question,
    Spec,
    Status,
    Task,
)
from robot_cl_hardware import Gamepad, Keyboard
from robot_cl_hardware.controls import sdl, strokes, window
from robot_cl_hardware.controls.blocks import block_rows
from support import until

pygame = sdl.load()

READY = Status("ready", Task("t", "tidy up"), Spec((), (), None, 10), "Go on.", [Button.START])
RUNNING = replace(READY, buttons=[Button.KEEP, Button.REDO, Button.FAIL, Button.TAKE_OVER])
PAUSED = replace(READY, buttons=[Button.TAKE_OVER, Button.HAND_BACK])
ASKING = replace(
    READY,
    buttons=[Button.ACCEPT, Button.REJECT, Button.RELABEL],
    question=Question(Chunk(np.zeros((1, 1)), 0, 0.1), "3 cm left", ["stack", "sort"]),
)
VIEW = np.full((360, 480, 3), (200, 0, 0), np.uint8)


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("TERM", "xterm")


class Pty:
    def __init__(self):
        self.master, self.slave = pty.openpty()
        termios.tcsetwinsize(self.slave, (24, 80))
        self.modes, self.printed = termios.tcgetattr(self.slave), b""

    @contextlib.contextmanager
    def opened(self, device=Keyboard):
        with (
            open(self.slave, encoding="utf-8", closefd=False) as stdin,
            open(self.slave, "w", encoding="utf-8", closefd=False) as stderr,
            pytest.MonkeyPatch.context() as patch,
        ):
            patch.setattr(sys, "stdin", stdin)
            patch.setattr(sys, "stderr", stderr)
            with contextlib.closing(device()) as controls:
                yield controls

    def type(self, data):
        os.write(self.master, data)

    def shows(self, text):
        while select.select([self.master], [], [], 0)[0]:
            self.printed += os.read(self.master, 1 << 16)
        return text.encode() in self.printed

    @property
    def restored(self):
        return termios.tcgetattr(self.slave) == self.modes


@pytest.fixture
def terminal():
    made = Pty()
    yield made
    for fd in (made.master, made.slave):
        with contextlib.suppress(OSError):
            os.close(fd)


def test_without_a_display_or_a_terminal_the_mend_is_named(monkeypatch):
    with pytest.raises(InputError, match=r"(?s)no display.*not a terminal.*ssh -t"):
        Keyboard()
    monkeypatch.setenv("DISPLAY", "none")
    with pytest.raises(InputError, match="no display answers"):
        Keyboard()
    with pytest.raises(InputError, match="Did you mean: window"):
        Keyboard(screen="windows")


def test_a_terminal_moves_presses_and_is_restored(terminal, monkeypatch):
    with terminal.opened() as keyboard:
        assert not terminal.restored
        keyboard.show(READY)
        with monkeypatch.context() as patch:
            patch.setattr(strokes, "HOLD_S", 1000)
            for data, motion in ((b"\x1b[A", Motion(x=1)), (b"Q", Motion(z=-1))):
                terminal.type(data)
                until(lambda motion=motion: keyboard.motion() == motion)
        until(lambda: keyboard.motion() == Motion())
        terminal.type(b"rfy1\r\r\r")
        assert until(keyboard.presses) == [Press(Button.START)]
        keyboard.show(ASKING)
        terminal.type(b"32")
        assert until(keyboard.presses) == [Press(Button.RELABEL, "sort")]
        terminal.type(b"\x1b")
        assert until(keyboard.presses) == [Press(Button.STOP)]
    assert terminal.restored


def test_a_held_key_strikes_once_and_other_sequences_are_not_keys():
    keys = strokes.Strokes()
    for now in (0, *np.arange(0.66, 3, 0.04)):
        keys.feed(b" ", now)
    assert keys.struck() == ["space"] and keys.held(3) == {"space"} and not keys.held(3.2)
    keys.feed(b" ", 3.5)
    assert keys.struck() == ["space"]
    keys.feed(b"\x1b[F\x1bOR\x1b[15~\x1br\x1b[1;5A\xc3\xa9", 5)  # End, F3, F5, Alt-R, Ctrl-Up, é.
    assert not {"escape", "f", "r", "1", "5", "a", "o"} & set(keys.struck())
    assert strokes.unfinished(b"w\x1b[") and not strokes.unfinished(b"\x1b[A")


def test_a_terminal_takes_cyrillic_letters_by_their_place():
    keys = strokes.Strokes()
    keys.feed("цФыіВкь".encode(), 0)
    assert keys.struck() == [*"wasdrm"]


def test_a_terminal_shows_the_clock_and_after_a_hold_a_key_that_hands_back(terminal):
    with terminal.opened() as keyboard:
        keyboard.show(replace(PAUSED, left_s=119.9))
        until(lambda: terminal.shows("2:00 left") and terminal.shows("H: hand back"))
        terminal.type(b"h")
        assert until(keyboard.presses) == [Press(Button.HAND_BACK)]


def test_a_terminal_prints_changes_only_and_text_stays_text(terminal):
    status = replace(ASKING, task=Task("t", "a\x1b]0;title\x07b\x9b2J"))
    with terminal.opened() as keyboard:
        keyboard.show(status)
        until(lambda: terminal.shows("2: right for sort"))
        keyboard.show(replace(status, prompt="Next."))
        until(lambda: terminal.shows("Next. 3 cm left"))
    assert terminal.printed.count(b"Y: accept") == 1 and not terminal.shows("Enter")
    assert terminal.shows("a ]0;title b 2J")


def test_a_terminal_draws_the_view_and_gives_the_screen_back(terminal):
    with terminal.opened() as keyboard:
        keyboard.show(replace(READY, view=VIEW))
        until(lambda: terminal.shows("▀" * 40) and terminal.shows("Enter: start"))
    assert terminal.shows("\x1b[23;24r") and terminal.printed.endswith(b"\x1b[r\x1b8")


def test_a_thin_line_survives_the_shrinking():
    image = np.full((360, 480, 3), 128, np.uint8)
    image[:, 203] = (0, 255, 255)
    rows = block_rows(image, 60, 20)
    assert len(rows) == 20 and all("38;5;51;" in row and row.count("▀") <= 60 for row in rows)


def test_a_terminal_that_takes_no_output_does_not_block_the_loop(terminal):
    noise = np.random.default_rng(0).integers(0, 256, VIEW.shape, np.uint8)
    with terminal.opened() as keyboard:

        def is_full():
            keyboard.show(replace(READY, view=np.random.default_rng().permutation(noise)))
            return not select.select([], [terminal.slave], [], 0)[1]

        until(is_full)
        is_full()
        terminal.type(b"\r")
        assert until(keyboard.presses) == [Press(Button.START)]
        keyboard.show(READY)
        until(lambda: terminal.shows("Go on.\r\n"))


def test_a_lost_terminal_holds_the_robot(terminal):
    with terminal.opened() as keyboard:
        os.close(terminal.master)
        terminal.master = -1
        until(lambda: keyboard.motion() is None)


def test_a_background_job_is_refused_rather_than_suspended(terminal, monkeypatch):
    monkeypatch.setattr(os, "tcgetpgrp", lambda fd: os.getpgrp() + 1)
    with pytest.raises(InputError, match="in the foreground"), terminal.opened():
        pass


def test_ctrl_c_interrupts_and_the_terminal_is_restored_without_close(terminal):
    script = (
        "import fcntl, termios, time, signal; fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from robot_cl_hardware import Keyboard\n"
        "Keyboard(); print('listening')\n"
        "for _ in range(600): time.sleep(0.05)"
    )
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.slave)
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True, **streams):
        until(lambda: terminal.shows("listening"))
        terminal.type(b"\x03")
    assert terminal.shows("KeyboardInterrupt") and terminal.restored


@pytest.fixture
def keyboard(monkeypatch):
    monkeypatch.setattr(window, "_TAP_S", 0)
    monkeypatch.setattr(window, "_FRAME_S", 0)
    with contextlib.closing(Keyboard(screen="window")) as opened:
        yield opened


def post(kind, *names, mod=0):
    """Whatever their place, the keys all say that they are a Cyrillic letter."""
    for name in names:
        place = getattr(pygame, f"KSCAN_{name.upper()}")
        pygame.event.post(pygame.event.Event(kind, key=ord("ц"), scancode=place, mod=mod))


def test_a_window_holds_several_keys_until_they_rise_or_the_focus_goes(keyboard):
    post(pygame.KEYDOWN, "w", "UP", "RIGHT", "e", "j", "k", "c")
    assert keyboard.motion() == Motion(1, -1, 1, 1, -1, 1)
    post(pygame.KEYUP, "w", "e", "j", "k", "c")
    assert keyboard.motion() == Motion(1, -1)
    pygame.event.post(pygame.event.Event(pygame.WINDOWFOCUSLOST))
    assert keyboard.motion() == Motion()


def test_a_tap_between_two_ticks_is_not_lost(keyboard, monkeypatch):
    monkeypatch.setattr(window, "_TAP_S", 1000)
    post(pygame.KEYDOWN, "o")
    post(pygame.KEYUP, "o")
    assert keyboard.motion() == keyboard.motion() == Motion(grip=-1)


def test_a_window_sends_only_the_buttons_that_work_and_each_once(keyboard):
    keyboard.show(READY)
    post(pygame.KEYDOWN, "y", "RETURN", "RETURN")
    assert keyboard.presses() == [Press(Button.START)]
    post(pygame.KEYDOWN, "f")  # Before it was on offer.
    keyboard.show(RUNNING)
    post(pygame.KEYDOWN, "RETURN", "SPACE", "r")
    assert keyboard.presses() == [Press(Button.TAKE_OVER), Press(Button.REDO)]
    keyboard.show(ASKING)
    post(pygame.KEYDOWN, "KP_1")
    post(pygame.KEYDOWN, "c", mod=pygame.KMOD_LCTRL)
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    assert keyboard.presses() == [Press(Button.RELABEL, "stack"), *[Press(Button.STOP)] * 2]
    assert keyboard.motion() == Motion()


def test_a_window_shows_the_view_or_the_cameras_at_any_size(keyboard):
    def middle():
        return tuple(pygame.display.get_surface().get_at((330, 250)))[:3]

    seen = Observation(0, np.zeros(0), {"front": VIEW[::-1, :, ::-1]}, {})
    status = replace(ASKING, observation=seen, task=Task("t", "\0 \u0301 把 🙂" + "x" * 10**5))
    keyboard.show(status)
    assert middle() == pytest.approx((0, 0, 200), abs=4)
    keyboard.show(replace(status, view=VIEW))
    assert middle() == pytest.approx((200, 0, 0), abs=4)
    pygame.display.set_mode((20, 20))
    keyboard.show(replace(status, view=VIEW))


class VirtualPad:
    """SDL's own, reached in the copy of the library that pygame has loaded."""

    def __init__(self):
        self.sdl = ctypes.CDLL(str(next(Path(pygame.__file__).parent.glob("base.*.so"))))
        self.sdl.SDL_JoystickOpen.restype = ctypes.c_void_p

    def plug(self):
        self.index = self.sdl.SDL_JoystickAttachVirtual(1, 6, 15, 0)
        self.handle = ctypes.c_void_p(self.sdl.SDL_JoystickOpen(self.index))
        self.axes(0, 0, 0, 0, -1, -1)

    def unplug(self):
        self.sdl.SDL_JoystickDetachVirtual(self.index)
        self.sdl.SDL_JoystickClose(self.handle)

    def axes(self, *values):
        for axis, value in enumerate(values):
            self.sdl.SDL_JoystickSetVirtualAxis(self.handle, axis, round(32767 * value))

    def button(self, name, down=True):
        number = getattr(pygame, f"CONTROLLER_BUTTON_{name}")
        self.sdl.SDL_JoystickSetVirtualButton(self.handle, number, down)


@pytest.fixture
def pad():
    pygame.joystick.init()
    if pygame.joystick.get_count():
        pytest.skip("a real joystick is plugged in")
    yield VirtualPad()
    pygame.joystick.quit()


def test_a_missing_gamepad_is_named(pad):
    with pytest.raises(InputError, match="No gamepad was found"):
        Gamepad(screen="window")


def test_a_gamepad_has_a_dead_zone_and_buttons_that_fire_once(pad):
    pad.plug()
    with contextlib.closing(Gamepad(screen="window", dead_zone=0.2)) as gamepad:
        pad.axes(0.1, -0.15, 0.19, 0, -0.8, -1)
        assert not any(gamepad.motion())
        pad.axes(-0.6, -1, 1, 0.6, -1, 1)
        pad.button("DPAD_UP")
        assert gamepad.motion() == pytest.approx(Motion(1, 0.5, -0.5, -1, 1, 1), abs=1e-3)
        gamepad.show(READY)
        pad.button("START")
        pad.button("X")
        assert gamepad.presses() == [Press(Button.START)]
        gamepad.show(RUNNING)
        assert gamepad.presses() == []
        gamepad.show(ASKING)
        pad.button("DPAD_RIGHT")
        pad.button("LEFTSHOULDER")
        assert gamepad.presses() == [Press(Button.RELABEL, "sort")]
        pad.button("LEFTSHOULDER", down=False)
        gamepad.show(PAUSED)
        pad.button("LEFTSHOULDER")
        assert gamepad.presses() == [Press(Button.HAND_BACK)]


def test_an_unplugged_gamepad_holds_says_so_and_recovers_without_a_display(pad, terminal):
    pad.plug()
    with terminal.opened(Gamepad) as gamepad:
        pad.axes(0, -1)
        assert gamepad.motion().x == 1
        pad.unplug()
        assert gamepad.motion() is None and gamepad.motion() is None
        gamepad.show(READY)
        until(lambda: terminal.shows("unplugged"))
        pad.plug()
        pad.button("START")
        assert gamepad.motion() == Motion() and gamepad.presses() == []
        terminal.type(b"\x1b")
        assert until(gamepad.presses) == [Press(Button.STOP)]
