#pragma once

// How the GPU schedule of elementwise shares out its operands: a chunk of a few lanes to each
// work-item, with neighbouring work-items on neighbouring elements of the output.

#include "kernels/common/fast_divisor.hpp"
#include "kernels/common/lanes.hpp"
#include "kernels/common/mixed.hpp"
#include "kernels/common/strided.hpp"
#include "launch/expression.hpp"
#include "launch/submission.hpp"

namespace pyneedle {

template <typename T>
struct ChunkedOperand {
  static constexpr int kLanes = simd::kChunk<T>;
  using V = simd::Vec<T, kLanes>;

  std::byte* data;
  /// From one chunk to the next, innermost axis first.
  int64_t strides[kMaxRank];
  int64_t lane_stride;
  DType dtype;
  /// Whether each chunk is one aligned vector, of T or of the 16-bit floats that it stands for.
  bool is_packed;

  [[nodiscard]] PYNEEDLE_INLINE V load(int64_t offset, int lanes) const {
    if (is_packed) return simd::load_aligned<T, kLanes>(vectors() + offset);
    V value = 0;
    with_stored_type<T>(data, dtype, [&](const auto* stored) {
      value = simd::convert<T>(simd::load_lanes<kLanes>(stored + offset, lane_stride, lanes));
    });
    return value;
  }

  PYNEEDLE_INLINE void store(int64_t offset, int lanes, V value) const {
    if (is_packed) return simd::store_aligned(vectors() + offset, value);
    if (dtype == DType::boolean) value = value != 0 ? V(1) : V(0);
    with_stored_type<T>(data, dtype, [&]<typename Stored>(Stored* stored) {
      simd::store_lanes(stored + offset, lane_stride,
                        simd::convert<Widened<Stored>>(simd::convert<Via<Stored>>(value)), lanes);
    });
  }

 private:
  [[nodiscard]] PYNEEDLE_INLINE auto vectors() const {
    if constexpr (std::is_same_v<T, float>) {
      return MixedOut{data, dtype};
    } else {
      return reinterpret_cast<T*>(data);
    }
  }
};

template <typename T>
struct ChunkWalk {
  static constexpr int kLanes = simd::kChunk<T>;
  static constexpr int kMaxOperands = Expression::kMaxInputs + 1;

  struct Place {
    int64_t offsets[kMaxOperands];
    int lanes;
  };

  /// The output, then the inputs.
  ChunkedOperand<T> operands[kMaxOperands] = {};
  /// Any operand after those is a second output, with the offsets of the first.
  ChunkedOperand<T> second_out = {};
  /// In chunks, innermost axis first.
  FastDivisor extents[kMaxRank];
  int64_t chunks = 1;
  int operand_count;
  int rank;
  /// A chunk's lanes lie along this axis. Lane i exists in its first `lane_ends[i]` chunks.
  int lane_axis;
  int64_t lane_ends[kLanes];

  ChunkWalk(const Submission& submission, int count) : operand_count(count) {
    const Dims order = submission.array(0).order();
    Dims shape = submission.array(0).shape().at(order);
    std::array<Dims, kMaxOperands> all_strides;
    const std::span strides = std::span(all_strides).first(count);
    for (int i = 0; i < count; ++i) strides[i] = submission.array(i).strides().at(order);
    collapse(shape, strides);
    rank = shape.size();
    const int along = axis_for_lanes(strides);
    lane_axis = rank - 1 - along;

    const auto packs = [&](int i) {
      const Array& array = submission.array(i);
      const Dims& steps = strides[i < count ? i : 0];
      const bool is_plain =
          array.dtype() == kDTypeOf<T> || (std::is_same_v<T, float> && is_narrow(array.dtype()));
      bool fits = is_plain && simd::is_aligned(array.data()) && shape[along] % kLanes == 0;
      for (int axis = 0; axis < rank; ++axis) {
        fits &= axis == along ? steps[axis] == 1 : steps[axis] % kLanes == 0;
      }
      return fits;
    };
    // Lanes that are stored one by one lie far apart, so that each store is still coalesced.
    const bool adjacent = lane_axis != 0 || packs(0);
    const int64_t line_chunks = ceil_div(shape[along], kLanes);
    const int64_t chunk_step = adjacent ? kLanes : 1;
    const int64_t lane_step = adjacent ? 1 : line_chunks;
    for (int lane = 0; lane < kLanes; ++lane) {
      lane_ends[lane] = ceil_div(larger(shape[along] - (lane * lane_step), 0), chunk_step);
    }
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t extent = axis == along ? line_chunks : shape[axis];
      extents[rank - 1 - axis] = FastDivisor(extent);
      chunks *= extent;
    }
    for (int i = 0; i < count; ++i) {
      operands[i] = {.data = submission.array(i).data(),
                     .lane_stride = strides[i][along] * lane_step,
                     .dtype = submission.array(i).dtype(),
                     .is_packed = adjacent && packs(i)};
      std::ranges::reverse_copy(strides[i], operands[i].strides);
      operands[i].strides[lane_axis] *= chunk_step;
    }
    if (std::ssize(submission.record().operands) > count) {
      second_out = {.data = submission.array(count).data(),
                    .lane_stride = operands[0].lane_stride,
                    .dtype = submission.array(count).dtype(),
                    .is_packed = adjacent && packs(count)};
    }
  }

  /// Whether every operand is a plain array of aligned chunks.
  [[nodiscard]] bool is_flat() const {
    return rank == 1 && std::all_of(operands, operands + operand_count,
                                    [](const auto& operand) { return operand.is_packed; });
  }

  [[nodiscard]] PYNEEDLE_INLINE Place locate(int64_t chunk) const {
    Place place{};
    int64_t along_lanes = 0;
    unrolled_while<kMaxRank>([&](auto axis) PYNEEDLE_INLINE_LAMBDA {
      const bool is_last = axis + 1 == rank;
      const int64_t coordinate = is_last ? chunk : extents[axis].peel(chunk);
      if (axis == lane_axis) along_lanes = coordinate;
#pragma unroll
      for (int i = 0; i < kMaxOperands; ++i) {
        place.offsets[i] += coordinate * operands[i].strides[axis];
      }
      return !is_last;
    });
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) place.lanes += along_lanes < lane_ends[lane] ? 1 : 0;
    return place;
  }

 private:
  /// The innermost axis, unless an input is transposed: then the one along which it is read
  /// fastest.
  static int axis_for_lanes(std::span<const Dims> strides) {
    const int inner = strides[0].size() - 1;
    for (const Dims& steps : strides.subspan(1)) {
      const auto* unit = std::ranges::find(steps, 1);
      if (std::abs(steps[inner]) > 1 && unit != steps.end()) {
        return static_cast<int>(unit - steps.begin());
      }
    }
    return inner;
  }
};

}  // namespace pyneedle
