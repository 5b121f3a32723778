"""Ordinary ops at ordinary shapes: one table for the value, gradient and speed checks."""

from __future__ import annotations

from benchmarks.op_cases import OpCase, Operand

OPS: list[OpCase] = []


def image(*shape: int) -> Operand:
    return Operand(shape, layout="image")


def filters(*shape: int) -> Operand:
    return Operand(shape, layout="filters")


def positive(*shape: int) -> Operand:
    return Operand(shape, "positive")


def constant(*shape: int) -> Operand:
    return Operand(shape, "constant")


def mask(*shape: int) -> Operand:
    return Operand(shape, "mask")


def ids(bound: int, *shape: int) -> Operand:
    return Operand(shape, "ids", bound=bound)


class Kind:
    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(
        self,
        code: str,
        *given: Operand | tuple[int, ...],
        grad: bool = True,
        random: bool = False,
        launch_bound: tuple[bool, bool] = (False, False),
    ) -> None:
        """Adds a row. A tuple is the shape of normal floats."""
        operands = tuple(each if isinstance(each, Operand) else Operand(each) for each in given)
        grad = grad and not random and any(each.has_gradient for each in operands)
        OPS.append(OpCase(self.name, code, operands, random, grad, launch_bound))


MATRIX, ODD, CUBE = (2048, 1024), (1001, 1003), (128, 256, 128)

conv = Kind("conv")
DEPTHWISE = "F.conv2d(x, y, {}, groups=x.shape[1])"
conv(DEPTHWISE.format("padding=1"), image(32, 128, 28, 28), filters(128, 1, 3, 3))
conv(DEPTHWISE.format("padding=1"), (32, 128, 28, 28), filters(128, 1, 3, 3))
conv(DEPTHWISE.format("stride=2, padding=1"), image(16, 96, 48, 48), filters(96, 1, 3, 3))
conv(DEPTHWISE.format("z, padding=3"), image(16, 96, 24, 24), filters(96, 1, 7, 7), (96,))
conv(DEPTHWISE.format("padding=2"), image(7, 75, 19, 23), filters(75, 1, 5, 5))
conv(DEPTHWISE.format("padding=2, dilation=2"), image(8, 64, 33, 33), filters(64, 1, 3, 3))
conv(DEPTHWISE.format("padding=1"), image(8, 20, 40, 40), filters(40, 1, 3, 3))
conv(DEPTHWISE.format("padding=2"), image(8, 3, 128, 128), filters(3, 1, 5, 5))
GROUPED = "F.conv2d(x, y, padding=1, groups=x.shape[1] // {})"
conv(GROUPED.format(4), image(32, 128, 28, 28), filters(128, 4, 3, 3))
conv(GROUPED.format(8), image(16, 256, 14, 14), filters(256, 8, 3, 3))
conv("F.conv2d(x, y, padding=1, groups=2)", image(16, 40, 28, 28), filters(40, 20, 3, 3))
conv("F.conv2d(x, y, z)", image(64, 1, 28, 28), filters(6, 1, 5, 5), (6,))
conv("F.conv2d(x, y, z)", image(64, 6, 12, 12), filters(16, 6, 5, 5), (16,))
conv("F.conv2d(x, y, padding=1)", image(16, 3, 64, 64), filters(32, 3, 3, 3))
conv("F.conv2d(x, y, padding=1)", image(16, 32, 32, 32), filters(3, 32, 3, 3))
conv("F.conv2d(x, y, stride=2, padding=3)", image(4, 3, 128, 128), filters(64, 3, 7, 7))
conv("F.conv2d(x, y, stride=4)", image(16, 3, 96, 96), filters(96, 3, 4, 4))
conv("F.conv2d(x, y)", image(16, 16, 48, 48), filters(96, 16, 1, 1))
conv("F.conv2d(x, y)", image(16, 144, 24, 24), filters(24, 144, 1, 1))
conv("F.conv2d(x, y, padding=1)", image(5, 37, 29, 31), filters(43, 37, 3, 3))
conv("F.conv_transpose2d(x, y, stride=2)", image(16, 64, 16, 16), filters(64, 32, 2, 2))
conv("F.conv1d(x, y, padding=2)", (16, 64, 500), (64, 64, 5))

