"""The same as `mmdet-gbd train`."""

import sys

from mmdet_gbd.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
