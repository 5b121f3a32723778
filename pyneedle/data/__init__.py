"""Datasets, which live on the host, and the loader that brings their batches to a device."""

from pyneedle.data.cifar import CIFAR10Dataset, read_cifar10_batch
from pyneedle.data.dataset import Dataset, NDArrayDataset
from pyneedle.data.idx import read_idx
from pyneedle.data.images import FASHION_MNIST_SAMPLE, IDXDataset, ImageDataset, MNISTDataset
from pyneedle.data.loader import DataLoader
from pyneedle.data.npz import NPZDataset, read_npz
from pyneedle.data.text import Corpus, Dictionary, batchify, get_batch, read_text
from pyneedle.data.transforms import RandomCrop, RandomFlipHorizontal, Transform

__all__ = [
    "FASHION_MNIST_SAMPLE",
    "CIFAR10Dataset",
    "Corpus",
    "DataLoader",
    "Dataset",
    "Dictionary",
    "IDXDataset",
    "ImageDataset",
    "MNISTDataset",
    "NDArrayDataset",
    "NPZDataset",
    "RandomCrop",
    "RandomFlipHorizontal",
    "Transform",
    "batchify",
    "get_batch",
    "read_cifar10_batch",
    "read_idx",
    "read_npz",
    "read_text",
]
