"""The messages, and the back-end config."""

import contextlib
import pickle

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robot_cl.core import Chunk, InputError, Observation, Request
from robot_cl.inference import wire
from robot_cl.inference.packing import Jpeg, pack, unpack
from robot_cl.inference.settings import read_settings, read_token
from support import make_spec, numbered_image, numbers_in, video_spec

SPEC = video_spec()
TIMING = wire.Timing(7, 0.5, 0.01, 123.0)


def seen(time, number):
    return Observation(time, np.array([time, -1.0]), {"eye": numbered_image(number)}, {})


def message(compress=False, history=1):
    past = [seen(10 - k / 30, k) for k in (3, 2, 1)]
    request = Request(seen(10, 9), "wipe ✓", "r", "e", 10.5, Chunk(np.eye(2), 10.1, 0.1), past, 0.2)
    return wire.write_request(request, wire.Greeting("v", SPEC, 1, 0, history), TIMING, compress)


@pytest.mark.parametrize("compress", [False, True])
def test_a_request_arrives_whole_with_only_the_past_that_is_read(compress):
    data = pack(message(compress, history=2))
    request, timing = wire.read_request(unpack(data), SPEC, "client")
    assert (timing, request.instruction, request.delay_s) == (TIMING, "wipe ✓", 0.2)
    assert (request.pending.start, request.pending.actions.tolist()) == (10.1, [[1, 0], [0, 1]])
    both = [*request.past, request.observation]
    assert numbers_in([each.images["eye"] for each in both]) == [1, 9]
    assert [each.joints[0] for each in both] == [each.time for each in both] == [10 - 1 / 30, 10]
    assert np.abs(both[1].images["eye"].astype(int) - numbered_image(9)).mean() <= 2 * compress
    assert (len(data) < 10_000) == compress


def test_a_policy_that_reads_only_earlier_joints_is_sent_no_earlier_images():
    request = Request(seen(10, 9), "wipe", "r", "e", 10.5, past=[seen(10 - 1 / 30, 1)])
    served = wire.read_greeting(wire.write_greeting(wire.Greeting("v", SPEC, 1, 0, 2, False)))
    data = pack(wire.write_request(request, served, TIMING, False))
    assert len(data) < 1.1 * len(pack(message()))
    [before] = wire.read_request(unpack(data), SPEC, "client")[0].past
    assert before.joints[0] == before.time == 10 - 1 / 30


def test_openpis_other_layouts_are_read_by_name():
    spec, red = make_spec(cameras=("top", "wrist")), np.zeros((12, 16, 3), np.uint8)
    red[..., 0] = 255
    blue = red[..., ::-1]
    for images in (
        {"observation/wrist_image": blue, "observation/top": red},
        {"images": {"wrist": blue.transpose(2, 0, 1), "top": red.transpose(2, 0, 1)}},
    ):
        sent = images | {"state": [0.5, 1], "prompt": b"go"}
        request, timing = wire.read_request(unpack(pack(sent)), spec, "client")
        assert timing is None and (request.observation.images["top"] == red).all()


