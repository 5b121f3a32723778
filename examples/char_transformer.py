"""Train a character-level Transformer on a text file, and let it continue a prompt."""

import argparse
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray

import pyneedle as ndl
from pyneedle import nn

HEADS = 4
REPORTS = 10


class CharTransformer(nn.Module):
    def __init__(self, characters: int, width: int, layers: int, context: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, width)
        self.transformer = nn.Transformer(
            width,
            4 * width,
            layers,
            num_head=HEADS,
            dim_head=width // HEADS,
            batch_first=True,
            sequence_len=context,
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, characters))

    def forward(self, ids: ndl.Tensor) -> ndl.Tensor:
        """For (B, T) characters, the (B, T, characters) logits of the ones that follow."""
        features, _ = self.transformer(self.embedding(ids))
        logits: ndl.Tensor = self.head(features)
        return logits


def loss_on_windows(
    model: CharTransformer, ids: NDArray[np.int64], count: int, context: int
) -> ndl.Tensor:
    starts = np.random.randint(len(ids) - context, size=(count, 1))
    windows = ndl.Tensor(ids[starts + np.arange(context + 1)], requires_grad=False)
    return ndl.cross_entropy(model(windows[:, :-1]).transpose(1, 2), windows[:, 1:])


@ndl.no_grad()
def continuation(model: CharTransformer, prompt: list[int], count: int, context: int) -> list[int]:
    ids = list(prompt)
    for _ in range(count):
        logits = model(ndl.Tensor([ids[-context:]]))[0, -1].numpy()
        # Adding Gumbel noise and taking the largest draws from softmax(2 * logits).
        ids.append(int(np.argmax(2 * logits + np.random.gumbel(size=logits.shape))))
    return ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", help="by default, Python's language reference")
    sizes = {"steps": 1000, "batch": 16, "context": 64, "width": 128, "layers": 2}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--lr", type=float, default=0.003)
    options = parser.parse_args()

    text = ndl.data.read_text(options.text) if options.text else "\n".join(topics.values())
    alphabet, ids = np.unique(list(text), return_inverse=True)
    train, held_out = np.split(ids, [len(ids) * 9 // 10])
    if len(held_out) <= options.context:
        parser.error(f"{len(text)} characters are too few for a context of {options.context}")

    ndl.manual_seed(0)
    model = CharTransformer(len(alphabet), options.width, options.layers, options.context)
    optimizer = ndl.optim.Adam(model.parameters(), lr=options.lr)
    for step in range(1, options.steps + 1):
        loss_on_windows(model, train, options.batch, options.context).backward()
        optimizer.step()
        optimizer.reset_grad()
        if step == 1 or step % max(options.steps // REPORTS, 1) == 0:
            with ndl.no_grad():
                loss = loss_on_windows(model, held_out, 64, options.context).item()
            print(f"step {step}: held-out loss {loss:.3f}")

    prompt = held_out[: options.context].tolist()
    print("".join(alphabet[continuation(model, prompt, 200, options.context)]))


if __name__ == "__main__":
    main()
