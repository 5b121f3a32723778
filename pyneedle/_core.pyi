"""pyneedle's SYCL runtime and kernels."""

from collections.abc import Callable, Sequence
import enum
from typing import Annotated, Any, overload

import numpy
from numpy.typing import NDArray
from typing_extensions import CapsuleType


class UsmKind(enum.Enum):
    device = 0

    host = 1

    shared = 2

class MemoryStats:
    """A pool's counters at one moment."""

    @property
    def requested_bytes(self) -> int: ...

    @property
    def live_bytes(self) -> int: ...

    @property
    def reserved_bytes(self) -> int: ...

    @property
    def cached_bytes(self) -> int: ...

    @property
    def peak_live_bytes(self) -> int: ...

    @property
    def peak_reserved_bytes(self) -> int: ...

    @property
    def live_blocks(self) -> int: ...

    @property
    def largest_free_block(self) -> int: ...

    @property
    def driver_allocs(self) -> int: ...

    @property
    def driver_frees(self) -> int: ...

    @property
    def limit_bytes(self) -> int: ...

    def __repr__(self) -> str: ...

class Schedule(enum.Enum):
    cpu = 0

    gpu = 1

class Census:
    """The kernels queued under one schedule, and their maxima."""

    @property
    def kernels(self) -> int: ...

    @property
    def groups(self) -> int: ...

    @property
    def group_size(self) -> int: ...

    @property
    def local_bytes(self) -> int: ...

    @property
    def argument_bytes(self) -> int: ...

def census(schedule: Schedule) -> Census: ...

class Pool:
    def stats(self) -> MemoryStats: ...

    def reset_peak(self) -> None: ...

    def empty_cache(self) -> None: ...

    def set_limit(self, n_bytes: int) -> None: ...

class Device:
    """A SYCL device, with one in-order queue and one pool."""

    @property
    def id(self) -> str: ...

    @property
    def kind(self) -> str: ...

    @property
    def ordinal(self) -> int: ...

    @property
    def name(self) -> str: ...

    @property
    def backend(self) -> str: ...

    @property
    def platform(self) -> str: ...

    @property
    def driver(self) -> str: ...

    @property
    def compute_units(self) -> int: ...

    @property
    def float_lanes(self) -> int: ...

    @property
    def l1_bytes(self) -> int: ...

    @property
    def l2_bytes(self) -> int: ...

    @property
    def global_memory_bytes(self) -> int: ...

    @property
    def local_memory_bytes(self) -> int: ...

    @property
    def max_block_bytes(self) -> int: ...

    @property
    def max_argument_bytes(self) -> int: ...

    @property
    def has_float64(self) -> bool: ...

    @property
    def missing_code(self) -> str: ...

    @property
    def schedule(self) -> str: ...

    @property
    def default_limit_bytes(self) -> int: ...

    @property
    def pool(self) -> Pool: ...

    @property
    def sycl_device(self) -> object: ...

    @property
    def sycl_queue(self) -> object: ...

    def start(self) -> None:
        """
        Make the queue and the pool now, and not at first use. A GPU checks a known product.
        """

    def synchronize(self) -> None:
        """Wait for all queued work, and raise any error that it reported."""

    def __repr__(self) -> str: ...

def devices() -> list[Device]: ...

def find_device(id: str) -> Device: ...

def nvidia_architecture() -> str: ...

def dpcpp_release() -> str: ...

def missing_code(backend: str, version: str, architecture: str) -> str: ...

def drain_devices() -> None: ...

def format_bytes(n_bytes: int) -> str: ...

