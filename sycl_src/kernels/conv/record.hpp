#pragma once

#include <numeric>

#include "kernels/conv/conv.hpp"
#include "kernels/gemm/cpu_tiling.hpp"
#include "launch/slicing.hpp"

namespace pyneedle {

/// Under the GPU schedule, a conv with fewer channels or filters than this is ragged.
inline constexpr int kMinTapLength = 8;

enum class ConvDirection : std::uint8_t { forward, input_gradient, weight_gradient };

/// A convolution along one axis of the image.
struct ConvAxis {
  int64_t input;
  int64_t output;
  int64_t taps;
  int64_t stride;
  int64_t padding;
  int64_t dilation;

  /// How far apart the taps are that reach one input pixel.
  [[nodiscard]] int64_t tap_period() const { return stride / std::gcd(stride, dilation); }
};

/// The checked sizes of a convolution.
struct ConvGeometry {
  int64_t images;
  ConvAxis height;
  ConvAxis width;
  int64_t groups;
  int64_t channels;  ///< in one group
  int64_t filters;   ///< in one group

  ConvGeometry(const Dims& input_shape, const Dims& weight_shape, const ConvOptions& options);

  [[nodiscard]] Dims output_shape() const {
    return {images, height.output, width.output, groups * filters};
  }
};

/// Each direction is a matrix product over patches that are never stored whole.
///
/// With 16-bit factors, images are stored as such, the weight may be float32, and its gradient and
/// that gradient's addend always are. With any others, every operand has the factors' dtype.
struct ConvParams {
  ConvGeometry geometry;
  gemm::Shape product;
};

/// One multiply-add for each element of the conv's output and each weight of its filter.
template <int Output, int Weight>
double conv_work(const Launch& record) {
  return for_each_element(record, Output, record.array(Weight).shape().first(3).product());
}

// Operands: the result, then the two arguments in the order of the functions in conv.hpp.
extern const Kernel kConv;
extern const Kernel kConvInputGradient;
extern const Kernel kConvWeightGradient;

// By image: for the output or the input's gradient, and for the weight's gradient.
extern const Slicing kConvImageSlicing;
extern const Slicing kConvWeightSlicing;

/// For the kernels that take a record over from those: one for each ConvDirection, in order.
template <template <ConvDirection> class Method>
constexpr std::array<Kernel, 3> conv_kernels() {
  using enum ConvDirection;
  return {Kernel{.name = "conv",
                 .submit = Method<forward>::submit,
                 .multiply_adds = conv_work<0, 2>,
                 .fuses = whole_fusion,
                 .slicing = &kConvImageSlicing},
          Kernel{.name = "conv_input_gradient",
                 .submit = Method<input_gradient>::submit,
                 .multiply_adds = conv_work<1, 2>,
                 .fuses = addend_fusion,
                 .slicing = &kConvImageSlicing},
          Kernel{.name = "conv_weight_gradient",
                 .submit = Method<weight_gradient>::submit,
                 .multiply_adds = conv_work<2, 0>,
                 .fuses = addend_fusion,
                 .slicing = &kConvWeightSlicing}};
}

void submit_conv_on_cpu(const Submission& submission, ConvDirection direction);
void submit_conv_on_gpu(const Submission& submission, ConvDirection direction);
/// `shape` is the record's, but ragged if an operand turns out not to be aligned.
void submit_conv_on_tensor_cores(const Submission& submission, ConvDirection direction,
                                 const gemm::Shape& shape);

}  // namespace pyneedle
