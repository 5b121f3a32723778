"""A trace looks inside an arena, and names what it finds as it would eagerly."""

import functools

import pytest
from capture_support import MODELS, Trainer, batch, both_ways, mlp

import pyneedle as ndl
from pyneedle import nn


def deep():
    blocks = [nn.Sequential(nn.Linear(32, 32), nn.Tanh()) for _ in range(8)]
    return nn.Sequential(nn.Linear(6, 32), *blocks, nn.Linear(32, 4))


def traced(options, make_model, make_batch):
    trainer, arguments = Trainer(options, make_model), make_batch(0)
    if options is not None:
        trainer.step.prepare(*arguments)  # before the trace
    with ndl.memory.trace() as trace:
        trainer.step(*arguments)
    return trainer.step, trace


def names(allocations):
    return {(a.file, a.line, a.module, a.op, a.role, a.saved_by) for a in allocations}


def in_arena(trace):
    new = [a for a in trace.at_peak() if a.allocated_at is not None and a.shape]
    return [a for a in new if a.role != "scratch"]


@pytest.mark.parametrize("name", ["mlp", *MODELS])
@pytest.mark.parametrize("arena", [True, False])
@both_ways
@pytest.mark.default_allocator
def test_lines_modules_ops_and_roles_are_the_eager_ones(name, arena, static):
    parts = MODELS.get(name, (mlp, batch))
    inside = in_arena(traced({"rewrites": False, "arena": arena, "static": static}, *parts)[1])
    assert len({a.module for a in inside}) >= 3
    assert names(inside) <= names(traced(None, *parts)[1].allocations())


@both_ways
def test_without_the_arena_every_block_is_named_as_it_is_eagerly(static):
    replayed = traced({"rewrites": False, "arena": False, "static": static}, mlp, batch)[1]
    eager = traced(None, mlp, batch)[1]
    made = [
        [a for a in trace.allocations() if a.allocated_at is not None]
        for trace in (replayed, eager)
    ]
    assert names(made[0]) == names(made[1]) and "gradient" in {a.role for a in made[0]}


def test_what_a_checkpoint_makes_again_is_named_as_it_was():
    model, (x, _) = deep(), batch()
    with ndl.memory.trace() as trace:
        ndl.checkpoint(model, x).sum().backward()
    tanhs = [a for a in trace.allocations() if a.op == "Tanh"]
    assert len(tanhs) == 16 and len({(a.line, a.module, a.role) for a in tanhs}) == 8


@pytest.mark.default_allocator
def test_recomputed_values_keep_their_origins_and_the_files_agree(tmp_path):
    parts = deep, functools.partial(batch, rows=256)
    step, trace = traced({"memory_budget": 200_000}, *parts)
    assert step.plan.recomputed
    eager = names(traced(None, *parts)[1].allocations())
    assert {name[:3] for name in names(in_arena(trace))} <= {name[:3] for name in eager}
    new = [a for a in trace.at_peak() if a.allocated_at is not None]
    assert sum(a.bytes for a in new) == step.plan.step_bytes
    used = sum(a.bytes for a in new if a.op != "unused arena")
    assert used == step.plan.lower_bound_bytes + step.plan.step_bytes - step.plan.arena_bytes
    trace.save(tmp_path / "trace.json")
    assert ndl.memory.load_trace(tmp_path / "trace.json").peak_by("module") == trace.peak_by(
        "module"
    )


def test_replays_are_steps_so_kept_results_are_growth_and_the_arena_is_not():
    trainer, arguments, kept = Trainer({}), batch(), []
    for keep in (False, True):
        with ndl.memory.trace() as trace:
            for _ in range(12):
                kept.append(trainer.step(*arguments))
                if not keep:
                    kept.clear()
        assert ["kept[*]" in finding.message for finding in trace.findings()] == [True] * keep
