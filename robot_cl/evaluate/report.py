"""The report: one HTML page that needs no other file, script or network."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from robot_cl.core import Task
from robot_cl.evaluate.film import Clip
from robot_cl.evaluate.metrics import Matrix, forgetting, pooled


@dataclass(frozen=True)
class MethodReport:
    title: str
    matrix: Matrix
    clips: Sequence[Clip]
    """The final version on each task."""


def render_report(tasks: Sequence[Task], methods: Sequence[MethodReport], setup: str) -> str:
    return render("report.html", tasks=tasks, methods=methods, setup=setup)


def render(template: str, **values: object) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("robot_cl.evaluate", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": lambda share: f"{100 * share:.0f}",
        "base64": lambda data: base64.b64encode(data).decode(),
        "pooled": pooled,
        "forgetting": forgetting,
    }
    return environment.get_template(template).render(**values)
