"""Teaching by corrections: beside fresh demonstrations and plain takeover, and in the studio."""

from collections.abc import Callable, Mapping, Sequence

import harness
from harness import Row
from teach_parts import asking, efficiency, shifted, studio

SEEDS = range(5)

Figures = Callable[[Sequence[Row]], Mapping[str, float]]


def named(figures: Figures) -> Figures:
    """One seed's figures do not get the whole study's names."""
    return lambda rows: {
        key + "_one_seed" * (len(rows) < len(SEEDS)): value for key, value in figures(rows).items()
    }


STUDIES = {
    part.__name__.rpartition(".")[2]: harness.Study(part.run, named(part.figures), SEEDS)
    for part in (studio, efficiency, asking, shifted)
}

if __name__ == "__main__":
    harness.main_of_studies("teach", __doc__, STUDIES, short=2)