class Array:
    """A strided view of a device buffer. Strides count elements."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def strides(self) -> tuple[int, ...]: ...

    @property
    def offset(self) -> int: ...

    @property
    def ndim(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def dtype(self) -> numpy.dtype[Any]: ...

    @property
    def device(self) -> Device: ...

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost in memory."""

    @property
    def is_contiguous(self) -> bool: ...

    @property
    def usm(self) -> UsmKind: ...

    @property
    def is_read_only(self) -> bool: ...

    @property
    def is_pending(self) -> bool:
        """Whether it was made in a recording that has not been replayed."""

    @property
    def is_only_view(self) -> bool:
        """Whether no other Array lies in its buffer."""

    @property
    def version(self) -> int: ...

    @property
    def buffer_bytes(self) -> int: ...

    @property
    def buffer_id(self) -> int:
        """Equal for the views of one buffer, also before it has memory."""

    @property
    def buffer_address(self) -> int: ...

    def fills_buffer_like(self, other: Array) -> bool:
        """Whether it is all of its buffer, in the memory order of `other`."""

    def as_strided(self, shape: Sequence[int], strides: Sequence[int], offset: int) -> Array: ...

    def permute(self, axes: Sequence[int]) -> Array: ...

    def swap_axes(self, a: int, b: int) -> Array: ...

    def broadcast_to(self, shape: Sequence[int]) -> Array: ...

    def slice(self, axis: int, start: int, count: int, step: int) -> Array: ...

    def reshape(self, shape: Sequence[int]) -> Array: ...

    def copy(self, dtype: numpy.dtype[Any]) -> Array: ...

    def contiguous(self) -> Array: ...

    def empty_like(self, dtype: numpy.dtype[Any]) -> Array: ...

    def assign(self, value: Array | float) -> None: ...

    def transfer(self, device: Device, usm: UsmKind) -> Array: ...

    def upload(self, source: Annotated[NDArray, dict(order='C', device='cpu', writable=False)]) -> None: ...

    def download(self, target: Annotated[NDArray, dict(order='C', device='cpu')]) -> None: ...

class DeferredWork:
    def __init__(self, keeps_origins: bool) -> None: ...

    def record(self, work: Callable[[], None]) -> None: ...

    def awaits(self, array: Array) -> bool: ...

    def waiting(self) -> list[Array]: ...

    def compute(self, wanted: Sequence[Array]) -> None: ...

    def provide(self, array: Array) -> None: ...

    def withdraw(self, array: Array) -> None: ...

class DTypeKind(enum.IntEnum):
    boolean = 0

    integer = 1

    floating = 2

class DTypeInfo:
    @property
    def dtype(self) -> numpy.dtype[Any]: ...

    @property
    def kind(self) -> DTypeKind: ...

    @property
    def is_signed(self) -> bool: ...

def dtype_table() -> list[DTypeInfo]: ...

def assign_all(targets: Sequence[Array], sources: Sequence[Array]) -> None: ...

def empty(device: Device, shape: Sequence[int], dtype: numpy.dtype[Any], usm: UsmKind = UsmKind.device) -> Array: ...

def full(device: Device, shape: Sequence[int], dtype: numpy.dtype[Any], value: float, usm: UsmKind = UsmKind.device) -> Array: ...

class Opcode(enum.Enum):
    copy = 0

    negative = 1

    absolute = 2

    sign = 3

    cube = 4

    relu = 5

    relu6 = 6

    floor = 7

    ceil = 8

    trunc = 9

    round = 10

    exp = 11

    log = 12

    log1p = 13

    sqrt = 14

    tanh = 15

    sigmoid = 16

    gelu = 17

    silu = 18

    sin = 19

    cos = 20

    erf = 21

    add = 22

    subtract = 23

    multiply = 24

    divide = 25

    gelu_slope = 26

    silu_slope = 27

    floor_divide = 28

    remainder = 29

    power = 30

    maximum = 31

    minimum = 32

    relu_gate = 33

    relu6_gate = 34

    equal = 35

    not_equal = 36

    less = 37

    less_equal = 38

    greater = 39

    greater_equal = 40

    where = 41

    clip = 42

    leaky_gate = 43

def elementwise(op: Opcode, arguments: Sequence[Array | float], out: Array | None = None) -> Array: ...