product = Kind("product")
product("x @ y", (4_000_000,), (4_000_000,))
product("x @ y", (20_000, 4, 4), (20_000, 4, 4))
product("x @ y", (5000, 3, 3), (5000, 3, 1))
product("x @ y", (1000, 17, 19), (1000, 19, 13))
product("x @ y", (96, 128, 64), (96, 64, 128))
product("x @ y", (1, 4096), (4096, 4096))
product("x @ y.T", (1, 768), (50_257, 768))
product("x @ y", (4, 768), (768, 3072))
product("x @ y.T", (4, 768), (3072, 768))
product("x @ y", (4096, 1024), (1024,))
product("x.T @ y", (4096, 1024), (4096,))
product("x @ y", (100_000, 3), (3, 3))
product("x @ y", (8192, 256), (256, 10))
product("x @ y", (2048, 1), (1, 2048))
product("x.T @ y", (100_000, 8), (100_000, 8))
product("x @ y", (333, 517), (517, 259))
product("F.einsum('bhqd,bhkd->bhqk', x, y)", (8, 8, 128, 64), (8, 8, 128, 64))
product("F.einsum('bi,bi->b', x, y)", (4096, 512), (4096, 512))

reduction = Kind("reduction")
reduction("x.sum()", MATRIX)
for axes in ("0", "1", "2", "(0, 2)"):
    reduction(f"x.sum({axes})", CUBE)
reduction("x.sum(0)", (1_000_000, 4))
reduction("x.sum(1)", (1_000_000, 4))
reduction("x.sum(1)", (4, 1_000_000))
reduction("x.sum(1)", (10_001, 67, 3))
reduction("x.mean(0)", ODD)
reduction("x.mean(1)", ODD)
reduction("x.mean((2, 3))", image(32, 128, 28, 28))
reduction("x.mean((0, 2, 3))", (32, 128, 28, 28))
for axis in range(3):
    reduction(f"x.amax({axis})", CUBE)
reduction("x.amin(1)", (200_000, 10))
reduction("x.max(dim=1).values", MATRIX)
reduction("x.argmax(0)", MATRIX, grad=False)
reduction("x.argmax(1)", MATRIX, grad=False)
reduction("x.argmax(1)", (200_000, 10), grad=False)
reduction("x.var(0)", MATRIX)
reduction("x.std(1)", MATRIX)
reduction("x.logsumexp(1)", MATRIX)
reduction("F.norm(x)", MATRIX)
reduction("F.norm(x, dim=1)", (16_384, 128))
reduction("x.all(1)", mask(*MATRIX))
reduction("x.sum(1)", mask(*MATRIX))

row = Kind("row")
row("x.softmax(1)", MATRIX)
row("x.softmax(0)", MATRIX)
row("x.softmax(1)", (200_000, 10))
row("x.softmax(1)", (16, 21, 64, 64))
row("x.log_softmax(1)", (64, 50_257))
row("x.log_softmax(0)", ODD)
row("F.cross_entropy(x, y)", (512, 8192), ids(8192, 512))
row("F.cross_entropy(x, y)", (100_000, 10), ids(10, 100_000))
row("F.cross_entropy(x, y)", (16, 21, 64, 64), ids(21, 16, 64, 64))
row("F.cross_entropy(x, y)", image(16, 21, 64, 64), ids(21, 16, 64, 64))
row("F.cross_entropy(x, y, label_smoothing=0.1)", (2048, 1000), ids(1000, 2048))
row("F.cross_entropy(x, y, reduction='none')", (2048, 1000), ids(1000, 2048))
row("F.mse_loss(x, y)", MATRIX, constant(*MATRIX))
for rows, width in ((2048, 768), (9216, 96), (100_000, 13)):
    row("F.layer_norm(x, y, z)", (rows, width), (width,), (width,))
row("F.rms_norm(x, y)", (4096, 384), (384,))
for images in ((32, 64, 28, 28), image(32, 64, 28, 28)):
    row("F.batch_norm(x, y, z)", images, (64,), (64,))
    row("F.group_norm(x, 8, y, z)", images, (64,), (64,))
