#pragma once

// The arithmetic that batch norm and group norm share, as parts of the Body of a column kernel
// (kernels/common/column_sums.hpp). A column is a channel.

#include "kernels/common/activations.hpp"
#include "kernels/common/columns.hpp"

namespace pyneedle {

/// What normalises one vector of channels.
template <typename V>
struct Channels {
  V mean;
  V inverse_deviation;
  V scale;
  V shift;

  /// An explicit fma, so that backward finds the very sign that forward did.
  [[nodiscard]] PYNEEDLE_INLINE V output(V centred) const {
    return simd::map([](auto a, auto b, auto c) { return sycl::fma(a, b, c); }, centred, scale,
                     shift);
  }
};

/// What backward takes from each gradient, because the input also moved the statistics.
template <typename V>
struct Slopes {
  Channels<V> channels;
  V through_mean;
  V through_variance;
};

/// What both directions read. They are operands 0 to 3 of each. The bias may be absent.
template <typename Storage>
struct Normalization {
  using T = typename Storage::Real;

  typename Storage::In x;
  const T* weight;
  const T* bias;
  T* statistics;
  int64_t row_count;
  int64_t columns;
  bool relu;
  /// The largest output of a ReLU. Nothing reaches a NaN, which stands for no limit.
  T ceiling;

  Normalization(const Submission& submission, const ColumnSplit& split, bool relu6 = false)
      : x(Storage::at(submission, 0)),
        weight(submission.data<T>(1)),
        bias(submission.data<T>(2)),
        statistics(submission.data<T>(3)),
        row_count(split.rows),
        columns(split.columns),
        relu(submission.record().epilogue.relu || relu6),
        ceiling(relu6 ? 6 : std::numeric_limits<T>::quiet_NaN()) {}

  template <typename Lanes, typename V>
  [[nodiscard]] PYNEEDLE_INLINE Channels<V> channels(const Lanes& lanes, V mean,
                                                     V inverse_deviation) const {
    return {mean, inverse_deviation, inverse_deviation * lanes.load(weight),
            bias == nullptr ? V(0) : lanes.load(bias)};
  }

  template <typename Lanes>
  [[nodiscard]] PYNEEDLE_INLINE auto channels(const Lanes& lanes) const {
    return channels(lanes, lanes.load(statistics), lanes.load(statistics + columns));
  }
};

/// Its sums are the mean and the squared distances from it, which never cancel.
template <typename Storage>
struct ChannelForward {
  using T = typename Storage::Real;
  static constexpr bool kApplies = true;

  Normalization<Storage> in;
  typename Storage::Out out;

  template <typename Block>
  [[nodiscard]] PYNEEDLE_INLINE auto summarize(const Block& block) const {
    ColumnSums<typename Block::V> sums;
    block.for_each([&](int64_t row) { sums.first += block.load(in.x, row); });
    sums.first /= simd::from_count<T>(block.rows);
    block.for_each([&](int64_t row) {
      const auto centred = block.load(in.x, row) - sums.first;
      sums.second += centred * centred;
    });
    return sums;
  }

  template <typename V>
  static PYNEEDLE_INLINE ColumnSums<V> merge(ColumnSums<V> a, int64_t a_rows, ColumnSums<V> b,
                                             int64_t b_rows) {
    const V gap = b.first - a.first;
    const T earlier = simd::from_count<T>(a_rows);
    const T share = simd::from_count<T>(b_rows) / simd::from_count<T>(a_rows + b_rows);
    return {a.first + (gap * share), a.second + b.second + (gap * (gap * (earlier * share)))};
  }

  template <typename Lanes>
  [[nodiscard]] PYNEEDLE_INLINE auto stored_terms(const Lanes& lanes) const {
    return in.channels(lanes);
  }

  template <typename Block, typename V>
  PYNEEDLE_INLINE void apply(const Block& block, const Channels<V>& channels) const {
    block.write(out, [&](auto row) {
      const V value = channels.output(block.load(in.x, row) - channels.mean);
      if (!in.relu) return value;
      const V positive = simd::relu(value);
      return V(in.ceiling) < positive ? V(in.ceiling) : positive;
    });
  }
};

/// Its sums are those of the gradient, and of the gradient times the centred input.
template <typename Storage>
struct ChannelBackward : AddsColumnSums {
  static constexpr bool kApplies = true;

  Normalization<Storage> in;
  typename Storage::In grad;
  typename Storage::Out input_grad;

  template <typename Block, typename Row, typename V>
  [[nodiscard]] PYNEEDLE_INLINE V gated(const Block& block, Row row, const Channels<V>& channels,
                                        V centred) const {
    const V value = block.load(grad, row);
    if (!in.relu) return value;
    const V output = channels.output(centred);
    return output <= V(0) || output >= V(in.ceiling) ? V(0) : value;
  }

  template <typename Block>
  [[nodiscard]] PYNEEDLE_INLINE auto summarize(const Block& block) const {
    using V = typename Block::V;
    const Channels<V> channels = in.channels(block.lanes);
    ColumnSums<V> sums;
    block.for_each([&](int64_t row) {
      const V centred = block.load(in.x, row) - channels.mean;
      const V value = gated(block, row, channels, centred);
      sums.first += value;
      sums.second += value * centred;
    });
    return sums;
  }
};

}  // namespace pyneedle
