#include "kernels/softmax/softmax.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/exponential.hpp"
#include "kernels/elementwise/chained_rows.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/softmax/axis.hpp"
#include "launch/slicing.hpp"

namespace pyneedle {
namespace {

struct Settings {
  AxisLayout layout;
  bool logarithm;
};

/// Leaves the weights in `kept` between the passes. If that is null, it works them out again.
template <typename T, typename Row, typename In, typename Out>
PYNEEDLE_INLINE void forward_row(const Row& row, In x, Out out, T* kept, bool logarithm) {
  using V = typename Row::V;
  // A NaN may be missed here: it reaches every result through the sum.
  const auto higher = [](auto a, auto b) { return a > b ? a : b; };
  const auto top = row.fold(-simd::kInfinity<T>, higher, [&](auto lanes) { return lanes.load(x); });
  const auto shifted = [&](auto lanes) -> V { return lanes.load(x) - row.at(lanes, top); };
  const auto total = row.sum([&](auto lanes) {
    const V weight = simd::bounded_exp(shifted(lanes));
    if (kept != nullptr && !logarithm) lanes.store(kept, weight);
    return weight;
  });
  const auto last = row.map([&](auto sum) { return logarithm ? log_of(sum) : T(1) / sum; }, total);
  row.write(out, [&](auto lanes) {
    if (logarithm) return shifted(lanes) - row.at(lanes, last);
    return (kept != nullptr ? lanes.load(kept) : simd::bounded_exp(shifted(lanes))) *
           row.at(lanes, last);
  });
}

/// A GPU keeps no weights, since exp is cheaper than a store. A CPU keeps them in `out`, unless
/// that would round them: then only a row that fits on the stack keeps them.
template <typename T, typename Row, typename In, typename Out>
PYNEEDLE_INLINE void forward_row(const Row& row, In x, Out out, const Settings& settings) {
  constexpr int64_t kMostKept = 4096;
  if constexpr (Row::kHasOneOwner && std::is_same_v<Out, T*>) {
    __builtin_assume(out != nullptr);
    forward_row<T>(row, x, out, out, settings.logarithm);
  } else if constexpr (std::derived_from<Row, TaskRow<T>>) {
    alignas(64) T kept[kMostKept];
    forward_row<T>(row, x, out, settings.layout.columns <= kMostKept ? kept : nullptr,
                   settings.logarithm);
  } else {
    forward_row<T>(row, x, out, nullptr, settings.logarithm);
  }
}

template <typename Row, typename In, typename Out>
PYNEEDLE_INLINE void backward_row(const Row& row, In grad, In output, Out out, bool logarithm) {
  using V = typename Row::V;
  const auto total = row.sum([&](auto lanes) {
    const V g = lanes.load(grad);
    return logarithm ? g : g * lanes.load(output);
  });
  row.write(out, [&](auto lanes) {
    const V g = lanes.load(grad);
    const V y = lanes.load(output);
    const V sum = row.at(lanes, total);
    return logarithm ? g - (simd::bounded_exp(y) * sum) : y * (g - sum);
  });
}

/// Operands: the result, the input or the forward output, and in backward the gradient.
template <typename Storage>
auto body_of(const Submission& submission) {
  const Settings settings = submission.params<Settings>();
  const typename Storage::Out out = Storage::at(submission, 0);
  const typename Storage::In values = Storage::at(submission, 1);
  const typename Storage::In grad = Storage::at(submission, 2);
  return [=](const auto& row) {
    const int64_t at = row.start();
    if (grad == nullptr) {
      forward_row<typename Storage::Real>(row, values + at, out + at, settings);
    } else {
      backward_row(row, grad + at, values + at, out + at, settings.logarithm);
    }
  };
}

void submit_softmax(const Submission& submission) {
  const AxisLayout& layout = submission.params<Settings>().layout;
  if (has_chain(submission)) {
    return submit_chained_rows(submission, layout.as_rows(), body_of<MixedStorage>(submission));
  }
  dispatch_activations(submission, {0, 1, 2}, [&]<typename Storage>() {
    submit_along<Storage>(submission, layout, body_of<Storage>(submission));
  });
}

/// For rows that run along the innermost axis in memory.
Cuts softmax_cuts(const Launch& record) {
  const Dims order = record.array(0).order();
  const Array in_order = record.array(0).permute(order);
  const auto outer = first_long_axis(in_order, in_order.rank());
  if (!outer || in_order.extent(*outer) == in_order.size()) return {};
  const auto axis = static_cast<int>(order[*outer]);
  const int64_t rows = larger(in_order.size() / in_order.extent(-1), 1);
  return {Cut(record, {{0, axis}, {1, axis}, {2, axis}}, rows)};
}

constexpr Slicing kSlicing{softmax_cuts, [](Launch& slice, int64_t /*before*/) {
                             Settings settings = slice.params.as<Settings>();
                             settings.layout.rows = slice.array(0).size() / settings.layout.columns;
                             slice.params = Params(settings);
                           }};

/// The planner does not see the axis, so rows that suit a chain or a cut have Kernels of their own.
template <bool Chains>
constexpr Kernel kernel_named(std::string_view name, const Slicing* slicing) {
  return {.name = name,
          .submit = submit_softmax,
          .fuses =
              [](const Launch& record) {
                return Fusion{.chain = Chains && can_chain(record),
                              .narrows_result = true,
                              .widens_operands = (1U << 1) | (1U << 2)};
              },
          .slicing = slicing};
}

struct Kernels {
  Kernel chaining;
  Kernel wide;
  Kernel strided;

  constexpr explicit Kernels(std::string_view name)
      : chaining(kernel_named<true>(name, &kSlicing)),
        wide(kernel_named<false>(name, &kSlicing)),
        strided(kernel_named<false>(name, nullptr)) {}

  [[nodiscard]] const Kernel* for_layout(const AxisLayout& layout) const {
    if (layout.step != 1) return &strided;
    return layout.columns <= kMaxChainedColumns ? &chaining : &wide;
  }
};

constexpr Kernels kSoftmax("softmax");
constexpr Kernels kSoftmaxBackward("softmax_backward");

Array launch_softmax(const Kernels& kernels, const Array& values, const Array& grad, int64_t axis,
                     bool logarithm, std::optional<DType> wanted) {
  const DType computed = float_dtype("softmax", {&values, &grad});
  const auto stored = [&](const Array& array) { return taken_as(array.dtype(), computed); };
  const DType dtype = result_dtype("softmax", stored(values), wanted);
  const int along = normalize_axis(axis, values.rank());
  Dims order = values.order();
  const AxisLayout layout = AxisLayout::choose(values, along, order);
  Array result = Array::empty_in_order(values.device(), values.shape(), dtype, order);
  launch({.kernel = kernels.for_layout(layout),
          .params = Params(Settings{layout, logarithm}),
          .operands = {writes(result), reads(dense(values, stored(values), order)),
                       reads(dense(grad, stored(grad), order))}});
  return result;
}

}  // namespace

Array softmax(const Array& x, int64_t axis, bool logarithm, std::optional<DType> dtype) {
  return launch_softmax(kSoftmax, x, {}, axis, logarithm, dtype);
}

Array softmax_backward(const Array& grad, const Array& output, int64_t axis, bool logarithm,
                       std::optional<DType> dtype) {
  require_shape("the gradient of softmax", grad, output.shape());
  return launch_softmax(kSoftmaxBackward, output, grad, axis, logarithm, dtype);
}

}  // namespace pyneedle
