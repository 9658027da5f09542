"""For colcon: only the launch files, and wrappers that run the Python in ROBOT_CL_PYTHON."""

from pathlib import Path

from setuptools import setup

setup(
    name="robot_cl_ros",
    version="0.1.0",
    packages=[],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/robot_cl"]),
        ("share/robot_cl", ["package.xml"]),
        ("share/robot_cl/launch", sorted(map(str, Path("launch").glob("*.py")))),
        ("lib/robot_cl", sorted(map(str, Path("nodes").iterdir()))),
    ],
)
