"""Replayed training equals eager training, and PyTorch's."""

import functools

import numpy as np
import pytest
import torch
from capture_support import (
    MODELS,
    Trainer,
    assert_identical,
    assert_trains_as_eager,
    batch,
    both_ways,
    mlp,
    tensor,
)
from support import assert_close, output_of

import pyneedle as ndl
from pyneedle import nn
from pyneedle.ops.attention import attention_probabilities


def fifty_steps(trainer):
    schedule = ndl.optim.CosineAnnealingLR(trainer.optimizer, 50, warmup_steps=5)
    losses = []
    for i in range(50):
        losses.append(trainer.step(*batch(i, rows=5 if i % 10 == 9 else 12)))
        schedule.step()
    return losses


def test_fifty_steps_equal_eager_ones_bit_for_bit_without_rewrites():
    step = assert_trains_as_eager(fifty_steps)
    assert step.recordings == 2
    assert step.plan.launches == step.plan.recorded_launches


@pytest.mark.parametrize("arena", [True, False])
@pytest.mark.default_allocator
def test_fifty_steps_equal_eager_ones_to_rounding_with_rewrites(arena):
    outcomes = []
    for options in (None, {"arena": arena}):
        trainer = Trainer(options)
        outcomes.append([*(loss.numpy() for loss in fifty_steps(trainer)), *trainer.state()])
    for expected, actual in zip(*outcomes, strict=True):
        assert_close(actual, expected)
    assert trainer.step.plan.launches < trainer.step.plan.recorded_launches
    assert (trainer.step.plan.arena_bytes > 0) == arena


def test_training_with_clipping_and_a_schedule_matches_pytorch():
    model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 4))
    optimizer = ndl.optim.AdamW(model.parameters(), lr=0.02)
    schedule = ndl.optim.StepLR(optimizer, 3, 0.5)
    theirs = [torch.tensor(p.numpy().astype("f8"), requires_grad=True) for p in model.parameters()]
    their_optimizer = torch.optim.AdamW(theirs, lr=0.02)
    their_schedule = torch.optim.lr_scheduler.StepLR(their_optimizer, 3, 0.5)

    @ndl.capture
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.SoftmaxLoss()(model(x), y)
        loss.backward()
        norm = optimizer.clip_grad_norm(0.3)
        optimizer.step()
        return loss, norm

    for i in range(10):
        x, y = batch(i)
        loss, norm = step(x, y)
        schedule.step()
        their_optimizer.zero_grad()
        hidden = torch.tanh(torch.tensor(x.numpy()).double() @ theirs[0] + theirs[1])
        logits = hidden @ theirs[2] + theirs[3]
        expected = torch.nn.functional.cross_entropy(logits, torch.tensor(y.numpy()))
        expected.backward()
        assert_close(loss, expected)
        assert_close(norm, torch.nn.utils.clip_grad_norm_(theirs, 0.3))
        their_optimizer.step()
        their_schedule.step()
    for ours, reference in zip(model.parameters(), theirs, strict=True):
        assert_close(ours, reference)
        assert_close(ours.grad, reference.grad)
    assert step.recordings == 1


@pytest.mark.parametrize("name", MODELS)
def test_other_models_train_as_they_do_eagerly(name):
    make_model, make_batch = MODELS[name]
    make_optimizer = functools.partial(ndl.optim.SGD, momentum=0.9)
    outcomes = []
    for options in (None, {"rewrites": False}, {}):
        trainer = Trainer(options, make_model, make_optimizer)
        outcomes.append([*(trainer.step(*make_batch(i)).numpy() for i in range(4))])
        outcomes[-1] += trainer.state()
    assert_identical(outcomes[1], outcomes[0])
    for actual, expected in zip(outcomes[2], outcomes[0], strict=True):
        assert_close(actual, expected)
    assert trainer.step.recordings == 1


@both_ways
def test_each_call_advances_training_once(static):
    trainer = Trainer({"static": static})
    for count, rows in enumerate((12, 12, 7, 12, 7), start=1):
        trainer.step(*batch(rows=rows))
        assert trainer.optimizer.t == count


