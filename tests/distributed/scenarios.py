"""`FOLDER`: each rank runs every scenario, and pickles what it saw there for test_ranks.py."""

import copy
import gc
import pickle
import sys
from pathlib import Path

import numpy as np

import pyneedle as ndl
from pyneedle import distributed, nn, optim
from pyneedle.data import NDArrayDataset
from pyneedle.distributed import DataParallel, ShardedLoader

FOLDER, RANK, SIZE = Path(sys.argv[1]), distributed.rank(), distributed.size()
GIVEN = pickle.loads((FOLDER / "given").read_bytes())
IMAGES = NDArrayDataset(GIVEN["x"], GIVEN["y"])


def on_host(model):
    return {name: t.numpy() for name, t in model.state_dict(layout="torch").items()}


def error_of(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def conv_net(**options):
    """Only rank 0 has the right weights to begin with."""
    net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3))
    if RANK == 0:
        net.load_state_dict(GIVEN["weights"], layout="torch")
    return DataParallel(net, **options)


def train(batch_size, items, wrap=None, weighted=True, **options):
    model = conv_net(**options)
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9, dampening=0)
    loader = ShardedLoader(NDArrayDataset(GIVEN["x"][:items], GIVEN["y"][:items]), batch_size)

    def update(x, y):
        loss = nn.SoftmaxLoss()(model(x), y)
        (loss * loader.weight if weighted else loss).backward()
        optimizer.step()
        optimizer.reset_grad()

    step = wrap(update) if wrap else update
    for _ in range(2):
        for x, y in loader:
            step(x, y)
    return on_host(model)


def under_the_least_budget(update):
    def step(x, y):
        try:
            ndl.capture(update, 1)(x, y)
        except ndl.OutOfMemoryError as error:
            ndl.capture(update, error.requested_bytes)(x, y)

    return step


def in_course_mode():
    ndl.set_course_mode(True)
    try:
        return train(6, 23)
    finally:
        ndl.set_course_mode(False)


def gradients_by_name(model):
    for parameter in model.parameters():
        parameter.data = parameter.grad
    return on_host(model)


def accumulate_in_one_step():
    model, loader = conv_net(), ShardedLoader(IMAGES, 12)

    @ndl.capture
    def step(first, second):
        with model.no_sync():
            nn.SoftmaxLoss()(model(first[0]), first[1]).backward()
        nn.SoftmaxLoss()(model(second[0]), second[1]).backward(accumulate=True)

    for _ in range(2):
        model.zero_grad()
        step(*loader)
    return gradients_by_name(model)


def accumulate(is_local, wrap=lambda fn: fn):
    model, loader = conv_net(), ShardedLoader(IMAGES, 7)

    @wrap
    def add(x, y):
        nn.SoftmaxLoss()(model(x), y).backward(loader.weight, accumulate=True)

    for number, batch in enumerate(loader, 1):
        if is_local and number < len(loader):
            with model.no_sync():
                add(*batch)
        else:
            add(*batch)
    return gradients_by_name(model)


class Knobs(nn.Module):
    def __init__(self, **dtypes):
        for name, dtype in dtypes.items():
            setattr(self, name, nn.Parameter(np.full((2, 3), 2.0), dtype=dtype))


def knobs(names="abc", **options):
    model = DataParallel(Knobs(**dict.fromkeys(names, "float32")), **options)
    return model, *model.parameters()


def gradients(model):
    return [None if p.grad is None else p.grad.numpy() for p in model.parameters()]


def unused_parameters():
    model, a, b, _ = knobs()
    (a.sum() + (6 * b.sum() if RANK == 1 else 0)).backward()
    seen = [gradients(model)]
    (a.sum() + (12 * b.sum() if RANK == 0 else 0)).backward(accumulate=False)
    seen.append(gradients(model))
    model.zero_grad()
    with model.no_sync():
        (b.sum() * RANK).backward()
        seen.append(gradients(model))
    a.sum().backward()
    return [*seen, gradients(model)]


def unused_in_a_replay():
    _model, a, b, _ = knobs()
    return error_of(ndl.capture(lambda: (a.sum() + (b.sum() if RANK else 0)).backward()))


