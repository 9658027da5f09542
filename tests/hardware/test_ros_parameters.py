"""ros2_control's files, in the shapes that robots' makers give them."""

import random

import pytest

from robot_cl.core import InputError
from robot_cl.core.yaml_reader import read_yaml
from robot_cl_hardware.ros.controllers import read_controllers
from robot_cl_hardware.ros.parameters import ParameterFile

FORWARD = "position_controllers/JointGroupPositionController"
REPEATED = """
/**:
  controller_manager:
    ros__parameters:
      arm: {type: joint_trajectory_controller/JointTrajectoryController}
/**:
  arm:
    ros__parameters: {joints: [a, b], gains: {a: {p: 1.}}}
"""
PAIR = f"""
/**/direct: {{ros__parameters: {{type: {FORWARD}}}}}
/one/direct: {{ros__parameters: {{joints: [a1, b1]}}}}
two: {{direct: {{ros__parameters: {{joints: [a2, b2]}}}}}}
"""


@pytest.fixture
def read(tmp_path):
    def found(text, namespace=None):
        (file := tmp_path / "controllers.yaml").write_text(text)
        controllers = read_controllers(file, namespace=namespace)
        return [(each.namespace, each.name, "".join(each.joints)) for each in controllers]

    return found


def test_repeated_sections_are_merged_only_in_parameter_files(read, tmp_path):
    assert read(REPEATED) == [("", "arm", "ab")]
    assert read(REPEATED, "/cell/left") == [("cell/left", "arm", "ab")]
    with pytest.raises(InputError, match=r"line 6: /\*\* is also given on line 2"):
        read_yaml(tmp_path / "controllers.yaml").mapping("key")


def test_wildcards_complete_each_namespace(read):
    assert read(PAIR) == [("one", "direct", "a1b1"), ("two", "direct", "a2b2")]
    assert read(PAIR, "two") == [("two", "direct", "a2b2")]
    with pytest.raises(InputError, match="these namespaces: one, two"):
        read(PAIR, "three")


def test_each_namespace_has_its_own_types(read):
    text = "".join(
        f"/{side}/controller_manager: {{ros__parameters: {{arm.type: {kind}}}}}\n"
        for side, kind in (("left", FORWARD), ("right", "x/JointGroupVelocityController"))
    )
    assert read(text + "/**/arm: {ros__parameters: {joints: [a]}}") == [("left", "arm", "a")]


def test_other_nodes_namespaces_do_not_count(read):
    assert read(REPEATED + "/eye/driver: {ros__parameters: {fps: 30}}") == [("", "arm", "ab")]


def test_a_file_that_a_launch_file_moves_keeps_all_its_controllers(read):
    arm = f"arm: {{ros__parameters: {{type: {FORWARD}, joints: [a]}}}}\n"
    both = arm + "/**/" + arm.replace("arm", "hand").replace("[a]", "[g]")
    assert [name for _, name, _ in read(both, "left")] == ["arm", "hand"]
    assert read("/*/" + arm) == [("", "arm", "a")]


def test_what_is_missing_is_named(read):
    with pytest.raises(InputError, match="the controller arm lists no joints"):
        read(REPEATED.replace("joints", "jonts"))
    with pytest.raises(InputError, match=r"takes positions.*Types in it: maker/Example\."):
        read(
            REPEATED.replace(
                "joint_trajectory_controller/JointTrajectoryController", "maker/Example"
            )
        )


def test_a_node_gets_the_parameters_that_rcl_gives_it(ros, tmp_path):
    import rclpy

    rng, file = random.Random(0), tmp_path / "parameters.yaml"
    names = ["/**", "/*", "/**/n", "/*/n", "/a/*", "/a/**", "/a/n", "a/n", "/a/b/n", "n", "/b/n"]
    for _ in range(25):
        lines = []
        for number in range(rng.randint(1, 8)):
            keys = rng.choices(["p", "q", "g.p", "g"], k=3)
            given = ", ".join(
                f"g: {{p: [v{number}{i}]}}" if key == "g" else f"{key}: [v{number}{i}]"
                for i, key in enumerate(keys)
                if key != "g" or {"g.p", "g"}.isdisjoint(keys[:i])
            )
            lines.append(f"{rng.choice(names)}: {{ros__parameters: {{{given}}}}}")
        file.write_text("\n".join(lines))
        space = rng.choice([(), ("a",), ("a", "b")])
        node = rclpy.create_node(
            "n",
            namespace="/" + "/".join(space),
            context=ros.context,
            cli_args=["--ros-args", "--params-file", str(file)],
            automatically_declare_parameters_from_overrides=True,
            start_parameter_services=False,
            enable_rosout=False,
        )
        theirs = {
            k: node.get_parameter(k).value for k in ("p", "q", "g.p") if node.has_parameter(k)
        }
        node.destroy_node()
        ours = ParameterFile(file).of((*space, "n"))
        assert {k: [item.text() for item in v.items()] for k, v in ours.items()} == theirs, lines
