"""Deadline-aware inference: beside DEMS, single back ends and LeRobot's async server."""

import harness
from scheduler_parts import published, speed

STUDIES = {
    "published": harness.Study(published.run, published.figures, range(3)),
    "speed": harness.Study(speed.run, speed.figures, range(3)),
}

if __name__ == "__main__":
    harness.main_of_studies("scheduler", __doc__, STUDIES)