def flipped_gradient():
    model, a = knobs("a")
    factors = ndl.Tensor(np.arange(6).reshape(2, 3) * (RANK + 1), dtype="float32")
    (a[:, ::-1] * factors).sum().backward()
    return gradients(model)[0]


def second_derivative():
    model, a = knobs("a")
    (a * a * a * (RANK + 1)).sum().backward(create_graph=True)
    (a.grad * a.grad).sum().backward(accumulate=False)
    return gradients(model)[0]


def two_dtypes():
    model = DataParallel(Knobs(a="float32", b="float64", c="float32"), bucket_bytes=16)
    sum((p * (RANK + 2**-30)).sum() for p in model.parameters()).backward()
    return gradients(model)


def narrow_gradients():
    """Rank 0 has 256, and the others 1, which a sum in bfloat16 would lose."""
    model = DataParallel(Knobs(a="bfloat16", b="float16"), bucket_bytes=16)
    sum((p * (1 if RANK else 256)).float().sum() for p in model.parameters()).backward()
    return gradients(model)


def captured_before_wrapping():
    module = Knobs(a="float32")
    step = ndl.capture(lambda: (module.a * RANK).sum().backward(accumulate=False))
    step()
    model = DataParallel(module)
    step()
    seen = gradients(module)
    del model
    step()
    return seen + gradients(module)


def unrelated_backward():
    _model, a = knobs("a")
    if RANK == 0:
        ndl.Tensor([1.0]).sum().backward()
    (a * RANK).sum().backward()
    return a.grad.numpy()


def resumed_between_micro_batches():
    model, a = knobs("a")
    model.module.carried = ndl.ones(1) * RANK
    parts = {"model": model, "rng": np.random.default_rng(RANK)}
    with model.no_sync():
        (a * RANK).sum().backward()
    distributed.save_checkpoint(FOLDER / "between", **parts)
    expected = parts["rng"].random()
    model.zero_grad()
    distributed.load_checkpoint(FOLDER / "between", **parts)
    a.sum().backward()
    return gradients(model), parts["rng"].random() == expected, model.module.carried.item()


def shards():
    np.random.seed(RANK)
    loader = ShardedLoader(NDArrayDataset(np.arange(15)), 7, shuffle=True)
    passes = [(x.tolist(), loader.own_items, loader.weight.item()) for _ in "12" for (x,) in loader]
    empty = ShardedLoader(NDArrayDataset(np.arange(3)), 7, shuffle=True, drop_last=True)
    return passes, len(loader), list(empty)


def draws():
    return nn.Dropout(0.5)(ndl.ones(256)).numpy().tolist(), np.random.random()


def checkpoints():
    ndl.manual_seed(0)
    first, model, path = draws(), conv_net(), FOLDER / "run"
    np.random.random(RANK)
    distributed.save_checkpoint(path, model=model, writer=RANK)
    expected, fresh = draws(), conv_net()
    fresh.parameters()[0].detach().zero_()
    rest = distributed.load_checkpoint(path, model=fresh)
    again = draws()
    ndl.load_checkpoint(path)
    return first[0], expected, again, draws()[0], rest, on_host(fresh)


def int8_state():
    """Each rank has its own gradients and generators. The run is resumed half way."""
    model, a = knobs("a")
    for step in range(4):
        if step % 2 == 0:
            optimizer = optim.Adam([a], lr=0.1, state_dtype="int8")
        if step == 2:
            distributed.load_checkpoint(FOLDER / "int8", model=model, optimizer=optimizer)
        (a * ndl.Tensor(np.sin(np.arange(6) + step).reshape(2, 3) * (RANK + 1))).sum().backward()
        optimizer.step()
        if step == 1:
            distributed.save_checkpoint(FOLDER / "int8", model=model, optimizer=optimizer)
    return a.numpy()


def running_statistics():
    model = DataParallel(nn.BatchNorm1d(1, momentum=1.0))
    model(ndl.ones(4, 1) * (RANK + 1))
    own = model.module.running_mean.item()
    model.broadcast_state()
    return own, model.module.running_mean.item()


