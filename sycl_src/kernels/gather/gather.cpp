#include "kernels/gather/gather.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/indices.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/gather/carries.hpp"
#include "kernels/gather/record.hpp"
#include "kernels/gather/sorted_scatter.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

using lookup::after;
using lookup::kNoRow;
using lookup::Range;
using lookup::Table;

constexpr int64_t kTaskElements = 16384;
constexpr int64_t kShortRow = 8;

void submit_row_positions(const Submission& submission) {
  if (submission.on_gpu_schedule()) return lookup::row_positions_on_gpu(submission);
  const auto range = submission.params<Range>();
  auto* out = submission.data<int64_t>(0);
  const auto* outer = submission.data<int64_t>(2);
  const int64_t count = submission.array(0).size();
  IndexFault* fault = submission.fault();
  dispatch_float(submission.array(1).dtype(), [&]<typename T>() {
    const IndexList<T> indices{submission.data<std::byte>(1), submission.array(1).dtype()};
    submission.for_each_task(ceil_div(count, kTaskElements), [=](int64_t task) {
      const int64_t end = smaller((task + 1) * kTaskElements, count);
      int64_t all_bits = 0;  // kNoRow has every bit set
      const auto convert = [&](const auto& list) PYNEEDLE_INLINE_LAMBDA {
#pragma nounroll
        for (int64_t i = task * kTaskElements; i < end; ++i) {
          const int64_t inner = range.position(list[i]);
          all_bits |= inner;
          out[i] = outer == nullptr ? inner : range.row(outer[i], inner);
        }
      };
      if (indices.dtype == DType::int64) {
        convert(reinterpret_cast<const int64_t*>(indices.data));
      } else {
        convert(indices);
      }
      if (all_bits != kNoRow) return;
      const auto is_bad = [&](int64_t i) { return range.position(indices[i]) == kNoRow; };
      int64_t first_bad = task * kTaskElements;
#pragma nounroll
      while (!is_bad(first_bad)) ++first_bad;
      if (!is_first_bad(first_bad, is_bad)) return;
      indices.report(fault, IndexFault::Kind::index, first_bad, range.bound);
    });
  });
}

void submit_true_positions(const Submission& submission) {
  if (submission.on_gpu_schedule()) return lookup::true_positions_on_gpu(submission);
  auto* out = submission.data<int64_t>(0);
  const auto* mask = submission.data<std::uint8_t>(1);
  const int64_t count = submission.array(0).size();
  const int64_t size = submission.array(1).size();
  submission.for_each_task(1, [=](int64_t /*task*/) {
    int64_t found = 0;
    for (int64_t i = 0; i < size && found < count; ++i) {
      out[found] = i;
      found += static_cast<int64_t>(mask[i] != 0);
    }
    for (; found < count; ++found) out[found] = kNoRow;
  });
}

/// Copies bits, so one kernel serves every dtype.
struct Gatherer {
  std::byte* out;
  const std::byte* source;
  const int64_t* positions;
  Indexer rows;
  Indexer columns;
  Table table;
  int64_t item_bytes;
  int64_t size;

  /// For rows of one element that lie evenly apart.
  template <typename Bits>
  PYNEEDLE_INLINE void copy_elements(int64_t begin, int64_t end) const {
    Bits* const to = reinterpret_cast<Bits*>(out);
    const Bits* const from = reinterpret_cast<const Bits*>(source);
    const int64_t* const picks = positions;
    const int64_t step = rows.inner_stride();
    const int64_t bound = table.rows;
#pragma unroll 4
    for (int64_t i = begin; i < end; ++i) {
      to[i] = lookup::is_below(picks[i], bound) ? from[picks[i] * step] : Bits{0};
    }
  }

  template <typename Bits>
  PYNEEDLE_INLINE void copy(int64_t begin, int64_t end) const {
    if (table.width == 1 && rows.rank == 1) return copy_elements<Bits>(begin, end);
    int64_t column = begin % table.width;
#pragma nounroll
    for (int64_t at = begin, pick = begin / table.width; at < end; ++pick, column = 0) {
      const int64_t count = smaller(table.width - column, end - at);
      const int64_t row = positions[pick];
      Bits* to = reinterpret_cast<Bits*>(out) + at;
      at += count;
      if (row < 0 || row >= table.rows) {
#pragma nounroll
        for (int64_t i = 0; i < count; ++i) to[i] = 0;
        continue;
      }
      const Bits* from = reinterpret_cast<const Bits*>(source) + rows.offset(row);
      columns.for_each_run(column, count, [&](int64_t offset, int64_t done, int64_t length) {
        convert_run<simd::kLanes<float>>(from + offset, columns.inner_stride(), to + done, 1,
                                         length);
      });
    }
  }

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    const int64_t begin = task * kTaskElements;
    const int64_t end = smaller(begin + kTaskElements, size);
    if (item_bytes == 1) return copy<std::uint8_t>(begin, end);
    if (item_bytes == 2) return copy<std::uint16_t>(begin, end);
    if (item_bytes == 4) return copy<std::int32_t>(begin, end);
    copy<int64_t>(begin, end);
  }
};

