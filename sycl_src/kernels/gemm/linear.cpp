#include "kernels/gemm/linear.hpp"

#include "kernels/common/columns.hpp"
#include "kernels/common/mixed.hpp"
#include "kernels/elementwise/record.hpp"
#include "kernels/gemm/matmul.hpp"
#include "launch/slicing.hpp"

namespace pyneedle {
namespace {

/// Takes a gradient back through ReLU and sums it for the bias, in one pass.
template <typename Storage>
struct BiasGradient : AddsColumnSums {
  typename Storage::In grad;
  typename Storage::In output;
  typename Storage::In so_far;
  typename Storage::Out gated;
  typename Storage::Out bias_grad;

  template <typename Block>
  [[nodiscard]] PYNEEDLE_INLINE auto summarize(const Block& block) const {
    ColumnSums<typename Block::V> sums;
    if (output == nullptr) {
      block.for_each([&](int64_t row)
                         PYNEEDLE_INLINE_LAMBDA { sums.first += block.load(grad, row); });
    } else {
      block.write(gated, [&](int64_t row) PYNEEDLE_INLINE_LAMBDA {
        const auto value = simd::relu_gate(block.load(grad, row), block.load(output, row));
        sums.first += value;
        return value;
      });
    }
    return sums;
  }

  template <typename Lanes, typename V>
  PYNEEDLE_INLINE void finish(const Lanes& lanes, ColumnSums<V> sums) const {
    if (so_far != nullptr) sums.first += lanes.load(so_far);
    if (bias_grad != nullptr) lanes.store(bias_grad, sums.first);
  }
};

void submit_bias_gradient(const Submission& submission) {
  const auto& split = submission.params<ColumnSplit>();
  dispatch_storage(submission, submission.array(0).dtype(), [&]<typename Storage>() {
    const auto operand = [&](int index) { return Storage::at(submission, index); };
    const BiasGradient<Storage> body{{},         operand(0), operand(1),
                                     operand(2), operand(3), operand(4)};
    submit_columns<typename Storage::Real>(submission, split, body, kSummarize | kFinish);
  });
}

ColumnSplit split_of(const Launch& record) {
  return {record.array(0).extent(0), record.array(0).extent(1)};
}

constexpr Slicing kBiasSlicing{
    .cuts =
        [](const Launch& record) {
          return Cuts{Cut(record, {{0, 0}, {1, 0}, {3, 0}, {4, Cut::kSummed}})};
        },
    .adapt =
        [](Launch& slice, int64_t /*before*/) {
          slice.params = Params(split_of(slice));
          if (holds_earlier_slices(slice, 4)) slice.operands[2] = reads(slice.array(4));
        },
    .scratch =
        [](const Launch& slice) {
          return split_of(slice).scratch(slice.device(), slice.array(0).dtype());
        },
    .elementwise = &kElementwise};

const Kernel kBiasGradient{
    .name = "bias_gradient", .submit = submit_bias_gradient, .slicing = &kBiasSlicing};

/// Every axis but the last as one.
Array as_rows(const Array& array) {
  if (!array || array.rank() == 2) return array;
  if (array.rank() == 0) fail("Linear needs at least one axis, but got a scalar");
  return reshape(array, {array.shape().first(array.rank() - 1).product(), array.extent(-1)});
}

Array from_rows(const Array& rows, Dims like) {
  like.back() = rows.extent(-1);
  return reshape(rows, like);
}

}  // namespace

Array linear(const Array& x, const Array& weight, const Array& bias, bool relu,
             const Precision& precision) {
  if (x.rank() == 0 || weight.rank() != 2 || x.extent(-1) != weight.extent(0)) {
    fail("Linear with a weight of shape ", weight.shape(), " cannot take an input of shape ",
         x.shape(), ": its last axis must match the weight's first");
  }
  return from_rows(matmul(as_rows(x), weight, {.bias = bias, .relu = relu}, precision), x.shape());
}

LayerGradients linear_backward(const Array& grad, const Array& x, const Array& weight,
                               const Array& output, const GradientSlot& for_input,
                               const GradientSlot& for_weight, const GradientSlot& for_bias,
                               const Precision& precision) {
  const DType computed = float_dtype("Linear", {&grad, &output, &for_bias.so_far});
  DType promoted = computed == DType::float64 ? computed : grad.dtype();
  for (const Array* factor : {&x, &weight}) {
    if (*factor) promoted = wider(promoted, factor->dtype());
  }
  const ProductDtypes dtypes("Linear", precision, promoted);
  // The kernel reads float32 and the 16-bit floats in any mix, or else float64 alone.
  const auto readable = [&](const Array& array) {
    const DType sums = computed_in(dtypes.result);
    return contiguous(array, array && computed_in(array.dtype()) == sums ? array.dtype() : sums);
  };
  require_shape("Linear's output", output, grad.shape());
  if ((for_input.wanted && !weight) || (for_weight.wanted && !x)) {
    fail("Linear's gradients need the weight for the input's, and the input for the weight's");
  }
  LayerGradients result;
  Array rows = readable(as_rows(grad));
  if (output || for_bias.wanted) {
    const ColumnSplit split(rows.extent(0), rows.extent(1));
    const Array gated = output ? rows.empty_like(rows.dtype()) : Array();
    Array so_far;
    if (for_bias.wanted) result.bias = Array::empty(grad.device(), {split.columns}, dtypes.result);
    if (for_bias.so_far) so_far = readable(reshape(for_bias.so_far, {split.columns}));
    launch({.kernel = &kBiasGradient,
            .params = Params(split),
            .operands = {reads(rows), reads(readable(output)), reads(so_far), writes(gated),
                         writes(result.bias)},
            .scratch = split.scratch(grad.device(), dtypes.result)});
    if (gated) rows = gated;
  }
  const Precision of_weight{dtypes.factors, dtypes.result};
  const bool is_transposed =
      for_weight.is_transposed || (weight && weight.stride(0) < weight.stride(1));
  if (for_weight.wanted && is_transposed) {
    // In the layout of a transposed weight, such as a tied embedding, which saves a copy.
    const Array so_far = for_weight.so_far ? for_weight.so_far.swap_axes(0, 1) : Array();
    result.weight =
        matmul(rows.swap_axes(0, 1), as_rows(x), {.addend = so_far}, of_weight).swap_axes(0, 1);
  } else if (for_weight.wanted) {
    result.weight =
        matmul(as_rows(x).swap_axes(0, 1), rows, {.addend = for_weight.so_far}, of_weight);
  }
  if (for_input.wanted) {
    result.input = from_rows(matmul(rows, weight.swap_axes(0, 1),
                                    {.addend = as_rows(for_input.so_far)}, {dtypes.factors}),
                             grad.shape());
  }
  return result;
}

}  // namespace pyneedle
