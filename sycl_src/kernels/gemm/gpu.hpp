#pragma once

// The GPU schedule of the product behind matmul, Linear and conv. A team owns a tile of the result,
// and each member a small one in registers. While they multiply one pair of slices in local memory,
// the next pair is on its way from device memory, so a slice costs one barrier.
//
// The Problem is that of the CPU schedule. Its batches have members `a` and `b`, from which a
// ReadA and a ReadB load slices as MatrixReader does.

#include "kernels/gemm/gpu_part.hpp"
#include "kernels/gemm/passes.hpp"

namespace pyneedle::gemm::gpu {

/// One member's sums. Its rows and columns are runs spread evenly over the team's tile, so that
/// neighbouring members read neighbouring local memory.
template <typename T, int Index>
struct RegisterTile {
  static constexpr Tile kTile = kTiles[Index];
  static constexpr int kRowRuns = kTile.member_rows / kRun;
  static constexpr int kColumnRuns = kTile.member_columns / kRun;
  static constexpr int kRowGap = kTile.rows / kRowRuns;
  static constexpr int kColumnGap = kTile.columns / kColumnRuns;

  /// One step of the depth.
  struct Factors {
    Run<T> a[kRowRuns];
    Run<T> b[kColumnRuns];
  };

  int row;
  int column;
  T sums[kRowRuns * kRun][kColumnRuns * kRun] = {};

  /// Every 32 members cover 4 x 8 runs in a zigzag, in which GPUs serve the most reads at once.
  PYNEEDLE_INLINE explicit RegisterTile(int member) {
    constexpr int kAcross = kColumnGap / kRun / 8;
    row = ((member / 32 / kAcross * 4) + (member % 32 / 16 * 2) + (member % 2)) * kRun;
    column = ((member / 32 % kAcross * 8) + (member % 16 / 2)) * kRun;
  }

  PYNEEDLE_INLINE Factors read(const T* a_line, const T* b_line) const {
    Factors factors;
#pragma unroll
    for (int i = 0; i < kRowRuns; ++i) {
      factors.a[i] = simd::load_aligned<T, kRun>(a_line + row + (i * kRowGap));
    }
#pragma unroll
    for (int j = 0; j < kColumnRuns; ++j) {
      factors.b[j] = simd::load_aligned<T, kRun>(b_line + column + (j * kColumnGap));
    }
    return factors;
  }

