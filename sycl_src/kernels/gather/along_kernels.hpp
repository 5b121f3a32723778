#pragma once

// The kernels of along.hpp, on both schedules. Their operands have three axes, with any strides.

#include "kernels/common/fast_divisor.hpp"
#include "kernels/common/indices.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/gather/record.hpp"
#include "launch/submission.hpp"

namespace pyneedle::lookup::along {

inline constexpr int64_t kTaskElements = 16384;

/// A place on three axes, or the strides along them.
struct Triple {
  int64_t outer;
  int64_t middle;
  int64_t inner;

  /// From at most three numbers. `missing` stands for the leading ones that are not there.
  static Triple of(const Dims& dims, int64_t missing = 0) {
    const auto from_end = [&](int i) { return i <= dims.size() ? dims[dims.size() - i] : missing; };
    return {from_end(3), from_end(2), from_end(1)};
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t offset(const Triple& place) const {
    return (outer * place.outer) + (middle * place.middle) + (inner * place.inner);
  }
};

struct Picks {
  const int64_t* data;
  Triple strides;
  FastDivisor middle;
  FastDivisor inner;
  int64_t bound;
  IndexFault* fault;
  /// For a slice: the picks before it.
  int64_t first;

  [[nodiscard]] PYNEEDLE_INLINE Triple place_of(int64_t number) const {
    const int64_t column = inner.peel(number);
    const int64_t row = middle.peel(number);
    return {number, row, column};
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t number_of(const Triple& place) const {
    return (((place.outer * middle.value()) + place.middle) * inner.value()) + place.inner;
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t at(int64_t number) const {
    return data[strides.offset(place_of(number))];
  }

  /// Reports the pick with this number, if it is bad and no earlier one is.
  PYNEEDLE_INLINE void check(int64_t number) const {
    const auto is_bad = [&](int64_t other) { return !is_below(at(other), bound); };
    if (!is_bad(number) || !is_first_bad(number, is_bad)) return;
    if (fault->kind != IndexFault::Kind::none) return;
    fault->is_whole = true;
    fault->value = at(number);
    fault->position = first + number;
    fault->bound = bound;
    fault->kind = IndexFault::Kind::index;
  }
};

/// Copies bits, so one kernel serves every dtype.
struct Gatherer {
  std::byte* out;
  const std::byte* table;
  Picks picks;
  /// With 0 for the picked axis, whose stride is `step`.
  Triple table_strides;
  int64_t step;
  int64_t item_bytes;

  /// `count` elements along the inner axis. Returns whether every index was good.
  template <typename Bits>
  [[nodiscard]] PYNEEDLE_INLINE bool copy_run(int64_t number, const Triple& place,
                                              int64_t count) const {
    Bits* const to = reinterpret_cast<Bits*>(out) + number;
    const Bits* from = reinterpret_cast<const Bits*>(table) + table_strides.offset(place);
    const int64_t* index = picks.data + picks.strides.offset(place);
    if (picks.strides.inner == 0 && is_below(*index, picks.bound)) {
      convert_run<simd::kLanes<float>>(from + (*index * step), table_strides.inner, to, 1, count);
      return true;
    }
    bool all_good = true;
#pragma unroll 2
    for (int64_t i = 0; i < count; ++i, index += picks.strides.inner, from += table_strides.inner) {
      if (is_below(*index, picks.bound)) [[likely]] {
        to[i] = from[*index * step];
      } else {
        to[i] = 0;
        all_good = false;
      }
    }
    return all_good;
  }

  /// The elements [begin, end) of the result.
  PYNEEDLE_INLINE void copy(int64_t begin, int64_t end) const {
    bool all_good = true;
#pragma nounroll
    for (int64_t at = begin, count = 0; at < end; at += count) {
      const Triple place = picks.place_of(at);
      count = smaller(picks.inner.value() - place.inner, end - at);
      if (item_bytes == 4) {
        all_good &= copy_run<std::int32_t>(at, place, count);
      } else if (item_bytes == 2) {
        all_good &= copy_run<std::uint16_t>(at, place, count);
      } else if (item_bytes == 8) {
        all_good &= copy_run<int64_t>(at, place, count);
      } else {
        all_good &= copy_run<std::uint8_t>(at, place, count);
      }
    }
    if (all_good) return;
#pragma nounroll
    for (int64_t at = begin; at < end; ++at) picks.check(at);
  }
};

/// Operands: the result, which is dense, the table, and the index. The params are `Picks::first`.
inline void submit_gather(const Submission& submission) {
  const Array& table = submission.array(1);
  const Array& index = submission.array(2);
  // Without unit axes, so that the inner loop is as long as it can be.
  Dims shape = index.shape();
  std::array strides{index.strides(), Dims{table.stride(0), 0, table.stride(2)}};
  collapse(shape, strides);
  const Triple extents = Triple::of(shape, 1);
  const Gatherer kernel{submission.data<std::byte>(0),
                        table.data(),
                        {submission.data<int64_t>(2), Triple::of(strides[0]),
                         FastDivisor(extents.middle), FastDivisor(extents.inner), table.extent(1),
                         submission.fault(), submission.params<int64_t>()},
                        Triple::of(strides[1]),
                        table.stride(1),
                        item_size(table.dtype())};
  const int64_t size = index.size();
  if (submission.on_gpu_schedule()) {
    return submission.for_each_item(size, [=](int64_t i) { kernel.copy(i, i + 1); });
  }
  submission.for_each_task(ceil_div(size, kTaskElements), [=](int64_t task) {
    const Gatherer own = kernel;  // which no store can change, so it stays in registers
    own.copy(task * kTaskElements, smaller((task + 1) * kTaskElements, size));
  });
}

/// A plain sum of this many terms is accurate enough.
inline constexpr int64_t kPlainTerms = 4096;

enum class Update : std::uint8_t { write, add, add_carrying };

struct ScatterParams {
  Update update;
  /// The picks of a line that go to one table, in order.
  int64_t run;
  int64_t first_pick = 0;
};

/// A line of picks reaches only its own line of the table, so lines need no atomics. Each run of
/// a line has a table of its own.
template <typename T>
struct Scatterer {
  /// (outer, runs, bound, inner), and dense.
  T* tables;
  /// For `add_carrying`: each element's rounding error so far.
  T* errors;
  const T* values;
  Picks picks;
  Triple value_strides;
  FastDivisor runs;
  ScatterParams params;

  template <Update How>
  PYNEEDLE_INLINE void update(int64_t at, T value) const {
    if constexpr (How == Update::add_carrying && std::is_floating_point_v<T>) {
      // Any other term loses no more than it would in a short sum, and these are usually rare.
      if (sycl::fabs(value) * T(kPlainTerms) < sycl::fabs(tables[at])) [[unlikely]] {
        errors[at] += value;
        return settle(tables[at], errors[at]);
      }
    }
    tables[at] = How == Update::write ? value : tables[at] + value;
  }

  /// One run of `width` neighbouring lines, from `place`. The first one's table starts at `table`.
  template <Update How>
  PYNEEDLE_INLINE void apply_run(int64_t table, const Triple& place, int64_t inner,
                                 int64_t width) const {
    const int64_t length = smaller(params.run, picks.middle.value() - place.middle);
    const int64_t* index = picks.data + picks.strides.offset(place);
    const T* from = values + value_strides.offset(place);
    bool all_good = true;
#pragma nounroll
    for (int64_t row = 0; row < length; ++row) {
#pragma nounroll
      for (int64_t i = 0; i < width; ++i) {
        const int64_t pick = index[i * picks.strides.inner];
        if (is_below(pick, picks.bound)) [[likely]] {
          update<How>(table + (pick * inner) + i, from[i * value_strides.inner]);
        } else {
          all_good = false;
        }
      }
      index += picks.strides.middle;
      from += value_strides.middle;
    }
    if (all_good) return;
#pragma nounroll
    for (int64_t row = 0; row < length; ++row) {
#pragma nounroll
      for (int64_t i = 0; i < width; ++i) picks.check(picks.number_of(place) + (row * inner) + i);
    }
  }

  /// The tables [first, end), in the columns [column, column + width) of the `inner` that they
  /// have. Where the last three are constants, the compiler drops the inner loop.
  PYNEEDLE_INLINE void apply(int64_t first, int64_t end, int64_t column, int64_t width,
                             int64_t inner) const {
    Triple place{first, 0, column};
    place.middle = runs.peel(place.outer) * params.run;
#pragma nounroll
    for (int64_t i = first; i < end; ++i) {
      const int64_t table = (i * picks.bound * inner) + column;
      if (params.update == Update::add) {
        apply_run<Update::add>(table, place, inner, width);
      } else if (params.update == Update::write) {
        apply_run<Update::write>(table, place, inner, width);
      } else {
        apply_run<Update::add_carrying>(table, place, inner, width);
      }
      place.middle += params.run;
      if (place.middle >= picks.middle.value()) place = {place.outer + 1, 0, column};
    }
  }
};

/// Operands: the tables, the index, the values, and the errors if they are carried.
inline void submit_scatter(const Submission& submission) {
  const Array& tables = submission.array(0);
  const Array& index = submission.array(1);
  const int64_t blocks = tables.extent(0) * tables.extent(1);
  const int64_t inner = index.extent(2);
  const Picks picks{submission.data<int64_t>(1),
                    Triple::of(index.strides()),
                    FastDivisor(index.extent(1)),
                    FastDivisor(inner),
                    tables.extent(2),
                    submission.fault(),
                    submission.params<ScatterParams>().first_pick};
  dispatch_number(tables.dtype(), [&]<typename T>() {
    const Scatterer<T> kernel{submission.data<T>(0),
                              submission.data<T>(3),
                              submission.data<T>(2),
                              picks,
                              Triple::of(submission.array(2).strides()),
                              FastDivisor(tables.extent(1)),
                              submission.params<ScatterParams>()};
    if (submission.on_gpu_schedule()) {
      return submission.for_each_item(blocks * inner, [=](int64_t line) {
        const int64_t column = kernel.picks.inner.peel(line);
        kernel.apply(line, line + 1, column, 1, kernel.picks.inner.value());
      });
    }
    constexpr int64_t kBand = 128;
    const int64_t bands = ceil_div(inner, kBand);
    const int64_t task_blocks = ceil_div(kTaskElements, kernel.params.run * smaller(inner, kBand));
    submission.for_each_task(ceil_div(blocks, task_blocks) * bands, [=](int64_t task) {
      const Scatterer<T> own = kernel;
      const int64_t column = task % bands * kBand;
      const int64_t first = task / bands * task_blocks;
      const int64_t end = smaller(first + task_blocks, blocks);
      if (inner == 1) return own.apply(first, end, 0, 1, 1);
      own.apply(first, end, column, smaller(kBand, inner - column), inner);
    });
  });
}

}  // namespace pyneedle::lookup::along
