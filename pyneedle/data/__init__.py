"""Datasets, which live on the host, and the loader that brings their batches to a device."""

from pyneedle.data.dataset import Dataset, NDArrayDataset
from pyneedle.data.idx import read_idx
from pyneedle.data.images import FASHION_MNIST_SAMPLE, IDXDataset, MNISTDataset
from pyneedle.data.loader import DataLoader

__all__ = [
    "FASHION_MNIST_SAMPLE",
    "DataLoader",
    "Dataset",
    "IDXDataset",
    "MNISTDataset",
    "NDArrayDataset",
    "read_idx",
]
