"""The same as `kneeoa train`."""

import sys

from kneeoa.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
