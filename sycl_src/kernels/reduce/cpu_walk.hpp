#pragma once

// How a task of the CPU schedule reads its share of a reduction, and folds a run of it.

#include "kernels/common/row_lanes.hpp"
#include "kernels/reduce/cpu.hpp"
#include "kernels/reduce/formulas.hpp"

namespace pyneedle {

/// `rows` rows of `width` values, one for each output.
template <typename T>
struct RowBlock {
  const T* first;
  int64_t step;
  int64_t rows;
  int64_t width;
};

/// Hands out plain T's: from the array if the plan allows it, and else from a gathered copy.
template <typename T>
struct TaskWalk {
  TaskPlan plan;
  StridedRef input;

  TaskWalk(const TaskPlan& task_plan, const Array& array)
      : plan(task_plan),
        input{array.data(), array.dtype(), plan.across ? plan.kept : plan.reduced} {}

  [[nodiscard]] PYNEEDLE_INLINE const T* at(int64_t offset) const {
    return reinterpret_cast<const T*>(input.data) + offset;
  }

  /// Calls `visit(values, position, count)` for positions [begin, end) of one output, with at most
  /// kStripLength at a time, or `InPlace` where they need no copy.
  template <int64_t InPlace = kStripLength, typename Visit>
  PYNEEDLE_INLINE void along(int64_t output, int64_t begin, int64_t end, const Visit& visit) const {
    const int64_t base = plan.kept.offset(output);
    const int64_t run = plan.reduced.shape[plan.reduced.rank - 1];
    alignas(64) T strip[kStripLength];
#pragma nounroll
    for (int64_t position = begin, count = 0; position < end; position += count) {
      const T* values = strip;
      count = smaller(plan.in_place ? InPlace : kStripLength, end - position);
      if (plan.in_place) {
        values = at(base + plan.reduced.offset(position));
        if (plan.reduced.rank > 1) count = smaller(count, run - (position % run));
      } else {
        input.gather(base, position, count, strip);
      }
      visit(values, position, count);
    }
  }

  /// Calls `visit(block, place, position)` for positions [begin, end) of `count` outputs from
  /// `output`. A block's outputs start `place` after that one. Each output's blocks come in order.
  template <typename Visit>
  PYNEEDLE_INLINE void across(int64_t output, int64_t count, int64_t begin, int64_t end,
                              const Visit& visit) const {
    const int64_t kept_run = plan.kept.shape[plan.kept.rank - 1];
    const int64_t reduced_run = plan.reduced.shape[plan.reduced.rank - 1];
    alignas(64) T strips[kBlockRows * kStripLength];
    RowBlock<T> block{strips, plan.in_place ? plan.reduced.inner_stride() : kStripLength, 0, count};
#pragma nounroll
    for (int64_t place = 0; place < count; place += block.width) {
      if (plan.in_place)
        block.width = smaller(count - place, kept_run - ((output + place) % kept_run));
#pragma nounroll
      for (int64_t position = begin; position < end; position += block.rows) {
        if (plan.in_place) {
          block.first = at(plan.kept.offset(output + place) + plan.reduced.offset(position));
          block.rows = smaller(end - position, reduced_run - (position % reduced_run));
        } else {
          block.rows = smaller(end - position, kBlockRows);
#pragma nounroll
          for (int64_t row = 0; row < block.rows; ++row) {
            input.gather(plan.reduced.offset(position + row), output, count,
                         strips + (row * kStripLength));
          }
        }
        visit(block, place, position);
      }
    }
  }
};

template <typename T, Reduction Op>
struct Folding {
  using V = simd::Vec<T>;
  static constexpr int64_t kLanes = simd::kLanes<T>;
  static constexpr T kIdentity = identity_of<T>(Op);

  template <typename Value>
  static PYNEEDLE_INLINE Value combine(Value a, Value b) {
    return combine_by(Op, a, b);
  }

  static PYNEEDLE_INLINE V term(TaskLanes<T> lanes, const T* values) {
    return term_of(Op, lanes.load(values));
  }

  /// Folds a strip into one vector. Two chains hide the latency of one.
  static PYNEEDLE_INLINE V of_strip(const T* values, int64_t count) {
    V even = kIdentity;
    V odd = kIdentity;
    int64_t done = 0;
#pragma nounroll
    for (; done + (2 * kLanes) <= count; done += 2 * kLanes) {
      even = combine(even, term({done, kLanes}, values));
      odd = combine(odd, term({done + kLanes, kLanes}, values));
    }
    for_each_vector<T>(done, count, [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA {
      even = combine(even, padded<T>(term(lanes, values), lanes.count, kIdentity));
    });
    return combine(even, odd);
  }

  static PYNEEDLE_INLINE T of_lanes(V value) {
    return simd::fold<T, kLanes>(value, [](auto a, auto b) { return combine(a, b); });
  }

  /// Sets whole vectors.
  static PYNEEDLE_INLINE void clear(T* values, int64_t count) {
#pragma nounroll
    for (int64_t i = 0; i < count; i += kLanes) simd::store(values + i, V(kIdentity));
  }
};

/// Bytes are counted and compared in float32, whose vectors hold twice as many as int64's.
inline DType computed_on_tasks(DType input, DType result) {
  return item_size(input) == 1 && !is_floating(result) ? DType::float32 : computed_in(result);
}

}  // namespace pyneedle
