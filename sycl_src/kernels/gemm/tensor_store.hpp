#pragma once

// How a team's sums leave the tensor cores' layout. They pass through local memory, a band of rows
// at a time, so that neighbouring members store neighbouring runs of a row.

#include "kernels/gemm/gpu_slice.hpp"
#include "kernels/gemm/output.hpp"
#include "kernels/gemm/tensor_warp.hpp"

namespace pyneedle::gemm::tensor {

using Output = gemm::Output<Mixed>;

/// The values that a member stores at once: 16 bytes of a 16-bit result.
inline constexpr int kStoreRun = 8;

/// Whether rows of `columns` values, in the result and in its epilogue, are made of aligned runs.
inline bool takes_runs(const Output& output, int64_t columns) {
  return columns % kStoreRun == 0 && simd::is_aligned(output.data.data) &&
         simd::is_aligned(output.bias.data) && simd::is_aligned(output.addend.data);
}

PYNEEDLE_INLINE void store_run(const Output& output, const float* sums, int64_t offset,
                               int64_t feature) {
  using Floats = simd::Vec<float, 4>;
  Floats halves[2] = {simd::load_aligned<float, 4>(sums), simd::load_aligned<float, 4>(sums + 4)};
  const auto add = [&](MixedIn from) PYNEEDLE_INLINE_LAMBDA {
    from.visit([&](const auto* stored) PYNEEDLE_INLINE_LAMBDA {
      halves[0] += simd::load_aligned<float, 4>(stored);
      halves[1] += simd::load_aligned<float, 4>(stored + 4);
    });
  };
  if (output.bias != nullptr) add(output.bias + feature);
  if (output.addend != nullptr) add(output.addend + offset);
  if (output.relu) {
    halves[0] = simd::relu(halves[0]);
    halves[1] = simd::relu(halves[1]);
  }
  const MixedOut to = output.data + offset;
  if (to.dtype == DType::float32) {
    simd::store_aligned<float, 4>(reinterpret_cast<float*>(to.data), halves[0]);
    simd::store_aligned<float, 4>(reinterpret_cast<float*>(to.data) + 4, halves[1]);
  } else {
    store_chunk(reinterpret_cast<Word*>(to.data),
                pack_chunk(halves[0], halves[1], to.dtype == DType::float16));
  }
}

/// `Rows` rows of a team's tile in local memory: the sums of one row of warps.
template <int Rows, int Columns>
struct Band {
  /// The padding spreads the four rows that half a warp writes over the banks.
  static constexpr int kPitch = Columns + 8;
  static constexpr int kWords = Rows * kPitch;

  float* values;

  template <typename AnyWarp, int N>
  PYNEEDLE_INLINE void write(const AnyWarp& warp, const Sums<Rows / kBlock, N>& sums,
                             int column) const {
    float* const first = values + (warp.row(0) * kPitch) + column + warp.column(0);
#pragma unroll
    for (int i = 0; i < Rows / 8; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * N; ++j) {
        const float* pair = sums.values[i / 2][j] + (i % 2 * 2);
        simd::store_aligned<float, 2>(first + (8 * i * kPitch) + (8 * j),
                                      simd::Vec<float, 2>{pair[0], pair[1]});
      }
    }
  }

  /// Calls `visit(sums, row, column)` for the member's runs within `rows` and `columns`.
  template <int Run, int Members, typename Visit>
  PYNEEDLE_INLINE void for_each_run(int member, int rows, int columns, const Visit& visit) const {
    constexpr int kAcross = Columns / Run;
    static_assert(Members % kAcross == 0);
    const int column = member % kAcross * Run;
    const int end = column < columns ? gpu::at_most(rows, Rows) : 0;
#pragma nounroll
    for (int row = member / kAcross; row < end; row += Members / kAcross) {
      visit(values + (row * kPitch) + column, row, column);
    }
  }
};

}  // namespace pyneedle::gemm::tensor
