#include "kernels/reduce/reduce.hpp"

#include "array/promotion.hpp"
#include "kernels/common/dispatch.hpp"
#include "kernels/common/strided.hpp"
#include "kernels/reduce/formulas.hpp"
#include "kernels/reduce/gpu.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

// A task folds at most kPartSteps strips, in groups of kGroupSteps. Longer reductions leave one
// result for each part, and those are reduced in turn.
constexpr int64_t kStrip = 256;
constexpr int64_t kGroupSteps = 16;
constexpr int64_t kPartSteps = kGroupSteps * kGroupSteps;
constexpr int64_t kTaskElements = 16384;

/// An array's axes, parted into those that are kept and those that are reduced.
struct Plan {
  Indexer kept;
  Indexer reduced;
  int64_t outputs = 0;
  int64_t length = 0;
  /// Whether a strip runs across outputs. Otherwise it runs along the reduced axes.
  bool across = false;
  int64_t part_length = 0;
  int64_t parts = 0;

  Plan(const Array& array, const Dims& axes) {
    Dims kept_axes;
    Dims reduced_axes;
    for (int axis = 0; axis < array.rank(); ++axis) {
      if (std::ranges::count(axes, axis) == 0) kept_axes.push_back(axis);
    }
    for (const int64_t axis : array.order()) {
      if (std::ranges::count(axes, axis) > 0) reduced_axes.push_back(axis);
    }
    kept = Indexer(array.shape().at(kept_axes), array.strides().at(kept_axes));
    reduced = Indexer(array.shape().at(reduced_axes), array.strides().at(reduced_axes));
    outputs = array.shape().at(kept_axes).product();
    length = array.shape().at(reduced_axes).product();
    across = outputs >= 4 &&
             (length < 8 || std::abs(kept.inner_stride()) < std::abs(reduced.inner_stride()));
    part_length = across ? kPartSteps : kPartSteps * kStrip;
    parts = larger(ceil_div(length, part_length), 1);
  }
};

struct ReduceParams {
  Reduction op;
  Plan plan;
  int64_t divisor;
};

template <typename T>
struct Reducer {
  using V = simd::Vec<T>;
  static constexpr int kLanes = simd::kLanes<T>;

  ReduceParams params;
  StridedRef input;  // indexed along the strip
  StridedRef out;    // parts by outputs
  T identity;
  int64_t task_outputs;

  template <typename Value>
  [[nodiscard]] PYNEEDLE_INLINE Value combine(Value a, Value b) const {
    return combine_by(params.op, a, b);
  }

  PYNEEDLE_INLINE void clear(T* strip, int64_t from, int64_t width) const {
#pragma nounroll
    for (int64_t i = from; i < width; i += kLanes) simd::store(strip + i, V(identity));
  }

  PYNEEDLE_INLINE void absorb(T* into, const T* strip, int64_t width) const {
#pragma nounroll
    for (int64_t i = 0; i < width; i += kLanes) {
      simd::store(into + i, combine(simd::load(into + i), simd::load(strip + i)));
    }
  }

  /// Folds elements [begin, end) of the reduced axes into `total`: for `width` outputs from
  /// `output` if strips run across, else for that one output, in `width` interleaved sums.
  PYNEEDLE_INLINE void accumulate(int64_t output, int64_t begin, int64_t end, int64_t width,
                                  T* total) const {
    const Plan& plan = params.plan;
    const int64_t step = plan.across ? 1 : kStrip;
    alignas(64) T group[kStrip];
    alignas(64) T strip[kStrip];
    clear(total, 0, width);
    for (int64_t start = begin; start < end; start += kGroupSteps * step) {
      clear(group, 0, width);
#pragma nounroll
      for (int64_t at = start; at < smaller(start + (kGroupSteps * step), end); at += step) {
        const int64_t count = plan.across ? width : smaller(kStrip, end - at);
        const int64_t base = plan.across ? plan.reduced.offset(at) : plan.kept.offset(output);
        const int64_t first = plan.across ? output : at;
        const T* values = strip;
        if (count % kLanes == 0 && input.is_plain<T>()) {
          values = reinterpret_cast<const T*>(input.data) + base + first;
        } else {
          clear(strip, count / kLanes * kLanes, count);
          input.gather(base, first, count, strip);
        }
        absorb(group, values, count);
      }
      absorb(total, group, width);
    }
  }

  PYNEEDLE_INLINE T fold(T* strip, int64_t width) const {
    for (int64_t vectors = ceil_div(width, kLanes); vectors > 1; vectors = ceil_div(vectors, 2)) {
      absorb(strip, strip + (ceil_div(vectors, 2) * kLanes), vectors / 2 * kLanes);
    }
    return simd::fold<T, kLanes>(simd::load(strip), [&](auto a, auto b) { return combine(a, b); });
  }

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    const Plan& plan = params.plan;
    const int64_t blocks = ceil_div(plan.outputs, task_outputs);
    const int64_t part = task / blocks;
    const int64_t output = task % blocks * task_outputs;
    const int64_t count = smaller(task_outputs, plan.outputs - output);
    const int64_t begin = part * plan.part_length;
    const int64_t end = smaller(begin + plan.part_length, plan.length);
    const int64_t width = plan.across ? count : larger(smaller(kStrip, end - begin), 1);

