#pragma once

// How a slice of an operand gets from device to local memory, for the product on tensor cores.
// A *reader* only says where a member's runs lie. A Stager copies them, or rounds them on the way.

#include "kernels/gemm/gpu_slice.hpp"
#include "kernels/gemm/tensor_warp.hpp"

namespace pyneedle::gemm::tensor {

/// A run of an operand, or zeros if it does not exist.
struct Place {
  int64_t offset;
  bool exists;
};

/// A general slice has runs of one value, and so can read any operand.
template <int Side, int Members, bool Tf32, bool General>
struct Slice {
  static constexpr bool kTf32 = Tf32;
  static constexpr bool kGeneral = General;
  static constexpr int kWordValues = Warp<Tf32>::kWordValues;
  static constexpr int kDepthWords = 2 * kStepWords;
  static constexpr int kDepth = kDepthWords * kWordValues;
  static constexpr int kRun = General ? 1 : kChunkWords * kWordValues;
  static constexpr int kRuns = Side * kDepth / (kRun * Members);
  static constexpr int kWords = Side * kDepthWords;
  /// From one run of a member to its next, in local memory.
  static constexpr int kRunGapBytes = kWords * 4 / kRuns;
  static_assert(LocalMatrix::words_for(kDepth, Side / kWordValues) == kWords);

  using Share = gpu::RunShare<Side, kDepth, Members, kRun>;

  /// It lies in local memory as the operand does in device memory.
  static PYNEEDLE_INLINE LocalMatrix matrix(Word* slice, bool along_depth) {
    return LocalMatrix::of(slice, along_depth ? kDepthWords : Side / kWordValues);
  }
};

/// Reads a matrix that has a row for each step of the depth.
template <typename S>
class MatrixReader {
  using Share = typename S::Share;

 public:
  PYNEEDLE_INLINE MatrixReader(const Matrix<Mixed>& matrix, const gpu::SliceOrigin& origin,
                               int member)
      : share(member, gpu::runs_along_depth(matrix)),
        data(matrix.data.values),
        offset_(((origin.depth + share.depth) * matrix.row_stride) +
                ((origin.side + share.side) * matrix.column_stride)),
        run_step_(share.along_depth ? Share::kSideGap * matrix.column_stride
                                    : Share::kDepthGap * matrix.row_stride),
        slice_step_(S::kDepth * matrix.row_stride),
        room_(origin.room - share.side) {}

  /// The member's runs of the next slice, of which `depth` steps exist.
  PYNEEDLE_INLINE void locate(Place (&places)[S::kRuns], int depth) {
    // A run is whole or absent, and the member's runs go along one of the two axes.
    const int steps = depth - share.depth;
    const int across = share.along_depth ? steps : room_;
    const int runs =
        share.along_depth ? runs_in<Share::kSideGap>(room_) : runs_in<Share::kDepthGap>(steps);
    const int count = across > 0 ? runs : 0;
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) places[i] = {offset_ + (i * run_step_), i < count};
    offset_ += slice_step_;
  }

  Share share;
  MixedIn data;

 private:
  template <unsigned Gap>
  static PYNEEDLE_INLINE int runs_in(int extent) {
    return static_cast<int>(ceil_div<unsigned>(extent > 0 ? extent : 0, Gap));
  }

  int64_t offset_;
  int64_t run_step_;
  int64_t slice_step_;
  int room_;
};

/// Moves one member's share of an operand's slices. Runs that are stored as factors are copied
/// asynchronously. Others pass through registers: `start` loads them, and `finish` stores them.
template <typename S, template <typename> class Read>
class Stager {
  using Share = typename S::Share;
  using Floats = simd::Vec<float, 4>;

 public:
  /// A run that is on its way: one value as it is stored, or eight float32.
  using Held = std::conditional_t<S::kGeneral, std::uint32_t, Floats[2]>;

  template <typename Operand>
  PYNEEDLE_INLINE Stager(const Operand& operand, const gpu::SliceOrigin& origin, int member,
                         bool float16)
      : reader_(operand, origin, member), float16_(float16) {}

  [[nodiscard]] PYNEEDLE_INLINE bool along_depth() const { return reader_.share.along_depth; }

