#pragma once

// The GPU schedule of a product whose factors are 16-bit or TF32. A team owns a tile of the result,
// and each warp a part of it. Three slices of each operand are in local memory: one is multiplied
// while the next two arrive, so a slice costs one barrier. The sums are rounded once, at the store.
//
// The Problem is that of gpu.hpp. Its batches' `a` and `b` are read as MatrixReader reads a Matrix.

#include "kernels/gemm/gpu_part.hpp"
#include "kernels/gemm/tensor_slice.hpp"
#include "kernels/gemm/tensor_store.hpp"
#include "kernels/gemm/tensor_tiling.hpp"

namespace pyneedle::gemm::tensor {

template <bool Tf32, int Index, template <typename> class ReadA, template <typename> class ReadB,
          typename Problem>
struct Task {
  static constexpr gpu::Tile kTile = Tf32 ? kTf32Tiles[0] : kNarrowTiles[Index];
  static constexpr int kMembers = kTile.members();
  static constexpr int kWarpRows = kTile.member_rows * 8;
  static constexpr int kWarpColumns = kTile.member_columns * 4;
  static constexpr int kWarpsAcross = kTile.columns / kWarpColumns;
  static constexpr int kM = kWarpRows / kBlock;
  static constexpr int kN = kWarpColumns / kBlock;

  using SliceA = Slice<kTile.rows, kMembers, Tf32, kTile.general>;
  using SliceB = Slice<kTile.columns, kMembers, Tf32, kTile.general>;
  using Rows = Band<kWarpRows, kTile.columns>;
  static constexpr int kStages = 3;
  static constexpr int kStageWords = SliceA::kWords + SliceB::kWords;
  static constexpr int kLocalWords = kStages * kStageWords;
  static_assert(SliceA::kDepth == kTile.depth && Rows::kWords <= kLocalWords);
  /// Whether runs that pass through registers stay there while a slice is multiplied. A large tile
  /// has the registers only for B, which under autocast is the float32 weight, and the largest only
  /// if A is a plain matrix.
  static constexpr bool kHoldsB =
      kCompilingForGpu && (kM * kN <= 8 || std::is_same_v<ReadA<SliceA>, MatrixReader<SliceA>>);
  static constexpr bool kHoldsA = kHoldsB && kTile.general;

  Problem problem;
  int64_t columns;
  gpu::Tiling tiling;
  Output output;
  /// Elements from one split's results to the next one's.
  int64_t split_step;
  bool stores_runs;
  bool float16;
  /// Only the general tile obeys this.
  bool avoids_tensor_cores;

  using Part = gpu::Part<Problem>;

  /// What a slice's product depends on, besides its values.
  struct Form {
    bool a_along_depth;
    bool b_along_depth;
    bool float16;
  };

  PYNEEDLE_INLINE void operator()(const Team<kMembers>& team, int64_t task, Word* local) const {
    Sums<kM, kN> sums;
    multiply(team, member_at(team.member(), task), part_of(task), sums, local);
    store(team, member_at(team.member(), task), part_of(afresh(task)), sums, local);
  }

  /// `member`, as if it depended on a loop's `counter`, which is never negative. NVIDIA's compiler
  /// would otherwise work out every address before that loop, and keep each in a register.
  static PYNEEDLE_INLINE int member_at(int member, int64_t counter) {
    if constexpr (!kCompilingForGpu) return member;
    return (member ^ static_cast<int>(afresh(counter) >> 63)) & (kMembers - 1);
  }

  [[nodiscard]] PYNEEDLE_INLINE Part part_of(int64_t task) const {
    return Part::template of<kTile.rows, kTile.columns>(problem, columns, tiling, in_bands(task));
  }

