#pragma once

// Pooling of one vector of channels, for both schedules.

#include <limits>

#include "kernels/common/lanes.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/common/mixed.hpp"
#include "kernels/pooling/record.hpp"

namespace pyneedle::pooling {

/// A pixel of the written operand, and the first channel of a vector.
struct Site {
  int64_t image, y, x, channel;
};

/// Operand 0 is written and operand 1 is read. Operand 2 holds the winners, for max pooling.
template <typename Storage, typename Access>
struct Pooler {
  using T = typename Storage::Real;
  static constexpr int kLanes = Access::kLanes;
  /// The pixels of a row that are summed plainly.
  static constexpr int64_t kRun = 64;
  using V = simd::Vec<T, kLanes>;
  using Index = std::conditional_t<sizeof(T) == 4, std::int32_t, int64_t>;
  using Indices = simd::Vec<Index, kLanes>;

  /// The sum, or the maximum and its place, of some of a window's pixels.
  struct Pooled {
    V value;
    Indices winner;
  };

  PoolGeometry g;
  typename Storage::Out to;
  typename Storage::In from;
  std::uint8_t* winners;
  bool byte_winners;
  Access access;

  Pooler(const Submission& submission, Access memory)
      : g(submission.params<PoolGeometry>()),
        to(Storage::at(submission, 0)),
        from(Storage::at(submission, 1)),
        winners(submission.data<std::uint8_t>(2)),
        byte_winners(g.winner_dtype() == DType::uint8),
        access(memory) {}

  PYNEEDLE_INLINE void forward(const Site& site) const {
    const Range rows = g.height.window(site.y).within(g.height.input);
    const Range columns = g.width.window(site.x).within(g.width.input);
    finish(site, pool(site, rows, columns));
  }

  /// Pools these pixels of the window of output `site`.
  [[nodiscard]] PYNEEDLE_INLINE Pooled pool(const Site& site, Range some_rows,
                                            Range some_columns) const {
    const Range rows = g.height.window(site.y);
    const Range columns = g.width.window(site.x);
    Pooled pooled{-std::numeric_limits<T>::infinity(),
                  place(rows, columns, larger(rows.begin, 0), larger(columns.begin, 0))};
    LongSum<V> sum;
    for (int64_t i = some_rows.begin; i < some_rows.end; ++i) {
#pragma nounroll
      for (int64_t left = some_columns.begin; left < some_columns.end; left += kRun) {
        V run_sum = 0;
#pragma nounroll
        for (int64_t j = left; j < smaller(left + kRun, some_columns.end); ++j) {
          const V value = access.load(from + input_offset(site.image, i, j) + site.channel,
                                      g.channels - site.channel);
          run_sum += value;
          if (winners != nullptr) keep_larger(pooled, {value, place(rows, columns, i, j)});
        }
        if (winners == nullptr) sum.add(run_sum);
      }
    }
    if (winners == nullptr) pooled.value = sum.value();
    return pooled;
  }

  /// Of equal maxima the earlier wins, and of NaNs the later, as in PyTorch.
  static PYNEEDLE_INLINE void keep_larger(Pooled& pooled, const Pooled& later) {
    const auto wins = later.value > pooled.value || later.value != later.value;
    pooled.value = wins ? later.value : pooled.value;
    pooled.winner = wins ? later.winner : pooled.winner;
  }

  PYNEEDLE_INLINE void finish(const Site& site, Pooled pooled) const {
    const int64_t lanes = g.channels - site.channel;
    const int64_t at = output_offset(site.image, site.y, site.x) + site.channel;
    if (winners == nullptr) {
      pooled.value /=
          simd::from_count<T>(g.height.window(site.y).length() * g.width.window(site.x).length());
    } else if (byte_winners) {
      access.store(winners + at, simd::convert<std::uint8_t>(pooled.winner), lanes);
    } else {
      access.store(wide_winners() + at, simd::convert<std::int32_t>(pooled.winner), lanes);
    }
    access.store(to + at, pooled.value, lanes);
  }

  /// Gathers from every window that holds the pixel, so no two work-items write one place.
  PYNEEDLE_INLINE void backward(const Site& site) const {
    const auto [image, y, x, channel] = site;
    const int64_t lanes = g.channels - channel;
    const Range readers_down = g.height.readers(y);
    const Range readers_across = g.width.readers(x);
    LongSum<V> sum;
    for (int64_t i = readers_down.begin; i < readers_down.end; ++i) {
      const Range rows = g.height.window(i);
#pragma nounroll
      for (int64_t j = readers_across.begin; j < readers_across.end; ++j) {
        const Range columns = g.width.window(j);
        const int64_t at = output_offset(image, i, j) + channel;
        const V grad = access.load(from + at, lanes);
        if (winners == nullptr) {
          sum.add(grad / simd::from_count<T>(rows.length() * columns.length()));
          continue;
        }
        const Indices winner = byte_winners
                                   ? simd::convert<Index>(access.load(winners + at, lanes))
                                   : simd::convert<Index>(access.load(wide_winners() + at, lanes));
        sum.add(winner == place(rows, columns, y, x) ? grad : V(0));
      }
    }
    access.store(to + input_offset(image, y, x) + channel, sum.value(), lanes);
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

}  // namespace pyneedle::pooling
