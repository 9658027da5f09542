"""The default policy on people's demonstrations, on scenes that look real, and on long tasks."""

from collections.abc import Callable, Sequence

import harness
from harness import Journal, Row
from human_parts import in_turn, long, peers, pusht, step

SEEDS = range(3)
INPUTS = {
    "pusht": "a copy of the LeRobot data set lerobot/pusht",
    "cubes": "the three-cube demonstrations and their robot; docs/benchmarks.md has the layout",
}


def study(
    run: Callable[[int, Journal], Row],
    figures: Callable[[Sequence[Row]], dict[str, float]],
    cases: Sequence[str] = (),
) -> harness.Study:
    """`figures` is given the rows of one case at a time."""

    def named(rows: Sequence[Row]) -> dict[str, float]:
        found = {}
        for case in dict.fromkeys(row.get("case") for row in rows):
            found |= figures([row for row in rows if row.get("case") == case])
        return found

    return harness.Study(run, named, SEEDS, cases, marks_one_seed=True)


STUDIES = {
    "short": harness.Study(pusht.short, pusht.figures, ()),
    "pusht": study(pusht.default, pusht.figures),
    "step": harness.Study(step.run, step.figures),
    "cubes": study(in_turn.cubes, in_turn.figures, [*in_turn.CUBES]),
    "realistic": study(in_turn.realistic, in_turn.figures, [*in_turn.REALISTIC]),
    "long": study(long.run, long.figures),
    "pusht_long": study(pusht.long, pusht.figures),
    "pusht_peers": study(peers.run, pusht.figures, [*peers.PEERS]),
}

if __name__ == "__main__":
    harness.main_of_studies("human", __doc__, STUDIES, inputs=INPUTS)
