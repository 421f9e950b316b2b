"""`python -m ntukit`."""

import sys

from ntukit._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
