#include "kernels/pooling.hpp"

#include <limits>

#include "kernels/common/dispatch.hpp"
#include "kernels/common/simd.hpp"
#include "kernels/elementwise.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

constexpr int64_t kTaskElements = 16384;

struct Range {
  int64_t begin;
  int64_t end;

  [[nodiscard]] int64_t length() const { return end - begin; }
  [[nodiscard]] Range within(int64_t extent) const {
    return {larger(begin, 0), smaller(end, extent)};
  }
};

struct PoolAxis {
  int64_t input;
  int64_t output;
  int64_t size;  ///< of the largest window
  int64_t stride;
  int64_t padding;
  bool adaptive;

  /// The pixels of one output, padding included.
  [[nodiscard]] Range window(int64_t at) const {
    if (adaptive) return {at * input / output, ceil_div((at + 1) * input, output)};
    return {(at * stride) - padding, (at * stride) - padding + size};
  }

  /// The outputs whose windows hold one pixel.
  [[nodiscard]] Range readers(int64_t at) const {
    if (adaptive) return {at * output / input, ceil_div((at + 1) * output, input)};
    return {ceil_div(larger(at + padding - size + 1, 0), stride),
            smaller(((at + padding) / stride) + 1, output)};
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

/// Operand 0 is written and operand 1 is read. Operand 2 holds the winners, for max pooling.
template <typename T>
struct Pooler {
  using V = simd::Vec<T>;
  using Index = std::conditional_t<sizeof(T) == 4, std::int32_t, int64_t>;
  using Indices = simd::Vec<Index>;
  static constexpr int kLanes = simd::kLanes<T>;

  PoolGeometry g;
  T* to;
  const T* from;
  std::uint8_t* winners;
  bool byte_winners;

  explicit Pooler(const Submission& submission)
      : g(submission.params<PoolGeometry>()),
        to(submission.data<T>(0)),
        from(submission.data<T>(1)),
        winners(submission.data<std::uint8_t>(2)),
        byte_winners(g.winner_dtype() == DType::uint8) {}

  PYNEEDLE_INLINE void forward(int64_t image, int64_t y, int64_t x, int64_t channel) const {
    const int64_t lanes = g.channels - channel;
    const Range rows = g.height.window(y);
    const Range columns = g.width.window(x);
    const Range real_rows = rows.within(g.height.input);
    const Range real_columns = columns.within(g.width.input);
    V result = winners != nullptr ? -std::numeric_limits<T>::infinity() : T(0);
    Indices winner = place(rows, columns, real_rows.begin, real_columns.begin);
    for (int64_t i = real_rows.begin; i < real_rows.end; ++i) {
      V row_sum = 0;
#pragma nounroll
      for (int64_t j = real_columns.begin; j < real_columns.end; ++j) {
        const V value = simd::load(from + input_offset(image, i, j) + channel, lanes);
        row_sum += value;
        if (winners == nullptr) continue;
        const auto wins = value > result || value != value;
        result = wins ? value : result;
        winner = wins ? Indices(place(rows, columns, i, j)) : winner;
      }
      if (winners == nullptr) result += row_sum;
    }
    const int64_t at = output_offset(image, y, x) + channel;
    if (winners == nullptr) {
      result /= simd::from_count<T>(rows.length() * columns.length());
    } else if (byte_winners) {
      simd::store(winners + at, simd::convert<std::uint8_t>(winner), lanes);
    } else {
      simd::store(wide_winners() + at, simd::convert<std::int32_t>(winner), lanes);
    }
    simd::store(to + at, result, lanes);
  }

  /// Gathers from every window that holds the pixel, so no two work-items write one place.
  PYNEEDLE_INLINE void backward(int64_t image, int64_t y, int64_t x, int64_t channel) const {
    const int64_t lanes = g.channels - channel;
    const Range readers_down = g.height.readers(y);
    const Range readers_across = g.width.readers(x);
    V sum = 0;
    for (int64_t i = readers_down.begin; i < readers_down.end; ++i) {
      const Range rows = g.height.window(i);
#pragma nounroll
      for (int64_t j = readers_across.begin; j < readers_across.end; ++j) {
        const Range columns = g.width.window(j);
        const int64_t at = output_offset(image, i, j) + channel;
        const V grad = simd::load(from + at, lanes);
        if (winners == nullptr) {
          sum += grad / simd::from_count<T>(rows.length() * columns.length());
          continue;
        }
        const Indices winner =
            byte_winners
                ? simd::convert<Index>(simd::load<std::uint8_t, kLanes>(winners + at, lanes))
                : simd::convert<Index>(
                      simd::load<std::int32_t, kLanes>(wide_winners() + at, lanes));
        sum += winner == place(rows, columns, y, x) ? grad : V(0);
      }
    }
    simd::store(to + input_offset(image, y, x) + channel, sum, lanes);
  }

  [[nodiscard]] std::int32_t* wide_winners() const {
    return reinterpret_cast<std::int32_t*>(winners);
  }
  [[nodiscard]] Index place(Range rows, Range columns, int64_t y, int64_t x) const {
    return static_cast<Index>(((y - rows.begin) * g.width.size) + (x - columns.begin));
  }
  [[nodiscard]] int64_t input_offset(int64_t image, int64_t y, int64_t x) const {
    return ((((image * g.height.input) + y) * g.width.input) + x) * g.channels;
  }
  [[nodiscard]] int64_t output_offset(int64_t image, int64_t y, int64_t x) const {
    return ((((image * g.height.output) + y) * g.width.output) + x) * g.channels;
  }
};

template <bool IsBackward>
void submit_pooling(const Submission& submission) {
  const Array& result = submission.array(0);
  if (result.size() == 0) return;
  const int64_t height = result.extent(2);
  const int64_t width = result.extent(3);
  const int64_t lines = result.extent(0) * height;
  const int64_t share = ceil_div(kTaskElements, width * result.extent(1));
  dispatch_float(result.dtype(), [&]<typename T>() {
    const Pooler<T> pooler(submission);
    submission.for_each_task(ceil_div(lines, share), [=](int64_t task) {
      for (int64_t line = task * share; line < smaller((task + 1) * share, lines); ++line) {
        for (int64_t x = 0; x < width; ++x) {
          for (int64_t channel = 0; channel < pooler.g.channels; channel += simd::kLanes<T>) {
            if constexpr (IsBackward) {
              pooler.backward(line / height, line % height, x, channel);
            } else {
              pooler.forward(line / height, line % height, x, channel);
            }
          }
        }
      }
    });
  });
}

const Kernel kPool{"pool", submit_pooling<false>};
const Kernel kPoolBackward{"pool_backward", submit_pooling<true>};

Dims channels_last() { return {0, 2, 3, 1}; }

Array launch_pooling(const Kernel& kernel, const PoolGeometry& geometry, const Array& from,
                     const Dims& result_shape, Operand winners) {
  const DType dtype = float_dtype("pooling", {&from});
  Array result = Array::empty_in_order(from.device(), result_shape, dtype, channels_last());
  launch({.kernel = &kernel,
          .params = Params(geometry),
          .operands = {writes(result), reads(dense(from, dtype, channels_last())),
                       std::move(winners)}});
  return result;
}

}  // namespace

MaxPoolResult max_pool(const Array& x, const PoolOptions& options) {
  const PoolGeometry g(x.shape(), options);
  const Array winners =
      Array::empty_in_order(x.device(), g.output_shape(), g.winner_dtype(), channels_last());
  return {launch_pooling(kPool, g, x, g.output_shape(), writes(winners)), winners};
}

Array average_pool(const Array& x, const PoolOptions& options) {
  const PoolGeometry g(x.shape(), options);
  return launch_pooling(kPool, g, x, g.output_shape(), reads({}));
}

Array pool_backward(const Array& grad, const Array& winners, const Dims& input_shape,
                    const PoolOptions& options) {
  const PoolGeometry g(input_shape, options);
  require_shape("the gradient of pooling's output", grad, g.output_shape());
  require_shape("max pooling's winners", winners, g.output_shape());
  return launch_pooling(kPoolBackward, g, grad, input_shape,
                        reads(dense(winners, g.winner_dtype(), channels_last())));
}

}  // namespace pyneedle