class Step:
    """
    One op of `evaluate`. Operands number the arguments, then earlier results.
    """

    def __init__(self, op: Opcode, a: int, b: int = 0, c: int = 0) -> None: ...

def evaluate(steps: Sequence[Step], arguments: Sequence[Array | float], out: Array | None = None) -> Array: ...

class PadMode(enum.Enum):
    constant = 0

    reflect = 1

    replicate = 2

    circular = 3

def pad(array: Array, before: Sequence[int], after: Sequence[int], mode: PadMode, fill: float) -> Array: ...

def resample(images: Array, height: int, width: int, row_step: float, column_step: float, centre: float, blends: bool, is_adjoint: bool) -> Array: ...

def use_numpy_promotion(enabled: bool) -> None: ...

def promote(a: numpy.dtype[Any], b: numpy.dtype[Any], device: Device) -> numpy.dtype[Any]: ...

def await_checks(device: Device) -> None:
    """
    Wait for the kernels that check labels and indices, and raise what they found.
    """

def allow_tf32(allowed: bool) -> None:
    """Let float32 products on tensor cores round their factors to TF32."""

def tf32_allowed() -> bool: ...

def why_no_tensor_cores(device: Device) -> str:
    """
    Why products do not run on the device's tensor cores. Empty if they do.
    """

def why_no_dot_pairs(device: Device) -> str:
    """Why a CPU's bfloat16 products do not use vdpbf16ps. Empty if they do."""

class Precision:
    def __init__(self, factors: numpy.dtype[Any] | None = None, result: numpy.dtype[Any] | None = None) -> None: ...

    @property
    def factors(self) -> numpy.dtype[Any] | None: ...

    @property
    def result(self) -> numpy.dtype[Any] | None: ...

def matmul(a: Array, b: Array, addend: Array | None = None, precision: Precision | None = None) -> Array: ...

def row_positions(indices: Array, bound: int, wraps: bool, outer: Array | None = None) -> Array: ...

def true_positions(mask: Array, count: int) -> Array: ...

def gather(table: Array, row_axes: int, positions: Array) -> Array: ...

def scatter(table: Array, row_axes: int, positions: Array, values: Array, add: bool) -> None: ...

def gather_along(table: Array, axis: int, index: Array) -> Array: ...

def scatter_along(table: Array, axis: int, index: Array, values: Array, add: bool) -> None: ...

def concatenate(parts: Sequence[Array], axis: int) -> tuple[Array, list[int]]:
    """The joined array, and each part's extent along the axis."""

def stack(parts: Sequence[Array], axis: int) -> Array: ...

def fill_sequence(out: Array, start: float, step: float, anchor: int = 0) -> None: ...

def cumsum(x: Array, axis: int, reversed: bool, dtype: numpy.dtype[Any] | None = None) -> Array: ...

def sorted_positions(x: Array, count: int, descending: bool) -> Array: ...

def random_state(device: Device) -> Array: ...

def draw_key(state: Array) -> Array: ...

def dropout(x: Array, key: Array, p: float, order: Sequence[int]) -> Array: ...

def fill_random_floats(out: Array, key: Array, normal: bool) -> None: ...

def fill_random_integers(out: Array, key: Array, lowest: int, highest: int) -> None: ...

def draw_categories(totals: Array, key: Array, count: int) -> Array: ...

def continue_mersenne(out: Array, state: Array, normal: bool, scale: float, offset: float) -> None: ...

class Reduction(enum.Enum):
    sum = 0

    mean = 1

    max = 2

    min = 3

    sum_of_squares = 4

def reduce(op: Reduction, array: Array, axes: Sequence[int], keep_axes: bool, dtype: numpy.dtype[Any] | None = None) -> Array: ...

def sum_to(array: Array, shape: Sequence[int], dtype: numpy.dtype[Any] | None = None) -> Array: ...

def arg_extreme(array: Array, axis: int, largest: bool) -> Array: ...

