"""``python -m fastsvm``."""

import sys

from fastsvm._cli import main

if __name__ == "__main__":
    sys.exit(main())
