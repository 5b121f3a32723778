"""Times sampling from GPT-2 with top-k and a key-value cache, beside transformers' `generate`."""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from benchmarks.sides import ask, print_heading, print_row, ratio

TOP_K = 50
# The tokens of the prompt, and those that are sampled.
CASES = (16, 64), (512, 32)
CHECKED_TOKENS = 8

_Sampler = Callable[[list[int], int, int], list[int]]
"""From a prompt, a count and k, to that many more tokens."""

_sample: _Sampler


def _start_pyneedle(source: str, device: str | None) -> str:
    """Returns PyTorch's name for the kind of device."""
    global _sample
    from benchmarks import side_pyneedle

    description, _, peer = side_pyneedle.start(device)
    print(description, flush=True)
    gpt2 = importlib.import_module("examples.gpt2")
    model = gpt2.load(source)

    def sample(prompt: list[int], count: int, top_k: int) -> list[int]:
        return list(gpt2.sample(model, prompt, count, top_k))

    _sample = sample
    return peer


def _start_transformers(source: str, device: str) -> None:
    global _sample
    import torch

    from benchmarks import side_torch

    transformers = importlib.import_module("transformers")
    print(f"transformers {transformers.__version__}, {side_torch.start(device)}", flush=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    model.to(device).eval()
    model.generation_config.eos_token_id = None  # or it might stop early

    @torch.inference_mode()
    def sample(prompt: list[int], count: int, top_k: int) -> list[int]:
        ids = torch.tensor([prompt], device=device)
        tokens = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=True,
            top_k=top_k,
            max_new_tokens=count,
            use_cache=True,
        )
        return list(tokens[0, len(prompt) :].tolist())

    _sample = sample


def _likeliest(prompt: list[int]) -> list[int]:
    return _sample(prompt, CHECKED_TOKENS, 1)


def _tokens_per_second(prompt: list[int], count: int) -> float:
    """The pass over the prompt is part of the time."""
    begin = time.perf_counter()
    return len(_sample(prompt, count, TOP_K)) / (time.perf_counter() - begin)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sampling", description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a folder or a hub's name")
    parser.add_argument("--device", help="cpu, gpu:1 and so on; else the default device")
    parser.add_argument("--quick", action="store_true", help="one round, and not three")
    arguments = parser.parse_args()
    spawn, keeps_up = multiprocessing.get_context("spawn"), True
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        peer = ask(ours, _start_pyneedle, arguments.model, arguments.device)
        ask(theirs, _start_transformers, arguments.model, peer)
        print_heading("Prompt", "Sampled", "pyneedle, tokens/s", "transformers", "Speed-up")
        for length, count in CASES:
            prompt = list(range(length))
            # This also warms both sides up.
            if ask(ours, _likeliest, prompt) != ask(theirs, _likeliest, prompt):
                sys.exit("the two sides differ in their likeliest continuation")
            rounds = [
                [ask(side, _tokens_per_second, prompt, count) for side in (ours, theirs)]
                for _ in range(1 if arguments.quick else 3)
            ]
            own, peers = zip(*rounds, strict=True)
            rates = (f"{statistics.median(side):.1f}" for side in (own, peers))
            print_row(str(length), str(count), *rates, ratio(own, peers))
            keeps_up &= statistics.median(a / b for a, b in rounds) >= 1
    sys.exit(0 if keeps_up else 1)


if __name__ == "__main__":
    main()