class BatchNormOptions:
    def __init__(self, training: bool, momentum: float, eps: float, relu: bool, biased: bool = False, relu6: bool = False) -> None: ...

def batch_norm(x: Array, weight: Array, bias: Array, running_mean: Array, running_variance: Array, options: BatchNormOptions) -> tuple[Array, Array]: ...

def batch_norm_backward(grad: Array, x: Array, weight: Array, bias: Array, statistics: Array, options: BatchNormOptions) -> tuple[Array, Array, Array]: ...

def layer_norm(x: Array, weight: Array, bias: Array, eps: float, dtype: numpy.dtype[Any] | None = None) -> tuple[Array, Array]: ...

def layer_norm_backward(grad: Array, x: Array, weight: Array, statistics: Array, addend: Array | None) -> tuple[Array, Array, Array]: ...

def rms_norm(x: Array, weight: Array, eps: float, dtype: numpy.dtype[Any] | None = None) -> tuple[Array, Array]: ...

def rms_norm_backward(grad: Array, x: Array, weight: Array, statistics: Array, addend: Array | None) -> tuple[Array, Array]: ...

def group_norm(x: Array, weight: Array, bias: Array, groups: int, eps: float, dtype: numpy.dtype[Any] | None = None) -> tuple[Array, Array]: ...

def group_norm_backward(grad: Array, x: Array, weight: Array, statistics: Array, groups: int) -> tuple[Array, Array, Array]: ...

def softmax(x: Array, axis: int, logarithm: bool, dtype: numpy.dtype[Any] | None = None) -> Array: ...

def softmax_backward(grad: Array, output: Array, axis: int, logarithm: bool, dtype: numpy.dtype[Any] | None = None) -> Array: ...

class LossReduction(enum.Enum):
    none = 0

    sum = 1

    mean = 2

def cross_entropy(logits: Array, target: Array, ignored: int | None, weight: Array | None, smoothing: float, reduction: LossReduction, dtype: numpy.dtype[Any] | None = None) -> tuple[Array, Array]: ...

def cross_entropy_divisor(logits: Array, target: Array, ignored: int | None, weight: Array | None, reduction: LossReduction) -> Array: ...

def cross_entropy_backward(grad: Array, logits: Array, target: Array, statistics: Array, ignored: int | None, weight: Array | None, smoothing: float, reduction: LossReduction) -> Array: ...

class PoolOptions:
    def __init__(self, size: Sequence[int], stride: Sequence[int], padding: Sequence[int], adaptive: bool) -> None: ...

    @property
    def size(self) -> list[int]: ...

    @property
    def stride(self) -> list[int]: ...

    @property
    def padding(self) -> list[int]: ...

def max_pool(x: Array, options: PoolOptions) -> tuple[Array, Array]: ...

def average_pool(x: Array, options: PoolOptions) -> Array: ...

def pool_backward(grad: Array, winners: Array | None, input_shape: Sequence[int], options: PoolOptions) -> Array: ...

class AttentionOptions:
    def __init__(self, scale: float, causal: bool, dropout: float) -> None: ...

def attention(q: Array, k: Array, v: Array, random_key: Array | None, options: AttentionOptions, mask: Array | None = None) -> tuple[Array, Array]: ...

def attention_backward(grad: Array, q: Array, k: Array, v: Array, random_key: Array | None, output: Array, statistics: Array, options: AttentionOptions, mask: Array | None = None, for_mask: bool = False) -> tuple[Array, Array, Array, Array | None]: ...

def check_attention_mask(mask: Array, scores: Sequence[int]) -> None: ...

def attention_dropout_factors(random_key: Array, shape: Sequence[int], dtype: numpy.dtype[Any], dropout: float) -> Array: ...

def linear(x: Array, weight: Array, bias: Array | None, relu: bool, precision: Precision | None = None) -> Array: ...

def linear_backward(grad: Array, x: Array | None, weight: Array | None, output: Array | None, wanted: Sequence[bool], so_far: Sequence[Array | None], precision: Precision | None = None, is_transposed: bool = False) -> tuple[Array | None, Array | None, Array | None]: ...