  /// Reorders the tasks to go down bands of rows, so that those that run together share both
  /// operands' slices in the cache.
  [[nodiscard]] PYNEEDLE_INLINE int64_t in_bands(int64_t task) const {
    constexpr int64_t kBandRows = 8;
    const int64_t in_matrix = task % (tiling.row_tasks * tiling.column_tasks);
    const int64_t first_row = in_matrix / tiling.column_tasks / kBandRows * kBandRows;
    const int64_t in_band = in_matrix - (first_row * tiling.column_tasks);
    const int64_t rows = smaller(kBandRows, tiling.row_tasks - first_row);
    return task - in_band + (in_band % rows * tiling.column_tasks) + (in_band / rows);
  }

  PYNEEDLE_INLINE void multiply(const Team<kMembers>& team, int member, const Part& part,
                                Sums<kM, kN>& sums, Word* local) const {
    using StagerA = Stager<SliceA, ReadA>;
    using StagerB = Stager<SliceB, ReadB>;
    StagerA a(part.batch.a, part.a, member, float16);
    StagerB b(part.batch.b, part.b, member, float16);
    const Form form{a.along_depth(), b.along_depth(), float16};
    const int depth =
        gpu::at_most(part.batch.depth - part.a.depth, static_cast<int>(tiling.task_depth));

    [[maybe_unused]] typename StagerA::Held a_held[SliceA::kRuns] = {};
    [[maybe_unused]] typename StagerB::Held b_held[SliceB::kRuns] = {};
    constexpr int kLead = (kStages - 1) * kTile.depth;
    int stage = 0;
#pragma nounroll
    for (int staged = 0; staged < depth + kLead; staged += kTile.depth) {
      Word* const to = local + stage;
      stage = stage + kStageWords == kLocalWords ? 0 : stage + kStageWords;
      Copies<>::wait<kStages - 2>();
      team.barrier();
      if (staged < depth) {
        kHoldsA ? a.start(to, depth - staged, a_held) : a.move(to, depth - staged);
        Word* const b_to = to + SliceA::kWords;
        kHoldsB ? b.start(b_to, depth - staged, b_held) : b.move(b_to, depth - staged);
      }
      Copies<>::commit();
      if (staged >= kLead) {
        multiply_slices(kTile.general ? member_at(member, staged) : member, form, local + stage,
                        sums);
      }
      if (staged < depth) {
        if constexpr (kHoldsA) a.finish(to, a_held);
        if constexpr (kHoldsB) b.finish(to + SliceA::kWords, b_held);
      }
    }
  }

  /// Calls `body` with `value` as a constant.
  template <typename Body>
  static PYNEEDLE_INLINE void fix(bool value, const Body& body) {
    value ? body(std::true_type()) : body(std::false_type());
  }

  PYNEEDLE_INLINE void multiply_slices(int member, Form form, Word* slices,
                                       Sums<kM, kN>& sums) const {
    if constexpr (!kHasInstructions) {
      multiply_steps<false>(member, form, slices, sums);
    } else if constexpr (kTile.general) {
      avoids_tensor_cores ? multiply_steps<false>(member, form, slices, sums)
                          : multiply_steps<true>(member, form, slices, sums);
    } else {
      // Each form gets code with no branch, in which the compiler can load ahead of the products.
      fix(form.a_along_depth, [&](auto a) PYNEEDLE_INLINE_LAMBDA {
        fix(form.b_along_depth, [&](auto b) PYNEEDLE_INLINE_LAMBDA {
          fix(!Tf32 && form.float16, [&](auto half) PYNEEDLE_INLINE_LAMBDA {
            multiply_steps<kHasInstructions>(member, {a, b, half}, slices, sums);
          });
        });
      });
    }
  }

  template <bool Native>
  static PYNEEDLE_INLINE void multiply_steps(int member, Form form, Word* slices,
                                             Sums<kM, kN>& sums) {
    const Warp<Tf32, Native> warp(member, form.float16);
    const auto lines = [](bool along_depth) PYNEEDLE_INLINE_LAMBDA {
      return along_depth ? Lines::along_depth : Lines::along_side;
    };
    const LocalMatrix a = SliceA::matrix(slices, form.a_along_depth);
    const LocalMatrix b = SliceB::matrix(slices + SliceA::kWords, form.b_along_depth);
    const int row = warp.index() / kWarpsAcross * kWarpRows;
    const int column = warp.index() % kWarpsAcross * kWarpColumns;
    constexpr int kUnrolledSteps = Native ? 2 : 1;
#pragma unroll kUnrolledSteps
    for (int k = 0; k < kTile.depth; k += Warp<Tf32>::kStep) {
      warp.multiply(sums, warp.template left<kM>(a, lines(form.a_along_depth), row, k),
                    warp.template right<kN>(b, lines(form.b_along_depth), column, k));
    }
  }

