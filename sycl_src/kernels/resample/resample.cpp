#include "kernels/resample/resample.hpp"

#include "kernels/common/fast_divisor.hpp"
#include "kernels/common/mixed.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/resample/formulas.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

constexpr int64_t kTaskElements = 16384;

/// Bounds the bands of both axes, and half of their weights.
int64_t table_rows(const Dims& a, const Dims& b) { return larger(a[1], b[1]) + larger(a[2], b[2]); }

/// Which of the input's pixels make up each of the output.
template <typename T>
struct Tables {
  AxisTable<T> vertical;
  AxisTable<T> horizontal;
  /// Of the output.
  FastDivisor height;
  FastDivisor width;
  FastDivisor channels;

  /// `entry` counts the output's rows, and then its columns.
  PYNEEDLE_INLINE void fill_table(int64_t entry) const {
    const bool is_row = entry < height.value();
    const AxisTable<T> table = is_row ? vertical : horizontal;
    table.fill(is_row ? entry : entry - height.value());
  }

  /// `line` counts the rows of all images.
  [[nodiscard]] PYNEEDLE_INLINE Footprint<T> rows_of(int64_t line) const {
    const Band band = vertical.bands[height.peel(line)];
    const int64_t row_stride = horizontal.input_length() * channels.value();
    return {.corner = ((line * vertical.input_length()) + band.first) * row_stride,
            .row_stride = row_stride,
            .column_stride = channels.value(),
            .rows = band.count,
            .row_weights = vertical.weights + band.weights_at};
  }

  [[nodiscard]] PYNEEDLE_INLINE Footprint<T> narrowed(Footprint<T> rows, int64_t column) const {
    const Band band = horizontal.bands[column];
    rows.corner += band.first * rows.column_stride;
    rows.columns = band.count;
    rows.column_weights = horizontal.weights + band.weights_at;
    return rows;
  }
};

template <typename Storage>
struct Resampler {
  using T = typename Storage::Real;

  typename Storage::Out out;
  typename Storage::In in;
  Tables<T> tables;

  /// GPU schedule: writes one element.
  PYNEEDLE_INLINE void write_element(int64_t element) const {
    int64_t rest = element;
    const int64_t channel = tables.channels.peel(rest);
    const int64_t column = tables.width.peel(rest);
    const Footprint<T> footprint = tables.narrowed(tables.rows_of(rest), column);
    const auto load = [&](int64_t pixel) PYNEEDLE_INLINE_LAMBDA { return in[pixel + channel]; };
    put(out + element, footprint.is_empty() ? 0 : footprint.sum(load));
  }

  /// CPU schedule: writes the pixels [first, end), with N channels at a time. N is 1 only for
  /// a single channel.
  template <int N>
  PYNEEDLE_INLINE void write_pixels(int64_t first, int64_t end) const {
    const int64_t length = tables.width.value();
#pragma nounroll
    for (int64_t line = first / length; line * length < end; ++line) {
      Footprint<T> rows = tables.rows_of(line);
      if constexpr (N == 1) rows.column_stride = 1;  // as a constant, it removes a loop
      const int64_t start = line * length;
#pragma nounroll
      for (int64_t at = larger(first, start); at < smaller(end, start + length); ++at) {
        const Footprint<T> footprint = tables.narrowed(rows, at - start);
        const auto to = out + (at * rows.column_stride);
        // With constant sizes, the commonest footprints need no loops.
        if (footprint.rows == 2 && footprint.columns == 2) {
          write_channels<N>(footprint.of_size(2), to);
        } else if (footprint.rows == 1 && footprint.columns == 1) {
          write_channels<N>(footprint.of_size(1), to);
        } else {
          write_channels<N>(footprint, to);
        }
      }
    }
  }

  template <int N>
  PYNEEDLE_INLINE void write_channels(const Footprint<T>& footprint,
                                      typename Storage::Out to) const {
    const int64_t count = footprint.column_stride;
#pragma nounroll
    for (int64_t start = 0; start < count; start += N) {
      if constexpr (N == 1) {
        const auto load = [&](int64_t pixel) PYNEEDLE_INLINE_LAMBDA { return in[pixel + start]; };
        put(to + start, footprint.is_empty() ? 0 : footprint.sum(load));
      } else {
        const int64_t at = smaller(start, count - N);  // the last vector overlaps the one before it
        const auto load = [&](int64_t pixel) PYNEEDLE_INLINE_LAMBDA {
          return simd::load<T, N>(in + (pixel + at));
        };
        simd::store(to + at, footprint.is_empty() ? simd::Vec<T, N>(0) : footprint.sum(load));
      }
    }
  }
};

