"""Saving and loading, as safetensors."""

from pyneedle.serialization.checkpoints import load_checkpoint, save_checkpoint
from pyneedle.serialization.nested import load, open_weights, save

__all__ = ["load", "load_checkpoint", "open_weights", "save", "save_checkpoint"]
