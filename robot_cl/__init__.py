"""Keep a robot learning for its whole working life. The verbs are in `robot_cl.workflows`."""

import os

from robot_cl._triton import isolate_triton

# Torch's idle threads otherwise spin for milliseconds. That takes cores from a control loop, and
# on a busy machine makes two threads many times slower than one. Torch reads this as it loads.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

# On import, as any robot or environment may open its cameras before torch is needed.
isolate_triton()
