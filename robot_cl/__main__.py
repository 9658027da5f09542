"""`python -m robot_cl`."""

import sys

from robot_cl.cli import main

sys.exit(main())
