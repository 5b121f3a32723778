"""Record a call's launches, look their plan up, and replay it from C++."""

from pyneedle.capture.footprint import Footprint
from pyneedle.capture.host import host_step
from pyneedle.capture.step import REWRITES, CapturedStep, capture
from pyneedle.capture.summary import PlanSummary

__all__ = ["REWRITES", "CapturedStep", "Footprint", "PlanSummary", "capture", "host_step"]
