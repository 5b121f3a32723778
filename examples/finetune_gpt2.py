"""Fine-tune a published GPT-2 on a text file, save it for transformers, and sample from it.

It needs `pip install transformers`, for the tokenizer.
"""

import argparse
import itertools
from pathlib import Path

import gpt2
import numpy as np
from numpy.typing import NDArray
from transformers import AutoTokenizer

import pyneedle as ndl
from pyneedle import optim

REPORTS = 10
HELD_OUT_BATCHES = 4


def loss_on(model: gpt2.GPT2, windows: ndl.Tensor) -> ndl.Tensor:
    """Each token of (B, T + 1) windows but the first is guessed from those before it."""
    return ndl.cross_entropy(model(windows[:, :-1]).transpose(1, 2), windows[:, 1:])


def draw_windows(ids: NDArray[np.int64], batches: int, batch: int, context: int) -> ndl.Tensor:
    starts = np.random.randint(len(ids) - context, size=(batches, batch, 1))
    return ndl.Tensor(ids[starts + np.arange(context + 1)], requires_grad=False)


@ndl.no_grad()
def held_out_loss(model: gpt2.GPT2, batches: ndl.Tensor) -> float:
    model.eval()
    return float(np.mean([loss_on(model, windows).item() for windows in batches]))


def make_optimizer(model: gpt2.GPT2, options: argparse.Namespace) -> optim.AdamW:
    """Weight decay is for the matrices. Biases and the norms' gains go without."""
    decayed, others = [], []
    for name, parameter in model.named_parameters():
        if name.endswith("weight") and parameter.ndim == 2:
            decayed.append(parameter)
        else:
            others.append(parameter)
    groups: list[dict[str, object]] = [{"params": decayed}, {"params": others, "weight_decay": 0.0}]
    return optim.AdamW(
        groups, lr=options.lr, weight_decay=options.weight_decay, state_dtype=options.state
    )


def finetune(model: gpt2.GPT2, ids: NDArray[np.int64], options: argparse.Namespace) -> None:
    train, held_out = np.split(ids, [len(ids) * 9 // 10])
    if len(held_out) <= options.context:
        raise ValueError(f"{len(ids)} tokens are too few for a context of {options.context}")
    held_out_batches = draw_windows(held_out, HELD_OUT_BATCHES, options.batch, options.context)
    optimizer = make_optimizer(model, options)
    schedule = optim.CosineAnnealingLR(optimizer, options.steps, warmup_steps=options.steps // 10)

    def update(batches: ndl.Tensor) -> None:
        for windows in batches:
            with ndl.autocast(options.precision):
                loss = loss_on(model, windows)
            (loss / len(batches)).backward()
        optimizer.clip_grad_norm(1.0)
        optimizer.step()
        optimizer.zero_grad()

    # The budget covers the gradients too, since they are gathered and used within one call.
    step = ndl.capture(update, memory_budget=options.budget)
    print(f"step 0: held-out loss {held_out_loss(model, held_out_batches):.3f}")
    for number in range(1, options.steps + 1):
        model.train()
        step(draw_windows(train, options.accumulate, options.batch, options.context))
        schedule.step()
        if number == 1:
            print(step.plan)
        if number % max(options.steps // REPORTS, 1) == 0 or number == options.steps:
            print(f"step {number}: held-out loss {held_out_loss(model, held_out_batches):.3f}")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("text", help="a text file, whose last tenth is held out")
    settings = {
        "model": ("distilbert/distilgpt2", "a folder, or a name on the Hugging Face hub"),
        "output": ("gpt2-finetuned", "the folder to save in"),
        "steps": (100, "updates of the weights"),
        "accumulate": (2, "batches in each update"),
        "batch": (4, "windows in each batch"),
        "context": (128, "tokens in each window"),
        "lr": (1e-4, "the highest learning rate"),
        "weight-decay": (0.1, "for the matrices"),
        "budget": ("600MB", "the most memory for an update, beside weights and optimiser state"),
        "prompt": ("The", "the text to continue"),
        "tokens": (50, "the most tokens to sample"),
        "top-k": (50, "how many of the likeliest tokens each is drawn from"),
        "temperature": (1.0, "divides the logits"),
    }
    for name, (default, meaning) in settings.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=meaning)
    parser.add_argument(
        "--precision", choices=("float32", "bfloat16"), default="float32", help="of the products"
    )
    parser.add_argument(
        "--state", choices=("float32", "int8"), default="float32", help="of the optimiser's moments"
    )
    return parser


def run(options: argparse.Namespace) -> None:
    for name in "steps", "accumulate", "batch", "context", "top_k", "temperature":
        if not getattr(options, name) > 0:
            raise ValueError(f"--{name.replace('_', '-')} must be positive")
    text = ndl.data.read_text(options.text)
    ndl.manual_seed(0)
    model = gpt2.load(options.model)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer.encode(options.prompt) or [tokenizer.eos_token_id]
    if max(options.context, len(prompt) + options.tokens) > model.config.n_positions:
        raise ValueError(
            f"the model has {model.config.n_positions} positions, which must hold --context, and "
            "also --prompt with --tokens more"
        )

    finetune(model, np.array(tokenizer.encode(text, verbose=False), np.int64), options)
    gpt2.save(model, Path(options.output))
    tokenizer.save_pretrained(options.output)
    print(f"saved in {options.output}")

    tokens = gpt2.sample(model, prompt, options.tokens, options.top_k, options.temperature)
    continuation = itertools.takewhile(lambda token: token != tokenizer.eos_token_id, tokens)
    print(tokenizer.decode([*prompt, *continuation]))


def main() -> None:
    parser = make_parser()
    try:
        run(parser.parse_args())
    except (OSError, ValueError, ndl.OutOfMemoryError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
