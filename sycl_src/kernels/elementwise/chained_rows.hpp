#pragma once

// The CPU schedule of a row or column kernel whose results go through an elementwise chain. The
// kernel's Body is unchanged: its rows or blocks write to a *stage* on the stack instead of to the
// result, and each full stage is handed to the chain.

#include "kernels/common/columns.hpp"
#include "kernels/common/rows.hpp"
#include "kernels/elementwise/cpu_chain.hpp"

namespace pyneedle {

/// Enough to hide the cost of calling the chain, and few enough to stay in L1 beside its strips.
inline constexpr int64_t kStageValues = 2048;
/// A stage holds at least one row.
inline constexpr int64_t kMaxChainedColumns = 8192;

/// Whether a launch whose result has rows this long can take a chain.
inline bool can_chain(const Launch& record, int64_t columns = 1) {
  const Array& result = record.array(record.kernel->roles.result);
  return record.device().info().schedule == Schedule::cpu && result.size() > 0 &&
         computed_in(result.dtype()) == DType::float32 && columns <= kMaxChainedColumns;
}

inline bool has_chain(const Submission& submission) {
  return submission.record().epilogue.chain != nullptr;
}

/// Calls `fill(stage, top, bottom)` for the rows [first, end) of a dense matrix, a few at a time.
/// The matrix starts at element `offset` of the result.
template <typename Fill>
PYNEEDLE_INLINE void through_stages(const CpuChain& chain, int64_t offset, int64_t columns,
                                    int64_t first, int64_t end, const Fill& fill) {
  alignas(64) float stage[kMaxChainedColumns];
  const int64_t stage_rows = larger(kStageValues / columns, 1);
#pragma nounroll
  for (int64_t top = first; top < end; top += stage_rows) {
    const int64_t bottom = smaller(top + stage_rows, end);
    fill(static_cast<float*>(stage), top, bottom);
    chain.store({.values = stage,
                 .pitch = columns,
                 .offset = offset + (top * columns),
                 .row_step = columns,
                 .rows = bottom - top,
                 .columns = columns});
  }
}

class StagedRow : public TaskRow<float> {
 public:
  PYNEEDLE_INLINE StagedRow(const TaskRow<float>& row, float* stage)
      : TaskRow<float>(row), stage_(stage) {}

  template <typename Out, typename Compute>
  PYNEEDLE_INLINE void write(Out /*result*/, const Compute& compute) const {
    TaskRow<float>::write(stage_, compute);
  }

 private:
  float* stage_;
};

/// As `submit_rows`.
template <typename Body>
void submit_chained_rows(const Submission& submission, const RowSplit& split, const Body& body) {
  const CpuChain chain(submission);
  submission.for_each_task(split.tasks(), [=](int64_t task) {
    const int64_t first = task * split.task_rows;
    through_stages(chain, 0, split.columns, first, smaller(first + split.task_rows, split.rows),
                   [&](float* stage, int64_t top, int64_t bottom) PYNEEDLE_INLINE_LAMBDA {
#pragma nounroll
                     for (int64_t row = top; row < bottom; ++row, stage += split.columns) {
                       body(StagedRow({row, split.columns, task}, stage));
                     }
                   });
  });
}

struct StagedBlock : TaskBlock<float> {
  /// Of the block's top row.
  float* stage;

  template <typename Out, typename Compute>
  PYNEEDLE_INLINE void write(Out /*result*/, const Compute& compute) const {
    for_each([&](int64_t row) PYNEEDLE_INLINE_LAMBDA {
      lanes.store(stage + ((row - top) * columns), compute(row));
    });
  }
};

/// As the phase kApply of `submit_columns`.
template <typename Body>
void submit_chained_apply(const Submission& submission, const ColumnSplit& split,
                          const Body& whole) {
  const CpuChain chain(submission);
  const int64_t task_rows = ceil_div(ColumnSplit::kChunkElements, split.columns);
  const int64_t matrix_tasks = ceil_div(split.rows, task_rows);
  submission.for_each_task(split.matrices * matrix_tasks, [=](int64_t task) {
    const int64_t matrix = task / matrix_tasks;
    const int64_t first = task % matrix_tasks * task_rows;
    const Body body = for_matrix(whole, matrix);
    through_stages(chain, matrix * split.rows * split.columns, split.columns, first,
                   smaller(first + task_rows, split.rows),
                   [&](float* stage, int64_t top, int64_t bottom) PYNEEDLE_INLINE_LAMBDA {
                     for_each_vector<float>(
                         0, split.columns, [&](TaskLanes<float> lanes) PYNEEDLE_INLINE_LAMBDA {
                           body.apply(StagedBlock{{lanes, top, bottom - top, split.columns}, stage},
                                      body.stored_terms(lanes));
                         });
                   });
  });
}

}  // namespace pyneedle