def memory():
    before, module = ndl.memory.stats().live_bytes, nn.Linear(512, 512)
    alone = ndl.memory.stats().live_bytes
    model = DataParallel(module, bucket_bytes=4096)
    bucket = ndl.memory.stats().live_bytes - alone
    bystander = ndl.capture(lambda: None)
    bystander()
    ndl.capture(lambda net: net(ndl.ones(1, 512)).sum().backward())(model)
    del model, module
    return bucket, ndl.memory.stats().live_bytes - before


class Unsavable:
    def state_dict(self):
        raise RuntimeError("no state", lambda: "which does not pickle")

    def load_state_dict(self, state):
        pass


def unequal_checkpoints():
    model, errors = Knobs(a="float32"), []
    ndl.save_checkpoint(FOLDER / f"own{RANK}", model={"a": model.a * (RANK + 2)})
    distributed.barrier()
    for name in ("absent" if RANK == 1 else "own0", f"own{RANK}"):
        errors.append(
            error_of(lambda name=name: distributed.load_checkpoint(FOLDER / name, model=model))
        )
    return *errors, model.a.numpy()


def refusals():
    def replaced_layer():
        model, a, _ = knobs("ab")
        model.module.b = nn.Parameter(np.ones(RANK + 1, "float32"))
        a.sum().backward()

    calls = {
        "shapes": lambda: DataParallel(nn.Linear(2, 3 + RANK)),
        "parts": lambda: DataParallel(nn.Linear(2, 3, bias=RANK == 0)),
        "replaced": replaced_layer,
        "buckets": lambda: knobs(bucket_bytes=8 + RANK),
        "items": lambda: ShardedLoader(NDArrayDataset(np.arange(9 + RANK)), 4),
        "batch": lambda: ShardedLoader(IMAGES, 1),
        "calls": lambda: distributed.gather(1) if RANK else distributed.barrier(),
        "captured": ndl.capture(distributed.barrier),
        "folder": lambda: distributed.save_checkpoint(FOLDER / "absent" / "run"),
        "state": lambda: distributed.save_checkpoint(FOLDER / "run", part=Unsavable()),
        "misfit": lambda: distributed.load_checkpoint(
            FOLDER / "run", **({"absent": nn.ReLU()} if RANK == 1 else {})
        ),
        "broadcast": lambda: distributed.broadcast(item for item in ()),
        "gather": lambda: distributed.gather((item for item in ()) if RANK == 1 else 0),
        "copy": lambda: copy.deepcopy(knobs()[0]),
    }
    return {name: error_of(call) for name, call in calls.items()}


gc.disable()
ndl.manual_seed(RANK)
seen = {
    "source": ndl.__file__,
    "plain": train(6, 24, weighted=False),
    "eager": train(6, 23, bucket_bytes=200),
    "captured": train(6, 23, ndl.capture, bucket_bytes=200),
    "budget": train(6, 23, under_the_least_budget),
    "autocast": train(6, 23, ndl.autocast("bfloat16")),
    "autocast captured": train(6, 23, lambda step: ndl.capture(ndl.autocast("bfloat16")(step))),
    "course": in_course_mode(),
    "one left": train(6, 19, ndl.capture),
    "mixed": train(6, 23, ndl.capture if RANK else None),
    "every time": accumulate(False),
    "one step": accumulate_in_one_step(),
    "no_sync": accumulate(True),
    "no_sync captured": accumulate(True, ndl.capture),
}
for scenario in (
    *(unused_parameters, unused_in_a_replay, flipped_gradient, second_derivative, two_dtypes),
    *(captured_before_wrapping, unrelated_backward, shards, checkpoints, running_statistics),
    *(memory, narrow_gradients, unequal_checkpoints, refusals, resumed_between_micro_batches),
    int8_state,
):
    seen[scenario.__name__] = scenario()
seen["values"] = distributed.broadcast({"from": RANK}), distributed.gather(RANK * 10)
seen["arrays"] = distributed.gather(np.full(1 << 16, RANK))
seen["arrays"][0] += 1
(FOLDER / f"rank{RANK}").write_bytes(pickle.dumps(seen))