@both_ways
def test_loading_a_state_between_calls_takes_effect(static):
    def scenario(trainer):
        model, optimizer = trainer.model, trainer.optimizer
        trainer.step(*batch())
        saved = [
            {k: v.clone() if isinstance(v, ndl.Tensor) else v for k, v in part.state_dict().items()}
            for part in (model, optimizer)
        ]
        drawn = ndl.runtime.generators.get_state()
        first = [trainer.step(*batch(i)) for i in range(3)]
        model.load_state_dict(saved[0])
        optimizer.load_state_dict(saved[1])
        ndl.runtime.generators.set_state(drawn)
        assert_identical([trainer.step(*batch(i)) for i in range(3)], first)
        return first

    assert assert_trains_as_eager(scenario, static).recordings == 1


def _dropout_of(trainer):
    return trainer.model[2].fn[3]


def _rebind_weight(trainer):
    trainer.model[0].weight.data = tensor(6, 16, seed=5)


def _replace_bias(trainer):
    trainer.model[0].bias = nn.Parameter(tensor(*trainer.model[0].bias.shape))


# A change between calls, the plans that it should take in all, and whether a static step sees it.
CHANGES = {
    "eval": (lambda t: t.model.eval(), 2, True),
    "one layer's mode": (lambda t: t.model[2].fn[1].eval(), 2, True),
    "dropout's p": (lambda t: setattr(_dropout_of(t), "p", 0.6), 1, False),
    "weight decay": (lambda t: setattr(t.optimizer, "weight_decay", 0.5), 1, True),
    # The step after the change also makes the velocities.
    "momentum": (lambda t: setattr(t.optimizer, "momentum", 0.9), 3, False),
    "lr": (lambda t: setattr(t.optimizer, "lr", 0.3), 1, True),
    "freezing": (lambda t: setattr(t.model[0].weight, "requires_grad", False), 2, True),
    # Nothing resets the gradient of a parameter outside the optimiser, so a third plan adds to it.
    "fewer parameters": (lambda t: t.optimizer.params.pop(), 3, False),
    "rebinding": (_rebind_weight, 1, True),
    "a new parameter": (_replace_bias, 3, False),
    "the seed": (lambda t: ndl.manual_seed(7), 1, True),
}


@pytest.mark.parametrize(
    ("name", "static"),
    [(name, static) for name, (*_, is_seen) in CHANGES.items() for static in {False, is_seen}],
)
def test_a_change_between_calls_takes_effect(name, static):
    change, plans, _ = CHANGES[name]

    def scenario(trainer):
        losses = [trainer.step(*batch(i)) for i in range(2)]
        change(trainer)
        return losses + [trainer.step(*batch(i)) for i in range(3)]

    step = assert_trains_as_eager(scenario, static, make_optimizer=ndl.optim.SGD)
    assert step.recordings == plans


@both_ways
def test_optimiser_state_that_follows_a_new_dtype_is_made_once(static):
    def scenario(trainer):
        losses = [trainer.step(*batch())]
        trainer.model.to("float64")
        losses += [trainer.step(*batch(i)) for i in range(3)]
        trainer.model.to("float32")
        return losses + [trainer.step(*batch(i)) for i in range(2)]

    assert_trains_as_eager(scenario, static, make_model=lambda: nn.Linear(6, 4))


@both_ways
def test_a_mode_that_the_step_sets_is_set_by_every_call(static):
    model = mlp()

    def predict(x):
        model.eval()
        return model(x)

    predict, x = ndl.capture(predict, static=static), tensor(5, 6)
    for _ in range(2):
        model.train()
        result = predict(x)
        assert not any(module.training for _, module in model.named_modules())
        assert_close(result, model(x).numpy())
    assert predict.recordings == 1


def test_dropout_differs_between_calls_when_its_first_use_is_captured():
    printed = output_of("""
        import pyneedle as ndl
        ndl.manual_seed(3)
        x, dropout = ndl.ones(64), ndl.nn.Dropout(0.5)
        step = ndl.capture(dropout)
        masks = [step(x).tolist() for _ in range(2)]
        ndl.manual_seed(3)
        print(masks[0] != masks[1], masks == [dropout(x).tolist() for _ in range(2)])
    """)
    assert printed == "True True"


def test_a_causal_mask_can_be_made_inside_a_step():
    step = ndl.capture(lambda q: attention_probabilities(q, q, causal=True))
    for seed in range(2):
        q = tensor(2, 5, 4, seed=seed)
        scores = torch.tensor(q.numpy()) @ torch.tensor(q.numpy()).mT / 2
        hidden = torch.tensor(np.triu(np.ones((5, 5), bool), 1))
        assert_close(step(q), scores.masked_fill(hidden, -np.inf).softmax(-1))