class ConvOptions:
    def __init__(self, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], groups: int) -> None: ...

def conv(x: Array, weight: Array, options: ConvOptions, bias: Array | None = None, relu: bool = False, precision: Precision | None = None) -> Array: ...

def conv_input_gradient(grad: Array, weight: Array, input_shape: Sequence[int], options: ConvOptions, addend: Array | None = None, precision: Precision | None = None) -> Array: ...

def conv_weight_gradient(x: Array, grad: Array, weight_shape: Sequence[int], options: ConvOptions, addend: Array | None = None, precision: Precision | None = None) -> Array: ...

def lstm(projected: Array, weight: Array, hidden: Array, cell: Array, precision: Precision | None = None) -> tuple[Array, Array]: ...

def lstm_backward(grad: Array, weight: Array, gates: Array, precision: Precision | None = None) -> tuple[Array, Array, Array]: ...

def adam_step(slots: Sequence[Sequence[Array | None]], rate: Array, beta1: float, beta2: float, eps: float, weight_decay: float, decoupled: bool) -> None: ...

MOMENT_BLOCK: int = 256

SCALES_PER_BLOCK: int = 3

def encode_moments(m: Array, v: Array, ratios: Array, roots: Array, scales: Array) -> None: ...

def decode_moments(ratios: Array, roots: Array, scales: Array, dtype: numpy.dtype[Any]) -> tuple[Array, Array]: ...

def sgd_step(slots: Sequence[Sequence[Array | None]], rate: Array, momentum: float, dampening: float, weight_decay: float) -> None: ...

class interop:
    """What pyneedle.interop builds on."""

    class Watch:
        @property
        def is_held(self) -> bool: ...

    class Hold:
        @staticmethod
        def of(owner: object) -> interop.Hold: ...

        def watch(self) -> interop.Watch: ...

    class Queue:
        """A sycl::queue, ours or another library's."""

        @staticmethod
        def of(device: Device) -> interop.Queue: ...

        @staticmethod
        def from_capsule(capsule: CapsuleType) -> interop.Queue: ...

        def capsule(self) -> CapsuleType:
            """As dpctl takes it. It is valid while this object lives."""

        def wait(self) -> None: ...

        def shares_context(self, device: Device) -> bool: ...

    class Contents:
        """What a DLPack capsule held."""

        @property
        def address(self) -> int: ...

        @property
        def device(self) -> tuple[int, int]: ...

        @property
        def dtype(self) -> tuple[int, int, int]: ...

        @property
        def shape(self) -> tuple[int, ...]: ...

        @property
        def strides(self) -> tuple[int, ...] | None: ...

        @property
        def read_only(self) -> bool: ...

        @property
        def owner(self) -> interop.Hold: ...

    @staticmethod
    def unpack(capsule: CapsuleType) -> interop.Contents: ...

    @staticmethod
    def lend(array: Array) -> interop.Hold: ...

    @staticmethod
    def pack(array: Array, consumer: interop.Queue | None, versioned: bool, is_copy: bool) -> tuple[object, interop.Watch]: ...

    @staticmethod
    def pack_as_host_memory(array: Array) -> tuple[object, interop.Watch]: ...

    @staticmethod
    def on_host_memory(layout: Array, address: int) -> Array: ...

    @staticmethod
    def with_openmp_asleep(threads: int, work: Callable[[], None]) -> None: ...

    @staticmethod
    def shares_host_memory(device: Device) -> bool: ...

    @staticmethod
    def pack_host_copy(array: Array, versioned: bool) -> object: ...

    @staticmethod
    def is_shared(array: Array) -> bool:
        """Whether another library has ever been able to reach its memory."""

    @staticmethod
    def is_usm_of(device: Device, address: int) -> bool: ...

    @staticmethod
    def borrow(device: Device, address: int, item_bytes: int, shape: Sequence[int], strides: Sequence[int], read_only: bool, dtype: numpy.dtype[Any], owner: interop.Hold) -> Array: ...

