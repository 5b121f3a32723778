#pragma once

#include "kernels/common/fast_divisor.hpp"
#include "kernels/pooling/pooling.hpp"
#include "launch/launch.hpp"

namespace pyneedle::pooling {

struct Range {
  int64_t begin;
  int64_t end;

  [[nodiscard]] int64_t length() const { return end - begin; }
  [[nodiscard]] PYNEEDLE_INLINE Range within(int64_t extent) const {
    return {larger(begin, 0), smaller(end, extent)};
  }
};

struct PoolAxis {
  int64_t input = 0;
  int64_t output = 0;
  int64_t size = 0;  ///< of the largest window
  int64_t stride = 0;
  int64_t padding = 0;
  bool adaptive = false;
  FastDivisor by_input{input};
  FastDivisor by_output{output};
  FastDivisor by_stride{stride};

  /// The pixels of one output, padding included.
  [[nodiscard]] PYNEEDLE_INLINE Range window(int64_t at) const {
    if (adaptive) {
      return {by_output.quotient(at * input), by_output.ceil_quotient((at + 1) * input)};
    }
    return {(at * stride) - padding, (at * stride) - padding + size};
  }

  /// At least as many windows as hold any one pixel.
  [[nodiscard]] PYNEEDLE_INLINE int64_t most_readers() const {
    if (!adaptive) return by_stride.ceil_quotient(size);
    return by_output.quotient(input) * output == input ? 1 : by_input.ceil_quotient(output) + 1;
  }

  /// The outputs whose windows hold one pixel.
  [[nodiscard]] PYNEEDLE_INLINE Range readers(int64_t at) const {
    if (adaptive) {
      return {by_input.quotient(at * output), by_input.ceil_quotient((at + 1) * output)};
    }
    return {by_stride.ceil_quotient(larger(at + padding - size + 1, 0)),
            smaller(by_stride.quotient(at + padding) + 1, output)};
  }
};

struct PoolGeometry {
  int64_t images;
  int64_t channels;
  PoolAxis height;
  PoolAxis width;

  PoolGeometry(const Dims& shape, const PoolOptions& options) {
    if (shape.size() != 4 || checked_size({shape[2], shape[3]}) == 0) {
      fail("pooling needs a shape (N, C, H, W) with pixels, but got ", shape);
    }
    require_range("pooling's size", options.size, 1);
    require_range("pooling's stride", options.stride, 1);
    require_range("pooling's padding", options.padding, 0);
    const auto axis = [&](int i) -> PoolAxis {
      const int64_t input = shape[i + 2];
      const int64_t size = options.size[i];
      const int64_t padding = options.padding[i];
      if (options.adaptive) {
        checked_size({input, size});
        return {input, size, ceil_div(input, size) + 1, 1, 0, true};
      }
      if (2 * padding > size || input + (2 * padding) < size) {
        fail("a pooling window of ", as_dims(options.size), " with padding ",
             as_dims(options.padding), " does not fit shape ", shape,
             ": it must fit the padded image, and be at least twice the padding");
      }
      const int64_t stride = options.stride[i];
      return {input, ((input + (2 * padding) - size) / stride) + 1, size, stride, padding, false};
    };
    images = shape[0];
    channels = shape[1];
    height = axis(0);
    width = axis(1);
  }

  [[nodiscard]] Dims output_shape() const {
    return {images, channels, height.output, width.output};
  }
  [[nodiscard]] DType winner_dtype() const {
    return height.size * width.size <= 256 ? DType::uint8 : DType::int32;
  }
};

void forward_on_cpu(const Submission& submission);
void backward_on_cpu(const Submission& submission);
void forward_on_gpu(const Submission& submission);
void backward_on_gpu(const Submission& submission);

}  // namespace pyneedle::pooling
