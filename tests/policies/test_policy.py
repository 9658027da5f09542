from dataclasses import replace

import numpy as np
import pytest
import torch

from robot_cl.core import Camera
from robot_cl.core.conformance import ConformanceError, _request
from robot_cl.learn.trainable import check_trainable
from robot_cl_policies import SmallPolicy
from robot_cl_policies.language import encode
from support import make_spec


@pytest.mark.parametrize(
    "spec",
    [
        make_spec("a", ()),
        make_spec("abcdefghijklmn", ("left", "/top/image.raw", "right"), rate_hz=30),
        make_spec(mode="relative"),
        replace(make_spec(), cameras=(Camera("eye", 480, 640),)),
    ],
)
def test_it_conforms_with_any_joints_and_cameras(spec):
    check_trainable(SmallPolicy(spec))


def test_conformance_catches_a_loss_that_is_averaged():
    class Averaged(SmallPolicy):
        def loss(self, batch, noise_seed=None):
            return super().loss(batch).mean()

    with pytest.raises(ConformanceError, match="one finite value a sample"):
        check_trainable(Averaged(make_spec()))


def test_instructions_differ_by_new_words_and_by_order_but_not_by_case():
    said = ["red on blue", "blue on red", "teal on blue", "红色", "蓝色", "🙂", ""]
    assert len({encode(text).tobytes() for text in said}) == len(said)
    assert np.array_equal(encode("Red  on BLUE!"), encode("red on blue"))


def test_word_codes_never_change_because_saved_policies_depend_on_them():
    assert np.packbits(encode("cube") > 0).tobytes().hex() == "05d8b794893c10538e0981b63140cd4d"


def test_cameras_are_taken_by_name():
    policy = SmallPolicy(make_spec(cameras=("left", "right")))
    request = _request(policy.spec, "robot", 0.0)
    left, right = request.observation.images.values()

    def actions(**images):
        seen = replace(request.observation, images=images)
        return policy.infer([replace(request, observation=seen)])[0].actions

    assert np.array_equal(actions(left=left, right=right), actions(right=right, left=left))
    assert not np.array_equal(actions(left=left, right=right), actions(left=right, right=left))


def test_cropping_keeps_the_centre():
    image = np.zeros((1, 120, 160, 3), np.uint8)
    image[:, 30:90, 40:120] = 200
    resized = SmallPolicy(make_spec(), crop=0.5, image_size=32).resize("eye", image)
    assert resized.shape == (1, 32, 32, 3) and (resized == 200).all()


def test_a_frozen_joint_cannot_blow_up_the_normalization():
    policy = SmallPolicy(make_spec())
    policy.fit_normalization(torch.zeros(9, 2), torch.zeros(9, policy.horizon, 2))
    assert policy.joint_scale(torch.ones(2)).tolist() == pytest.approx([25, 25])