template <typename T>
Tables<T> tables_for(const Submission& submission) {
  const auto& how = submission.params<Resampling>();
  const Dims& shape = submission.array(0).shape();
  const Dims& original = submission.array(how.is_adjoint ? 0 : 1).shape();
  const Dims& resized = submission.array(how.is_adjoint ? 1 : 0).shape();
  Band* bands = submission.scratch<Band>().data();
  auto* weights = reinterpret_cast<T*>(bands + table_rows(original, resized));
  const auto table = [&](int axis, int64_t bands_at, int64_t weights_at) {
    return AxisTable<T>{
        bands + bands_at,          weights + weights_at, original[axis], resized[axis],
        T(how.steps.at(axis - 1)), T(how.centre),        how.blends,     how.is_adjoint};
  };
  return {table(1, 0, 0), table(2, shape[1], 2 * resized[1]), FastDivisor(shape[1]),
          FastDivisor(shape[2]), FastDivisor(shape[3])};
}

template <typename T>
void submit_tables(const Submission& submission, const Tables<T>& tables) {
  constexpr int64_t kTaskEntries = 1024;
  const int64_t entries = tables.height.value() + tables.width.value();
  if (submission.on_gpu_schedule()) {
    return submission.for_each_item(
        entries, [tables](int64_t i) PYNEEDLE_INLINE_LAMBDA { tables.fill_table(i); });
  }
  submission.for_each_task(ceil_div(entries, kTaskEntries), [tables, entries](int64_t task) {
    const int64_t end = smaller((task + 1) * kTaskEntries, entries);
    for (int64_t entry = task * kTaskEntries; entry < end; ++entry) tables.fill_table(entry);
  });
}

template <typename Storage>
void submit_on_cpu(const Submission& submission, const Resampler<Storage>& kernel) {
  const int64_t pixels = submission.array(0).size() / kernel.tables.channels.value();
  const int64_t share = ceil_div(kTaskElements, kernel.tables.channels.value());
  submission.for_each_task(ceil_div(pixels, share), [kernel, pixels, share](int64_t task) {
    const int64_t first = task * share;
    const int64_t end = smaller(first + share, pixels);
    const int64_t channels = kernel.tables.channels.value();
    if (channels >= 16) return kernel.template write_pixels<16>(first, end);
    if (channels >= 4) return kernel.template write_pixels<4>(first, end);
    if (channels >= 2) return kernel.template write_pixels<2>(first, end);
    kernel.template write_pixels<1>(first, end);
  });
}

void submit_resample(const Submission& submission) {
  const Array& out = submission.array(0);
  if (out.size() == 0) return;
  dispatch_storage(submission, out.dtype(), [&]<typename Storage>() {
    const Resampler<Storage> kernel{Storage::at(submission, 0), Storage::at(submission, 1),
                                    tables_for<typename Storage::Real>(submission)};
    submit_tables(submission, kernel.tables);
    if (!submission.on_gpu_schedule()) return submit_on_cpu(submission, kernel);
    submission.for_each_item(
        out.size(), [kernel](int64_t i) PYNEEDLE_INLINE_LAMBDA { kernel.write_element(i); });
  });
}

const Kernel kResample{.name = "resample", .submit = submit_resample};

}  // namespace

Array resample(const Array& images, int64_t height, int64_t width, const Resampling& how) {
  const DType dtype = stored_float_dtype("resizing", {&images});
  if (images.rank() != 4 || std::min({images.extent(1), images.extent(2), height, width}) < 1) {
    fail("cannot resize images of shape ", images.shape(), " to ", Dims{height, width});
  }
  for (const double number : {how.steps[0], how.steps[1], how.centre}) {
    if (!(number >= 0 && number < 0x1p56)) fail("cannot resize with a step of ", number);
  }
  Array result =
      Array::empty(images.device(), {images.extent(0), height, width, images.extent(3)}, dtype);
  const std::size_t bytes = table_rows(images.shape(), result.shape()) *
                            (sizeof(Band) + (2 * item_size(computed_in(dtype))));
  launch({.kernel = &kResample,
          .params = Params(how),
          .operands = {writes(result), reads(contiguous(images, dtype))},
          .scratch = {.least = bytes}});
  return result;
}

}  // namespace pyneedle
