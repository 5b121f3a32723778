#pragma once

// Where a packed product keeps its sums from one block of the depth to the next, and how it stores
// them. Both ways add in the same order: the first block, the bias, the addend, the other blocks.

#include "kernels/common/long_sum.hpp"
#include "kernels/gemm/cpu_tile.hpp"
#include "kernels/gemm/matrix.hpp"
#include "kernels/gemm/output.hpp"

namespace pyneedle::gemm {

/// Which block of its depth a task is at.
struct Stage {
  /// The task's part of the result.
  Block tile;
  int64_t bias_offset;
  int64_t split;
  int64_t index;
  bool is_last;
};

/// Up to kTileRows rows of a task's part of the result.
struct Strip {
  Block block;
  /// Where each row starts in the result, at the block's first column.
  int64_t offsets[kTileRows];
};

/// Adds each block to the result itself, so it needs no room. It is for float32 and float64.
template <typename Tile>
struct DirectStore {
  using T = typename Tile::Sum;
  static constexpr int kLanes = Tile::kLanes;
  static constexpr int kVectors = panel_vectors(kLanes);
  static constexpr int kPanel = kVectors * kLanes;

  Output<T> output;
  /// The results of every split but the first, each laid out as the output's `size` elements are.
  T* partials;
  int64_t size;

  struct Writer {
    Output<T> target;
    int64_t bias_offset;

    PYNEEDLE_INLINE void multiply(const TileOperands<T>& operands, const Strip& strip,
                                  int64_t column) const {
      const int64_t columns = smaller(kPanel, strip.block.columns - column);
      if (columns == kPanel && operands.rows == kTileRows) {
        return multiply_whole_tile(operands, strip, column);
      }
      alignas(64) T sums[kTileRows * kPanel];
      with_vectors_for<Tile>(columns, [&]<int Vectors>() PYNEEDLE_INLINE_LAMBDA {
        multiply_tile<Tile, Vectors, PanelIn::l2>(operands, sums, kPanel);
      });
#pragma nounroll
      for (int r = 0; r < operands.rows; ++r) {
        target.template store_row<kLanes>(sums + (r * kPanel), strip.offsets[r] + column,
                                          bias_offset + column, columns);
      }
    }

    static PYNEEDLE_INLINE void finish(const Strip& /*strip*/) {}

    /// The sums stay in registers until they are stored, which matters where the depth is short.
    PYNEEDLE_INLINE void multiply_whole_tile(const TileOperands<T>& operands, const Strip& strip,
                                             int64_t column) const {
      const T* const wanted = target.addend != nullptr ? target.addend : target.data;
#pragma unroll
      for (const int64_t offset : strip.offsets)
        prefetch_elements<kPanel>(wanted + offset + column);
      typename Tile::Sums sums[kTileRows][kVectors] = {};
      accumulate_tile<Tile, PanelIn::l2>(operands, sums);
      const auto for_each = [&](const auto& visit) PYNEEDLE_INLINE_LAMBDA {
#pragma unroll
        for (int i = 0; i < kTileRows * kVectors; ++i) {
          visit(sums[i / kVectors][i % kVectors], strip.offsets[i / kVectors],
                column + (i % kVectors * kLanes));
        }
      };
      if (target.bias != nullptr) {
        for_each([&](auto& sum, int64_t /*row*/, int64_t at) {
          sum += simd::load<T, kLanes>(target.bias + bias_offset + at);
        });
      }
      if (target.addend != nullptr) {
        for_each([&](auto& sum, int64_t row, int64_t at) {
          sum += simd::load<T, kLanes>(target.addend + row + at);
        });
      }
      if (target.relu) {
        for_each([](auto& sum, int64_t /*row*/, int64_t /*at*/) { sum = simd::relu(sum); });
      }
      for_each(
          [&](auto& sum, int64_t row, int64_t at) { simd::store(target.data + row + at, sum); });
    }
  };

  PYNEEDLE_INLINE Writer begin(const Stage& stage, const Tiling& /*tiling*/, T* /*room*/) const {
    Output<T> target = output;
    if (stage.split > 0) target = Output<T>::to_sums(partials + ((stage.split - 1) * size));
    if (stage.index > 0) target = {target.data, nullptr, target.data, target.relu};
    target.relu &= stage.is_last;
    return {target, stage.bias_offset + stage.tile.column};
  }
};

/// Ends a StagedStore's strip: rounds the finished sums to the result's dtype, and stores them.
struct RoundToResult {
  /// It touches no array but the result.
  template <typename Visit>
  static PYNEEDLE_INLINE void for_each_stream(const Visit& /*visit*/) {}

  static PYNEEDLE_INLINE void store(const Output<Mixed>& target, const Strip& strip,
                                    const float* sums, int64_t pitch) {
    constexpr int kLanes = simd::kLanes<float>;
    const int64_t columns = strip.block.columns;
    const int64_t whole = columns / kLanes * kLanes;
    target.data.visit([&](auto* result) PYNEEDLE_INLINE_LAMBDA {
#pragma nounroll
      for (int64_t r = 0; r < strip.block.rows; ++r, sums += pitch) {
        auto* const to = result + strip.offsets[r];
#pragma nounroll
        for (int64_t i = 0; i < whole; i += kLanes) simd::store(to + i, simd::load(sums + i));
        if (whole < columns) simd::store(to + whole, simd::load(sums + whole), columns - whole);
      }
    });
  }
};

/// Keeps float32 sums in the workspace until they are complete, and hands them to `Finish`. They
/// are padded to whole tiles there, so no tile is an edge case.
template <typename Tile, typename Finish>
struct StagedStore {
  static constexpr int kLanes = Tile::kLanes;
  static constexpr int kPanel = panel_vectors(kLanes) * kLanes;
  using V = typename Tile::Sums;

