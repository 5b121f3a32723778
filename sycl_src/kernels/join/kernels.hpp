#pragma once

// The operands are matrices with the same rows: the result, and then the parts that lie side by
// side in it. Within a row, elements are neighbours. The kernels copy units of a few bytes, so they
// serve every dtype.

#include "kernels/common/fast_divisor.hpp"
#include "kernels/common/simd.hpp"
#include "kernels/transfer/stream_words.hpp"
#include "launch/submission.hpp"

namespace pyneedle::join {

/// As many parts as fit a kernel's arguments. Strides and columns count units.
template <int Capacity>
struct Table {
  static constexpr int kCapacity = Capacity;

  struct Part {
    const std::byte* data;
    int64_t row_stride;
    /// The column after its last.
    int64_t end;
  };

  std::byte* out;
  int64_t row_stride;
  int64_t rows;
  int unit_bytes;
  int count;
  Part parts[kCapacity];

  [[nodiscard]] PYNEEDLE_INLINE int64_t begin(int part) const {
    return part == 0 ? 0 : parts[part - 1].end;
  }
  [[nodiscard]] PYNEEDLE_INLINE int64_t columns() const { return begin(count); }
};

/// A GPU may take only 2,048 bytes of arguments, and Intel's CPU driver takes 3,840.
using GpuTable = Table<80>;
using CpuTable = Table<150>;

/// The widest unit, up to `most` bytes, at which every operand's rows begin and end.
inline int unit_for(const Submission& submission, int most) {
  std::uintptr_t bits = 0;
  for (const Operand& operand : submission.record().operands) {
    const Array& array = operand.array;
    const int64_t items = array.extent(1) | (array.extent(0) > 1 ? array.stride(0) : 0);
    bits |= reinterpret_cast<std::uintptr_t>(array.data()) |
            static_cast<std::uintptr_t>(items * item_size(array.dtype()));
  }
  if (bits % most == 0) return most;
  if (bits % 4 == 0) return 4;
  return bits % 2 == 0 ? 2 : 1;
}

/// Calls `visit(table)` for each full or last table.
template <typename Parts, typename Visit>
void for_each_table(const Submission& submission, int unit_bytes, const Visit& visit) {
  const Array& whole = submission.array(0);
  const auto units = [&](int64_t items) { return items * item_size(whole.dtype()) / unit_bytes; };
  const int operands = static_cast<int>(submission.record().operands.size());
  std::byte* out = whole.data();
  for (int at = 1; at < operands;) {
    Parts table{out, units(whole.stride(0)), whole.extent(0), unit_bytes};
    for (; at < operands && table.count < Parts::kCapacity; ++at, ++table.count) {
      const Array& part = submission.array(at);
      table.parts[table.count] = {part.data(), units(part.stride(0)),
                                  table.columns() + units(part.extent(1))};
    }
    visit(table);
    out += table.columns() * unit_bytes;
  }
}

template <typename Unit>
PYNEEDLE_INLINE void copy_rows(Unit* to, int64_t to_stride, const Unit* from, int64_t from_stride,
                               int64_t rows, int64_t width) {
  constexpr int kLanes = 8;
  if (width < kLanes) {
#pragma nounroll
    for (int64_t i = 0; i < width; ++i) {
#pragma unroll 4
      for (int64_t row = 0; row < rows; ++row) {
        to[(row * to_stride) + i] = from[(row * from_stride) + i];
      }
    }
    return;
  }
#pragma nounroll
  for (int64_t row = 0; row < rows; ++row, to += to_stride, from += from_stride) {
#pragma unroll 2
    for (int64_t i = 0; i < width - kLanes; i += kLanes) {
      simd::store<Unit, kLanes>(to + i, simd::load<Unit, kLanes>(from + i));
    }
    // The last vector may overlap the one before it.
    simd::store<Unit, kLanes>(to + width - kLanes, simd::load<Unit, kLanes>(from + width - kLanes));
  }
}

/// Fills `rows` rows of the result from `row`, in the columns [first, end).
template <typename Unit>
PYNEEDLE_INLINE void copy_block(const CpuTable& table, int64_t row, int64_t rows, int64_t first,
                                int64_t end, bool streams = false) {
  // A shorter run has too few whole cache lines.
  constexpr int64_t kLeastStreamed = 512;
#pragma nounroll
  for (int i = 0; i < table.count && table.begin(i) < end; ++i) {
    const CpuTable::Part& part = table.parts[i];
    const int64_t column = larger(first, table.begin(i));
    if (column >= part.end) continue;
    const Unit* const from = reinterpret_cast<const Unit*>(part.data) + (row * part.row_stride) +
                             (column - table.begin(i));
    Unit* const to = reinterpret_cast<Unit*>(table.out) + (row * table.row_stride) + column;
    const int64_t width = smaller(end, part.end) - column;
    if constexpr (std::is_same_v<Unit, std::int32_t>) {
      if (streams && width >= kLeastStreamed) {
#pragma nounroll
        for (int64_t r = 0; r < rows; ++r) {
          stream_words(to + (r * table.row_stride), from + (r * part.row_stride), width);
        }
        continue;
      }
    }
    copy_rows(to, table.row_stride, from, part.row_stride, rows, width);
  }
  if (streams) end_streaming();
}

/// A task fills a block that stays in its cache while the parts take turns.
inline void submit_on_cpu(const Submission& submission) {
  constexpr int64_t kTaskUnits = 16384;
  const Array& whole = submission.array(0);
  const bool streams = whole.size() * item_size(whole.dtype()) >= kStreamedBytes;
  for_each_table<CpuTable>(submission, unit_for(submission, 4), [&](const CpuTable& table) {
    const int64_t row_tasks = ceil_div(table.columns(), kTaskUnits);
    const int64_t task_rows = ceil_div(kTaskUnits, table.columns());
    submission.for_each_task(ceil_div(table.rows, task_rows) * row_tasks, [=](int64_t task) {
      const int64_t row = task / row_tasks * task_rows;
      const int64_t rows = smaller(task_rows, table.rows - row);
      const int64_t first = task % row_tasks * kTaskUnits;
      if (table.unit_bytes == 4) {
        return copy_block<std::int32_t>(table, row, rows, first, first + kTaskUnits, streams);
      }
      if (table.unit_bytes == 2) {
        return copy_block<std::uint16_t>(table, row, rows, first, first + kTaskUnits);
      }
      copy_block<std::uint8_t>(table, row, rows, first, first + kTaskUnits);
    });
  });
}

/// A work-item copies one unit, and finds its part by a binary search.
inline void submit_on_gpu(const Submission& submission) {
  for_each_table<GpuTable>(submission, unit_for(submission, 16), [&](const GpuTable& table) {
    const FastDivisor columns(table.columns());
    submission.for_each_item(
        table.rows * table.columns(), [=](int64_t unit) PYNEEDLE_INLINE_LAMBDA {
          int64_t row = unit;
          const int64_t column = columns.peel(row);
          int part = 0;
#pragma nounroll
          for (int left = table.count; left > 1; left -= left / 2) {
            part += table.parts[part + (left / 2) - 1].end <= column ? left / 2 : 0;
          }
          const std::byte* const from = table.parts[part].data;
          const int64_t offset = (row * table.parts[part].row_stride) + column - table.begin(part);
          const auto copy = [&]<typename Unit>(Unit* to) {
            to[(row * table.row_stride) + column] = reinterpret_cast<const Unit*>(from)[offset];
          };
          if (table.unit_bytes == 16) {
            return copy(reinterpret_cast<simd::Vec<std::int32_t, 4>*>(table.out));
          }
          if (table.unit_bytes == 4) return copy(reinterpret_cast<std::int32_t*>(table.out));
          if (table.unit_bytes == 2) return copy(reinterpret_cast<std::uint16_t*>(table.out));
          copy(table.out);
        });
  });
}

}  // namespace pyneedle::join