  PYNEEDLE_INLINE void add(const Factors& factors) {
#pragma unroll
    for (int i = 0; i < kRowRuns * kRun; ++i) {
#pragma unroll
      for (int j = 0; j < kColumnRuns * kRun; ++j) {
        sums[i][j] += factors.a[i / kRun][i % kRun] * factors.b[j / kRun][j % kRun];
      }
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE Run<T> run(int i, int j) const {
    const T* line = sums[i] + (j * kRun);
    return {line[0], line[1], line[2], line[3]};
  }
};

template <typename T, int Index, template <typename> class ReadA, template <typename> class ReadB,
          typename Problem>
struct Task {
  static constexpr Tile kTile = kTiles[Index];
  static constexpr int kMembers = kTile.members();
  static constexpr int kDepth = kTile.depth;
  using SliceA = Slice<T, kTile.rows, kDepth, kMembers, kTile.general>;
  using SliceB = Slice<T, kTile.columns, kDepth, kMembers, kTile.general>;
  using Sums = RegisterTile<T, Index>;
  static constexpr int kStage = SliceA::kElements + SliceB::kElements;

  Problem problem;
  int64_t columns;
  Tiling tiling;
  Output<T> output;
  /// Elements from one split's results to the next one's.
  int64_t split_step;
  /// Whether the output's rows, and the epilogue's, are made of aligned runs.
  bool aligned;
  /// How many parts of the depth earlier kernels took.
  int64_t earlier_splits;

  using Batch = decltype(problem.batch(0));

  [[nodiscard]] PYNEEDLE_INLINE Part<Problem> part_of(int64_t task) const {
    return Part<Problem>::template of<kTile.rows, kTile.columns>(problem, columns, tiling, task,
                                                                 earlier_splits);
  }

  PYNEEDLE_INLINE void operator()(const Team<kMembers>& team, int64_t task, T* local) const {
    // The store works its part out again from local memory, which frees registers for the loop.
    auto* const kept_task = reinterpret_cast<simd::Aligned<int64_t, 1>*>(local + (2 * kStage));
    if (team.member() == 0) kept_task->value = task;

    Sums sums(team.member());
    const Part<Problem> before = part_of(task);
    multiply(team, ReadA<SliceA>(before.batch.a, before.a, team.member()),
             ReadB<SliceB>(before.batch.b, before.b, team.member()),
             smaller(tiling.task_depth, before.batch.depth - before.a.depth), sums, local);

    const Part<Problem> part = part_of(kept_task->value[0]);
    const int64_t origin = part.split * split_step;
    if (sizeof(T) == 4 && aligned) {
      store<true>(part.batch, part.a, part.b, sums, origin);
    } else {
      store<false>(part.batch, part.a, part.b, sums, origin);
    }
  }

  static PYNEEDLE_INLINE void multiply(const Team<kMembers>& team, ReadA<SliceA> a, ReadB<SliceB> b,
                                       int64_t depth, Sums& sums, T* local) {
    Run<T> a_runs[SliceA::kRuns];
    Run<T> b_runs[SliceB::kRuns];
    int stage = 0;
    const auto fetch = [&](int64_t left) PYNEEDLE_INLINE_LAMBDA {
      const int steps = at_most(left, kDepth);
      a.fetch(a_runs, steps);
      b.fetch(b_runs, steps);
    };
    const auto publish = [&]() PYNEEDLE_INLINE_LAMBDA {
      a.share.stash(a_runs, local + stage);
      b.share.stash(b_runs, local + stage + SliceA::kElements);
      team.barrier();
    };
    const auto read = [&](int k) PYNEEDLE_INLINE_LAMBDA {
      return sums.read(local + stage + (k * SliceA::kPitch),
                       local + stage + SliceA::kElements + (k * SliceB::kPitch));
    };

    fetch(depth);
    publish();
    // Factors are read one step ahead of their use, also across the barrier.
    typename Sums::Factors factors = read(0);
#pragma nounroll
    for (; depth > 0; depth -= kDepth) {
      fetch(depth - kDepth);
      PYNEEDLE_UNROLL_ON_GPU
      for (int k = 1; k < kDepth; ++k) {
        const typename Sums::Factors next = read(k);
        sums.add(factors);
        factors = next;
      }
      stage = kStage - stage;
      publish();
      const typename Sums::Factors next = read(0);
      sums.add(factors);
      factors = next;
    }
  }

  template <bool Aligned>
  PYNEEDLE_INLINE void store(const Batch& batch, const SliceOrigin& a, const SliceOrigin& b,
                             const Sums& sums, int64_t origin) const {
    const auto load = [](const T* from, int count) PYNEEDLE_INLINE_LAMBDA {
      return Aligned ? load_run(from) : gather_run(from, 1, count);
    };
    const int64_t column = b.side + sums.column;
    const int room = b.room - sums.column;
    Run<T> bias[Sums::kColumnRuns] = {};
#pragma unroll
    for (int j = 0; j < Sums::kColumnRuns; ++j) {
      const int shift = j * Sums::kColumnGap;
      if (output.bias != nullptr && shift < room) {
        bias[j] = load(output.bias + batch.bias_offset + column + shift, room - shift);
      }
    }
#pragma unroll
    for (int i = 0; i < kTile.member_rows; ++i) {
      const int row = sums.row + (i / kRun * Sums::kRowGap) + (i % kRun);
      if (row >= a.room) continue;
      const int64_t start = origin + batch.row_offset(a.side + row) + column;
#pragma unroll
      for (int j = 0; j < Sums::kColumnRuns; ++j) {
        const int count = room - (j * Sums::kColumnGap);
        if (count <= 0) continue;
        const int64_t at = start + (j * Sums::kColumnGap);
        Run<T> value = sums.run(i, j) + bias[j];
        if (output.addend != nullptr) value += load(output.addend + at, count);
        if (output.relu) value = simd::relu(value);
        if constexpr (Aligned) {
          simd::store_aligned<T, kRun>(output.data + at, value);
        } else {
#pragma unroll
          for (int lane = 0; lane < kRun; ++lane) {
            if (lane < count) output.data[at + lane] = value[lane];
          }
        }
      }
    }
  }
};

/// Queues the kernel of run `number`, which takes `task_depth` of the depth for each split.
template <typename T, template <typename> class ReadA, template <typename> class ReadB,
          typename Problem>
void submit_run(const Submission& submission, const Shape& shape, const Problem& problem,
                const Tiling& tiling, int64_t number, const Output<T>& output) {
  const int64_t size = submission.array(0).size();
  const bool aligned = holds_aligned_runs(output.data, shape.columns) &&
                       simd::is_aligned(output.bias) && simd::is_aligned(output.addend);
  const auto run = [&]<int Index>() {
    using Body = Task<T, Index, ReadA, ReadB, Problem>;
    if (tiling.tile != Index) return;
    submission.for_each_team<T, Body::kMembers, sizeof(T) == 4 ? Body::kTile.resident : 1>(
        tiling.tasks(shape), (2 * Body::kStage) + 2,
        Body{problem, shape.columns, tiling, output, size, aligned, number * tiling.splits});
  };
  [&]<int... Index>(std::integer_sequence<int, Index...>) {
    (run.template operator()<Index>(), ...);
  }(std::make_integer_sequence<int, sizeof(T) == 4 ? kTileCount : 1>());
}

/// Queues `problem`. The result is operand 0, and the epilogue is the record's.
template <typename T, template <typename> class ReadA, template <typename> class ReadB,
          typename Problem>
void submit(const Submission& submission, const Shape& shape, const Problem& problem) {
  constexpr int64_t kPassRuns = 32;
  const int64_t size = submission.array(0).size();
  if (size == 0) return;
  const std::span<T> partials = scratch_after_totals<T>(submission);
  Tiling tiling = choose_tiling(submission.info(), submission.array(0).dtype(), shape,
                                std::ssize(partials) / size);
  const int64_t runs = ceil_div(tiling.task_depth, longest_run(shape));
  tiling.task_depth = round_up(ceil_div(tiling.task_depth, runs), kTiles[tiling.tile].depth);
  const int64_t pass_runs = has_totals(submission) ? kPassRuns : runs;

  const auto queue_pass = [&](int64_t pass, const Output<T>& output) {
    const Output<T> target = tiling.splits > 1 ? Output<T>{partials.data()} : output;
    const int64_t count = smaller(pass_runs, runs - (pass * pass_runs));
    for (int64_t run = 0; run < count; ++run) {
      submit_run<T, ReadA, ReadB>(submission, shape, problem, tiling, (pass * pass_runs) + run,
                                  target.for_part(run, count));
    }
    if (tiling.splits > 1) submit_finish(submission, output, partials.data(), tiling.splits);
  };
  submit_passes<T>(submission, ceil_div(runs, pass_runs), queue_pass);
}

}  // namespace pyneedle::gemm::gpu
