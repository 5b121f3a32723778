#pragma once

// A slice is `Depth` steps of the depth of one operand, for the `Side` rows of A or columns of B
// that a team multiplies. Each member carries a few runs of it from device to local memory.

#include "kernels/gemm/gpu_tiling.hpp"
#include "kernels/gemm/matrix.hpp"

namespace pyneedle::gemm::gpu {

template <typename T>
using Run = simd::Vec<T, kRun>;

PYNEEDLE_INLINE int at_most(int64_t count, int most) {
  return static_cast<int>(smaller(larger(count, 0), most));
}

/// Whether runs that start multiples of `step` past `data` can be moved in one instruction.
template <typename T>
PYNEEDLE_INLINE bool holds_aligned_runs(const T* data, int64_t step) {
  return sizeof(T) * kRun == 16 && reinterpret_cast<std::uintptr_t>(data) % 16 == 0 &&
         step % kRun == 0;
}

template <typename T>
PYNEEDLE_INLINE Run<T> load_run(const T* from) {
  return in_device_memory(reinterpret_cast<const simd::Aligned<T, kRun>*>(from))->value;
}

/// The first `count` values of a run, `step` apart, and zeros after them.
template <typename T>
PYNEEDLE_INLINE Run<T> gather_run(const T* from, int64_t step, int count) {
  Run<T> run = 0;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (i < count) run[i] = in_device_memory(from)[i * step];
  }
  return run;
}

/// Where a team's first slice starts in an operand.
struct SliceOrigin {
  int64_t side;
  int64_t depth;
  /// How much of the slice's side lies inside the operand.
  int room;
};

/// Where a member's first run lies in a slice. Runs lie as the operand does in memory, so that
/// loads coalesce: either along the depth, and then a member's are spread over the side, or the
/// other way round.
template <int Side, int Depth, int Members, int Length>
struct RunShare {
  bool along_depth;
  int side;
  int depth;

  static constexpr int kSideGap = Members / (Depth / Length);
  static constexpr int kDepthGap = Members / (Side / Length);

  PYNEEDLE_INLINE RunShare(int member, bool runs_along_depth)
      : along_depth(runs_along_depth),
        side(along_depth ? member / (Depth / Length) : member % (Side / Length) * Length),
        depth(along_depth ? member % (Depth / Length) * Length : member / (Side / Length)) {}
};

template <typename T, int Side, int Depth, int Members, bool General>
struct Slice {
  using Value = T;
  /// Whether the operand may be ragged.
  static constexpr bool kGeneral = General;
  static constexpr int kDepth = Depth;
  /// In local memory a slice has a line for each step of the depth. The padding spreads a run that
  /// is stored across lines over the banks.
  static constexpr int kPitch = Side + kRun;
  static constexpr int kElements = Depth * kPitch;
  /// The runs that each member carries.
  static constexpr int kRuns = Side * Depth / (kRun * Members);
  static_assert(kRuns * kRun * Members == Side * Depth);

  struct Share : RunShare<Side, Depth, Members, kRun> {
    using Base = RunShare<Side, Depth, Members, kRun>;
    using Base::Base, Base::along_depth, Base::depth, Base::kDepthGap, Base::kSideGap, Base::side;

    PYNEEDLE_INLINE void stash(const Run<T> (&runs)[kRuns], T* slice) const {
      T* to = slice + (depth * kPitch) + side;
      if (along_depth) {
#pragma unroll
        for (int i = 0; i < kRuns * kRun; ++i) {
          to[(i % kRun * kPitch) + (i / kRun * kSideGap)] = runs[i / kRun][i % kRun];
        }
      } else {
#pragma unroll
        for (int i = 0; i < kRuns; ++i) {
          simd::store_aligned<T, kRun>(to + (i * kDepthGap * kPitch), runs[i]);
        }
      }
    }
  };
};

/// Whether the runs of `matrix`, which has a row for each step of the depth, go along the depth.
template <typename Strided>
PYNEEDLE_INLINE bool runs_along_depth(const Strided& matrix) {
  return matrix.row_stride == 1 && matrix.column_stride != 1;
}

/// Reads the slices of a matrix that has a row for each step of the depth.
template <typename S>
class MatrixReader {
  using T = typename S::Value;
  using Share = typename S::Share;

 public:
  PYNEEDLE_INLINE MatrixReader(const Matrix<T>& matrix, const SliceOrigin& origin, int member)
      : share(member, runs_along_depth(matrix)),
        slice_step_(matrix.row_stride * S::kDepth),
        value_step_(share.along_depth ? 1 : matrix.column_stride),
        room_(origin.room - share.side) {
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) {
      // What lies past the side is never stored, so any column that exists will do for it.
      const int side = share.side + (share.along_depth ? i * Share::kSideGap : 0);
      at_[i] = matrix.at(origin.depth + depth_of(i), side < origin.room ? origin.side + side : 0);
    }
  }

  /// Loads the member's runs of the next slice, of which `depth` steps exist.
  PYNEEDLE_INLINE void fetch(Run<T> (&runs)[S::kRuns], int depth) {
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) {
      const int left = depth - depth_of(i);
      if constexpr (S::kGeneral) {
        runs[i] = gather_run(at_[i], value_step_, share.along_depth || left <= 0 ? left : room_);
      } else {
        runs[i] = left > 0 ? load_run(at_[i]) : Run<T>(0);
      }
      at_[i] += slice_step_;
    }
  }

  Share share;

 private:
  [[nodiscard]] PYNEEDLE_INLINE int depth_of(int run) const {
    return share.depth + (share.along_depth ? 0 : run * Share::kDepthGap);
  }

  const T* at_[S::kRuns];
  int64_t slice_step_;
  int64_t value_step_;
  int room_;
};

}  // namespace pyneedle::gemm::gpu
