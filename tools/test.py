"""The same as `kanmix test`."""

import sys

from kanmix.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
