"""The stack of scopes: it needs no trace, changes no class, and knows hand-written optimisers."""

import pytest
from memory_support import Net, floats, line_of, loss_of, train

import pyneedle as ndl
from pyneedle import nn
from pyneedle._core import tracing
from pyneedle.autograd import Op, engine, labels, scopes
from pyneedle.memory.trace.history import site_of
from pyneedle.runtime import arrays


class Momentum(ndl.optim.Optimizer):
    """It binds its parameters and its state to new memory at each step."""

    def __init__(self, params):
        super().__init__(params)
        self.velocity = {p: ndl.zeros_like(p) for p in self.params}

    @ndl.no_grad()
    def step(self):
        for p in self.params:
            self.velocity[p] = 0.9 * self.velocity[p] + p.grad  # momentum
            p.data = p - 0.1 * self.velocity[p]


def test_no_attribute_of_a_class_or_module_changes_during_a_trace():
    optimisers = ndl.optim.Optimizer, ndl.optim.Adam, ndl.optim.Adam.__base__, Momentum
    owners = (nn.Module, nn.Parameter, Op, ndl.Tensor, engine.Sweep, *optimisers, ndl.init, arrays)
    train(Net(), steps=1)
    before = [dict(vars(owner)) for owner in owners]
    with ndl.memory.trace(watch=True):

        def step(self):
            pass

        late = type("Late", (ndl.optim.Optimizer,), {"step": step})
        train(Net(), steps=2)
        assert [dict(vars(owner)) for owner in owners] == before
        assert late.step is step


def test_scopes_nest_and_need_no_trace():
    class Probe(nn.Module):
        def forward(self):
            return labels.name_of(tracing.here().module)

    model = nn.Module()
    model.probe = model.forward = Probe()
    with scopes.observed():
        with pytest.raises(KeyError), scopes.observed():
            raise KeyError
        assert scopes.active and model() == "probe"
    assert not scopes.active and model() == ""


def test_an_origin_gives_the_site_that_a_trace_would():
    model, x = nn.Sequential(nn.Tanh()), floats(3, 5, requires_grad=True)
    with ndl.memory.trace() as tr:
        y = model(x)
    origin, (block,) = y._node.origin, tr.leaks()
    numbers = {"stack": origin.stack, "module": origin.module, "op": origin.op}
    site = site_of((3, 5), "float32", "elementwise", False, **numbers, role=0, saved_by=origin.op)
    assert (site.op, site.module, site.role, site.saved_by) == ("Tanh", "0", "activation", "Tanh")
    assert all(getattr(block, name) == getattr(site, name) for name in site.__slots__)


@pytest.mark.parametrize("built_inside", [True, False])
def test_a_hand_written_optimiser_is_labelled_at_every_step(built_inside, no_gc):
    def build():
        model = Net()
        return model, Momentum(model.parameters())

    parts = None if built_inside else build()
    with ndl.memory.trace() as tr:
        model, optimiser = parts or build()
        for _ in range(4):
            loss_of(model).backward()
            optimiser.step()
    stems = [block for block in tr.allocations() if block.shape == (20, 48)]
    for role in ("parameter", "optimiser state"):
        assert sum((block.role, block.module) == (role, "stem") for block in stems) == 5
    assert {block.role for block in stems if block.line == line_of("momentum")} == {
        "optimiser state"
    }
    assert not tr.findings()


def test_a_failed_allocation_names_rebound_parameters(no_gc):
    model = nn.Sequential(nn.Linear(1024, 1024), lambda y: ndl.empty(2**50))
    optimiser = Momentum(model.parameters())
    with ndl.memory.trace(), pytest.raises(ndl.OutOfMemoryError) as caught:
        model[0](floats(1, 1024)).sum().backward()
        optimiser.step()
        model(floats(1, 1024))
    roles = {holder.role for holder in caught.value.holders if holder.shape == (1024, 1024)}
    assert roles == {"parameter", "gradient", "optimiser state"}
