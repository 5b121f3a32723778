#include "kernels/conv/channelwise/record.hpp"
#include "kernels/conv/cpu_chained.hpp"
#include "kernels/conv/record.hpp"
#include "kernels/conv/winograd/plan.hpp"
#include "kernels/gemm/factors.hpp"
#include "kernels/gemm/tensor_tiling.hpp"

namespace pyneedle {
namespace {

template <ConvDirection Which>
void submit_product(const Submission& submission) {
  if (submission.record().epilogue.chain) return submit_chained_conv(submission);
  (submission.on_gpu_schedule() ? submit_conv_on_gpu : submit_conv_on_cpu)(submission, Which);
}

Fusion forward_fusion(const Launch& record) {
  Fusion fusion = product_fusion(record);
  // With scratch, either of these would change how the depth is split, and so the sums' order.
  fusion.chain = record.device().info().schedule == Schedule::cpu && record.scratch.most() == 0 &&
                 record.array(1).dtype() != DType::float64;
  fusion.narrows_result = fusion.chain;
  return fusion;
}

bool is_ragged(const ConvGeometry& g, DType factors) {
  const int run = is_narrow(factors) ? gemm::tensor::run_for(factors) : gemm::gpu::kRun;
  return g.channels % run != 0 || g.filters % run != 0 ||
         smaller(g.channels, g.filters) < kMinTapLength;
}

Scratch scratch_for(Device& device, DType stored, const gemm::Shape& shape) {
  const bool takes_tensor_cores = is_narrow(shape.factors) || gemm::tensor::takes_tf32(shape);
  if (device.info().schedule == Schedule::gpu && takes_tensor_cores) {
    return gemm::tensor::scratch_for(device, shape.factors, shape);
  }
  return gemm::scratch_for(device.info(), stored, shape);
}

/// The GPU schedule counts along one axis in 32 bits. The whole array may be of any size.
void require_short_axes(const ConvGeometry& g) {
  const Dims input{g.images, g.height.input, g.width.input, g.groups * g.channels};
  if (larger(std::ranges::max(input), g.groups * g.filters) > (int64_t{1} << 30)) {
    fail("conv on a GPU takes at most 2**30 images, rows, columns, channels or filters, but got ",
         g.groups * g.filters, " filters for an input of shape ", input);
  }
}

/// A bias or an addend counts only if it is float64.
DType promoted_dtype(const Array& first, const Array& second, const Fused& fused) {
  const DType computed = float_dtype("conv", {&first, &second, &fused.bias, &fused.addend});
  return computed == DType::float64 ? computed : stored_float_dtype("conv", {&first, &second});
}

Array launch_conv(const Kernel& kernel, ConvDirection direction, const Dims& result_shape,
                  const Array& first, const Array& second, ConvParams params, Fused fused,
                  const Precision& precision) {
  const auto [factors, dtype] =
      ProductDtypes("conv", precision, promoted_dtype(first, second, fused));
  Device& device = first.device();
  if (device.info().schedule == Schedule::gpu) require_short_axes(params.geometry);
  gemm::Shape& product = params.product;
  product.factors = factors;
  product.ragged = is_ragged(params.geometry, factors);
  product.tf32 = factors == DType::float32 && gemm::tensor::uses_tf32(device);

  const bool is_mixed = is_narrow(factors) && direction != ConvDirection::weight_gradient;
  const DType stored = is_mixed ? dtype : computed_in(factors);
  if (!is_mixed) {
    fused.bias = contiguous(fused.bias, stored);
    fused.addend = contiguous(fused.addend, stored);
  }
  const bool rounds_weight = is_mixed && second.dtype() == DType::float32;
  const bool widens_weight = device.info().schedule == Schedule::cpu &&
                             direction != ConvDirection::weight_gradient &&
                             factors == DType::float32 && is_narrow(second.dtype());
  const DType second_dtype = rounds_weight || widens_weight ? second.dtype() : factors;

  const Array result = Array::empty(device, result_shape, stored);
  Launch record{.kernel = &kernel,
                .params = Params(params),
                .operands = {writes(result), reads(contiguous(first, factors)),
                             reads(contiguous(second, second_dtype))},
                .scratch = scratch_for(device, stored, product)};
  fused.attach_to(record);
  if (!winograd::adopt(record, direction)) channelwise::adopt(record, direction);
  launch(std::move(record));
  return as_dtype(result, dtype);
}

/// An addend that is the same at every pixel, as a transposed conv's bias is, needs no copy as a
/// bias.
Fused with_addend_as_bias(const Fused& fused, const Dims& image_shape) {
  if (!fused.addend || fused.bias || image_shape.product() == 0) return fused;
  Array addend = fused.addend.broadcast_to(image_shape);
  for (const int axis : {0, 1, 2}) {
    if (addend.extent(axis) > 1 && addend.stride(axis) != 0) return fused;
    addend = addend.slice(axis, 0, 1, 1);
  }
  return {.bias = addend, .relu = fused.relu};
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

template <int64_t gemm::Shape::* Side>
void adapt_conv(Launch& slice, int64_t /*before*/) {
  ConvParams params = slice.params.as<ConvParams>();
  const int64_t images = slice.array(1).extent(0);
  params.product.*Side = params.product.*Side / params.geometry.images * images;
  params.geometry.images = images;
  slice.params = Params(params);
  add_to_earlier_slices(slice);
}

}  // namespace

const Slicing kConvImageSlicing{
    [](const Launch& record) {
      return Cuts{Cut(record, {{0, 0}, {1, 0}, {record.epilogue.addend, 0}})};
    },
    adapt_conv<&gemm::Shape::rows>};
const Slicing kConvWeightSlicing{
    [](const Launch& record) { return Cuts{Cut(record, {{0, Cut::kSummed}, {1, 0}, {2, 0}})}; },
    adapt_conv<&gemm::Shape::depth>};

const Kernel kConv{.name = "conv",
                   .submit = submit_product<ConvDirection::forward>,
                   .multiply_adds = conv_work<0, 2>,
                   .fuses = forward_fusion,
                   .slicing = &kConvImageSlicing};
const Kernel kConvInputGradient{.name = "conv_input_gradient",
                                .submit = submit_product<ConvDirection::input_gradient>,
                                .multiply_adds = conv_work<1, 2>,
                                .fuses = addend_fusion,
                                .slicing = &kConvImageSlicing};
const Kernel kConvWeightGradient{.name = "conv_weight_gradient",
                                 .submit = submit_product<ConvDirection::weight_gradient>,
                                 .multiply_adds = conv_work<2, 0>,
                                 .fuses = addend_fusion,
                                 .slicing = &kConvWeightSlicing};

ConvGeometry::ConvGeometry(const Dims& input_shape, const Dims& weight_shape,
                           const ConvOptions& options) {
  if (input_shape.size() != 4 || weight_shape.size() != 4) {
    fail("conv needs an input and a weight with 4 axes, but got shapes ", input_shape, " and ",
         weight_shape);
  }
  checked_size(input_shape);
  checked_size(weight_shape);
  const Pair taps{weight_shape[0], weight_shape[1]};
  require_range("conv's kernel size", taps, 1);
  require_range("conv's stride", options.stride, 1);
  require_range("conv's padding", options.padding, 0);
  require_range("conv's dilation", options.dilation, 1);

  images = input_shape[0];
  groups = options.groups;
  channels = weight_shape[2];
  if (groups < 1 || weight_shape[3] % groups != 0) {
    fail("conv cannot part ", weight_shape[3], " filters into ", groups, " groups");
  }
  if (input_shape[3] % groups != 0 || input_shape[3] / groups != channels) {
    fail("conv's input has ", input_shape[3], " channels, but its weight of shape ", weight_shape,
         " takes ", channels, groups == 1 ? "" : concat(" in each of ", groups, " groups"));
  }
  filters = weight_shape[3] / groups;

  const auto axis = [&](int i) {
    const int64_t room =
        input_shape[i + 1] + (2 * options.padding[i]) - (((taps[i] - 1) * options.dilation[i]) + 1);
    if (room < 0) {
      fail("conv's kernel of size ", as_dims(taps), " and dilation ", as_dims(options.dilation),
           " is larger than its image of size ", Dims{input_shape[1], input_shape[2]},
           " with padding ", as_dims(options.padding));
    }
    return ConvAxis{input_shape[i + 1],
                    (room / options.stride[i]) + 1,
                    taps[i],
                    options.stride[i],
                    options.padding[i],
                    options.dilation[i]};
  };
  height = axis(0);
  width = axis(1);
  checked_size(output_shape());
}

Array conv(const Array& x, const Array& weight, const ConvOptions& options, const Fused& fused,
           const Precision& precision) {
  const ConvGeometry g(x.shape(), weight.shape(), options);
  if (const auto window = without_idle_taps(g, weight, options)) {
    return conv(x, window->weight, window->options, fused, precision);
  }
  const gemm::Shape product{.batches = g.groups,
                            .rows = g.images * g.height.output * g.width.output,
                            .columns = g.filters,
                            .depth = g.height.taps * g.width.taps * g.channels,
                            .a_transposed = false,
                            .may_split = fused.allows_split()};
  return launch_conv(kConv, ConvDirection::forward, g.output_shape(), x, weight, {g, product},
                     fused, precision);
}

Array conv_input_gradient(const Array& grad, const Array& weight, const Dims& input_shape,
                          const ConvOptions& options, const Fused& fused,
                          const Precision& precision) {
  const ConvGeometry g(input_shape, weight.shape(), options);
  require_shape("the gradient of conv's output", grad, g.output_shape());
  if (const auto window = without_idle_taps(g, weight, options)) {
    return conv_input_gradient(grad, window->weight, input_shape, window->options, fused,
                               precision);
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
                            .may_split = false};
  return launch_conv(kConvInputGradient, ConvDirection::input_gradient, input_shape, grad, weight,
                     {g, product}, with_addend_as_bias(fused, input_shape), precision);
}

Array conv_weight_gradient(const Array& x, const Array& grad, const Dims& weight_shape,
                           const ConvOptions& options, const Fused& fused,
                           const Precision& precision) {
  const ConvGeometry g(x.shape(), weight_shape, options);
  require_shape("the gradient of conv's output", grad, g.output_shape());
  const gemm::Shape product{.batches = g.groups,
                            .rows = g.height.taps * g.width.taps * g.channels,
                            .columns = g.filters,
                            .depth = g.images * g.height.output * g.width.output,
                            .a_transposed = true,
                            .may_split = fused.allows_split()};
  return launch_conv(kConvWeightGradient, ConvDirection::weight_gradient, weight_shape, x, grad,
                     {g, product}, fused, precision);
}

}  // namespace pyneedle
