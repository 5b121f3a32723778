#pragma once

#include "kernels/common/long_sum.hpp"
#include "kernels/common/simd.hpp"
#include "kernels/scan/record.hpp"

namespace pyneedle::scan::cpu {

inline constexpr int64_t kTaskElements = 32768;
/// The columns that one task takes down its rows together.
inline constexpr int64_t kBand = 512;
/// The terms that are added plainly, before they are settled into the total.
inline constexpr int64_t kRun = 64;
inline constexpr int kWidth = 8;

/// Lines are cut, at the price of reading them twice, only if cores would otherwise stand idle.
inline int64_t part_length(const Dims& shape, const DeviceInfo& device) {
  const bool has_enough_tasks = 2 * shape[0] * ceil_div(shape[2], kBand) > device.compute_units;
  return has_enough_tasks ? shape[1] : ceil_div(8 * kTaskElements, smaller(shape[2], kBand));
}

template <typename T>
PYNEEDLE_INLINE simd::Vec<T, kWidth> prefix_sums(simd::Vec<T, kWidth> v) {
  const simd::Vec<T, kWidth> zero = 0;
  v += __builtin_shufflevector(zero, v, 0, 8, 9, 10, 11, 12, 13, 14);
  v += __builtin_shufflevector(zero, v, 0, 1, 8, 9, 10, 11, 12, 13);
  return v + __builtin_shufflevector(zero, v, 0, 1, 2, 3, 8, 9, 10, 11);
}

/// One line whose elements are neighbours. `Step` is 1 or -1.
template <int Step, typename T>
PYNEEDLE_INLINE void scan_line(T* out, const T* x, int64_t length, T total) {
  using V = simd::Vec<T, kWidth>;
  const auto in_order = [](V v) {
    return Step > 0 ? v : __builtin_shufflevector(v, v, 7, 6, 5, 4, 3, 2, 1, 0);
  };
  T recent = 0;
  int64_t i = 0;
#pragma nounroll
  while (i + kWidth <= length) {
    const int64_t lowest = Step > 0 ? i : -i - (kWidth - 1);
    const V sums = prefix_sums<T>(in_order(simd::load<T, kWidth>(x + lowest)));
    simd::store<T, kWidth>(out + lowest, in_order((sums + recent) + total));
    recent += sums[kWidth - 1];
    i += kWidth;
    if (i % (kRun * kWidth) == 0) settle(total, recent);
  }
#pragma nounroll
  for (; i < length; ++i) {
    recent += x[i * Step];
    out[i * Step] = recent + total;
  }
}

/// `width` neighbouring lines, a run of rows at a time.
template <typename T>
PYNEEDLE_INLINE void scan_band(T* out, const T* x, int64_t length, int64_t step, int64_t width,
                               T* totals, T* recent) {
  const int64_t in_vectors = width / kWidth * kWidth;
#pragma nounroll
  for (int64_t first = 0; first < length; first += kRun) {
    const int64_t end = smaller(first + kRun, length);
#pragma nounroll
    for (int64_t row = first; row < end && in_vectors > 0; ++row) {
#pragma nounroll
      for (int64_t i = 0; i < in_vectors; i += kWidth) {
        const int64_t at = (row * step) + i;
        const auto sums = simd::load<T, kWidth>(recent + i) + simd::load<T, kWidth>(x + at);
        simd::store<T, kWidth>(recent + i, sums);
        simd::store<T, kWidth>(out + at, sums + simd::load<T, kWidth>(totals + i));
      }
    }
    // The other columns go down the run one by one, with their sums in registers.
#pragma nounroll
    for (int64_t i = in_vectors; i < width; ++i) {
      const T total = totals[i];
      T sum = recent[i];
#pragma nounroll
      for (int64_t row = first; row < end; ++row) {
        sum += x[(row * step) + i];
        out[(row * step) + i] = sum + total;
      }
      recent[i] = sum;
    }
    if (end == length) return;
#pragma nounroll
    for (int64_t i = 0; i < width; ++i) settle(totals[i], recent[i]);
  }
}

template <typename T>
PYNEEDLE_INLINE void scan_part(const Lines<T>& lines, int64_t block, int64_t part, int64_t column,
                               T* workspace) {
  T* const out = lines.out + lines.offset(block, part) + column;
  const T* const x = lines.x + lines.offset(block, part) + column;
  const int64_t length = lines.length_of(part);
  if (lines.step == 1) return scan_line<1>(out, x, length, lines.sum_before(block, part, 0));
  if (lines.step == -1) return scan_line<-1>(out, x, length, lines.sum_before(block, part, 0));
  const int64_t width = smaller(kBand, lines.inner - column);
#pragma nounroll
  for (int64_t i = 0; i < width; ++i) {
    workspace[i] = lines.sum_before(block, part, column + i);
    workspace[kBand + i] = 0;
  }
  scan_band(out, x, length, lines.step, width, workspace, workspace + kBand);
}

/// Takes whole lines that are shorter than a vector, a vector each. Its excess spills into the next
/// lines, which overwrite it. Returns the first line that is too near `end` for that.
template <typename T>
PYNEEDLE_INLINE int64_t scan_short_lines(const Lines<T>& lines, int64_t line, int64_t end) {
#pragma nounroll
  for (int64_t at = line * lines.length; at + kWidth <= end * lines.length;
       at += lines.length, ++line) {
    simd::store<T, kWidth>(lines.out + at, prefix_sums<T>(simd::load<T, kWidth>(lines.x + at)));
  }
  return line;
}

template <typename T>
void submit(const Submission& submission) {
  const Lines<T> lines(submission);
  const int64_t bands = ceil_div(lines.inner, kBand);
  const int64_t blocks = ceil_div(kTaskElements, lines.part_length * smaller(lines.inner, kBand));
  submission.for_each_task_with_workspace<T>(
      ceil_div(lines.outer, blocks) * lines.parts * bands, 2 * kBand,
      [=](int64_t task, T* workspace) {
        const int64_t column = task % bands * kBand;
        const int64_t part = task / bands % lines.parts;
        const int64_t first = task / bands / lines.parts * blocks;
        const int64_t end = smaller(first + blocks, lines.outer);
        const bool are_short = lines.inner == 1 && lines.step == 1 && lines.length < kWidth;
#pragma nounroll
        for (int64_t block = are_short ? scan_short_lines(lines, first, end) : first; block < end;
             ++block) {
          scan_part(lines, block, part, column, workspace);
        }
      });
}

}  // namespace pyneedle::scan::cpu
