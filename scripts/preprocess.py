#!/usr/bin/env python3
"""The same command as `ntukit preprocess`."""

import sys

from ntukit._cli.main import main

if __name__ == "__main__":
    sys.exit(main(["preprocess", *sys.argv[1:]]))
