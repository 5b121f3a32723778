#pragma once

// The CPU schedule of a row kernel along an axis that is not innermost in memory. Neighbouring rows
// then lie side by side, so a task takes a *bundle* of them, one in each lane, and every sum runs
// down the vectors. The calls are those of SingleRow and TaskRow.

#include "kernels/common/long_sum.hpp"
#include "kernels/common/row_lanes.hpp"

namespace pyneedle {

inline constexpr int64_t kMaxBundleRows = 256;

/// One column of a vector of rows.
template <typename T>
struct BundleLanes {
  using V = simd::Vec<T>;

  TaskLanes<T> rows;
  int64_t column;
  int64_t offset;

  template <typename In>
  [[nodiscard]] PYNEEDLE_INLINE V load(In bundle) const {
    return rows.load(bundle + offset);
  }

  template <typename Out>
  PYNEEDLE_INLINE void store(Out bundle, V value) const {
    rows.store(bundle + offset, value);
  }
};

template <typename T>
class TaskBundle {
 public:
  using V = simd::Vec<T>;
  using Lanes = BundleLanes<T>;
  static constexpr bool kHasOneOwner = true;

  /// A value for each row.
  struct Values {
    alignas(64) T of_row[kMaxBundleRows];

    [[nodiscard]] PYNEEDLE_INLINE V get(int64_t row) const { return simd::load(of_row + row); }
    PYNEEDLE_INLINE void set(int64_t row, V value) { simd::store(of_row + row, value); }
  };

  /// `rows` rows from number `index`, whose columns lie `step` apart from offset `start`.
  PYNEEDLE_INLINE TaskBundle(int64_t index, int64_t rows, int64_t start, int64_t columns,
                             int64_t step)
      : index_(index), rows_(rows), start_(start), columns_(columns), step_(step) {}

  [[nodiscard]] PYNEEDLE_INLINE int64_t start() const { return start_; }
  PYNEEDLE_INLINE void await_writes() const {}

  static PYNEEDLE_INLINE V at(const Lanes& lanes, const Values& values) {
    return values.get(lanes.rows.first);
  }
  [[nodiscard]] PYNEEDLE_INLINE T at_index(int64_t index, const Values& values) const {
    return values.of_row[index - index_];
  }
  static PYNEEDLE_INLINE V by_column(const Lanes& lanes, const T* values) {
    return values[lanes.column];
  }

  template <typename Function, typename... Arguments>
  [[nodiscard]] PYNEEDLE_INLINE Values map(const Function& function,
                                           const Arguments&... values) const {
    Values result;
#pragma nounroll
    for (int64_t row = 0; row < rows_; row += kLanes) result.set(row, function(values.get(row)...));
    return result;
  }

  template <typename Function>
  [[nodiscard]] PYNEEDLE_INLINE Values compute(const Function& of_row) const {
    Values result = filled(0);
#pragma nounroll
    for (int64_t row = 0; row < rows_; ++row) result.of_row[row] = of_row(index_ + row);
    return result;
  }

  [[nodiscard]] PYNEEDLE_INLINE Values load(const T* by_row) const {
    Values result;
    for_each_vector<T>(
        0, rows_, [&](TaskLanes<T> rows) { result.set(rows.first, rows.load(by_row + index_)); });
    return result;
  }

  PYNEEDLE_INLINE void store(T* by_row, const Values& values) const {
    for_each_vector<T>(
        0, rows_, [&](TaskLanes<T> rows) { rows.store(by_row + index_, values.get(rows.first)); });
  }

  template <typename Visit>
  PYNEEDLE_INLINE void as_leader(const Visit& visit) const {
#pragma nounroll
    for (int64_t row = 0; row < rows_; ++row) visit(index_ + row, start_ + row);
  }

