import sys

from mmdet_gbd.cli import main

if __name__ == "__main__":
    sys.exit(main())
