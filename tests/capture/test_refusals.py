"""What a replay could not repeat is an error that names the line, and changes nothing."""

import linecache
import types

import numpy as np
import pytest
from capture_support import Trainer, assert_identical, batch, classes, tensor

import pyneedle as ndl
from pyneedle import nn


def reads_an_item(t, loss):
    loss.item()  # here


def prints(t, loss):
    print(loss)  # here


def reads_through_numpy(t, loss):
    np.allclose(loss, 0)  # here


def selects_with_a_mask(t, loss):
    t.model[0].weight[t.model[0].weight > 0]  # here


def uploads(t, loss):
    ndl.Tensor(np.ones(3))  # here


def draws_on_the_host(t, loss):
    ndl.init.randn(3)  # here


def seeds(t, loss):
    ndl.manual_seed(1)  # here


def sets_the_rate(t, loss):
    t.optimizer.lr = 0.5  # here


def steps_the_schedule(t, loss):
    t.schedule.step()  # here


def sets_a_beta(t, loss):
    t.optimizer.beta1 = 0.5  # here


def makes_an_optimiser(t, loss):
    ndl.optim.SGD(t.model.parameters())  # here


def rebinds_a_parameter(t, loss):
    weight = t.model[0].weight
    weight.data = weight.data * 0.5  # here


def rebinds_statistics(t, loss):
    norm = t.model[2].fn[1]
    halved = norm.running_mean * 0.5
    norm.running_mean = halved  # here


def keeps_on_a_module(t, loss):
    pair = loss.detach(), loss * 2
    t.model.hidden = pair  # here


def keeps_in_a_list(t, loss):
    t.history.append(loss.detach())  # here


def rebinds_an_attribute(t, loss):
    t.total = t.total + loss  # here


def ties_state_to_the_graph(t, loss):
    t.total += loss  # here


FAULTS = {
    reads_an_item: "read a tensor on the host",
    prints: "read a tensor on the host",
    reads_through_numpy: "read a tensor on the host",
    selects_with_a_mask: "read a tensor on the host",
    uploads: "upload an array",
    draws_on_the_host: "upload an array",
    seeds: "set the seed",
    sets_the_rate: "change the learning rate",
    steps_the_schedule: "change the learning rate",
    sets_a_beta: "set Adam.beta1",
    makes_an_optimiser: "construct its SGD",
    rebinds_a_parameter: "rebind a tensor",
    rebinds_statistics: "rebind BatchNorm1d.running_mean",
    keeps_on_a_module: "rebind Sequential.hidden",
    keeps_in_a_list: "keep the tensor made here",
    rebinds_an_attribute: "keep the tensor made here",
    ties_state_to_the_graph: "tie a tensor",
}


def assert_names_the_marked_line(error):
    assert error.file == __file__ and f"test_refusals.py:{error.line}: " in str(error)
    assert linecache.getline(error.file, error.line).endswith("# here\n")


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_a_fault_names_its_line_and_changes_no_state(fault):
    trainer = Trainer(None)
    trainer.schedule = ndl.optim.ExponentialLR(trainer.optimizer, 0.5)
    trainer.history, trainer.total = [], ndl.zeros()
    before = trainer.state()

    @ndl.capture
    def step(x, y):
        loss = trainer.step(x, y)
        trainer.model.eval()
        trainer.model[0].weight.grad = x
        fault(trainer, loss)

    with pytest.raises(ndl.CaptureError, match=FAULTS[fault]) as raised:
        step(*batch())
    assert_names_the_marked_line(raised.value)
    assert_identical(trainer.state(), before)
    assert trainer.model.training and not hasattr(trainer.model, "hidden")
    assert all(parameter.grad is None for parameter in trainer.model.parameters())
    assert (trainer.optimizer.lr, trainer.schedule.steps, step.plans) == (0.01, 0, [])
    assert all(np.isnan(kept.item()) for kept in trainer.history)
    assert_identical(trainer.step(*batch()), Trainer(None).step(*batch()))


def test_a_rebound_variable_is_refused_and_put_back():
    hidden = first = ndl.ones(2)

    @ndl.capture
    def step(x):
        nonlocal hidden
        hidden = (hidden + x).tanh()  # here
        return hidden

    with pytest.raises(ndl.CaptureError, match="rebind") as raised:
        step(ndl.ones(2))
    assert_names_the_marked_line(raised.value)
    assert hidden is first


