"""Gets each robot its next chunk in time: the scheduler, its back ends, and the server."""
