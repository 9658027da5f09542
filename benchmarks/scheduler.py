"""Deadline-aware inference: beside DEMS, single back ends and LeRobot's async server."""

import harness
from scheduler_parts import closed_loop, live, published, round_trip, speed

STUDIES = {
    part.__name__.rpartition(".")[2]: harness.Study(part.run, part.figures, range(3))
    for part in (speed, round_trip, published, closed_loop, live)
}

if __name__ == "__main__":
    harness.main_of_studies("scheduler", __doc__, STUDIES, short=len(STUDIES))
