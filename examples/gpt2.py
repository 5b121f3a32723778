"""GPT-2 from pyneedle's layers: the model, sampling from it, and transformers' files for it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from huggingface_hub import snapshot_download

import pyneedle as ndl
from pyneedle import Tensor, nn

# The settings in which a model may differ from the published ones, and this one does not.
FIXED_SETTINGS = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "add_cross_attention": False,
    "scale_attn_by_inverse_layer_idx": False,
    "scale_attn_weights": True,
    "tie_word_embeddings": True,
}
# What a config.json may leave out. It is read here, since transformers would import PyTorch.
DEFAULT_SETTINGS = {
    **FIXED_SETTINGS,
    **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.1),
    "layer_norm_epsilon": 1e-5,
    "model_type": None,
    "n_inner": None,
}
PREFIX = "transformer."
# Some files also hold causal masks, and the head's copy of the table of tokens.
UNUSED_WEIGHTS = (".attn.bias", ".attn.masked_bias", "lm_head.weight")


class Cache(NamedTuple):
    """Every layer's keys and values, each (B, heads, T, D), for the tokens so far."""

    keys: Sequence[Tensor]
    values: Sequence[Tensor]

    def up_to(self, length: int) -> "Cache":
        """Views of the first `length` positions."""
        return Cache(*([x[:, :, :length] for x in layers] for layers in self))


class SelfAttention(nn.Module):
    def __init__(self, config: Any, layer: int) -> None:
        super().__init__()
        self.layer, self.heads, self.dropout = layer, config.n_head, config.attn_pdrop
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd)

    def forward(self, x: Tensor, cache: Cache | None) -> Any:
        batch, length, _ = x.shape
        projected = self.c_attn(x).reshape(batch, length, 3, self.heads, -1)
        q, k, v = projected.permute(2, 0, 3, 1, 4).unbind(0)
        if cache is not None:
            keys, values = cache.keys[self.layer], cache.values[self.layer]
            keys[:, :, -length:], values[:, :, -length:] = k, v
            k, v = keys, values
        heads = ndl.attention(q, k, v, causal=True, dropout=self.dropout if self.training else 0)
        return self.c_proj(heads.transpose(1, 2).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        hidden = config.n_inner or 4 * config.n_embd
        self.c_fc = nn.Linear(config.n_embd, hidden)
        self.c_proj = nn.Linear(hidden, config.n_embd)

    def forward(self, x: Tensor) -> Any:
        return self.c_proj(ndl.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config: Any, layer: int) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon)
        self.attn = SelfAttention(config, layer)
        self.ln_2 = nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon)
        self.mlp = FeedForward(config)
        self.drop = nn.Dropout(config.resid_pdrop)

    def forward(self, x: Tensor, cache: Cache | None) -> Any:
        x = x + self.drop(self.attn(self.ln_1(x), cache))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT2(nn.Module):
    """Its parts have the names that they have in the published files."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        for name, supported in FIXED_SETTINGS.items():
            if (value := getattr(config, name, None)) != supported:
                raise ValueError(f"this example needs {name}={supported!r}, not {value!r}")
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.drop = nn.Dropout(config.embd_pdrop)
        self.h = nn.ModuleList(Block(config, layer) for layer in range(config.n_layer))
        self.ln_f = nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon)

    def features(self, ids: Tensor, cache: Cache | None = None) -> Any:
        """For (B, T) tokens. With a cache they are its last T, and are written into it."""
        end = ids.shape[1] if cache is None else cache.keys[0].shape[2]
        positions = ndl.arange(end - ids.shape[1], end)
        # Frozen tables may be bfloat16. From here on the activations are float32 all the same.
        x = self.drop(self.wte(ids).float() + self.wpe(positions))
        for block in self.h:
            x = block(x, cache)
        return self.ln_f(x)

    def logits(self, features: Tensor) -> Tensor:
        return ndl.linear(features, self.wte.weight.T)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        return self.logits(self.features(ids, cache))

    def empty_cache(self, batch: int, length: int) -> Cache:
        shape = batch, self.config.n_head, length, self.config.n_embd // self.config.n_head
        return Cache(*([ndl.zeros(*shape, requires_grad=False) for _ in self.h] for _ in "kv"))


@ndl.no_grad()
def draw_next(model: GPT2, ids: Tensor, cache: Cache, top_k: int, temperature: float) -> Tensor:
    """For each row of `ids`, one of the `top_k` likeliest tokens to follow it, as (B, 1)."""
    logits = model.logits(model.features(ids, cache)[:, -1])
    best, tokens = ndl.topk(logits, min(top_k, logits.shape[-1]))
    return ndl.gather(tokens, 1, ndl.multinomial(ndl.softmax(best / temperature), 1))


def sample(
    model: GPT2, prompt: Sequence[int], count: int, top_k: int = 50, temperature: float = 1.0
) -> Iterator[int]:
    """Yields `count` tokens that continue the prompt. Each passes through the model only once."""
    length = len(prompt) + count
    if not prompt or length > model.config.n_positions:
        raise ValueError(
            f"a prompt needs a token, and at most {model.config.n_positions} with its "
            f"continuation, but there are {len(prompt)} and {count}"
        )
    model.eval()
    cache, ids = model.empty_cache(1, length), ndl.Tensor([list(prompt)])
    for end in range(len(prompt), length):
        ids = draw_next(model, ids, cache.up_to(end), top_k, temperature)
        yield int(ids.item())


def _folder_with_weights(source: str) -> Path:
    if Path(source).is_dir():
        return Path(source)
    for pattern in "model*.safetensors*", "pytorch_model*.bin*":
        folder = Path(snapshot_download(source, allow_patterns=[pattern, "config.json"]))
        if any(folder.glob(pattern)):
            return folder
    raise ValueError(f"{source} has neither safetensors nor PyTorch weights")


def load(source: str, dtype: str = "float32") -> GPT2:
    """From a folder, or by its name on the Hugging Face hub. The weights go straight from the file
    to their place, and take `dtype` on the way."""
    folder = _folder_with_weights(source)
    settings = DEFAULT_SETTINGS | json.loads((folder / "config.json").read_bytes())
    model = nn.skip_init(GPT2, SimpleNamespace(**settings)).to(dtype)
    # GPT-2 stores a product's weight as (in, out), as pyneedle does. Only the biases differ.
    state = {
        name.removeprefix(PREFIX): tensor[None] if _is_linear_bias(name) else tensor
        for name, tensor in ndl.open_weights(folder).items()
        if not name.endswith(UNUSED_WEIGHTS)
    }
    model.load_state_dict(state, layout="needle")
    return model


def save(model: GPT2, folder: Path) -> None:
    """Writes what `transformers.AutoModelForCausalLM.from_pretrained(folder)` reads."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = vars(model.config) | {"dtype": "float32"}
    (folder / "config.json").write_text(json.dumps(settings, indent=2))
    state = {
        PREFIX + name: tensor[0] if _is_linear_bias(name) else tensor
        for name, tensor in model.state_dict().items()
    }
    ndl.save(state, folder / "model.safetensors")


def _is_linear_bias(name: str) -> bool:
    return name.endswith(("c_attn.bias", "c_proj.bias", "c_fc.bias"))
