"""`python -m batchpool`."""

import sys

from batchpool.cli import main

sys.exit(main())
