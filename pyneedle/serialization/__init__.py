"""Saving and loading, as safetensors."""

from pyneedle.serialization.checkpoints import load_checkpoint, save_checkpoint
from pyneedle.serialization.nested import load, save

__all__ = ["load", "load_checkpoint", "save", "save_checkpoint"]
