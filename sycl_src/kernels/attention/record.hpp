#pragma once

// What an attention launch holds, for both schedules.

#include "kernels/attention/attention.hpp"
#include "kernels/attention/cpu_split.hpp"
#include "kernels/attention/mask.hpp"
#include "launch/submission.hpp"

namespace pyneedle::attn {

/// The operands in order. Forward ends with the statistics. Each has the batch's leading axes, but
/// for the random key, the statistics and the mask's gradient. A gradient that comes in parts has
/// them side by side on the last of those axes.
enum Place : std::uint8_t {
  kQueries,
  kKeys,
  kValues,
  kRandomKey,
  kMask,
  kOutput,
  kStatistics,
  kGrad,
  kForQueries,
  kForKeys,
  kForValues,
  kForMask,
  kPlaces
};

/// Sums over more keys or queries than this would drift, so they are settled as they go.
inline constexpr int64_t kLongSequence = 4096;

/// How far a long sequence's softmax overshoots a new maximum. Each rise rescales the earlier sums
/// and rounds them, so scores that creep upwards must not cause one in every block.
inline constexpr int kHeadroom = 1;

struct AttentionShape {
  int64_t heads;  ///< the product of the leading axes
  int64_t queries;
  int64_t keys;
  int64_t key_size;
  int64_t value_size;
  /// How many consecutive heads of queries share one of keys and values.
  int64_t group;

  /// How many keys the query with this number sees. It may be negative.
  [[nodiscard]] constexpr int64_t visible_keys(int64_t query, bool causal) const {
    return causal ? query + 1 + keys - queries : keys;
  }
};

/// What forward leaves of each query's softmax: a weight is exp(score - peak - shift).
///
/// An additive mask can put a whole row near the lowest float, where adding the log of the row's
/// total to its maximum would change nothing. So with such a mask the maximum is kept apart, as the
/// peak. Otherwise there are no peaks, and the shift is the sum of the two.
template <typename T>
struct Statistics {
  T* shifts;
  T* peaks;

  explicit Statistics(const Submission& submission)
      : shifts(submission.data<T>(kStatistics)),
        peaks(submission.array(kStatistics).extent(0) == 2
                  ? shifts + submission.array(kStatistics).stride(0)
                  : nullptr) {}

  /// `total` is the sum of exp(score - largest), which is zero for a query that sees nothing.
  PYNEEDLE_INLINE void store(int64_t position, T largest, T total) const {
    const T peak = total == 0 ? T(0) : largest;
    const T log_total = total == 0 ? T(0) : sycl::log(total);
    shifts[position] = peaks == nullptr ? peak + log_total : log_total;
    if (peaks != nullptr) peaks[position] = peak;
  }

  /// The same for the queries in the first `count` lanes.
  template <int N>
  PYNEEDLE_INLINE void store(int64_t position, simd::Vec<T, N> largest, simd::Vec<T, N> total,
                             int64_t count) const {
    using V = simd::Vec<T, N>;
    const V peak = total == V(0) ? V(0) : largest;
    const V log_total =
        simd::map([](auto v) { return sycl::log(v); }, total == V(0) ? V(1) : total);
    simd::store(shifts + position, peaks == nullptr ? peak + log_total : log_total, count);
    if (peaks != nullptr) simd::store(peaks + position, peak, count);
  }
};

/// Room in the workspace for the blocks of keys and values that had to be widened or packed.
struct BlockRoom {
  static constexpr int64_t kMostHeld = 32;

  /// Each block has three slots: for the keys, the values, and a transpose.
  int64_t keys_size = 0;
  int64_t values_size = 0;
  int64_t block_size = 0;
  /// How many blocks are kept. There is room for one more, which all later ones pass through.
  int64_t held = 0;
};

/// The scratch of one worker of the CPU schedule. It starts with the panels, and these are where
/// its other parts start, in elements.
struct Workspace {
  /// A panel of queries, of their output and of its gradient, as they are widened.
  int64_t widened = 0;
  /// A block of weights, as it is packed.
  int64_t paired = 0;
  int64_t blocks = 0;
  /// The float32 sums of a task's 16-bit gradients of keys and values, or a tile of the mask's.
  int64_t sums = 0;
  /// What those sums are settled into, if the task has many queries.
  int64_t totals = 0;
  int64_t size = 0;
  BlockRoom room;
};

struct AttentionSettings {
  AttentionShape shape;
  AttentionOptions options;
  Split split;
  Workspace workspace;
  /// For a slice of the batch: the queries before it, which dropout's draws count.
  int64_t first_query = 0;
};

void check_dropout(double dropout, const Array& random_key);

/// The mask of the first head.
template <typename T>
Mask<T> mask_in(const Submission& submission) {
  const Array& mask = submission.array(kMask);
  if (!mask) return {};
  return {mask.data(), mask.stride(-2), mask.stride(-1), mask.dtype()};
}

inline BiasSharing bias_sharing(const Submission& submission) {
  return {batch_axes(submission.array(kQueries).shape()), submission.array(kForMask).shape()};
}

/// Gives a record that has all its operands its settings and the scratch of the CPU schedule.
void prepare_for_cpu(Launch& record, AttentionSettings settings);

Split split_on_cpu(Device& device, DType dtype, const AttentionShape& shape);

void submit_attention_on_cpu(const Submission& submission);
void submit_attention_backward_on_cpu(const Submission& submission);

void submit_attention_on_gpu(const Submission& submission);

/// Needs an element of scratch for each query of each head. It gives keys and values a gradient
/// for each head of queries.
void submit_attention_backward_on_gpu(const Submission& submission);

/// Whether the GPU schedule takes 16-bit operands of this shape. The two functions below then do
/// the work of the two above, but for the mask's gradient.
bool takes_tensor_cores(Device& device, const AttentionShape& shape);
void submit_attention_on_tensor_cores(const Submission& submission);
void submit_attention_backward_on_tensor_cores(const Submission& submission);

}  // namespace pyneedle::attn
