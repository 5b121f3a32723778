#include "kernels/common/dispatch.hpp"
#include "kernels/conv/record.hpp"
#include "kernels/conv/winograd/plan.hpp"
#include "kernels/gemm/gpu_tiling.hpp"

namespace pyneedle {
namespace {

using winograd::Direction;

bool is_ragged(const ConvGeometry& g) {
  return g.channels % gemm::gpu::kRun != 0 || g.filters % gemm::gpu::kRun != 0 ||
         smaller(g.channels, g.filters) < kMinTapLength;
}

/// The GPU schedule counts along one axis in 32 bits. The whole array may be of any size.
void require_short_axes(const ConvGeometry& g) {
  const Dims input{g.images, g.height.input, g.width.input, g.groups * g.channels};
  if (larger(std::ranges::max(input), g.groups * g.filters) > (int64_t{1} << 30)) {
    fail("conv on a GPU takes at most 2**30 images, rows, columns, channels or filters, but got ",
         g.groups * g.filters, " filters for an input of shape ", input);
  }
}

Array launch_conv(const Kernel& kernel, Direction direction, const Dims& result_shape,
                  const Array& first, const Array& second, const ConvParams& params,
                  const Fused& fused) {
  const DType dtype = float_dtype("conv", {&first, &second, &fused.bias, &fused.addend});
  if (first.device().info().schedule == Schedule::gpu) require_short_axes(params.geometry);
  Array result = Array::empty(first.device(), result_shape, dtype);
  Launch record{.kernel = &kernel,
                .params = Params(params),
                .operands = {writes(result), reads(contiguous(first, dtype)),
                             reads(contiguous(second, dtype))},
                .scratch = gemm::scratch_for(first.device().info(), dtype, params.product)};
  fused.attach_to(record);
  winograd::adopt(record, direction);
  launch(std::move(record));
  return result;
}

struct Window {
  Array weight;
  ConvOptions options;
};

/// The same conv without the outer taps that only ever meet padding, as eight of nine do on a 1 x 1
/// image. Nothing if there are none, or if the rest of the weight would have to be copied.
std::optional<Window> without_idle_taps(const ConvGeometry& g, const Array& weight,
                                        const ConvOptions& options) {
  Window window{weight, options};
  for (const int i : {0, 1}) {
    const ConvAxis& axis = i == 0 ? g.height : g.width;
    // How far the last window starts before the image, and the first one ends past it.
    const int64_t before = axis.padding - ((axis.output - 1) * axis.stride);
    const int64_t past = ((axis.taps - 1) * axis.dilation) + 1 - axis.padding - axis.input;
    const int64_t idle =
        smaller(larger(smaller(before, past), 0) / axis.dilation, (axis.taps - 1) / 2);
    if (idle == 0) continue;
    window.weight = window.weight.slice(i, idle, axis.taps - (2 * idle), 1);
    window.options.padding[i] -= idle * axis.dilation;
  }
  if (window.weight.size() == weight.size() || !window.weight.is_contiguous()) return std::nullopt;
  return window;
}

}  // namespace

Array conv(const Array& x, const Array& weight, const ConvOptions& options, const Fused& fused) {
  const ConvGeometry g(x.shape(), weight.shape(), options);
  if (const auto window = without_idle_taps(g, weight, options)) {
    return conv(x, window->weight, window->options, fused);
  }
  const gemm::Shape product{.batches = g.groups,
                            .rows = g.images * g.height.output * g.width.output,
                            .columns = g.filters,
                            .depth = g.height.taps * g.width.taps * g.channels,
                            .a_transposed = false,
                            .may_split = fused.allows_split(),
                            .ragged = is_ragged(g)};
  return launch_conv(kConv, Direction::forward, g.output_shape(), x, weight, {g, product}, fused);
}

Array conv_input_gradient(const Array& grad, const Array& weight, const Dims& input_shape,
                          const ConvOptions& options, const Fused& fused) {
  const ConvGeometry g(input_shape, weight.shape(), options);
  require_shape("the gradient of conv's output", grad, g.output_shape());
  if (const auto window = without_idle_taps(g, weight, options)) {
    return conv_input_gradient(grad, window->weight, input_shape, window->options, fused);
  }
  // One product for each group and each remainder of the position by the stride.
  const auto phases = [](const ConvAxis& axis) { return smaller(axis.stride, axis.input); };
  const auto positions = [](const ConvAxis& axis) { return ceil_div(axis.input, axis.stride); };
  const auto taps = [](const ConvAxis& axis) { return ceil_div(axis.taps, axis.tap_period()); };
  const gemm::Shape product{.batches = g.groups * phases(g.height) * phases(g.width),
                            .rows = g.images * positions(g.height) * positions(g.width),
                            .columns = g.channels,
                            .depth = taps(g.height) * taps(g.width) * g.filters,
                            .a_transposed = false,
                            .may_split = false,
                            .ragged = is_ragged(g)};
  return launch_conv(kConvInputGradient, Direction::input_gradient, input_shape, grad, weight,
                     {g, product}, fused);
}

Array conv_weight_gradient(const Array& x, const Array& grad, const Dims& weight_shape,
                           const ConvOptions& options, const Fused& fused) {
  const ConvGeometry g(x.shape(), weight_shape, options);
  require_shape("the gradient of conv's output", grad, g.output_shape());
  const gemm::Shape product{.batches = g.groups,
                            .rows = g.height.taps * g.width.taps * g.channels,
                            .columns = g.filters,
                            .depth = g.images * g.height.output * g.width.output,
                            .a_transposed = true,
                            .may_split = fused.allows_split(),
                            .ragged = is_ragged(g)};
  return launch_conv(kConvWeightGradient, Direction::weight_gradient, weight_shape, x, grad,
                     {g, product}, fused);
}

}  // namespace pyneedle