def test_swapping_two_variables_is_refused():
    front, back = ndl.ones(2), ndl.zeros(2)

    @ndl.capture
    def step():
        nonlocal front, back
        back.copy_(front + 1)
        front, back = back, front

    with pytest.raises(ndl.CaptureError, match="rebind a variable"):
        step()
    assert (front.tolist(), back.tolist()) == ([1, 1], [0, 0])


def test_an_optimiser_that_counts_in_python_is_refused():
    class Counting(ndl.optim.Optimizer):
        t = 0

        def step(self):
            self.t += 1  # here

    with pytest.raises(ndl.CaptureError, match=r"Counting\.t") as raised:
        ndl.capture(Counting([tensor(2)]).step)()
    assert_names_the_marked_line(raised.value)


def test_a_rate_kept_in_python_by_an_in_place_optimiser_takes_effect():
    class Plain(ndl.optim.Optimizer):
        def step(self):
            for parameter in self.params:
                parameter -= self.lr

    optimizer = Plain([ndl.zeros()])
    step = ndl.capture(optimizer.step)
    for optimizer.lr in (1.0, 1.0, 10.0):
        step()
    assert optimizer.params[0].item() == -12


@pytest.mark.parametrize("kind", [dict, types.SimpleNamespace])
def test_changing_a_container_argument_is_refused(kind):
    @ndl.capture
    def step(state):
        fields = state if kind is dict else vars(state)
        fields["h"] = fields["h"] + 1

    with pytest.raises(ndl.CaptureError, match="that it was given"):
        step(kind(h=ndl.ones(2)))


def test_an_argument_made_from_the_steps_own_parameters_is_refused():
    layer = nn.Linear(3, 3)
    step = ndl.capture(lambda x: layer(x).sum().backward())
    step(tensor(2, 3, requires_grad=True))
    with pytest.raises(ndl.CaptureError, match="computed from a tensor") as raised:
        step(layer(tensor(2, 3)))  # here
    assert_names_the_marked_line(raised.value)


def test_a_numpy_argument_is_refused_where_it_is_uploaded():
    step = ndl.capture(lambda x: ndl.Tensor(x) + 1)  # here
    with pytest.raises(ndl.CaptureError, match="upload") as raised:
        step(np.ones(3))
    assert_names_the_marked_line(raised.value)


def test_the_steps_own_errors_pass_through():
    step = ndl.capture(lambda a, b: a @ b)
    with pytest.raises(ValueError, match="cannot multiply"):
        step(ndl.ones(2, 3), ndl.ones(2, 3))
    assert step(ndl.ones(1, 3), ndl.ones(3, 1)).item() == 3


@pytest.mark.parametrize("use", [nn.SoftmaxLoss(), lambda table, rows: table[rows]])
def test_a_bad_index_is_reported_even_if_its_result_is_unused(use):
    step = ndl.capture(lambda x, y: use(x, y) is None)
    step(tensor(4, 4), classes(4))
    step(tensor(4, 4), classes(4) + 4)
    with pytest.raises(IndexError, match="out of range"):
        ndl.default_device().synchronize()


def test_course_mode_is_refused_by_name():
    step = ndl.capture(lambda x: x + 1)
    step(ndl.ones())
    ndl.set_course_mode(True)
    for attempt in (lambda: step(ndl.ones()), lambda: ndl.capture(abs)):
        with pytest.raises(ndl.CaptureError, match=r"set_course_mode\(False\)"):
            attempt()
    ndl.set_course_mode(False)


def _holds_itself():
    cycle = []
    cycle.append(cycle)
    return cycle


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: ndl.capture(3), TypeError, "needs a function"),
        (lambda: ndl.capture(lambda: (yield)), TypeError, "generator"),
        (lambda: ndl.capture(abs, rewrites=["fast"]), ValueError, "'fast'; they are dead_work"),
        (lambda: ndl.capture(abs, max_plans=0), ValueError, "max_plans"),
        (lambda: ndl.capture(len)(bytearray(2)), TypeError, "bytearray"),
        (lambda: ndl.capture(len)(_holds_itself()), ValueError, "holds itself"),
        (lambda: ndl.host_step(print), ValueError, "needs an operand"),
        (lambda: ndl.host_step(print, [3]), TypeError, "must be Tensors"),
    ],
)
def test_bad_arguments(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
