"""Modules and loaders that are used in less plain ways."""

import itertools

import numpy as np
from support import assert_close

import pyneedle as ndl
from pyneedle import nn
from pyneedle.data import DataLoader, NDArrayDataset


def test_train_respects_a_parts_override_and_survives_a_cycle():
    class Frozen(nn.BatchNorm1d):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(nn.Residual(Frozen(3)), nn.Dropout()).eval()
    model[1].owner = model
    model.train()
    assert (model.training, model[0].fn.training, model[1].training) == (True, False, True)


def test_a_replaced_forward_is_not_fused_and_a_slice_is_a_model():
    layer = nn.Linear(2, 2)
    layer.forward = lambda x: x - 1
    model = nn.Sequential(layer, nn.ReLU())
    assert_close(model(ndl.zeros(1, 2)), [[0, 0]])
    assert_close(model[:1](ndl.zeros(1, 2)), [[-1, -1]])


def test_a_pass_that_was_ended_early_is_not_resumed():
    first, second = (DataLoader(NDArrayDataset(np.arange(10)), 2) for _ in range(2))
    list(itertools.islice(first, 3))
    first.end_pass()
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 5
