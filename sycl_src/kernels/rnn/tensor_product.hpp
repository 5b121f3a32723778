#pragma once

// A step's product on tensor cores. The weight is rounded to 16 bits once, into scratch, and each
// step leaves its rows there for the next. Both are padded with zeros, so a team copies whole
// chunks whatever the size. Then one warp multiplies for each gate.

#include "kernels/gemm/tensor_warp.hpp"
#include "kernels/rnn/gpu_product.hpp"

namespace pyneedle::rnn {

namespace tensor = gemm::tensor;

/// What scratch holds, in order: the weight, the rows of two steps, and the cells in float32.
struct TensorScratch {
  LstmShape shape;
  bool is_backward;

  /// The values in a line, which runs along the depth.
  [[nodiscard]] PYNEEDLE_INLINE int64_t pitch() const {
    return round_up(shape.size, tensor::kBlock);
  }
  [[nodiscard]] int64_t weight_values() const { return kGates * shape.size * pitch(); }
  [[nodiscard]] int64_t step_values() const {
    return (is_backward ? kGates : 1) * shape.batch * pitch();
  }
  [[nodiscard]] int64_t narrow_values() const { return weight_values() + (2 * step_values()); }
  [[nodiscard]] std::size_t bytes() const {
    return (narrow_values() * sizeof(BFloat16)) + (shape.batch * shape.size * sizeof(float));
  }
};

/// Rounds strided matrices to padded lines.
struct RoundedLines {
  MixedIn from;
  MixedOut to;
  int64_t matrix_stride;
  int64_t line_stride;
  int64_t stride;
  int64_t lines;
  int64_t length;
  int64_t pitch;

  void submit(const Submission& submission, int64_t matrices) const {
    submission.for_each_item(matrices * lines * pitch, *this);
  }

  PYNEEDLE_INLINE void operator()(int64_t i) const {
    const int64_t line = i / pitch;
    const int64_t position = i % pitch;
    const int64_t start = (line / lines * matrix_stride) + (line % lines * line_stride);
    put(to + i, position < length ? from[start + (position * stride)] : 0.0F);
  }
};

/// The same product as StepProduct's.
template <bool IsBackward>
struct TensorStepProduct : StepTiling<tensor::kBlock, tensor::kBlock> {
  using Storage = MixedStorage;
  using LocalMatrix = tensor::LocalMatrix;
  /// Backward has rows of its own for each gate.
  static constexpr int kRowBlocks = IsBackward ? kGates : 1;
  /// The depth that local memory holds at once.
  static constexpr int kDepth = IsBackward ? 128 : 256;
  static constexpr int kWeightWords = LocalMatrix::words_for(kGates * kUnits, kDepth / 2);
  static constexpr int kLocalElements =
      kWeightWords + LocalMatrix::words_for(kRowBlocks * kRows, kDepth / 2);
  static_assert(kLocalElements * sizeof(float) <= kMaxTeamBytes && kCells == kTeamSize);

  int64_t pitch;
  int64_t step_values;
  MixedOut weight;
  MixedOut passed;
  /// The cell states, or their gradients, from one step to the next.
  float* cells;
  /// Null where the product is zero.
  MixedOut rows;
  MixedOut next_rows;

  /// Also queues the rounding of the weight, and of the first hidden state.
  explicit TensorStepProduct(const Submission& submission)
      : StepTiling{submission.params<LstmSettings>().shape} {
    const TensorScratch scratch{shape, IsBackward};
    pitch = scratch.pitch();
    step_values = scratch.step_values();
    weight = {submission.scratch<std::byte>().data(), submission.params<LstmSettings>().factors};
    passed = weight + scratch.weight_values();
    cells = reinterpret_cast<float*>((weight + scratch.narrow_values()).data);

    const int64_t size = shape.size;
    const int64_t down = submission.array(kWeight).stride(0);
    const int64_t across = submission.array(kWeight).stride(1);
    RoundedLines{
        Storage::at(submission, kWeight), weight, size * across, IsBackward ? down : across,
        IsBackward ? across : down,       size,   size,          pitch}
        .submit(submission, kGates);
    if (IsBackward) return;
    RoundedLines{Storage::at(submission, kHidden), passed, 0, size, 1, shape.batch, size, pitch}
        .submit(submission, 1);
  }

  void take_rows(int64_t step, MixedIn first) {
    rows = first == nullptr ? MixedOut() : passed + (step % 2 * step_values);
    next_rows = passed + ((step + 1) % 2 * step_values);
  }

  /// Leaves a value of the next step's rows. Every member must call it, since those past the last
  /// unit write the padding.
  PYNEEDLE_INLINE void pass_on(const Share& part, int gate, float value) const {
    if (part.row >= shape.batch) return;
    put(next_rows + ((((gate * shape.batch) + part.row) * pitch) + part.unit),
        part.has_cell ? value : 0.0F);
  }

  /// Returns local memory that holds the products by gate, then by cell.
  PYNEEDLE_INLINE const float* multiply(const Team<kTeamSize>& team, const Share& part,
                                        float* local) const {
    constexpr auto kLines = tensor::Lines::along_depth;
    auto* const words = reinterpret_cast<tensor::Word*>(local);
    const auto right = LocalMatrix::of(words, kDepth / 2);
    const auto left = LocalMatrix::of(words + kWeightWords, kDepth / 2);
    const tensor::Warp<> warp(team.member(), weight.dtype == DType::float16);
    const int gate = warp.index();
    tensor::Sums<1, 1> sums;
#pragma nounroll
    for (int64_t first = 0; rows != nullptr && first < pitch; first += kDepth) {
      const auto depth = static_cast<int>(smaller(pitch - first, kDepth));
      request<kGates>(team.member(), right, weight + first, part.left, shape.size, depth);
      request<kRowBlocks>(team.member(), left, rows + first, part.top, shape.batch, depth);
      tensor::Copies<>::commit();
      tensor::Copies<>::wait<0>();
      team.barrier();
#pragma nounroll
      for (int k = 0; gate < kGates && k < depth; k += tensor::Warp<>::kStep) {
        warp.multiply(sums, warp.left<1>(left, kLines, gate % kRowBlocks * kRows, k),
                      warp.right<1>(right, kLines, gate * kUnits, k));
      }
      team.barrier();
    }
    if (gate < kGates) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int cell = (warp.row(i % 4) * kUnits) + (i / 4 * 8) + warp.column(i % 4);
        local[(gate * kCells) + cell] = sums.values[0][i / 4][i % 4];
      }
    }
    team.barrier();
    return local;
  }

 private:
  /// Starts to copy a block of lines from `first` on, out of each of `Blocks` matrices of `count`.
  template <int Blocks>
  PYNEEDLE_INLINE void request(int member, LocalMatrix to, MixedOut from, int64_t first,
                               int64_t count, int depth) const {
    constexpr int kChunk = simd::kChunk<BFloat16>;
    constexpr int kAcross = kDepth / kChunk;
    const int position = member % kAcross * kChunk;
    if (position >= depth) return;
#pragma nounroll
    for (int line = member / kAcross; line < Blocks * tensor::kBlock; line += kTeamSize / kAcross) {
      const int64_t number = smaller(first + (line % tensor::kBlock), count - 1);
      const int64_t offset = (((line / tensor::kBlock * count) + number) * pitch) + position;
      tensor::Copies<>::start(to.at(line, position / 2), (from + offset).data, true);
    }
  }
};

}  // namespace pyneedle::rnn