row("F.batch_norm(x, y, z)", image(16, 24, 47, 45), (24,), (24,))
row("F.batch_norm(x, y, z)", (100_000, 10), (10,), (10,))

pooling = Kind("pooling")
for images in ((32, 64, 32, 32), image(32, 64, 32, 32)):
    pooling("F.max_pool2d(x, 2)", images)
    pooling("F.avg_pool2d(x, 2)", images)
pooling("F.max_pool2d(x, 3, 2, 1)", image(8, 64, 57, 55))
pooling("F.max_pool2d(x, 2)", image(256, 6, 24, 24))
pooling("F.adaptive_avg_pool2d(x, 1)", image(64, 512, 7, 7))
pooling("F.interpolate(x, scale_factor=2)", image(16, 64, 16, 16))
pooling("F.interpolate(x, scale_factor=2, mode='bilinear')", image(16, 64, 16, 16))
pooling("F.interpolate(x, size=(45, 37), mode='bilinear')", (16, 21, 32, 32))

layout = Kind("layout")
layout("x.T.contiguous()", (2048, 2048))
layout("x.T.contiguous()", ODD)
layout("x.T.contiguous()", (500_000, 3))
layout("x.contiguous()", image(32, 64, 28, 28))
layout("x.permute(0, 2, 3, 1).contiguous()", (32, 64, 28, 28))
layout("x.permute(0, 3, 1, 2).contiguous()", (16, 128, 128, 3))
layout("x.transpose(1, 2).contiguous()", (16, 256, 8, 64))
layout("x.permute(2, 1, 0).contiguous()", (101, 103, 107))
layout("x[:, ::2].contiguous()", MATRIX)
layout("x.flip(1) * 2", MATRIX)
layout("x + y.T", (1024, 1024), (1024, 1024))
layout("F.pad(x, (1, 2, 3, 4))", (16, 32, 45, 45))
layout("F.pad(x, (2, 2, 2, 2), mode='reflect')", (16, 32, 45, 45))
layout("x.repeat(4, 2)", (512, 512))
layout("F.roll(x, 5, 1)", MATRIX)
layout("F.tril(x)", (8, 512, 512))

joining = Kind("joining")
joining("F.cat([x, y], dim=0)", MATRIX, MATRIX)
joining("F.cat([x, y], dim=1)", ODD, (1001, 517))
joining("F.cat([x, y], dim=1)", image(16, 32, 32, 32), image(16, 64, 32, 32))
joining("F.stack([x, y, z], dim=-1)", (500_000,), (500_000,), (500_000,))
# Their backward pass is 500 additions of 2 KB.
joining("F.cat([x] * 500)", (8, 64), launch_bound=(False, True))
joining("F.stack([x] * 500)", (8, 64), launch_bound=(False, True))

picking = Kind("picking")
picking("x.gather(1, y)", MATRIX, ids(1024, *MATRIX))
picking("x.gather(0, y)", ODD, ids(1001, *ODD))
picking("x.gather(1, y)", (100_000, 10), ids(10, 100_000, 1))
picking("x[y]", (10_000, 256), ids(10_000, 8192))
picking("x[y]", (1_000_000,), ids(1_000_000, 1_000_000))
picking("x[:, y]", MATRIX, ids(1024, 512))
picking("x[y]", ODD, mask(*ODD))
picking("F.scatter_add(x, 1, y, z)", ODD, ids(1003, *ODD), ODD)
picking("F.scatter_add(x, 0, y, z)", (1000,), ids(1000, 1_000_000), (1_000_000,))
picking("F.bincount(x)", ids(1000, 2_000_000))

ordering = Kind("ordering")
ordering("F.cumsum(x, 0)", MATRIX)
ordering("F.cumsum(x, 1)", MATRIX)
ordering("F.cumsum(x, 0)", (2_000_000,))
ordering("F.cumsum(x, 1)", (200_000, 7))
ordering("F.sort(x, stable=True).values", (250_000,))
ordering("F.sort(x, dim=1, stable=True).values", (256, 1000))
ordering("F.sort(x, dim=0, descending=True, stable=True).values", (101, 2003))
ordering("F.argsort(x, dim=1, stable=True)", (30_000, 8), grad=False)
ordering("F.topk(x, 20).values", (16, 50_257))
ordering("F.topk(x, 2).values", (50_000, 8))
ordering("F.topk(x, 5, dim=0).values", (1000, 512))

