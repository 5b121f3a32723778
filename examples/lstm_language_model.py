"""Train a word-level LSTM language model on a text file, by truncated backpropagation."""

import argparse
import math
import re
from collections import Counter
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray

import pyneedle as ndl
from pyneedle import nn
from pyneedle.data import batchify, get_batch, read_text

State = tuple[ndl.Tensor, ndl.Tensor]
WINDOW = 35


class LanguageModel(nn.Module):
    def __init__(self, words: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.lstm = nn.LSTM(width, width, layers)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, words))

    def forward(self, ids: ndl.Tensor, state: State | None) -> tuple[ndl.Tensor, State]:
        """For (T, B) words, the (T * B, words) logits of the ones that follow."""
        features, last = self.lstm(self.embedding(ids), state)
        return self.head(features).reshape(ids.size, -1), last


def perplexity(
    model: LanguageModel, columns: NDArray[np.int64], optimizer: ndl.optim.Optimizer | None = None
) -> float:
    """One pass over the text. With an optimiser, it trains on the way."""
    model.train(optimizer is not None)
    state, total = None, 0.0
    for start in range(0, len(columns) - 1, WINDOW):
        ids, following = get_batch(columns, start, WINDOW, dtype="int64")
        logits, (h, c) = model(ids, state)
        # The next window starts from this state, but its gradient stops here.
        state = h.detach(), c.detach()
        loss = ndl.cross_entropy(logits, following)
        if optimizer is not None:
            loss.backward()
            optimizer.clip_grad_norm(1.0)
            optimizer.step()
            optimizer.reset_grad()
        total += loss.item() * following.size
    return math.exp(total / columns[1:].size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", help="by default, Python's language reference")
    sizes = {"epochs": 5, "batch": 32, "vocabulary": 2000, "width": 128, "layers": 2}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--lr", type=float, default=0.005)
    options = parser.parse_args()

    text = read_text(options.text) if options.text else "\n".join(topics.values())
    words = re.findall(r"\w+|[.,:;!?]", text.lower())
    if len(words) < 20 * options.batch:
        parser.error(f"{len(words)} words are too few for a batch of {options.batch}")
    # Zero stands for every rarer word.
    common = Counter(words).most_common(options.vocabulary - 1)
    numbers = {word: number for number, (word, _) in enumerate(common, start=1)}
    ids = [numbers.get(word, 0) for word in words]
    cut = len(ids) * 9 // 10
    train, held_out = batchify(ids[:cut], options.batch), batchify(ids[cut:], options.batch)

    ndl.manual_seed(0)
    model = LanguageModel(len(numbers) + 1, options.width, options.layers)
    optimizer = ndl.optim.Adam(model.parameters(), lr=options.lr)
    for epoch in range(1, options.epochs + 1):
        in_training = perplexity(model, train, optimizer)
        with ndl.no_grad():
            unseen = perplexity(model, held_out)
        print(f"epoch {epoch}: perplexity {in_training:.2f} in training, {unseen:.2f} held out")


if __name__ == "__main__":
    main()