class tracing:
    """What pyneedle.memory and profile build on."""

    class Origin:
        @property
        def stack(self) -> int: ...

        @property
        def module(self) -> int: ...

        @property
        def op(self) -> int: ...

    @staticmethod
    def in_module(arg0: int, arg1: object, arg2: tuple, arg3: dict, /) -> object: ...

    @staticmethod
    def on_behalf_of(stack: int, module: int, function: object) -> object: ...

    @staticmethod
    def in_op(arg0: int, arg1: object, arg2: list, /) -> tuple[object, tracing.Origin]: ...

    @staticmethod
    def in_role(arg0: int, arg1: bool, arg2: object, arg3: tuple, arg4: dict, /) -> object: ...

    @staticmethod
    def enter_gradient(arg0: int, arg1: tracing.Origin | None, /) -> None: ...

    @staticmethod
    def note_saved(saved: dict, extra: Array | None, op: int) -> None: ...

    @staticmethod
    def current_module() -> int: ...

    @staticmethod
    def here() -> tracing.Origin: ...

    @staticmethod
    def stack_with(caller: int, frame: tuple[str, int, str]) -> int: ...

    @staticmethod
    def frames_of(stack: int) -> list[tuple[str, int, str]]: ...

    class Totals:
        @property
        def events(self) -> int: ...

        @property
        def dropped_events(self) -> int: ...

        @property
        def complete_from(self) -> int: ...

        @property
        def peak_event(self) -> int: ...

        @property
        def elapsed_ns(self) -> int: ...

        @property
        def peak_live_bytes(self) -> int: ...

        @property
        def peak_reserved_bytes(self) -> int: ...

    class Trace:
        def __init__(self, max_events: int) -> None: ...

        @property
        def events(self) -> int: ...

        def snapshot(self) -> tuple[tracing.Totals, tuple[list[str], bytes, list[tuple[tuple[int, ...], str, str, bool, UsmKind]]]]: ...

    @staticmethod
    def attach(pool: Pool, trace: tracing.Trace) -> None: ...

    @staticmethod
    def detach(pool: Pool, trace: tracing.Trace) -> None: ...

    @staticmethod
    def block_id(array: Array) -> int:
        """The id that the array's block has in its pool's traces, or 0."""

    @staticmethod
    def annotate(array: Array, module: int, role: int, saved_by: int) -> None: ...

    class Profile:
        def __init__(self, max_spans: int) -> None: ...

        def start(self) -> None: ...

        def stop(self) -> None: ...

        def spans(self) -> list[list[int]]: ...

        def cases(self) -> list[tuple[str, str, list[list[int] | None], int, int, int, int, int]]:
            """
            Kernel, device, shapes, bytes, flops, calls, total and best nanoseconds.
            """

def instances(bases: Sequence[type]) -> list[object]:
    """The objects of these types that the collector tracks, but for tuples."""

