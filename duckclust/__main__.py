import sys

from duckclust.cli import main

sys.exit(main())