  template <typename Combine, typename Term>
  [[nodiscard]] PYNEEDLE_INLINE Values fold(T identity, const Combine& combine,
                                            const Term& term) const {
    Values total = filled(identity);
    for_each(0, columns_, [&](const Lanes& lanes) PYNEEDLE_INLINE_LAMBDA {
      total.set(lanes.rows.first, combine(at(lanes, total), term(lanes)));
    });
    return total;
  }

  template <typename Term>
  [[nodiscard]] PYNEEDLE_INLINE Values sum(const Term& term) const {
    constexpr int64_t kRun = 32;
    Values total = filled(0);
    Values recent = filled(0);
    for (int64_t first = 0; first < columns_; first += kRun) {
      for_each(first, smaller(first + kRun, columns_),
               [&](const Lanes& lanes) PYNEEDLE_INLINE_LAMBDA {
                 recent.set(lanes.rows.first, at(lanes, recent) + term(lanes));
               });
#pragma nounroll
      for (int64_t row = 0; row < rows_; row += kLanes) {
        V settled = total.get(row);
        V error = recent.get(row);
        settle(settled, error);
        total.set(row, settled);
        recent.set(row, error);
      }
    }
    return total;
  }

  template <typename Term>
  [[nodiscard]] PYNEEDLE_INLINE Values sum_if(bool wanted, const Term& term) const {
    return wanted ? sum(term) : filled(0);
  }

  template <typename Out, typename Compute>
  PYNEEDLE_INLINE void write(Out out, const Compute& compute) const {
    for_each(0, columns_,
             [&](const Lanes& lanes) PYNEEDLE_INLINE_LAMBDA { lanes.store(out, compute(lanes)); });
  }

 private:
  static constexpr int64_t kLanes = simd::kLanes<T>;

  [[nodiscard]] PYNEEDLE_INLINE Values filled(T value) const {
    return map([&] { return V(value); });
  }

  template <typename Visit>
  PYNEEDLE_INLINE void for_each(int64_t first, int64_t end, const Visit& visit) const {
#pragma nounroll
    for (int64_t column = first; column < end; ++column) {
      for_each_vector<T>(0, rows_, [&](TaskLanes<T> rows) PYNEEDLE_INLINE_LAMBDA {
        visit(Lanes{rows, column, column * step_});
      });
    }
  }

  int64_t index_;
  int64_t rows_;
  int64_t start_;
  int64_t columns_;
  int64_t step_;
};

/// Cuts a dense (outer, columns, inner) array, which is not empty, into tasks. It depends on the
/// shape alone.
struct BundleSplit {
  static constexpr int64_t kTaskElements = 16384;
  static constexpr int64_t kMaxTasks = 256;
  /// Bundles are narrowed until there are this many, or they are one cache line wide.
  static constexpr int64_t kWantedBundles = 4;

  int64_t columns;
  int64_t inner;
  int64_t width;
  int64_t spans;
  int64_t bundles;
  int64_t task_bundles;

  BundleSplit(int64_t outer, int64_t column_count, int64_t inner_count)
      : columns(column_count),
        inner(inner_count),
        width(smaller(round_up(ceil_div(inner, ceil_div(kWantedBundles, outer)), 16),
                      kMaxBundleRows)),
        spans(ceil_div(inner, width)),
        bundles(outer * spans),
        task_bundles(larger(kTaskElements / (columns * width), ceil_div(bundles, kMaxTasks))) {}

  [[nodiscard]] int64_t tasks() const { return ceil_div(bundles, task_bundles); }

  /// Calls `body(bundle)` for each bundle of one task.
  template <typename T, typename Body>
  PYNEEDLE_INLINE void run(int64_t task, const Body& body) const {
    const int64_t end = smaller((task + 1) * task_bundles, bundles);
    for (int64_t bundle = task * task_bundles; bundle < end; ++bundle) {
      const int64_t before = bundle / spans * inner;
      const int64_t left = bundle % spans * width;
      body(TaskBundle<T>(before + left, smaller(width, inner - left), (before * columns) + left,
                         columns, inner));
    }
  }
};

}  // namespace pyneedle