void submit_gather(const Submission& submission) {
  if (submission.on_gpu_schedule()) return lookup::gather_on_gpu(submission);
  const auto table = submission.params<Table>();
  const Array& source = submission.array(1);
  const int split = table.row_axes;
  const Gatherer kernel{submission.data<std::byte>(0),
                        source.data(),
                        submission.data<int64_t>(2),
                        Indexer(source.shape().first(split), source.strides().first(split)),
                        Indexer(after(source.shape(), split), after(source.strides(), split)),
                        table,
                        item_size(source.dtype()),
                        submission.array(0).size()};
  submission.for_each_task(ceil_div(kernel.size, kTaskElements), kernel);
}

/// Adds a row to `to`, and keeps the rounding errors for the next one in `errors`.
template <typename T>
PYNEEDLE_INLINE void add_carrying(T* to, T* errors, const T* from, int64_t width) {
  int64_t i = 0;
#pragma nounroll
  for (; i + simd::kLanes<T> <= width; i += simd::kLanes<T>) {
    simd::Vec<T> total = simd::load(to + i);
    simd::Vec<T> recent = simd::load(errors + i) + simd::load(from + i);
    settle(total, recent);
    simd::store(to + i, total);
    simd::store(errors + i, recent);
  }
#pragma nounroll
  for (; i < width; ++i) {
    errors[i] += from[i];
    settle(to[i], errors[i]);
  }
}

template <typename T>
PYNEEDLE_INLINE void apply_row(T* to, const T* from, const Table& table) {
  constexpr int kLanes = std::min(simd::kLanes<T>, 16);  // SPIR-V has no longer vectors
  int64_t i = 0;
#pragma nounroll
  for (; i + kLanes <= table.width; i += kLanes) {
    const auto value = simd::load<T, kLanes>(from + i);
    simd::store(to + i, table.add ? simd::load<T, kLanes>(to + i) + value : value);
  }
#pragma nounroll
  for (; i < table.width; ++i) to[i] = table.add ? to[i] + from[i] : from[i];
}

/// Each task owns a band of rows and reads every position, so no two tasks write to one place.
void submit_scatter(const Submission& submission) {
  if (submission.on_gpu_schedule()) return lookup::scatter_on_gpu(submission);
  const auto table = submission.params<Table>();
  const auto* positions = submission.data<int64_t>(1);
  const int64_t count = submission.array(1).size();
  if (count == 0 || submission.array(0).size() == 0) return;
  // Passing over another band's pick is a mispredicted branch, which costs more than a short row.
  const int64_t most_bands = table.width < kShortRow ? 1 : submission.info().compute_units;
  const int64_t bands = smaller(ceil_div(count * table.width, kTaskElements), most_bands);
  const int64_t band_rows = ceil_div(table.rows, bands);
  const lookup::CarryLayout layout(table, count, submission.array(0).dtype());
  lookup::submit_pick_counts(submission, layout);
  lookup::dispatch_stored(submission.array(0).dtype(), [&]<typename T>() {
    T* out = submission.data<T>(0);
    const T* values = submission.data<T>(2);
    const lookup::Carries<T> carries(layout, submission.scratch<std::byte>());
    submission.for_each_task(ceil_div(table.rows, band_rows), [=](int64_t band) {
      const int64_t end = smaller((band + 1) * band_rows, table.rows);
      const auto for_each_pick = [&](const auto& visit) PYNEEDLE_INLINE_LAMBDA {
#pragma nounroll
        for (int64_t pick = 0; pick < count; ++pick) {
          const int64_t row = positions[pick];
          if (row < band * band_rows || row >= end) continue;
          visit(row, out + (row * table.width), values + (pick * table.width));
        }
      };
      // A loop of its own, so that a scatter with few repeats does not pay for it.
      if constexpr (std::is_floating_point_v<T>) {
        if (carries.any()) {
          return for_each_pick([&](int64_t row, T* to, const T* from) {
            const int64_t carried = carries.find(row);
            if (carried == kNoRow) return apply_row(to, from, table);
            add_carrying(to, carries.errors + (carried * table.width), from, table.width);
          });
        }
      }
      if (table.width == 1) {
        return for_each_pick(
            [&](int64_t /*row*/, T* to, const T* from) { *to = table.add ? *to + *from : *from; });
      }
      for_each_pick([&](int64_t /*row*/, T* to, const T* from) { apply_row(to, from, table); });
    });
  });
}

