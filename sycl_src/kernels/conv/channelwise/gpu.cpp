// Neighbouring work-items have neighbouring channels, so their loads coalesce, and the cache serves
// the overlap of their windows.

#include "kernels/gemm/gpu.hpp"

#include "kernels/common/fast_divisor.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/conv/channelwise/record.hpp"
#include "kernels/conv/dense.hpp"

namespace pyneedle::channelwise::gpu {
namespace {

/// The columns that a work-item takes, of the result or of the weight. They share one factor's
/// load.
constexpr int kColumns = 4;
constexpr int64_t kItemsPerUnit = 2048;
constexpr int64_t kMinSplitPixels = 64;
constexpr int64_t kMaxSplits = 1024;

/// Tap `t` of result `p` reads source `(origin + p * step + t * tap_step) / spacing`, if that is a
/// whole number. So results that are `spacing` apart have the same taps.
struct Axis {
  int64_t sources;
  int64_t results;
  int64_t taps;
  int64_t origin;
  int64_t step;
  int64_t tap_step;
  FastDivisor spacing;

  Axis(const ConvAxis& axis, bool is_backward)
      : sources(is_backward ? axis.output : axis.input),
        results(is_backward ? axis.input : axis.output),
        taps(axis.taps),
        origin(is_backward ? axis.padding : -axis.padding),
        step(is_backward ? 1 : axis.stride),
        tap_step(is_backward ? -axis.dilation : axis.dilation),
        spacing(is_backward ? axis.stride : 1) {}

  /// Whether the tap meets a pixel. `source` may still be outside the image.
  PYNEEDLE_INLINE bool meets(int64_t result, int64_t tap, int64_t& source) const {
    source = origin + (result * step) + (tap * tap_step);
    if (spacing.value() == 1) return true;
    const bool is_negative = source < 0;
    if (is_negative) source = -source;
    const bool is_whole = spacing.peel(source) == 0;
    if (is_negative) source = -source;
    return is_whole;
  }

  [[nodiscard]] PYNEEDLE_INLINE bool has(int64_t source) const {
    return source >= 0 && source < sources;
  }
};

template <typename Stored>
PYNEEDLE_INLINE Widened<Stored> read(const Stored* from) {
  if constexpr (Narrow<Stored>) {
    return __builtin_bit_cast(Stored, std::uint16_t{*in_device_memory(&from->bits)});
  } else {
    return *in_device_memory(from);
  }
}

PYNEEDLE_INLINE float read(gemm::FactorsIn from) { return *from; }

/// The forward pass and the input's gradient.
template <typename T>
struct Slide {
  using Real = gemm::Sum<T>;

  Channels channels;
  Axis down;
  Axis across;
  FastDivisor members;
  FastDivisor groups;
  FastDivisor runs;
  FastDivisor rows;
  Dense<T> source;
  gemm::Source<T> weight;
  gemm::Output<T> output;

  PYNEEDLE_INLINE void operator()(int64_t item) const {
    const int64_t member = members.peel(item);
    const int64_t group = groups.peel(item);
    const int64_t phase = across.spacing.peel(item);
    const int64_t left = phase + (runs.peel(item) * kColumns * across.spacing.value());
    const int64_t row = rows.peel(item);
    const gemm::Source<T> weights = weight + channels.first_weight(group, member);
    Real sums[kColumns] = {};
#pragma nounroll
    for (int64_t i = 0, y = 0; i < down.taps; ++i) {
      if (!down.meets(row, i, y)) continue;
      const int64_t line = ((item * down.sources) + y) * across.sources;
#pragma nounroll
      for (int64_t j = 0, x = 0; j < across.taps; ++j) {
        if (!across.meets(left, j, x)) continue;
        const int64_t pixel = ((line + x) * channels.all_sources()) + (group * channels.sources);
        const auto tap = weights + (((i * across.taps) + j) * channels.tap_stride());
        gemm::visit(source.data, [&](const auto* images) PYNEEDLE_INLINE_LAMBDA {
          add_tap(sums, images + pixel, down.has(y), x, tap);
        });
      }
    }
    const int64_t channel = (group * channels.results) + member;
    const int64_t line = ((item * down.results) + row) * across.results;
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      const int64_t column = left + (i * across.spacing.value());
      if (column >= across.results) continue;
      output.store_one(sums[i], ((line + column) * channels.all_results()) + channel, channel);
    }
  }

  /// Padding is multiplied as zeros, so that a weight that is not finite gives NaN, as in a
  /// product.
  template <typename Stored>
  PYNEEDLE_INLINE void add_tap(Real (&sums)[kColumns], const Stored* pixel, bool has_row, int64_t x,
                               gemm::Source<T> weights) const {
#pragma nounroll
    for (int64_t channel = 0; channel < channels.sources; ++channel) {
      const Real factor = read(weights + (channel * channels.source_stride()));
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        Real value = 0;
        if (has_row && across.has(x + (i * across.step))) {
          value = read(pixel + (i * across.step * channels.all_sources()) + channel);
        }
        sums[i] += factor * value;
      }
    }
  }
};

/// A work-item sums a run of the output's pixels, for a few neighbouring taps of one filter.
template <typename T>
struct WeightGradient {
  using Real = gemm::Sum<T>;

