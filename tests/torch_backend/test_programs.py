"""What PyTorch programs do around and inside a compiled function."""

import gc
import threading

import pytest
import torch
import torch.nn.functional as F
from compile_support import (
    assert_agrees,
    assert_program_agrees,
    assert_same,
    compiled,
    forward_and_backward,
    leaves,
    mlp,
)
from support import run_command
from torch import nn
from torch.utils.checkpoint import checkpoint

import pyneedle as ndl
from pyneedle.torch_backend import plans

BUDGETS = pytest.mark.parametrize("budget", [None, "1MB"])


def conv_net():
    layers = (
        nn.Conv2d(3, 8, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.Conv2d(8, 4, 1),
    )
    return nn.Sequential(*layers, nn.MaxPool2d(2))


def test_graph_breaks():
    def fn(x, w):
        y = (x @ w).tanh()
        y = y * 2 if y.sum() > 0 else y - 1
        torch._dynamo.graph_break()
        y += x
        return y.relu_(), y.mean().item()

    def program(fn, x, w):
        y, mean = forward_and_backward(fn, x, w)
        return y, torch.tensor(mean)

    assert_program_agrees(program, fn, *leaves((4, 6), (6, 6)))


def test_a_whole_training_step_inside_the_compiled_function():
    def run(compiles):
        torch.manual_seed(0)
        model, x = mlp(), torch.randn(5, 8)

        def step():
            model(x).square().mean().backward()
            with torch.no_grad():
                for p in model.parameters():
                    p -= 0.1 * p.grad

        for _ in range(2):
            model.zero_grad()
            (compiled(step) if compiles else step)()
        return dict(model.state_dict())

    assert_same(run(True), run(False))


@pytest.mark.default_allocator
def test_changing_sizes_keep_a_bounded_number_of_plans_in_one_arena():
    def program(model):
        torch.manual_seed(1)
        return [forward_and_backward(model, torch.randn(n, n + 1, 8)) for n in (9, *range(2, 9))]

    assert_program_agrees(program, mlp(), max_plans=3)
    assert len(plans()) == 1 + 3  # Dynamo's first graph has fixed sizes
    largest = max(plan.arena_bytes for plan in plans())
    gc.collect()
    held = ndl.memory.stats().live_bytes
    torch.compiler.reset()
    gc.collect()
    assert held - ndl.memory.stats().live_bytes == largest


def test_numbers_that_change_are_followed():
    def program(fn, x):
        return [
            forward_and_backward(fn, x, scale, n)
            for scale, n in ((0.5, 2), (1.5, 3), (2.5, 4), (3.5, 4))
        ]

    def fn(x, scale, n):
        return (x[:n] * scale).softmax(-1) + n, x.shape[0] * n

    assert_program_agrees(program, fn, *leaves((6, 5)))
    assert_program_agrees(program, fn, *leaves((6, 5)), dynamic=True)


@BUDGETS
def test_two_forward_passes_before_one_backward(budget):
    def program(model, a, b):
        for _ in range(2):
            (model(a) * model(b)).sum().backward()

    assert_program_agrees(
        program, conv_net(), *leaves((2, 3, 6, 6), (2, 3, 6, 6)), memory_budget=budget
    )


@BUDGETS
def test_retain_graph_keeps_statistics_and_masks(budget):
    def program(model, x):
        y = model(x)
        y.sum().backward(retain_graph=True)
        y.square().sum().backward()
        with pytest.raises(RuntimeError, match="second time"):
            y.sum().backward()

    assert_program_agrees(program, conv_net(), *leaves((2, 3, 6, 6)), memory_budget=budget)
    (x,) = leaves((1000,))
    y = compiled(lambda x: F.dropout(x, 0.5).tanh(), memory_budget=budget)(x)
    first, second = (torch.autograd.grad(y.sum(), x, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second) and torch.equal(first == 0, y == 0)


def test_backward_through_any_of_the_results():
    def fn(a, b):
        hidden = a.exp()
        return hidden.sum(), hidden * 2, (b * 0).log()  # a zero gradient for the last would be NaN

    def program(fn, a, b):
        found = []
        for chosen in ([0], [1], [0, 1], [0]):
            results = fn(a, b)
            sum(results[at].sum() for at in chosen).backward()
            found.append((a.grad.clone(), b.grad))
        return found

    assert_program_agrees(program, fn, *leaves((3,), (3,)))


def test_independent_results_take_a_backward_pass_each():
    def program(fn, a, b):
        for loss in fn(a, b):
            loss.backward()

    assert_program_agrees(program, lambda a, b: (a.sin().sum(), b.cos().sum()), *leaves((3,), (4,)))


@BUDGETS
def test_evaluating_between_forward_and_backward(budget):
    def program(model, x):
        y = model(x)
        model.eval()
        with torch.no_grad():
            plain = model(x)
        with torch.inference_mode():
            inferred = model(x * 2)
        y.sum().backward()
        return plain, inferred.clone(), forward_and_backward(model, x)

    assert_program_agrees(program, conv_net(), *leaves((2, 3, 6, 6)), memory_budget=budget)


def test_no_grad_and_detach_inside():
    def fn(x, w):
        with torch.no_grad():
            target = (x @ w).sigmoid()
        return (x @ w - target + x.detach() * w.sum()).square(), target

    assert_agrees(fn, *leaves((3, 4), (4, 4)))


def test_frozen_tied_and_unused_weights_and_accumulation():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.frozen = nn.Embedding(9, 8, padding_idx=0), nn.Linear(8, 8)
            self.head, self.unused = nn.Linear(8, 9), nn.Linear(8, 8)
            self.head.weight = self.table.weight
            self.frozen.requires_grad_(False)

        def forward(self, ids):
            self.unused(self.table(ids))
            return F.cross_entropy(self.head(self.frozen(self.table(ids))), ids)

    def program(model, ids):
        for part in ids:
            model(part).backward()

    assert_program_agrees(program, Tied(), torch.randint(9, (3, 7)))


def test_dropout_follows_pytorchs_seed():
    (x,) = leaves((10_000,))
    fn = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25), torch.randn_like(x)))
    torch.manual_seed(5)
    first, later = fn(x), fn(x)
    torch.manual_seed(5)
    assert all(map(torch.equal, first, fn(x)))
    assert not any(map(torch.equal, first, later)) and not torch.equal(*first[:2])
    assert (first[0] == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert first[2].std().item() == pytest.approx(1, abs=0.03)
    first[0].sum().backward()
    assert_same(x.grad, (first[0] != 0) / 0.75)


def test_a_graph_without_random_ops_leaves_the_generator_alone():
    (x,) = leaves((3,))
    before = torch.get_rng_state()
    compiled(torch.sin)(x).sum().backward()
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("is_inside", [False, True])
def test_autocast_has_eagers_dtypes_and_no_more_error(is_inside):
    model = nn.Sequential(conv_net(), nn.Flatten(), nn.LayerNorm(16), mlp(inputs=16))
    x, labels = torch.randn(16, 3, 6, 6), torch.arange(16) % 4

    def loss_of(x):
        with torch.autocast("cpu", enabled=is_inside) if is_inside else torch.enable_grad():
            logits = model(x)
            soft = F.kl_div(logits.log_softmax(1), x[:, 0, 0, :4].softmax(1), reduction="batchmean")
            return F.cross_entropy(logits, labels) + soft, logits

    def outcome(fn):
        with torch.autocast("cpu", enabled=not is_inside):
            loss, logits = fn(x)
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        return loss, logits, torch.cat([each.flatten() for each in gradients])

    ours, theirs = outcome(compiled(loss_of)), outcome(loss_of)
    model, x = model.double(), x.double()
    exact = outcome(loss_of)
    assert [each.dtype for each in ours] == [torch.float32, torch.bfloat16, torch.float32]
    assert [each.dtype for each in ours] == [each.dtype for each in theirs]
    for a, b, c in zip(ours[1:], theirs[1:], exact[1:], strict=True):
        assert (a - c).norm() <= 2 * (b - c).norm()


def test_a_checkpoint_inside_is_computed_again():
    def fn(x, w):
        return checkpoint(lambda x: ((x @ w).tanh() @ w).tanh(), x, use_reentrant=False).sum()

    assert_agrees(fn, *leaves((4, 6), (6, 6)))
    assert plans()[-1].kernels.count("matmul") == 2 + 2 + 4


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_outside(is_reentrant):
    def program(model, x):
        checkpoint(model, x, use_reentrant=is_reentrant).sum().backward()

    assert_program_agrees(program, mlp(), *leaves((3, 8)))


def test_threads_share_a_compiled_function():
    model, inputs, found = mlp(), leaves(*[(5, 8)] * 4), {}
    fast = compiled(model)

    def work(fn, x):
        for _ in range(20):
            found[fn, x] = torch.autograd.grad(fn(x).square().sum(), x)

    work(fast, inputs[0])
    threads = [threading.Thread(target=work, args=(fast, x)) for x in inputs]
    for thread in threads:
        thread.start()
    for thread, x in zip(threads, inputs, strict=True):
        thread.join()
        work(model, x)
        assert_same(found[fast, x], found[model, x])


def test_a_second_derivative_is_refused():
    (x,) = leaves((3,))
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.grad(compiled(torch.sin)(x).sum(), x, create_graph=True)


def test_a_bad_index_raises_in_the_call_that_has_it():
    fn, (table,) = compiled(lambda ids, table: F.embedding(ids, table).sum()), leaves((5, 3))
    with pytest.raises(IndexError, match="index 5"):
        fn(torch.tensor([1, 5]), table)
    assert_same(fn(torch.tensor([1, 4]), table), table[[1, 4]].sum())


def test_distributed_data_parallel_over_gloo(tmp_path):
    script = tmp_path / "ranks.py"
    script.write_text(
        f"""
import os, torch
from torch import distributed, nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.third = (nn.Linear(n, 600) for n in (8, 600, 600))

    def forward(self, x):
        return self.third(self.second(self.first(x).tanh()).relu_())

def work(rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
    own, whole, x = Model(), Model(), torch.randn(2, 2, 4, 8)
    parallel = nn.parallel.DistributedDataParallel(own, bucket_cap_mb=1)
    fast = torch.compile(parallel, backend="pyneedle", options={{"strict": True}})
    for batch in x:
        fast(batch[rank]).square().mean().backward()
        whole(batch).square().mean().backward()
    for a, b in zip(own.parameters(), whole.parameters()):
        torch.testing.assert_close(a.grad, b.grad)
    from pyneedle.torch_backend import plans
    assert len(plans()) > 1  # DDP parts the graph at its buckets
    distributed.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""
    )
    result = run_command(script)
    assert result.returncode == 0, result.stderr


@pytest.mark.filterwarnings("ignore::pyneedle.FallbackWarning")
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
def test_a_compiled_optimiser_updates_the_weights(kind):
    def run(compiles):
        torch.manual_seed(0)
        model = nn.Linear(3, 2)
        optimizer = kind(model.parameters(), lr=0.1)
        step = compiled(optimizer.step, strict=False) if compiles else optimizer.step
        for _ in range(3):
            model(torch.randn(4, 3)).square().sum().backward()
            step()
        return dict(model.state_dict())

    assert_same(run(True), run(False))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.GRUCell(4, 4), (3, 4)),
        (lambda: nn.InstanceNorm1d(4, track_running_stats=True), (3, 4, 5)),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)), (3, 4)),
        (lambda: nn.utils.parametrizations.weight_norm(nn.ConvTranspose1d(4, 3, 2, 2)), (3, 4, 5)),
    ],
)
def test_layers_that_write_as_they_go(make, shape):
    def program(layer, x):
        return [forward_and_backward(layer, x) for _ in range(2)]

    assert_program_agrees(program, make(), *leaves(shape))


@pytest.mark.parametrize("rows", [4, 1 << 16])
def test_a_batch_that_numpy_refills_before_backward(rows):
    def program(model, x):
        buffer, losses = x.numpy().copy(), []
        for _ in range(2):
            losses.append(model(torch.from_numpy(buffer)))
            buffer += 1
        sum(losses).backward()

    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x * 2).tanh().mean()

    assert_program_agrees(program, Scaled(8, 2), torch.randn(rows, 8), memory_budget="20MB")


def test_gradients_that_are_not_dense():
    def program(fn, w):
        losses = F.embedding(torch.tensor([0, 2]), fn(w), sparse=True).sum(), fn(w).sgn().sum()
        return [torch.autograd.grad(loss, w)[0].to_dense() + 1 for loss in losses]

    assert_program_agrees(program, lambda w: w * 2, *leaves((3, 2)))


@pytest.mark.parametrize("watch", [torch.Tensor.retain_grad, lambda x: x.register_hook(abs)])
def test_a_part_of_an_inner_values_gradient_is_never_shown_as_the_whole(watch):
    (x,) = leaves((3,))
    fn = compiled(lambda x: (hidden := x.sin(), hidden.square().sum()))
    hidden, loss = fn(x)
    watch(hidden)
    with pytest.raises(NotImplementedError, match="both returns and uses"):
        (loss + hidden.sum()).backward()
    hidden, loss = fn(x)
    watch(hidden)
    hidden.sum().backward()
    assert_same(x.grad, x.detach().cos())