def huge_jpeg():
    data = bytearray(Jpeg.of(numbered_image(1)).data)
    data[data.index(b"\xff\xc0") + 5 : data.index(b"\xff\xc0") + 9] = b"\x75\x30\x9c\x40"
    return Jpeg(bytes(data), (1, 1, 3))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"prompt": None}, "prompt must be text"),
        ({"observation/state": np.array([1, np.nan])}, r"2 finite numbers: a \(rad\), b"),
        ({"observation.images.eye": np.zeros((224, 224, 3), "u1")}, "without padding"),
        ({"observation.images.eye": np.zeros((12, 16, 3))}, "observation/eye must be a uint8"),
        ({"observation.images.eye": huge_jpeg()}, "16,777,216 pixels"),
        (
            {"x": {b"__ndarray__": 1, b"dtype": "|O", b"shape": [1], b"data": bytes(8)}},
            "of numbers",
        ),
        ({"x": {b"__ndarray__": 1, b"dtype": "<f8", b"shape": [9**9], b"data": b""}}, "of numbers"),
        ({"x": [[[]] * 1000] * 2}, "1024 lists and maps"),
        ({"x": msgpack.ExtType(1, b"x")}, "one msgpack map"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(changes, words):
    with pytest.raises(InputError, match=words):
        wire.read_request(unpack(pack(message() | changes)), SPEC, "client")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_is_never_read(protocol):
    with pytest.raises(InputError, match="Pickles are never read"):
        unpack(pickle.dumps({"prompt": "go"}, protocol))


KEYS = [*message()[wire.OURS], "actions", "start", "period", "decisions", "declined", "spec"]
KEYS += [b"__ndarray__", b"__jpeg__", b"__npgeneric__", b"data", b"dtype", b"shape"]
VALUES = st.recursive(
    st.none()
    | st.floats()
    | st.integers(-9, 9)
    | st.binary(max_size=9)
    | st.sampled_from(["<f8", "|u1", "<U1", "<f0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=10,
)


@given(
    st.sampled_from([*message()]), st.sampled_from(KEYS[:-6]), VALUES, st.booleans(), st.binary()
)
def test_any_message_is_read_or_refused(outer, inner, value, is_inner, noise):
    sent = message(compress=True) | {"actions": np.eye(2)}
    sent[wire.OURS] |= {"period": 0.1, "version": "v", "protocol": 1}
    (sent[wire.OURS] if is_inner else sent)[inner if is_inner else outer] = value
    for data in (pack(sent), noise):
        with contextlib.suppress(InputError):
            request, _ = wire.read_request(unpack(data), SPEC, "client")
            assert np.isfinite([*request.observation.joints, request.deadline]).all()
        with contextlib.suppress(InputError):
            chunk = wire.read_reply(unpack(data), SPEC)[1].chunk
            assert chunk is None or 0 < chunk.end <= wire.MAX_CHUNK_S
        with pytest.raises(InputError):
            wire.read_greeting(unpack(data))


def test_a_budget_that_limits_nothing_is_refused(tmp_path):
    (tmp_path / "b.yaml").write_text(
        "budget_per_hour: 5\nbackends: {a: {url: 'ws://a', cost: 0.1}}"
    )
    with pytest.raises(InputError, match="only back ends with `place: cloud`"):
        read_settings(tmp_path / "b.yaml")


def test_a_config_takes_paths_from_its_own_folder(tmp_path):
    (tmp_path / "b.yaml").write_text(
        "budget_per_hour: 5\nfallback: {onnx: small}\nbackends:\n  near: {version: v2}\n"
        "  far: {url: 'wss://gpu:8000', place: cloud, benefit: 2, cost: 0.5, token_file: t,\n"
        "    insecure: true}\n"
    )
    (tmp_path / "t").write_text("secret\r\n", "utf-8-sig")
    far, near, fallback = (settings := read_settings(tmp_path / "b.yaml")).best_first
    assert (settings.budget_per_hour, fallback.onnx, near.version) == (5, tmp_path / "small", "v2")
    assert (far.backend(1).workers, near.backend(1).batch) == (32, 8)
    assert read_token(far.token_file) == "secret" and far.insecure and not near.insecure


def test_a_whole_number_may_be_written_with_an_exponent(tmp_path):
    (tmp_path / "b.yaml").write_text("backends:\n  a: {version: v1, batch: 1e3}\n")
    [backend] = read_settings(tmp_path / "b.yaml").backends
    assert repr(backend.batch) == "1000"


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("{}", "one of url, version and onnx"),
        ("{version: v1, onnx: x}", "one of"),
        ("{url: 'http://a'}", "Write ws://HOST:PORT"),
        ("{url: 'ws://a:99999'}", "is not an address"),
        ("{url: 'ws://me:pw@a'}", "no password"),
        ("{url: 'ws://a', token: x}", "Did you mean: token_file"),
        ("{url: 'ws://a', cost: 1}", "never be used"),
        ("{url: 'ws://a', workers: 4}", "only for `place: cloud`"),
        ("{version: v1, batch: 1.5}", "batch must be a whole number from 1 to 1024"),
        ("{version: v1, latency_s: 50 ms}", "latency_s must be a plain number from 0 to 3600"),
        ("{version: v1, cost: nan}", "cost must be a plain number"),
        ("{url: 'ws://a', jpeg: maybe}", "jpeg must be true or false, not 'maybe'"),
        ("{url: 'ws://a', openpi: {joints: {a: rad}, rate_hz: 5}}", "give `cameras:`"),
    ],
)
def test_a_bad_config_is_refused_with_its_line(entry, words, tmp_path):
    (tmp_path / "b.yaml").write_text(f"backends:\n  a: {entry}\n")
    with pytest.raises(InputError, match=f"line 2: .*{words}"):
        read_settings(tmp_path / "b.yaml")
