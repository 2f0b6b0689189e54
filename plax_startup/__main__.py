"""`python -m plax_startup` is the `plax` command, for a checkout that is not installed."""

import sys

from plax_startup.command import main

if __name__ == "__main__":
    sys.exit(main())