  PYNEEDLE_INLINE void store(
      const Team<kMembers>& team, int member, const Part& part,
      // NOLINTNEXTLINE(readability-non-const-parameter): it is written in dependent code.
      const Sums<kM, kN>& sums, Word* local) const {
    const Warp<Tf32> warp(member);
    const Rows band{reinterpret_cast<float*>(local)};
    const int64_t origin = (part.split * split_step) + part.b.side;
    const int64_t first_feature = part.batch.bias_offset + part.b.side;
#pragma nounroll
    for (int first = 0; first < part.a.room; first += kWarpRows) {
      team.barrier();
      if (warp.index() / kWarpsAcross * kWarpRows == first) {
        band.write(warp, sums, warp.index() % kWarpsAcross * kWarpColumns);
      }
      team.barrier();
      const auto offset = [&](int row, int column) PYNEEDLE_INLINE_LAMBDA {
        return origin + part.batch.row_offset(part.a.side + first + row) + column;
      };
      const int rows = part.a.room - first;
      if (stores_runs) {
        band.template for_each_run<kStoreRun, kMembers>(
            member, rows, part.b.room,
            [&](const float* run, int row, int column) PYNEEDLE_INLINE_LAMBDA {
              store_run(output, run, offset(row, column), first_feature + column);
            });
      } else {
        band.template for_each_run<1, kMembers>(
            member, rows, part.b.room,
            [&](const float* sum, int row, int column) PYNEEDLE_INLINE_LAMBDA {
              output.store_one(*sum, offset(row, column), first_feature + column);
            });
      }
    }
  }
};

/// Queues `problem`, with `factors` of 16 bits, or of float32 if it `takes_tf32`. Its operands are
/// of that dtype or float32. The result is operand 0, and the epilogue is the record's.
template <template <typename> class ReadA, template <typename> class ReadB, typename Problem>
void submit(const Submission& submission, const Shape& shape, const Problem& problem,
            DType factors) {
  const int64_t size = submission.array(0).size();
  if (size == 0) return;
  Device& device = submission.record().device();
  const std::span<float> partials = submission.scratch<float>();
  const gpu::Tiling tiling = choose_tiling(device, factors, shape, std::ssize(partials) / size);
  const bool is_split = tiling.splits > 1;
  if (is_split && tiling.splits * size > std::ssize(partials)) {
    fail<std::logic_error>(submission.record().kernel->name, " lacks the scratch for its depth");
  }
  const Output result = Output::of(submission);
  const Output output = is_split ? Output::to_sums(partials.data()) : result;

  const auto run = [&]<bool Tf32, int Index>() {
    using Body = Task<Tf32, Index, ReadA, ReadB, Problem>;
    if (Tf32 == is_narrow(factors) || tiling.tile != Index) return;
    submission.for_each_team<Word, Body::kMembers, Body::kTile.resident>(
        tiling.tasks(shape), Body::kLocalWords,
        Body{problem, shape.columns, tiling, output, size, takes_runs(output, shape.columns),
             factors == DType::float16, path(device) == Path::failed});
  };
  run.template operator()<true, 0>();
  [&]<int... Index>(std::integer_sequence<int, Index...>) {
    (run.template operator()<false, Index>(), ...);
  }(std::make_integer_sequence<int, std::size(kNarrowTiles)>());
  if (is_split) gpu::submit_finish(submission, result, partials.data(), tiling.splits);
}

}  // namespace pyneedle::gemm::tensor