const Kernel kRowPositions{
    .name = "row_positions", .submit = submit_row_positions, .effects = {.checks_indices = true}};
const Kernel kTruePositions{"true_positions", submit_true_positions};
const Kernel kGather{"gather", submit_gather};
const Kernel kScatter{"scatter", submit_scatter};

Table table_of(const Array& array, int row_axes, bool add) {
  if (row_axes < 0 || row_axes > array.rank()) {
    fail("cannot index ", row_axes, " axes of shape ", array.shape());
  }
  return {row_axes, array.shape().first(row_axes).product(),
          after(array.shape(), row_axes).product(), add};
}

Dims picked_shape(const Array& table, int row_axes, const Array& positions) {
  Dims shape = positions.shape();
  for (const int64_t extent : after(table.shape(), row_axes)) shape.push_back(extent);
  return shape;
}

/// `array` as dense `dtype`, in memory that a write to `written` cannot change.
Array apart_from(const Array& written, const Array& array, DType dtype) {
  const Array packed = contiguous(array, dtype);
  return packed.buffer()->overlaps(*written.buffer()) ? copy(packed, dtype) : packed;
}

}  // namespace

Array row_positions(const Array& indices, int64_t bound, bool wraps, const Array& outer) {
  if (bound < 0) fail("indices cannot have the negative bound ", bound);
  require_exact_indices("indices", indices);
  require_shape("the list of outer positions", outer, indices.shape());
  Array out = Array::empty(indices.device(), indices.shape(), DType::int64);
  launch({.kernel = &kRowPositions,
          .params = Params(Range{bound, wraps}),
          .operands = {writes(out), reads(contiguous(indices, indices.dtype())),
                       reads(contiguous(outer, DType::int64))},
          .scratch = lookup::positions_scratch(out.device(), indices.size())});
  return out;
}

Array true_positions(const Array& mask, int64_t count) {
  Array out = Array::empty(mask.device(), {count}, DType::int64);
  launch({.kernel = &kTruePositions,
          .operands = {writes(out), reads(contiguous(mask, DType::boolean))},
          .scratch = lookup::positions_scratch(out.device(), mask.size())});
  return out;
}

Array gather(const Array& table, int row_axes, const Array& positions) {
  const Params params(table_of(table, row_axes, false));
  Array out = Array::empty(table.device(), picked_shape(table, row_axes, positions), table.dtype());
  launch({.kernel = &kGather,
          .params = params,
          .operands = {writes(out), reads(table), reads(contiguous(positions, DType::int64))}});
  return out;
}

void scatter(const Array& table, int row_axes, const Array& positions, const Array& values,
             bool add) {
  const Table shape = table_of(table, row_axes, add);
  const Dims picked = picked_shape(table, row_axes, positions);
  if (lookup::scatters_sorted(table, values.broadcast_to(picked), positions.size())) {
    const int64_t picks = positions.size();
    const Array target = contiguous(table, table.dtype());
    const Array rows = apart_from(target, values.broadcast_to(picked), values.dtype());
    lookup::scatter_sorted(reshape(target, {shape.rows, shape.width}),
                           reshape(apart_from(target, positions, DType::int64), {picks}),
                           reshape(rows, {picks, shape.width}), add);
    return write_back(table, target);
  }
  const DType exact = is_narrow(table.dtype()) ? computed_in(table.dtype()) : table.dtype();
  const Array spread = as_dtype(values, exact).broadcast_to(picked);
  const DType dtype = add && exact == DType::boolean ? DType::int64 : exact;
  const Array target = contiguous(table, dtype);
  launch({.kernel = &kScatter,
          .params = Params(shape),
          .operands = {updates(target), reads(apart_from(target, positions, DType::int64)),
                       reads(apart_from(target, spread, dtype))},
          .scratch = lookup::CarryLayout(shape, positions.size(), dtype).scratch(),
          .repeatable = false});
  write_back(table, target);
}

}  // namespace pyneedle