creation = Kind("creation")
creation("F.arange(2_000_000)")
creation("F.linspace(0, 1, 2_000_000)")
creation("F.full((2048, 1024), 0.5)")
creation("F.eye(1500)")
creation("F.rand(2048, 1024)", random=True)
creation("F.randn(2048, 1024)", random=True)
creation("F.randint(0, 1000, (1024, 1024))", random=True)
creation("F.multinomial(x, 1)", positive(64, 5000), random=True)
creation("F.dropout(x, 0.1)", MATRIX, random=True)
creation("F.nn.Embedding(5000, 768).weight", random=True)

attention = Kind("attention")
attention("F.attention(x, y, z)", (1, 8, 1, 64), *[(1, 8, 4096, 64)] * 2)
attention("F.attention(x, y, z)", (8, 12, 4, 64), *[(8, 12, 300, 64)] * 2)
attention("F.attention(x, y, z)", (4, 16, 1, 64), *[(4, 4, 1024, 64)] * 2)
attention("F.attention(x, y, z)", *[(8, 6, 197, 64)] * 3)
attention("F.attention(x, y, z)", *[(256, 4, 16, 16)] * 3)
attention("F.attention(x, y, z, causal=True)", *[(2, 8, 512, 64)] * 3)
attention("F.attention(x, y, z, causal=True)", (4, 6, 256, 64), *[(4, 2, 256, 64)] * 2)
attention("F.attention(x, y, z, mask=w)", *[(16, 12, 128, 32)] * 3, mask(16, 1, 1, 128))
attention("F.attention(x, y, z, mask=w)", *[(8, 8, 128, 64)] * 3, (1, 8, 128, 128))

function = Kind("function")
for name in ("gelu", "silu", "relu", "relu6", "leaky_relu", "sigmoid", "tanh", "erf", "exp", "sin"):
    function(f"F.{name}(x)", MATRIX)
function("F.gelu(x, approximate='tanh')", ODD)
for name in ("log", "log1p", "sqrt", "rsqrt"):
    function(f"F.{name}(x)", positive(*MATRIX))
function("x**3", MATRIX)
function("x**2", ODD)
function("x**1.5", positive(*MATRIX))
function("x**y", positive(*ODD), ODD)
function("x.abs()", MATRIX)
function("x.clamp(-1, 1)", MATRIX)
function("F.floor(x)", MATRIX, grad=False)
function("F.round(x)", MATRIX, grad=False)
function("F.sign(x)", MATRIX, grad=False)
function("F.isfinite(x)", MATRIX, grad=False)
function("x % 0.75", ODD)
function("x // 7", ids(1000, *ODD))
function("x.float()", ids(1000, *MATRIX))

broadcast = Kind("broadcast")
broadcast("x + y", MATRIX, MATRIX)
broadcast("x * y", MATRIX, (1024,))
broadcast("x / y", MATRIX, positive(2048, 1))
broadcast("x * y", (2048, 1), (1, 1024))
broadcast("x - y", (500_000, 3), (3,))
broadcast("x * y", (32, 64, 28, 28), (64, 1, 1))
broadcast("x * y", image(32, 64, 28, 28), (32, 64, 1, 1))
broadcast("x > y", MATRIX, MATRIX, grad=False)
broadcast("F.maximum(x, y)", ODD, ODD)
broadcast("F.where(x, y, z)", mask(*ODD), ODD, ODD)
broadcast("x.masked_fill(y, 0.0)", (8, 8, 128, 128), mask(128, 128))
broadcast("rotate_halves(F, x, y, z)", (16, 6, 256, 32), constant(256, 32), constant(256, 32))

writes = Kind("writes")
# Forward, these are 100 and 200 ops on 64 KB.
writes("add_to_rows(x)", (100, 16_384), launch_bound=(True, False))
writes("fill_rows(x)", (100, 16_384), launch_bound=(True, False))

tiny = Kind("tiny")
tiny("chain(x, 50)", (16,), launch_bound=(True, True))
tiny("add_to_rows(x)", (100, 16), launch_bound=(True, True))
