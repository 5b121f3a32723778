import sys

from pyneedle.cli import main

sys.exit(main())
