"""Orders names as people number them."""

import re


def naturally(name: object) -> list[str]:
    """A sort key that puts demo_2 before demo_10."""
    return [part.zfill(30) if part.isdigit() else part for part in re.split(r"(\d+)", str(name))]
