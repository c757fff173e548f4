"""`python -m tunedock`."""

import sys

from tunedock.cli import command_line

sys.exit(command_line())
