#pragma once

// A step's product on the GPU schedule. It is small, and the next one waits for it. So a team takes
// only a few rows and hidden units, and its members split the depth: each asks for its operands at
// once, straight from device memory, and their sums meet afterwards.

#include "kernels/common/mixed.hpp"
#include "kernels/rnn/record.hpp"

namespace pyneedle::rnn {

/// A team's *cells* are so many rows of the batch by so many hidden units.
template <int Rows, int Units>
struct StepTiling {
  static constexpr int kRows = Rows;
  static constexpr int kUnits = Units;
  static constexpr int kCells = kRows * kUnits;

  LstmShape shape;

  [[nodiscard]] int64_t tasks() const {
    return ceil_div(shape.batch, kRows) * ceil_div(shape.size, kUnits);
  }

  /// The task's first row and unit, and the member's own cell, if it has one.
  struct Share {
    int64_t top;
    int64_t left;
    int64_t row;
    int64_t unit;
    bool has_cell;
  };

  [[nodiscard]] PYNEEDLE_INLINE Share share(int64_t task, int member) const {
    const int64_t blocks = ceil_div(shape.batch, kRows);
    const int64_t top = task % blocks * kRows;
    const int64_t left = task / blocks * kUnits;
    const int64_t row = top + (member / kUnits);
    const int64_t unit = left + (member % kUnits);
    return {top, left, row, unit, member < kCells && row < shape.batch && unit < shape.size};
  }
};

/// For each gate, the product of a step's rows and that gate's square of the weight. Backward
/// takes the gate's own columns of the rows, and the square's transpose.
template <typename T, bool IsBackward>
struct StepProduct : StepTiling<32 / sizeof(T), 8> {
  using Tiling = StepTiling<32 / sizeof(T), 8>;
  using Tiling::kCells;
  using Tiling::kRows;
  using Tiling::kUnits;
  using Tiling::shape;
  using typename Tiling::Share;
  using Storage = PlainStorage<T>;
  using Quad = simd::Vec<T, 4>;
  /// A member has a gate, a quad of units, and one of these slices of the depth.
  static constexpr int kSlices = kTeamSize / kGates / 2;
  static constexpr int kSums = kRows * 4;
  static constexpr int kPitch = kSums + 4;
  static constexpr int kLocalElements = (kTeamSize * kPitch) + (kGates * kCells);
  static_assert(kLocalElements * sizeof(T) <= kMaxTeamBytes);

  const T* weight;
  int64_t row_stride;
  int64_t column_stride;
  /// Null where the product is zero.
  const T* rows = nullptr;
  bool in_quads = false;

  explicit StepProduct(const Submission& submission)
      : Tiling{submission.params<LstmSettings>().shape},
        weight(submission.data<T>(0)),
        row_stride(submission.array(0).stride(0)),
        column_stride(submission.array(0).stride(1)) {}

  /// Turns to the step with this number, whose rows start at `first`.
  void take_rows(int64_t /*step*/, const T* first) {
    const auto is_aligned = [](const T* address) {
      return reinterpret_cast<std::uintptr_t>(address) % sizeof(Quad) == 0;
    };
    rows = first;
    in_quads = is_aligned(rows) && is_aligned(weight) && column_stride == 1 &&
               row_stride % 4 == 0 && shape.size % 4 == 0;
  }

  /// The next step reads its rows where this one stores them.
  PYNEEDLE_INLINE void pass_on(const Share& /*part*/, int /*gate*/, T /*value*/) const {}

  /// A member's slice. Rows and units past the end repeat the last ones, and are never used.
  PYNEEDLE_INLINE void add_slice(const Share& part, int member, Quad (&sums)[kRows]) const {
    const int64_t size = shape.size;
    const int slice = member / 2 % kSlices;
    const int64_t column = member / (2 * kSlices) * size;
    const int64_t unit = part.left + (member % 2 * 4);
    const T* const square = weight + (column * column_stride);
    const T* inputs[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int64_t row = smaller(part.top + i, shape.batch - 1);
      inputs[i] = rows + (IsBackward ? (row * kGates * size) + column : row * size);
    }
    if (in_quads) {
      const int64_t first = smaller(unit, size - 4);
#pragma unroll 2
      for (int64_t depth = slice * 4; depth < size; depth += kSlices * 4) {
        const T* const corner =
            square + (IsBackward ? (first * row_stride) + depth : (depth * row_stride) + first);
        Quad weights[4];
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          weights[k] = simd::load_aligned<T, 4>(corner + (k * row_stride));
        }
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          const Quad x = simd::load_aligned<T, 4>(inputs[i] + depth);
#pragma unroll
          for (int k = 0; k < 4; ++k) {
            const Quad across{weights[0][k], weights[1][k], weights[2][k], weights[3][k]};
            sums[i] += x[k] * (IsBackward ? across : weights[k]);
          }
        }
      }
      return;
    }
    const int64_t depth_stride = IsBackward ? column_stride : row_stride;
    const int64_t unit_stride = IsBackward ? row_stride : column_stride;
#pragma unroll 2
    for (int64_t depth = slice; depth < size; depth += kSlices) {
      Quad weights = 0;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        weights[k] = square[(depth * depth_stride) + (smaller(unit + k, size - 1) * unit_stride)];
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) sums[i] += inputs[i][depth] * weights;
    }
  }

  /// Returns local memory that holds the products by gate, then by cell.
  PYNEEDLE_INLINE const T* multiply(const Team<kTeamSize>& team, const Share& part,
                                    T* local) const {
    const int member = team.member();
    Quad sums[kRows] = {};
    if (rows != nullptr) add_slice(part, member, sums);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      simd::store_aligned<T, 4>(local + (member * kPitch) + (i * 4), sums[i]);
    }
    team.barrier();
    T* const totals = local + (kTeamSize * kPitch);
    if (member < kGates * kCells) {
      const int gate = member / kCells;
      const int half = member / kSums % 2;
      const int sum = member % kSums;
      const T* const from = local + (((gate * 2 * kSlices) + half) * kPitch) + sum;
      Quad total = 0;
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) total[slice % 4] += from[slice * 2 * kPitch];
      totals[(gate * kCells) + (sum / 4 * kUnits) + (half * 4) + (sum % 4)] = simd::sum(total);
    }
    team.barrier();
    return totals;
  }
};

}  // namespace pyneedle::rnn
