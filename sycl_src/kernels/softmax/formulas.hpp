#pragma once

// The arithmetic of cross-entropy, which both schedules share.
//
// A row's loss is the sum of -share * log(softmax) over its classes. The label has a share of its
// own. Label smoothing and probabilities add a *spread* share to every class.

#include "kernels/common/exponential.hpp"
#include "kernels/common/indices.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/softmax/axis.hpp"
#include "kernels/softmax/cross_entropy.hpp"

namespace pyneedle::entropy {

struct Settings {
  AxisLayout layout;
  std::optional<int64_t> ignored;
  double smoothing;
  LossReduction reduction;
  /// What backward divides by, unless it has an operand for that.
  int64_t divisor = 1;
  /// For a slice: the rows before it.
  int64_t first_row = 0;
};

/// The operands of both directions. One of the labels and the probabilities is absent.
enum Operands : std::uint8_t {
  kLogits,
  kLabels,
  kProbabilities,
  kWeight,
  kStatistics,
  kResult,
  kGrad,
  kDivisor,
  /// Forward, unless each row has a loss: the sums of the losses and of the labels' weights.
  kTotals = kGrad
};

/// The losses of some rows.
template <typename T>
struct Tally {
  static constexpr int64_t kNoRow = std::numeric_limits<int64_t>::max();

  T loss = 0;
  T weight = 0;
  int64_t first_bad_row = kNoRow;

  [[nodiscard]] PYNEEDLE_INLINE Tally operator+(Tally other) const {
    return {loss + other.loss, weight + other.weight, smaller(first_bad_row, other.first_bad_row)};
  }
};

/// A Tally of any number of rows, taken one after another.
template <typename T>
class RunningTally {
 public:
  PYNEEDLE_INLINE void add(Tally<T> row) {
    loss_.add(row.loss);
    weight_.add(row.weight);
    first_bad_row_ = smaller(first_bad_row_, row.first_bad_row);
  }

  [[nodiscard]] PYNEEDLE_INLINE Tally<T> value() const {
    return {loss_.value(), weight_.value(), first_bad_row_};
  }

 private:
  LongSum<T> loss_;
  LongSum<T> weight_;
  int64_t first_bad_row_ = Tally<T>::kNoRow;
};

/// The statistics have these for every row. Only a spread needs the last.
enum RowStatistic : std::uint8_t { kTop, kLogSum, kSpreadLoss };

/// Where forward leaves the tally of all its rows.
template <typename T>
struct Conclusion {
  T* loss;
  T* totals;
  IndexFault* fault;
  int64_t first_row;
  bool has_earlier_slices;
};

/// The gradient of each row's loss.
template <typename T>
struct Upstream {
  const T* grad;
  /// Null if the divisor is `count`.
  const T* divisor;
  T count;
};

template <typename Storage>
struct Rows {
  using T = typename Storage::Real;

  typename Storage::In logits;
  IndexList<T> labels;
  typename Storage::In probabilities;
  const T* weight;
  T* statistics;
  int64_t statistics_pitch;
  AxisLayout layout;
  int64_t ignored;
  bool ignores;
  bool has_spread;
  LossReduction reduction;
  /// What smoothing leaves of the target, and what it gives to each class.
  T kept;
  T even;

  Rows(const Submission& submission, const Settings& settings)
      : logits(Storage::at(submission, kLogits)),
        labels{submission.data<std::byte>(kLabels), submission.array(kLabels).dtype()},
        probabilities(Storage::at(submission, kProbabilities)),
        weight(submission.data<T>(kWeight)),
        statistics(submission.data<T>(kStatistics)),
        statistics_pitch(submission.array(kStatistics).stride(0)),
        layout(settings.layout),
        ignored(settings.ignored.value_or(0)),
        ignores(settings.ignored.has_value()),
        has_spread(settings.smoothing != 0 || !submission.array(kLabels)),
        reduction(settings.reduction),
        kept(T(1 - settings.smoothing)),
        even(T(settings.smoothing / static_cast<double>(larger(layout.columns, 1)))) {}

  [[nodiscard]] PYNEEDLE_INLINE T* statistic(RowStatistic which) const {
    return statistics + (which * statistics_pitch);
  }
  [[nodiscard]] PYNEEDLE_INLINE bool has_labels() const { return labels.data != nullptr; }
  [[nodiscard]] PYNEEDLE_INLINE bool is_ignored(int64_t label) const {
    return ignores && label == ignored;
  }
  [[nodiscard]] PYNEEDLE_INLINE bool counts(int64_t label) const {
    return label >= 0 && label < layout.columns && !is_ignored(label);
  }
  [[nodiscard]] PYNEEDLE_INLINE T weight_of(int64_t label) const {
    return weight == nullptr ? 1 : weight[label];
  }

  template <typename Row, typename Lanes>
  [[nodiscard]] PYNEEDLE_INLINE auto spread(const Row& row, const Lanes& lanes) const {
    typename Row::V share = even;
    if (probabilities != nullptr) share += lanes.load(probabilities + row.start()) * kept;
    return weight == nullptr ? share : share * row.by_column(lanes, weight);
  }