  /// `depth` steps of the slice exist.
  PYNEEDLE_INLINE void start(Word* slice, int depth, Held (&held)[S::kRuns]) {
    Place places[S::kRuns];
    reader_.locate(places, depth);
    if constexpr (S::kGeneral) {
      rounds() ? gather<std::uint32_t>(places, held) : gather<std::uint16_t>(places, held);
    } else {
      rounds() ? load(places, held) : copy(places, slice);
    }
  }

  PYNEEDLE_INLINE void finish(Word* slice, const Held (&held)[S::kRuns]) const {
    if constexpr (S::kGeneral) {
      rounds() ? scatter<true>(slice, held) : scatter<false>(slice, held);
    } else if (rounds()) {
      store(slice, held);
    }
  }

  /// `start` and `finish` in one, which waits for runs that pass through registers.
  PYNEEDLE_INLINE void move(Word* slice, int depth) {
    Held held[S::kRuns];
    if constexpr (S::kGeneral) {
      start(slice, depth, held);
      finish(slice, held);
    } else {
      Place places[S::kRuns];
      reader_.locate(places, depth);
      if (!rounds()) return copy(places, slice);
      load(places, held);
      store(slice, held);
    }
  }

 private:
  /// TF32 is rounded later, as it is loaded into fragments.
  [[nodiscard]] PYNEEDLE_INLINE bool rounds() const {
    return !S::kTf32 && reader_.data.dtype == DType::float32;
  }

  template <typename Stored>
  [[nodiscard]] PYNEEDLE_INLINE const Stored* source(const Place& place) const {
    return reinterpret_cast<const Stored*>(reader_.data.data) + place.offset;
  }

  /// Lines that are eight apart are permuted alike, so only the first few places need working out.
  template <typename Stored>
  [[nodiscard]] PYNEEDLE_INLINE Stored* target(Word* slice, int run) const {
    constexpr int kPeriod = 8 / std::min({Share::kSideGap, Share::kDepthGap, 8});
    constexpr int kValueBytes = 4 / S::kWordValues;
    const Share& share = reader_.share;
    const int first = run % kPeriod;
    const int bytes =
        share.along_depth
            ? S::matrix(slice, true)
                  .byte_of(share.side + (first * Share::kSideGap), share.depth * kValueBytes)
            : S::matrix(slice, false)
                  .byte_of(share.depth + (first * Share::kDepthGap), share.side * kValueBytes);
    return reinterpret_cast<Stored*>(reinterpret_cast<std::byte*>(slice) + bytes +
                                     ((run - first) * S::kRunGapBytes));
  }

  PYNEEDLE_INLINE void copy(const Place (&places)[S::kRuns], Word* slice) const {
    using Stored = std::conditional_t<S::kTf32, float, std::uint16_t>;
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) {
      Copies<>::start(target<Word>(slice, i), source<Stored>(places[i]), places[i].exists);
    }
  }

  PYNEEDLE_INLINE void load(const Place (&places)[S::kRuns], Held (&held)[S::kRuns]) const {
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) {
      held[i][0] = held[i][1] = 0;
      if (!places[i].exists) continue;
      held[i][0] = gpu::load_run(source<float>(places[i]));
      held[i][1] = gpu::load_run(source<float>(places[i]) + 4);
    }
  }

  PYNEEDLE_INLINE void store(Word* slice, const Held (&held)[S::kRuns]) const {
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) {
      store_chunk(target<Word>(slice, i), pack_chunk(held[i][0], held[i][1], float16_));
    }
  }

  template <typename Bits>
  PYNEEDLE_INLINE void gather(const Place (&places)[S::kRuns], Held (&held)[S::kRuns]) const {
    PYNEEDLE_UNROLL_ON_GPU
    for (int i = 0; i < S::kRuns; ++i) {
      held[i] = places[i].exists ? *in_device_memory(source<Bits>(places[i])) : 0;
    }
  }

  template <bool Rounds>
  PYNEEDLE_INLINE void scatter(Word* slice, const Held (&held)[S::kRuns]) const {
    PYNEEDLE_UNROLL_ON_GPU
    for (int i = 0; i < S::kRuns; ++i) {
      *target<Half>(slice, i) = static_cast<Half>(
          Rounds ? pack(__builtin_bit_cast(float, held[i]), 0, float16_) : held[i]);
    }
  }

  Read<S> reader_;
  bool float16_;
};

}  // namespace pyneedle::gemm::tensor