    alignas(64) T results[kStrip];
    alignas(64) T sums[kStrip];
#pragma nounroll
    for (int64_t i = 0; i < (plan.across ? 1 : count); ++i) {
      accumulate(output + i, begin, end, width, plan.across ? results : sums);
      if (!plan.across) results[i] = fold(sums, width);
    }
    if (params.divisor != 1) {
      if constexpr (std::is_floating_point_v<T>) {
        for (int64_t i = 0; i < count; ++i) results[i] /= T(params.divisor);
      }
    }
    out.scatter((part * plan.outputs) + output, count, results);
  }
};

int64_t outputs_per_task(const Plan& plan) {
  return std::clamp<int64_t>(kTaskElements / larger(plan.length, 1), 1, kStrip);
}

void submit_reduce(const Submission& submission) {
  const auto& params = submission.params<ReduceParams>();
  const Plan& plan = params.plan;
  const Array& out = submission.array(0);
  const Array& input = submission.array(1);
  dispatch_number(out.dtype(), [&]<typename T>() {
    const Reducer<T> kernel{params,
                            {input.data(), input.dtype(), plan.across ? plan.kept : plan.reduced},
                            {out.data(), out.dtype(), Indexer({out.size()}, {1})},
                            identity_of<T>(params.op),
                            plan.across ? kStrip : outputs_per_task(plan)};
    submission.for_each_task(plan.parts * ceil_div(plan.outputs, kernel.task_outputs), kernel);
  });
}

const Kernel kReduce{"reduce", submit_reduce};

/// The result is flat.
Array reduce_in_passes(Reduction op, const Array& array, const Dims& axes, DType dtype,
                       int64_t divisor) {
  const Plan plan(array, axes);
  Array out = Array::empty(array.device(), {plan.parts, plan.outputs}, dtype);
  launch({.kernel = &kReduce,
          .params = Params(ReduceParams{op, plan, plan.parts == 1 ? divisor : 1}),
          .operands = {writes(out), reads(array)}});
  return plan.parts == 1 ? out : reduce_in_passes(op, out, {0}, dtype, divisor);
}

bool has_teams(const Array& array) { return array.device().info().schedule == Schedule::gpu; }

Dims reduced_shape(const Dims& shape, const Dims& axes, bool keep_axes) {
  Dims result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    if (!is_reduced || keep_axes) result.push_back(is_reduced ? 1 : shape[axis]);
  }
  return result;
}

void require_values(const Array& array, const Dims& axes) {
  if (array.shape().at(axes).product() == 0) {
    fail("axes ", axes, " of shape ", array.shape(), " are empty, so they have no max or min");
  }
}

struct ArgExtremeParams {
  Plan plan;
  bool largest;
};

void submit_arg_extreme(const Submission& submission) {
  const auto params = submission.params<ArgExtremeParams>();
  const Array& array = submission.array(1);
  const StridedRef input{array.data(), array.dtype(), params.plan.reduced};
  auto* out = submission.data<int64_t>(0);
  const int64_t share = outputs_per_task(params.plan);
  dispatch_number(array.dtype(), [&]<typename T>() {
    submission.for_each_task(ceil_div(params.plan.outputs, share), [=](int64_t task) {
      const Plan& plan = params.plan;
      T strip[kStrip];
      for (int64_t i = task * share; i < smaller((task + 1) * share, plan.outputs); ++i) {
        T best = 0;
        for (int64_t at = 0; at < plan.length && best == best; ++at) {
          if (at % kStrip == 0) {
            input.gather(plan.kept.offset(i), at, smaller(kStrip, plan.length - at), strip);
          }
          const T value = strip[at % kStrip];
          if (at > 0 && !displaces(value, best, params.largest)) continue;
          best = value;
          out[i] = at;
        }
      }
    });
  });
}

const Kernel kArgExtreme{"arg_extreme", submit_arg_extreme};

}  // namespace

Array reduce(Reduction op, const Array& array, const Dims& axes, bool keep_axes) {
  const Dims reduced = normalize_axes(axes, array.rank());
  DType dtype = array.dtype();
  if (op == Reduction::max || op == Reduction::min) {
    require_values(array, reduced);
  } else if (!is_floating(dtype)) {
    dtype = op == Reduction::mean ? float_for_integers(array.device()) : DType::int64;
  }
  const int64_t divisor = op == Reduction::mean ? array.shape().at(reduced).product() : 1;
  const Dims shape = reduced_shape(array.shape(), reduced, keep_axes);
  const auto in_passes = has_teams(array) ? reduce_on_teams : reduce_in_passes;
  return in_passes(op, array, reduced, dtype, divisor).as_strided(shape, dense_strides(shape), 0);
}

Array sum_to(const Array& array, const Dims& shape) {
  if (broadcast_shapes(shape, array.shape()) != array.shape()) {
    fail("cannot sum shape ", array.shape(), " to ", shape);
  }
  const int added = array.rank() - shape.size();
  Dims axes;
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (axis < added || shape[axis - added] != array.extent(axis)) axes.push_back(axis);
  }
  if (axes.empty()) return array;
  return reduce(Reduction::sum, array, axes, false).as_strided(shape, dense_strides(shape), 0);
}

Array arg_extreme(const Array& array, int64_t axis, bool largest) {
  const Dims axes{normalize_axis(axis, array.rank())};
  require_values(array, axes);
  const Dims shape = reduced_shape(array.shape(), axes, false);
  if (has_teams(array)) {
    return arg_extreme_on_teams(array, axes, largest).as_strided(shape, dense_strides(shape), 0);
  }
  Array out = Array::empty(array.device(), shape, DType::int64);
  launch({.kernel = &kArgExtreme,
          .params = Params(ArgExtremeParams{Plan(array, axes), largest}),
          .operands = {writes(out), reads(array)}});
  return out;
}

}  // namespace pyneedle