  Output<Mixed> output;
  /// If the depth is split, the results of all the splits, each of `size` elements.
  float* partials;
  int64_t size;
  Finish finisher;

  struct Writer {
    const Finish& finisher;
    Output<Mixed> target;
    Stage stage;
    /// The bias as float32, or zeros.
    const float* bias;
    float* sums;
    int64_t pitch;
    /// Whether there are sums for every row of the task. If not, each strip reuses the first rows.
    bool carries;

    [[nodiscard]] PYNEEDLE_INLINE float* sums_of(const Strip& strip) const {
      return sums + (carries ? (strip.block.row - stage.tile.row) * pitch : 0);
    }

    PYNEEDLE_INLINE void multiply(const TileOperands<typename Tile::Word>& operands,
                                  const Strip& strip, int64_t column) const {
      float* const to = sums_of(strip) + column;
      prefetch_for(strip, column, to);
      const float* const so_far = stage.index == 0 ? bias + column : to;
      const int64_t so_far_pitch = stage.index == 0 ? 0 : pitch;
      with_vectors_for<Tile>(
          strip.block.columns - column, [&]<int Vectors>() PYNEEDLE_INLINE_LAMBDA {
            V tile[kTileRows][Vectors] = {};
            accumulate_tile<Tile, PanelIn::l2>(operands, tile);
#pragma unroll
            for (int i = 0; i < kTileRows * Vectors; ++i) {
              const int64_t r = i / Vectors;
              const int64_t at = i % Vectors * int64_t{kLanes};
              const V before = simd::load<float, kLanes>(so_far + (r * so_far_pitch) + at);
              simd::store(to + (r * pitch) + at, tile[r][i % Vectors] + before);
            }
          });
    }

    PYNEEDLE_INLINE void finish(const Strip& strip) const {
      float* const first = sums_of(strip);
      const bool adds = stage.index == 0 && target.addend != nullptr;
      const bool gates = stage.is_last && target.relu;
#pragma nounroll
      for (int64_t r = 0; (adds || gates) && r < strip.block.rows; ++r) {
        float* const row = first + (r * pitch);
#pragma nounroll
        for (int64_t i = 0; i < strip.block.columns; i += simd::kLanes<float>) {
          simd::Vec<float> sum = simd::load(row + i);
          if (adds)
            sum += simd::load(target.addend + (strip.offsets[r] + i), strip.block.columns - i);
          simd::store(row + i, gates ? simd::relu(sum) : sum);
        }
      }
      if (stage.is_last) finisher.store(target, strip, first, pitch);
    }

    PYNEEDLE_INLINE void prefetch_for(const Strip& strip, int64_t column, const float* to) const {
      if (carries) {
#pragma unroll
        for (int r = 0; r < kTileRows; ++r) prefetch_elements<kPanel>(to + (r * pitch));
      }
      const auto prefetch_rows = [&](MixedIn array) PYNEEDLE_INLINE_LAMBDA {
#pragma nounroll
        for (int64_t r = 0; r < strip.block.rows; ++r) {
          prefetch_run((array + (strip.offsets[r] + column)).data, kPanel * array.item_bytes());
        }
      };
      if (stage.index == 0 && target.addend != nullptr) prefetch_rows(target.addend);
      if (!stage.is_last) return;
      prefetch_rows(target.data);
      finisher.for_each_stream(prefetch_rows);
    }
  };

  /// `room` holds a row for the bias, the sums, and for a long depth as many totals.
  PYNEEDLE_INLINE Writer begin(const Stage& stage, const Tiling& tiling, float* room) const {
    Output<Mixed> target = output;
    if (tiling.splits > 1) {
      target = Output<Mixed>::to_sums(partials + (stage.split * size));
      if (stage.split == 0) target.addend = output.addend;
    }
    float* const sums = room + tiling.sums_pitch;
    if (stage.index == 0) widen_bias(target.bias, stage, room);
    if (tiling.settles) settle_sums(stage, sums, tiling.task_rows * tiling.sums_pitch);
    return {finisher, target, stage, room, sums, tiling.sums_pitch, tiling.carries()};
  }

 private:
  static PYNEEDLE_INLINE void widen_bias(MixedIn bias, const Stage& stage, float* to) {
    const int64_t count = bias == nullptr ? 0 : stage.tile.columns;
    const MixedIn first = bias + (stage.bias_offset + stage.tile.column);
#pragma nounroll
    for (int64_t i = 0; i < stage.tile.columns; i += simd::kLanes<float>) {
      simd::store(to + i, i < count ? simd::load(first + i, count - i) : simd::Vec<float>(0));
    }
  }

  /// Moves each run of blocks into the totals, and before the last block moves the totals back.
  static PYNEEDLE_INLINE void settle_sums(const Stage& stage, float* sums, int64_t count) {
    if (stage.index < kRunBlocks || (stage.index % kRunBlocks != 0 && !stage.is_last)) return;
    float* const totals = sums + count;
#pragma nounroll
    for (int64_t i = 0; i < count; i += kLanes) {
      V total = stage.index == kRunBlocks ? V(0) : simd::load<float, kLanes>(totals + i);
      V recent = simd::load<float, kLanes>(sums + i);
      settle(total, recent);
      simd::store(totals + i, total);
      simd::store(sums + i, stage.is_last ? total : recent);
    }
  }
};

}  // namespace pyneedle::gemm
