"""The models that are spelled alike in pyneedle and PyTorch, and so are written once."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.cases import PADDING, VOCABULARY


@dataclass(frozen=True)
class Toolkit:
    nn: Any
    cat: Callable[..., Any]
    attend: Callable[[Any, Any, Any, Any], Any]
    """Causal attention of q, k and v, in which only the keys of a mask may be seen."""
    constant: Callable[[Any], Any]
    in_place: dict[str, bool]
    """The options that make an activation overwrite its input, where there are any."""

    def module(self, forward: Callable[..., Any], **layers: Any) -> Any:
        """A Module with these children, which `forward` gets as its first argument."""
        module = type(forward.__name__, (self.nn.Module,), {"forward": forward})()
        for name, layer in layers.items():
            setattr(module, name, layer)
        return module

    def residual(self, *layers: Any) -> Any:
        def residual(self: Any, x: Any) -> Any:
            return x + self.body(x)

        return self.module(residual, body=self.nn.Sequential(*layers))

    def permuting(self, *axes: int) -> Any:
        def permute(self: Any, x: Any) -> Any:
            return x.permute(*axes)

        return self.module(permute)


def _classifier(nn: Any, width: int) -> list[Any]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)]


def mobilenet(kit: Toolkit) -> Any:
    nn = kit.nn

    def unit(channels: int, filters: int, size: int, stride: int = 1, groups: int = 1) -> list[Any]:
        options = {"stride": stride, "padding": size // 2, "groups": groups, "bias": False}
        conv = nn.Conv2d(channels, filters, size, **options)
        return [conv, nn.BatchNorm2d(filters), nn.ReLU6(**kit.in_place)]

    def block(channels: int, filters: int) -> Any:
        wide, stride = 6 * channels, 1 if channels == filters else 2
        layers = [*unit(channels, wide, 1), *unit(wide, wide, 3, stride, wide)]
        layers += unit(wide, filters, 1)[:-1]
        return kit.residual(*layers) if channels == filters else nn.Sequential(*layers)

    blocks = [block(*pair) for pair in itertools.pairwise((16, 24, 24, 32, 32, 64, 64))]
    return nn.Sequential(*unit(3, 16, 3, 2), *blocks, *_classifier(nn, 64))


def convnext(kit: Toolkit) -> Any:
    nn = kit.nn

    def on_pixels(width: int, *layers: Any) -> list[Any]:
        return [kit.permuting(0, 2, 3, 1), nn.LayerNorm(width), *layers, kit.permuting(0, 3, 1, 2)]

    def block(width: int) -> Any:
        mixing = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        return kit.residual(depthwise, *on_pixels(width, *mixing))

    first = nn.Conv2d(3, 96, 4, stride=4), *on_pixels(96), block(96), block(96)
    second = *on_pixels(96), nn.Conv2d(96, 192, 2, stride=2), block(192), block(192)
    return nn.Sequential(*first, *second, *_classifier(nn, 192))


def unet(kit: Toolkit) -> Any:
    nn = kit.nn

    def unit(channels: int, filters: int) -> list[Any]:
        return [nn.GroupNorm(8, channels), nn.SiLU(), nn.Conv2d(channels, filters, 3, padding=1)]

    def block(channels: int, filters: int) -> Any:
        return nn.Sequential(*unit(channels, filters), *unit(filters, filters))

    def level(channels: int, filters: int, below: Any) -> Any:
        def down_and_up(self: Any, x: Any) -> Any:
            skip = self.down(x)
            return self.up(kit.cat([self.below(skip), skip], dim=1))

        lower = nn.Sequential(nn.AvgPool2d(2), below, nn.Upsample(scale_factor=2))
        down, up = block(channels, filters), block(64 + filters, filters)
        return kit.module(down_and_up, down=down, below=lower, up=up)

    levels = level(32, 32, level(32, 64, block(64, 64)))
    return nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), levels, *unit(32, 3))


def llama(kit: Toolkit) -> Any:
    nn, width, head, hidden = kit.nn, 384, 64, 1024
    angles = np.tile(np.outer(np.arange(256), 1e4 ** -(np.arange(0, head, 2) / head)), 2)
    cos, sin = (kit.constant(part(angles).astype("float32")) for part in (np.cos, np.sin))

    def heads(x: Any) -> Any:
        return x.reshape(*x.shape[:2], -1, head).transpose(1, 2)

    def rotated(x: Any) -> Any:
        return x * cos + kit.cat([-x[..., head // 2 :], x[..., : head // 2]], dim=-1) * sin

    def decoder_layer(self: Any, x: Any, mask: Any) -> Any:
        h = self.attention_norm(x)
        q, k, v = rotated(heads(self.q(h))), rotated(heads(self.k(h))), heads(self.v(h))
        x = x + self.out(kit.attend(q, k, v, mask).transpose(1, 2).reshape(*x.shape))
        h = self.mlp_norm(x)
        return x + self.down(self.silu(self.gate(h)) * self.up(h))

    def layer() -> Any:
        sides = {"q": (width, width), "k": (width, 2 * head), "v": (width, 2 * head)}
        sides |= {"out": (width, width), "gate": (width, hidden), "up": (width, hidden)}
        sides |= {"down": (hidden, width)}
        linears = {name: nn.Linear(*pair, bias=False) for name, pair in sides.items()}
        norms = {name: nn.RMSNorm(width, eps=1e-6) for name in ("attention_norm", "mlp_norm")}
        return kit.module(decoder_layer, **linears, **norms, silu=nn.SiLU())

    def decoder(self: Any, ids: Any) -> Any:
        x, mask = self.embedding(ids), (ids != PADDING)[:, None, None, :]
        for each in self.layers:
            x = each(x, mask)
        return self.head(self.norm(x).reshape(-1, width))

    return kit.module(
        decoder,
        embedding=nn.Embedding(VOCABULARY, width),
        layers=nn.ModuleList([layer() for _ in range(3)]),
        norm=nn.RMSNorm(width, eps=1e-6),
        head=nn.Linear(width, VOCABULARY, bias=False),
    )


def models_for(kit: Toolkit) -> dict[str, Callable[[], Any]]:
    return {model.__name__: partial(model, kit) for model in (mobilenet, convnext, unet, llama)}
