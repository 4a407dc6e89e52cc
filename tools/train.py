"""The same as `kanmix train`."""

import sys

from kanmix.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