  template <typename Row>
  PYNEEDLE_INLINE void summarize(const Row& row) const {
    const auto line = logits + row.start();
    // A NaN may be missed here: it reaches the loss through the sum.
    const auto top = row.fold(
        -simd::kInfinity<T>, [](auto a, auto b) { return a > b ? a : b; },
        [&](auto lanes) { return lanes.load(line); });
    const auto shifted = [&](auto lanes) { return lanes.load(line) - row.at(lanes, top); };
    const auto log_sum =
        row.map([](auto total) { return log_of(total); },
                row.sum([&](auto lanes) { return simd::bounded_exp(shifted(lanes)); }));
    const auto spread_loss = row.sum_if(has_spread, [&](auto lanes) {
      return spread(row, lanes) * (row.at(lanes, log_sum) - shifted(lanes));
    });
    row.store(statistic(kTop), top);
    row.store(statistic(kLogSum), log_sum);
    if (has_spread) row.store(statistic(kSpreadLoss), spread_loss);
  }

  /// Of a row that has been summarized.
  [[nodiscard]] PYNEEDLE_INLINE Tally<T> tally(int64_t index, int64_t start) const {
    const T spread_loss = has_spread ? statistic(kSpreadLoss)[index] : 0;
    if (!has_labels()) return {spread_loss, 1};
    const int64_t label = labels[index];
    if (is_ignored(label)) return {};
    if (!counts(label)) return {std::numeric_limits<T>::quiet_NaN(), 1, index};
    const T logit = logits[start + (label * layout.step)];
    const T surprise = statistic(kTop)[index] - logit + statistic(kLogSum)[index];
    return {(kept * weight_of(label) * surprise) + spread_loss, weight_of(label)};
  }

  template <typename Row>
  PYNEEDLE_INLINE void forward(const Row& row, T* loss, RunningTally<T>& total) const {
    summarize(row);
    row.as_leader([&](int64_t index, int64_t start) PYNEEDLE_INLINE_LAMBDA {
      const Tally<T> own = tally(index, start);
      if (reduction == LossReduction::none) loss[index] = own.loss;
      total.add(own);
    });
  }

  PYNEEDLE_INLINE void conclude(Tally<T> total, const Conclusion<T>& out) const {
    if (total.first_bad_row != Tally<T>::kNoRow && out.fault->kind == IndexFault::Kind::none) {
      labels.report(out.fault, IndexFault::Kind::label, total.first_bad_row, layout.columns);
      out.fault->position += out.first_row;
    }
    if (reduction == LossReduction::none) return;
    if (out.has_earlier_slices) total = total + Tally<T>{out.totals[0], out.totals[1]};
    out.totals[0] = total.loss;
    out.totals[1] = total.weight;
    *out.loss = reduction == LossReduction::mean ? total.loss / total.weight : total.loss;
  }

  /// Each logit gets its probability times the row's total share, less its own share.
  template <typename Row>
  PYNEEDLE_INLINE void backward(const Row& row, const Upstream<T>& upstream,
                                typename Storage::Out result) const {
    using V = typename Row::V;
    const auto scale_of = [&](int64_t index) {
      if (reduction == LossReduction::none) return upstream.grad[index];
      return *upstream.grad / (upstream.divisor == nullptr ? upstream.count : *upstream.divisor);
    };
    const auto scale = row.compute([&](int64_t index) {
      return !has_labels() || counts(labels[index]) ? scale_of(index) : 0;
    });
    const auto of_label = row.compute([&](int64_t index) {
      return has_labels() && counts(labels[index]) ? kept * weight_of(labels[index]) : 0;
    });
    const auto shares =
        row.map(std::plus<>(), of_label,
                row.sum_if(has_spread, [&](auto lanes) { return spread(row, lanes); }));
    const auto top = row.load(statistic(kTop));
    const auto log_sum = row.load(statistic(kLogSum));
    row.write(result + row.start(), [&](auto lanes) PYNEEDLE_INLINE_LAMBDA {
      const V shifted = lanes.load(logits + row.start()) - row.at(lanes, top);
      V value = simd::bounded_exp(shifted - row.at(lanes, log_sum)) * row.at(lanes, shares);
      if (has_spread) value -= spread(row, lanes);
      return row.at(lanes, scale) == V(0) ? V(0) : value * row.at(lanes, scale);
    });
    row.await_writes();
    if (!has_labels()) return;
    row.as_leader([&](int64_t index, int64_t start) {
      const int64_t label = labels[index];
      if (!counts(label)) return;
      const int64_t at = start + (label * layout.step);
      T value = 0;
      if constexpr (std::is_same_v<decltype(result), T*>) {
        value = result[at];
      } else if (const T factor = row.at_index(index, scale); factor != 0) {
        // What was stored is rounded, and the label's share may cancel nearly all of it.
        const T exponent = logits[at] - row.at_index(index, top) - row.at_index(index, log_sum);
        const T chance = simd::bounded_exp<T, 2>(exponent).x;
        value = ((chance * row.at_index(index, shares)) - (even * weight_of(label))) * factor;
      }
      put(result + at, value - (kept * weight_of(label) * scale_of(index)));
    });
  }
};

}  // namespace pyneedle::entropy