  Channels channels;
  Axis down;
  Axis across;
  FastDivisor members;
  FastDivisor groups;
  FastDivisor sources;
  FastDivisor tap_runs;
  FastDivisor tap_rows;
  FastDivisor columns;
  FastDivisor rows;
  int64_t pixels;
  int64_t split_pixels;
  Dense<T> inputs;
  /// Of the same dtype.
  const std::byte* grads;
  gemm::Output<Real> output;

  PYNEEDLE_INLINE void operator()(int64_t item) const {
    gemm::visit(inputs.data, [&]<typename Stored>(const Stored* x) PYNEEDLE_INLINE_LAMBDA {
      sum(item, x, reinterpret_cast<const Stored*>(grads));
    });
  }

  template <typename Stored>
  PYNEEDLE_INLINE void sum(int64_t item, const Stored* x, const Stored* grad) const {
    const int64_t member = members.peel(item);
    const int64_t group = groups.peel(item);
    const int64_t channel = sources.peel(item);
    const int64_t first_tap = tap_runs.peel(item) * kColumns;
    const int64_t tap_row = tap_rows.peel(item);
    const int64_t filter = (group * channels.results) + member;
    const int64_t end = smaller((item + 1) * split_pixels, pixels);
    LongSum<simd::Vec<Real, kColumns>> sums;
#pragma nounroll
    for (int64_t pixel = item * split_pixels; pixel < end; ++pixel) {
      int64_t image = pixel;
      const int64_t left = across.origin + (columns.peel(image) * across.step);
      const int64_t y = down.origin + (rows.peel(image) * down.step) + (tap_row * down.tap_step);
      const int64_t line = ((image * down.sources) + y) * across.sources;
      simd::Vec<Real, kColumns> values = 0;
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        const int64_t column = left + ((first_tap + i) * across.tap_step);
        if (first_tap + i >= across.taps || !down.has(y) || !across.has(column)) continue;
        values[i] = read(x + ((line + column) * channels.all_sources()) +
                         (group * channels.sources) + channel);
      }
      sums.add(values * read(grad + (pixel * channels.all_results()) + filter));
    }
    const auto totals = sums.value();
    const int64_t line = ((item * down.taps) + tap_row) * across.taps;
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      if (first_tap + i >= across.taps) continue;
      const int64_t tap = (line + first_tap + i) * channels.tap_stride();
      output.store_one(totals[i], tap + (channel * channels.all_results()) + filter, filter);
    }
  }
};

int64_t output_pixels(const ConvGeometry& g) { return g.images * g.height.output * g.width.output; }

int64_t items_of_a_split(const ConvGeometry& g) {
  return g.height.taps * ceil_div(g.width.taps, kColumns) * g.channels * g.groups * g.filters;
}

template <typename T>
void submit_slide(const Submission& submission, const ConvGeometry& g, const Channels& channels) {
  const Axis down(g.height, channels.is_backward);
  const Axis across(g.width, channels.is_backward);
  const int64_t runs = ceil_div(across.results, kColumns * across.spacing.value());
  submission.for_each_item(
      g.images * down.results * runs * across.spacing.value() * channels.all_results(),
      Slide<T>{channels, down, across, FastDivisor(channels.results), FastDivisor(g.groups),
               FastDivisor(runs), FastDivisor(down.results), Dense<T>::of(submission, 1),
               gemm::source<T>(submission, 2, submission.params<ConvParams>().product.factors),
               gemm::Output<T>::of(submission)});
}

template <typename T>
void submit_weight_gradient(const Submission& submission, const ConvGeometry& g,
                            const Channels& channels) {
  using Real = gemm::Sum<T>;
  const std::span<Real> partials = submission.scratch<Real>();
  const int64_t room = std::ssize(partials) / submission.array(0).size();
  const int64_t splits = larger(smaller(wanted_splits(submission.info(), g), room), 1);
  const auto output = gemm::Output<Real>::of(submission);
  submission.for_each_item(
      splits * items_of_a_split(g),
      WeightGradient<T>{channels, Axis(g.height, false), Axis(g.width, false),
                        FastDivisor(g.filters), FastDivisor(g.groups), FastDivisor(g.channels),
                        FastDivisor(ceil_div(g.width.taps, kColumns)), FastDivisor(g.height.taps),
                        FastDivisor(g.width.output), FastDivisor(g.height.output), output_pixels(g),
                        ceil_div(output_pixels(g), splits), Dense<T>::of(submission, 1),
                        submission.data<std::byte>(2),
                        splits > 1 ? gemm::Output<Real>{partials.data()} : output});
  if (splits > 1) gemm::gpu::submit_finish(submission, output, partials.data(), splits);
}

}  // namespace

int64_t wanted_splits(const DeviceInfo& device, const ConvGeometry& g) {
  const int64_t wanted = ceil_div(device.compute_units * kItemsPerUnit, items_of_a_split(g));
  return smaller(smaller(wanted, ceil_div(output_pixels(g), kMinSplitPixels)), kMaxSplits);
}

void submit(const Submission& submission, ConvDirection direction) {
  const auto& params = submission.params<ConvParams>();
  const ConvGeometry& g = params.geometry;
  gemm::dispatch_product(submission, params.product.factors, [&]<typename T>() {
    const auto queue =
        direction == ConvDirection::weight_gradient ? submit_weight_gradient<T> : submit_slide<T>;
    queue(submission, g, Channels(g, direction));
  });
}

}  // namespace pyneedle::channelwise::gpu
