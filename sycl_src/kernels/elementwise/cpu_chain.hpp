#pragma once

// The CPU schedule of a Chain. It holds the whole interpreter, so a kernel should have one only in
// an instantiation of its own.

#include "kernels/elementwise/chain_operands.hpp"
#include "kernels/elementwise/cpu_blocks.hpp"
#include "kernels/elementwise/cpu_steps.hpp"
#include "kernels/elementwise/program.hpp"

namespace pyneedle {

/// Some of a kernel's results, finished but not rounded.
struct ResultBlock {
  const float* values;
  /// From one row of `values` to the next.
  int64_t pitch;
  /// In the dense result: the first element, and the distance from one row to the next.
  int64_t offset;
  int64_t row_step;
  int64_t rows;
  int64_t columns;
};

class CpuChain {
 public:
  explicit CpuChain(const Submission& submission)
      : operands_(submission),
        program_(submission.record().epilogue.chain->expression),
        strip_(kStripElements / program_.slots / kLanes * kLanes) {
    const Chain& chain = *submission.record().epilogue.chain;
    for (int i = 0; i + 1 < program_.input_count; ++i) {
      const Array& input = submission.array(chain.first_operand + i);
      if (input.is_contiguous() && is_floating(input.dtype())) {
        streams_[stream_count_++] = {input.data(), input.dtype()};
      }
    }
    if (operands_.second_result != nullptr) streams_[stream_count_++] = operands_.second_result;
  }

  /// Calls `visit` with each other array that is laid out as the result is, for prefetching.
  template <typename Visit>
  PYNEEDLE_INLINE void for_each_stream(const Visit& visit) const {
#pragma nounroll
    for (int i = 0; i < stream_count_; ++i) visit(streams_[i]);
  }

  /// Runs the chain on the block, and stores its results. It is a real call, which keeps it out of
  /// the caller's registers, so a block should have some hundreds of values.
  [[gnu::noinline]] void store(const ResultBlock& block) const {
    if (block.columns == 0) return;
    Workspace workspace;
#pragma nounroll
    for (int i = 0; i < program_.constant_count; ++i) {
      simd::store(workspace.splats[i], simd::Vec<float>(program_.constants[i]));
      workspace.values[program_.slots + i] = {workspace.splats[i], 0, 0};
    }
    ChainPlace down{0, block.row_step, 0};
    down.column = operands_.columns.peel(down.row);
    int64_t left = 0;
#pragma nounroll
    for (int64_t top = 0; top < block.rows;) {
      const Piece piece = piece_at(block, top, left, down);
      run(piece, workspace);
      left += piece.block.columns;
      if (left < block.columns) continue;
      left = 0;
      top += piece.block.rows;
    }
  }

 private:
  static constexpr int kLanes = simd::kLanes<float>;
  /// For all slots together. It leaves most of L1 to the kernel.
  static constexpr int kStripElements = 3072;

  struct Workspace {
    alignas(64) float strips[kStripElements];
    alignas(64) float splats[Expression::kMaxConstants][kLanes];
    Rows<float> values[Chain::kMaxSlots + Expression::kMaxConstants];
  };

  /// A part of a block that fits a strip, and in which every input steps evenly.
  struct Piece {
    ResultBlock block;
    ChainPlace place;
    /// From one of its rows to the next.
    ChainPlace down;

    [[nodiscard]] PYNEEDLE_INLINE Sweep sweep() const {
      return {block.rows, round_up(block.columns, kLanes)};
    }
    /// Whether float32 arrays can be used where they lie.
    [[nodiscard]] PYNEEDLE_INLINE bool has_whole_vectors() const {
      return block.columns % kLanes == 0;
    }
  };

