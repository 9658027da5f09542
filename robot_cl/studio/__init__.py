"""The web page. Importing this loads no web server."""

from robot_cl.studio.verb import Closed, studio

__all__ = ["Closed", "studio"]
