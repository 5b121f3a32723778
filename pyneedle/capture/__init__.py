"""Record a whole step once, and replay it from C++."""

from pyneedle.capture.host import host_step
from pyneedle.capture.plan import PlanSummary
from pyneedle.capture.step import REWRITES, CapturedStep, capture

__all__ = ["REWRITES", "CapturedStep", "PlanSummary", "capture", "host_step"]
