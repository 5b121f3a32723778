#include "kernels/gather/sorted_scatter.hpp"

#include "kernels/common/fast_divisor.hpp"
#include "kernels/common/lanes.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/common/row_lanes.hpp"
#include "kernels/gather/record.hpp"
#include "kernels/sort/sort.hpp"

namespace pyneedle::lookup {
namespace {

constexpr int64_t kTaskElements = 16384;
/// The sort's result and scratch for one pick, in float32 values.
constexpr int64_t kSortedPickValues = 10;

/// A *run* is the places in `order` whose picks name one row. The first place does its work.
struct SortedScatterer {
  MixedOut table;
  MixedIn values;
  const int64_t* positions;
  const int64_t* order;
  int64_t picks;
  int64_t rows;
  int64_t width;
  bool add;

  [[nodiscard]] PYNEEDLE_INLINE int64_t row_at(int64_t place) const {
    return positions[order[place]];
  }

  /// The end of the run that starts at `first`. Where none does, that is `first` itself.
  [[nodiscard]] PYNEEDLE_INLINE int64_t end_of_run(int64_t first) const {
    const int64_t row = row_at(first);
    if (!is_below(row, rows) || (first > 0 && row_at(first - 1) == row)) return first;
    int64_t end = first + 1;
#pragma nounroll
    while (end < picks && row_at(end) == row) ++end;
    return end;
  }

  /// `load` and `store` move some columns of the row that they are given.
  template <typename Load, typename Store>
  PYNEEDLE_INLINE void apply(int64_t first, int64_t end, const Load& load,
                             const Store& store) const {
    const MixedOut row = table + (row_at(first) * width);
    const auto picked = [&](int64_t place) PYNEEDLE_INLINE_LAMBDA {
      return load(values + (order[place] * width));
    };
    // The sort is stable, so the last of a run is the last that was picked.
    if (!add) return store(row, picked(end - 1));
    LongSum<decltype(picked(first))> total;
#pragma nounroll
    for (int64_t place = first; place < end; ++place) total.add(picked(place));
    store(row, load(row) + total.value());
  }
};

void submit_on_gpu(const Submission& submission, const SortedScatterer& scatterer) {
  constexpr int kChunk = simd::kChunk<float>;
  const FastDivisor chunks(ceil_div(scatterer.width, kChunk));
  const simd::ChunkAccess<kChunk> access{scatterer.width % kChunk == 0 &&
                                         simd::is_aligned(scatterer.table.data) &&
                                         simd::is_aligned(scatterer.values.data)};
  submission.for_each_item(scatterer.picks * chunks.value(), [=](int64_t first) {
    const int64_t column = chunks.peel(first) * kChunk;
    const int64_t count = scatterer.width - column;
    const int64_t end = scatterer.end_of_run(first);
    if (end == first) return;
    scatterer.apply(
        first, end,
        [&](MixedIn row) PYNEEDLE_INLINE_LAMBDA { return access.load(row + column, count); },
        [&](MixedOut row, simd::Vec<float, kChunk> value)
            PYNEEDLE_INLINE_LAMBDA { access.store(row + column, value, count); });
  });
}

void submit_on_cpu(const Submission& submission, const SortedScatterer& scatterer) {
  const int64_t share = ceil_div(kTaskElements, scatterer.width);
  submission.for_each_task(ceil_div(scatterer.picks, share), [=](int64_t task) {
    const int64_t last = smaller((task + 1) * share, scatterer.picks);
#pragma nounroll
    for (int64_t first = task * share; first < last; ++first) {
      const int64_t end = scatterer.end_of_run(first);
      if (end == first) continue;
      for_each_vector<float>(
          0, scatterer.width, [&](TaskLanes<float> lanes) PYNEEDLE_INLINE_LAMBDA {
            scatterer.apply(
                first, end, [&](MixedIn row) PYNEEDLE_INLINE_LAMBDA { return lanes.load(row); },
                [&](MixedOut row, simd::Vec<float> value)
                    PYNEEDLE_INLINE_LAMBDA { lanes.store(row, value); });
          });
    }
  });
}

void submit_sorted_scatter(const Submission& submission) {
  const SortedScatterer scatterer{.table = MixedStorage::at(submission, 0),
                                  .values = MixedStorage::at(submission, 1),
                                  .positions = submission.data<int64_t>(2),
                                  .order = submission.data<int64_t>(3),
                                  .picks = submission.array(2).size(),
                                  .rows = submission.array(0).extent(0),
                                  .width = submission.array(0).extent(1),
                                  .add = submission.params<bool>()};
  if (submission.on_gpu_schedule()) return submit_on_gpu(submission, scatterer);
  submit_on_cpu(submission, scatterer);
}

const Kernel kSortedScatter{"sorted_scatter", submit_sorted_scatter};

}  // namespace

bool scatters_sorted(const Array& table, const Array& values, int64_t picks) {
  const auto widened = [](const Array& array) {
    return is_narrow(array.dtype()) ? array.size() : 0;
  };
  return computed_in(table.dtype()) == DType::float32 &&
         computed_in(values.dtype()) == DType::float32 &&
         picks < (widened(table) + widened(values)) / kSortedPickValues;
}

void scatter_sorted(const Array& table, const Array& positions, const Array& values, bool add) {
  if (table.size() == 0 || values.size() == 0) return;
  launch({.kernel = &kSortedScatter,
          .params = Params(add),
          .operands = {updates(table), reads(values), reads(positions),
                       reads(sorted_positions(positions, positions.size(), false))},
          .repeatable = false});
}

}  // namespace pyneedle::lookup
