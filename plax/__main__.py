import sys

from plax_startup.command import main

if __name__ == "__main__":
    sys.exit(main())
