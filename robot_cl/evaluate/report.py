"""Renders reports. Each is one HTML page that needs no other file, script or network."""

import base64

from robot_cl.evaluate.metrics import forgetting, pooled


def render(template: str, **values: object) -> str:
    """Returns one of this folder's HTML templates, filled in with escaped values."""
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
