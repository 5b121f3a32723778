#pragma once

// What an attention launch holds, for both schedules.

#include "kernels/attention/attention.hpp"
#include "launch/launch.hpp"

namespace pyneedle::attn {

/// The operands in order. Forward ends with the statistics.
enum Place : std::uint8_t {
  kQueries,
  kKeys,
  kValues,
  kRandomKey,
  kOutput,
  kStatistics,
  kGrad,
  kForQueries,
  kForKeys,
  kForValues,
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

  /// How many keys the query with this number sees. It may be negative.
  [[nodiscard]] constexpr int64_t visible_keys(int64_t query, bool causal) const {
    return causal ? query + 1 + keys - queries : keys;
  }
};

struct AttentionSettings {
  AttentionShape shape;
  AttentionOptions options;
  /// Elements of scratch for each worker of the CPU schedule.
  int64_t workspace;
};

void submit_attention_on_gpu(const Submission& submission);

/// Needs an element of scratch for each query of each head.
void submit_attention_backward_on_gpu(const Submission& submission);

}  // namespace pyneedle::attn
