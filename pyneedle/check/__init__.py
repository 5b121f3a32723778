"""The conformance suite behind `pyneedle check`. It needs only NumPy."""

from pyneedle.check.suite import FAMILIES, Outcome, run_family

__all__ = ["FAMILIES", "Outcome", "run_family"]