class capture:
    """What pyneedle.capture builds on."""

    class Recording:
        def __init__(self, keeps_origins: bool) -> None: ...

        def record(self, work: Callable[[], None]) -> None: ...

        def discard(self) -> None: ...

        def survivors(self) -> list[tracing.Origin]:
            """Where each buffer was made that is still alive, oldest first."""

    @staticmethod
    def is_recording() -> bool: ...

    @staticmethod
    def has_listener() -> bool: ...

    @staticmethod
    def refuse_if_forked() -> None: ...

    @staticmethod
    def stand_in_for(array: Array) -> Array: ...

    @staticmethod
    def unrecorded(work: Callable[[], None]) -> None: ...

    @staticmethod
    def host_step(reads: Sequence[Array], updates: Sequence[Array], step: Callable[..., object]) -> None:
        """Calls `step(*reads, *updates)`, now or in the replay."""

    class Recipe:
        def run(self, inputs: Sequence[Array]) -> list[Array]: ...

    class Transcript:
        @overload
        def __init__(self, recording: capture.Recording) -> None: ...

        @overload
        def __init__(self, keeps_origins: bool) -> None: ...

        def follow(self, work: Callable[[], None]) -> None: ...

        def extract(self, wanted: Sequence[Array]) -> tuple[capture.Recipe, list[Array], list[int]]:
            """
            A recipe, its inputs, and the positions of the wanted arrays that it makes.
            """

    class Call:
        def __init__(self, recording: capture.Recording) -> None: ...

        @property
        def is_finished(self) -> bool: ...

        def inputs(self) -> dict[int, int]:
            """By `buffer_id`, the bytes of each buffer that it finds."""

        def results(self) -> dict[int, int]:
            """By `buffer_id`, the bytes of each buffer that it leaves."""

        def temporary_gradient_bytes(self) -> int: ...

    class PlanFacts:
        @property
        def recorded_launches(self) -> int: ...

        @property
        def kernels(self) -> list[str]: ...

        @property
        def rewrites(self) -> list[tuple[str, int]]: ...

        @property
        def recomputed(self) -> list[str]: ...

        @property
        def splits(self) -> list[int]: ...

        @property
        def extra_work(self) -> float: ...

        @property
        def step_bytes(self) -> int: ...

        @property
        def arena_bytes(self) -> int: ...

        @property
        def lower_bound_bytes(self) -> int: ...

    class Plan:
        @property
        def facts(self) -> capture.PlanFacts: ...

        def is_on(self, arg: Device, /) -> bool: ...

        def course(self, call: capture.Call) -> tuple[tuple[list[str], bytes, list[tuple[tuple[int, ...], str, str, bool, UsmKind]]], list[tuple[int, int, bool, bool, bool, bool, bool]], list[tuple[float, int, bool, bool]]]:
            """
            The blocks of a replay, a note on each, and each launch's work. See contents.hpp.
            """

    class Planner:
        def __init__(self, rewrites: Sequence[str], use_arena: bool, budget: int | None, spare_work: float, max_plans: int, may_share_results: bool = False) -> None: ...

        def prepare(self, call: capture.Call) -> capture.Plan: ...

        def run(self, call: capture.Call) -> None: ...

        @property
        def plans_made(self) -> int: ...

        @property
        def budget(self) -> int | None: ...

        def plans(self) -> list[capture.Plan]:
            """The last used comes first."""

        def arena_id(self, device: Device) -> int: ...

    class StaticCall:
        def __init__(self, recording: capture.Recording, stand_ins: Sequence[Array], outputs: Sequence[Array]) -> None: ...

        @property
        def call(self) -> capture.Call: ...

        def written_arguments(self) -> list[int]: ...

        def buffer_ids(self) -> list[int]: ...

        def output_id(self, position: int) -> int:
            """What the call's `results` have for an output."""

        def fits(self, arguments: Sequence[Array]) -> bool: ...

        def replay(self, arguments: Sequence[Array], planner: capture.Planner) -> list[Array] | None: ...

    @staticmethod
    def rewrite_names() -> list[str]: ...

    @staticmethod
    def pause(device: Device) -> None: ...

    class Arena:
        def __init__(self) -> None: ...

        @property
        def turn(self) -> int: ...

        @property
        def id(self) -> int: ...

        @property
        def results_id(self) -> int:
            """Of the block that this turn's results share with temporaries, or 0."""

    class PausedReplay:
        def __init__(self, call: capture.StaticCall, planner: capture.Planner, arena: capture.Arena | None) -> None: ...

        def start(self, arguments: Sequence[Array], count: int) -> list[Array] | None: ...

        @property
        def can_resume(self) -> bool: ...

        def needed_arguments(self) -> list[int]: ...

        def needed_outputs(self) -> list[int]: ...

        def resume(self, arguments: Sequence[Array]) -> list[Array]: ...
