"""`python -m tunedock`."""

import sys

from tunedock.cli import main

sys.exit(main())
