#pragma once

// What the GPU schedule's kernels share: their operands, and how a team finds its task in them.

#include "kernels/attention/record.hpp"
#include "launch/team.hpp"

namespace pyneedle::attn {

/// One head's matrix in device memory.
template <typename T>
struct HeadMatrix {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
  /// Whether every row is made of whole, aligned quads: of values, or of pairs of 16-bit ones.
  bool in_quads;

  [[nodiscard]] PYNEEDLE_INLINE T* at(int64_t row, int64_t column) const {
    return data + (row * row_stride) + (column * column_stride);
  }
};

/// Whether `holds` is true for any member. `votes` is local memory with a byte for each member,
/// which must be free, and is so again afterwards.
template <int Members>
PYNEEDLE_INLINE bool holds_for_any(const Team<Members>& team, bool holds, std::uint32_t* votes) {
  reinterpret_cast<std::uint8_t*>(votes)[team.member()] = holds ? 1 : 0;
  team.barrier();
  simd::Vec<std::uint32_t, 4> any = 0;
#pragma unroll 2
  for (int i = 0; i < Members / 4; i += 4) any |= simd::load_aligned<std::uint32_t, 4>(votes + i);
  team.barrier();
  return (any[0] | any[1] | any[2] | any[3]) != 0;
}

/// T is the type of the scores, and Stored that of the matrices' elements.
template <typename T, typename Stored = T>
struct TeamProblem {
  static constexpr int kAxes = kMaxRank - 2;

  AttentionShape shape;
  /// The first head of each operand that has a matrix for each.
  HeadMatrix<Stored> matrices[kPlaces];
  /// The leading axes, innermost first.
  int axes;
  int64_t extents[kAxes];
  int64_t strides[kPlaces][kAxes];
  Mask<T> first_mask;
  Statistics<T> statistics;
  /// Each query's output times its gradient, which softmax's gradient subtracts.
  T* levels;
  const int64_t* random_key;
  T scale;
  T dropout;
  T kept_factor;
  bool causal;
  int64_t slices = 1;

  /// A team keeps this in local memory, ahead of its tiles. Read from there, the addresses that
  /// follow from it are worked out where they are needed, and do not fill the registers.
  struct alignas(64) Task {
    int64_t head;
    /// The corner of the team's result.
    int64_t top;
    int64_t left;
    /// Where its walk ends.
    int64_t end;
    HeadMatrix<Stored> matrices[kPlaces];
    Mask<T> mask;
  };
  static constexpr int kTaskElements = sizeof(Task) / sizeof(T);

  /// The longest tasks start first: those with the last queries, or with the first keys.
  template <typename Tiles, bool OwnsQueries>
  PYNEEDLE_INLINE const Task& share_task(const Team<Tiles::kMembers>& team, int64_t number,
                                         T* local) const {
    Task& task = *reinterpret_cast<Task*>(local);
    if (team.member() == 0) {
      const int64_t rest = number / shape.heads;
      const int64_t block = rest / slices;
      const int64_t last = ceil_div(shape.queries, Tiles::kBlock) - 1;
      task.head = number % shape.heads;
      task.top = (OwnsQueries ? last - block : block) * Tiles::kBlock;
      task.left = rest % slices * Tiles::kWidth;
      task.end = OwnsQueries ? keys_seen_by(task.top, Tiles::kBlock) : shape.queries;
      find_matrices(task);
    }
    team.barrier();
    return task;
  }

  PYNEEDLE_INLINE void find_matrices(Task& task) const {
    int64_t offsets[kPlaces] = {};
    int64_t outer = task.head;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      if (axis >= axes) continue;
      const int64_t index = outer % extents[axis];
      outer /= extents[axis];
#pragma unroll
      for (int place = 0; place < kPlaces; ++place) {
        const bool is_grouped = axis == 0 && (place == kKeys || place == kValues);
        offsets[place] += (is_grouped ? index / shape.group : index) * strides[place][axis];
      }
    }
#pragma unroll
    for (int place = 0; place < kPlaces; ++place) {
      const HeadMatrix<Stored>& first = matrices[place];
      task.matrices[place] = {
          first.data + offsets[place], first.rows,    first.columns, first.row_stride,
          first.column_stride,         first.in_quads};
    }
    task.mask = first_mask.shifted(offsets[kMask]);
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t keys_seen_by(int64_t first_query, int block) const {
    return shape.visible_keys(smaller(first_query + block, shape.queries) - 1, causal);
  }
};

template <typename T>
HeadMatrix<T> first_head(const Array& array, T* data) {
  constexpr int kRun = larger(simd::kChunk<T>, 4);
  bool in_quads = reinterpret_cast<std::uintptr_t>(data) % (kRun * sizeof(T)) == 0 &&
                  array.stride(-1) == 1 && array.extent(-1) % kRun == 0;
  for (int axis = 0; axis < array.rank() - 1; ++axis) {
    in_quads = in_quads && (array.extent(axis) == 1 || array.stride(axis) % kRun == 0);
  }
  return {data, array.extent(-2), array.extent(-1), array.stride(-2), array.stride(-1), in_quads};
}

template <typename T, typename Stored = T>
TeamProblem<T, Stored> team_problem(const Submission& submission) {
  const auto& settings = submission.params<AttentionSettings>();
  const auto dropout = static_cast<T>(settings.options.dropout);
  const Dims batch = batch_axes(submission.array(kQueries).shape());
  TeamProblem<T, Stored> problem{.shape = settings.shape,
                                 .axes = batch.size(),
                                 .first_mask = mask_in<T>(submission),
                                 .statistics = Statistics<T>(submission),
                                 .levels = submission.scratch<T>().data(),
                                 .random_key = submission.data<int64_t>(kRandomKey),
                                 .scale = static_cast<T>(settings.options.scale),
                                 .dropout = dropout,
                                 .kept_factor = dropout < 1 ? 1 / (1 - dropout) : 0,
                                 .causal = settings.options.causal};
  std::ranges::reverse_copy(batch, problem.extents);
  for (int place = 0; place < std::ssize(submission.record().operands); ++place) {
    const Array& array = submission.array(place);
    if (!array || place == kRandomKey || place == kStatistics || place == kForMask) continue;
    if (place != kMask) problem.matrices[place] = first_head(array, submission.data<Stored>(place));
    std::ranges::reverse_copy(batch_axes(array.strides()), problem.strides[place]);
  }
  return problem;
}

}  // namespace pyneedle::attn