  /// Some whole rows of the block, or else a part of one.
  [[nodiscard]] PYNEEDLE_INLINE Piece piece_at(const ResultBlock& block, int64_t top, int64_t left,
                                               const ChainPlace& down) const {
    const int64_t offset = block.offset + (top * block.row_step) + left;
    const ChainPlace place = operands_.locate(offset);
    const int64_t room = operands_.columns.value() - place.column;
    const int64_t columns = smaller(smaller(block.columns - left, strip_), room);
    int64_t further_rows = columns < block.columns ? 0 : block.rows - top - 1;
    const auto stay_within = [&](int64_t spare, int64_t step) PYNEEDLE_INLINE_LAMBDA {
      if (further_rows * step > spare) further_rows = spare / step;
    };
    const int64_t length = round_up(columns, kLanes);
    stay_within(strip_ - length, length);
    stay_within(room - columns, down.column);
    stay_within(operands_.rows.value() - 1 - place.row, down.row);
    return {{block.values + (top * block.pitch) + left, block.pitch, offset, block.row_step,
             further_rows + 1, columns},
            place,
            down};
  }

  PYNEEDLE_INLINE void run(const Piece& piece, Workspace& workspace) const {
    Rows<float>* const values = workspace.values;
    const auto strip = [&](int slot) { return workspace.strips + (slot * strip_); };
    values[0] = read(piece.block.values, piece.block.pitch, 1, piece, strip(0));
#pragma nounroll
    for (int i = 1; i < program_.input_count; ++i) {
      const ChainInput& input = operands_.inputs[i - 1];
      values[i] = input.visit([&](const auto* data) PYNEEDLE_INLINE_LAMBDA {
        return read(data + input.offset_at(piece.place), input.offset_at(piece.down),
                    input.column_stride, piece, strip(i));
      });
    }
    const Sweep sweep = piece.sweep();
#pragma nounroll
    for (int i = 0; i < program_.length; ++i) {
      const Instruction step = program_.instructions[i];
      const int slot = step.slot(Instruction::kResult);
      const bool is_last = i + 1 == program_.length;
      const bool is_stored = is_last || step.gives_second_result();
      const MixedOut out =
          is_stored ? (is_last ? operands_.result : operands_.second_result) + piece.block.offset
                    : MixedOut();
      const bool is_direct = is_stored && out.dtype == DType::float32 && piece.has_whole_vectors();
      const TargetRows<float> target =
          is_direct
              ? TargetRows<float>{reinterpret_cast<float*>(out.data), piece.block.row_step, true}
              : TargetRows<float>{strip(slot), sweep.length, !is_stored};
      values[slot] = run_step(step.op(), step.rounding(), values[step.slot(0)],
                              values[step.slot(1)], values[step.slot(2)], target, sweep);
      if (is_stored && !is_direct) write(values[slot], out, piece.block);
    }
  }

  template <typename Stored>
  static PYNEEDLE_INLINE Rows<float> read(const Stored* data, int64_t row_stride, int column_stride,
                                          const Piece& piece, float* strip) {
    if constexpr (std::is_same_v<Stored, float>) {
      if (column_stride == 1 && piece.has_whole_vectors()) return {data, row_stride};
    }
    const Sweep sweep = piece.sweep();
    const Block<float> to{strip, sweep.length, 1};
    if (column_stride == 0) {
      write_rows(to, sweep.rows, sweep.length, [&](int64_t row, int64_t) PYNEEDLE_INLINE_LAMBDA {
        return simd::Vec<float, kBlockLanes>(static_cast<float>(data[row * row_stride]));
      });
      return {strip, sweep.length};
    }
    // The lanes beyond the columns are computed too, so they get a harmless value.
#pragma nounroll
    for (int64_t row = 1; row <= sweep.rows && !piece.has_whole_vectors(); ++row) {
      simd::store(strip + (row * sweep.length) - kLanes, simd::Vec<float>(1));
    }
    copy_block<Stored, float>({data, row_stride, 1}, to, sweep.rows, piece.block.columns);
    return {strip, sweep.length};
  }

  static PYNEEDLE_INLINE void write(Rows<float> from, MixedOut out, const ResultBlock& block) {
    out.visit([&]<typename Stored>(Stored* to) PYNEEDLE_INLINE_LAMBDA {
      copy_block<float, Stored>({from.data, from.row_step, 1}, {to, block.row_step, 1}, block.rows,
                                block.columns);
    });
  }

  ChainOperands operands_;
  SlotProgram<float> program_;
  int64_t strip_;
  MixedIn streams_[ChainOperands::kMaxInputs + 1];
  int stream_count_ = 0;
};

}  // namespace pyneedle
