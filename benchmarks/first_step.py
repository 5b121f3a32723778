"""`WORKLOAD DEVICE`: builds it, takes one captured step, and prints the time of day in seconds."""

import os
import sys
import time

from benchmarks.cases import CAPTURED
from benchmarks.workloads import Training

if __name__ == "__main__":
    name, os.environ["PYNEEDLE_DEVICE"] = sys.argv[1:]
    Training(name).runner(CAPTURED)()
    print(time.time())
