"""Keep a robot learning for its whole working life. The verbs are in `robot_cl.workflows`."""
