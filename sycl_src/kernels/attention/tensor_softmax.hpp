#pragma once

// What happens to a block of scores between two products on tensor cores: masks, dropout and the
// gradient of softmax.

#include "kernels/attention/tensor_tiles.hpp"
#include "kernels/attention/weight_hash.hpp"

namespace pyneedle::attn {

/// NVIDIA's own exponential is one instruction, and far more exact than a 16-bit weight.
PYNEEDLE_INLINE float weight_for(float exponent) {
  return kCompilingForGpu ? sycl::native::exp(exponent) : sycl::exp(exponent);
}

struct TensorProblem : TeamProblem<float, Bits16> {
  bool is_float16;
};

/// The scores of a team's rows with one block of its walk. The rows are queries, unless
/// `KeysAreRows`.
template <typename Tiles, bool KeysAreRows>
struct ScoreBlock {
  using Scores = typename Tiles::Scores;
  static constexpr int kQueryCount = KeysAreRows ? Tiles::kWalk : Tiles::kBlock;
  static constexpr int kKeyCount = KeysAreRows ? Tiles::kBlock : Tiles::kWalk;

  const TensorProblem& problem;
  const TensorProblem::Task& task;
  const Tiles& tiles;
  /// Its first row of the walk.
  int64_t first;

  /// This block, or the first after it, that the mask does not hide altogether. It is at or past
  /// the walk's end if there is none. The whole team must ask.
  [[nodiscard]] PYNEEDLE_INLINE int64_t first_seen() const {
    ScoreBlock block = *this;
#pragma nounroll
    while (task.mask.exists() && block.first < task.end && !tiles.any(block.sees_share())) {
      block.first += Tiles::kWalk;
    }
    return block.first;
  }

  /// Scales the products and adds the mask's biases. A hidden score becomes minus infinity.
  PYNEEDLE_INLINE void apply_masks(Scores& scores) const {
    const Bounds bounds = this->bounds();
    const float scale = problem.scale;
    const auto change_each = [&](const auto& change) PYNEEDLE_INLINE_LAMBDA {
      Tiles::for_each([&](int half, int index) PYNEEDLE_INLINE_LAMBDA {
        float& score = Tiles::at(scores, half, index);
        score = change(score * scale, query_of(half, index), key_of(half, index));
      });
    };
    if (task.mask.exists()) {
      const Mask<float> mask = task.mask.from(first_query(), first_key());
      change_each([&](float score, int query, int key) PYNEEDLE_INLINE_LAMBDA {
        return bounds.allow(query, key) ? biased<float>(score, mask.bias(query, key))
                                        : kHidden<float>;
      });
    } else if (bounds.queries < kQueryCount || bounds.keys < kKeyCount) {
      change_each([&](float score, int query, int key) PYNEEDLE_INLINE_LAMBDA {
        return bounds.allow(query, key) ? score : kHidden<float>;
      });
    } else {
      change_each([](float score, int /*query*/, int /*key*/) { return score; });
    }
  }

  /// Which of a member's weights dropout takes: a bit for each.
  struct Dropped {
    std::uint32_t bits = 0;

    static PYNEEDLE_INLINE std::uint32_t bit(int half, int index) {
      static_assert(2 * Tiles::kColumns <= 32);
      return 1U << ((2 * index) + half);
    }
    [[nodiscard]] PYNEEDLE_INLINE bool has(int half, int index) const {
      return (bits & bit(half, index)) != 0;
    }
  };

  [[nodiscard]] PYNEEDLE_INLINE Dropped dropped() const {
    Dropped dropped;
    if (problem.random_key == nullptr) return dropped;
    const std::uint64_t stream = weight_hash::stream(problem.random_key);
#pragma nounroll
    for (int q = 0; q < (KeysAreRows ? Tiles::kColumns : 2); ++q) {
      const auto seed = weight_hash::seed(stream, first_position() + query_of(q, q));
#pragma unroll 2
      for (int k = 0; k < (KeysAreRows ? 2 : Tiles::kColumns); ++k) {
        if (!weight_hash::drops(seed, first_key() + key_of(k, k), problem.dropout)) continue;
        dropped.bits |= KeysAreRows ? Dropped::bit(k, q) : Dropped::bit(q, k);
      }
    }
    return dropped;
  }

  /// Turns products into the weights that dropout keeps, not yet scaled up, and the weights'
  /// gradients into the scores'. `level_of(half, position)` gives a query's level.
  template <typename LevelOf>
  PYNEEDLE_INLINE void differentiate(const LevelOf& level_of, Scores& scores,
                                     Scores& slopes) const {
    apply_masks(scores);
    const Dropped dropped = this->dropped();
    const int last = bounds().queries - 1;
    const int64_t start = first_position();
    const Statistics<float>& statistics = problem.statistics;
    Tiles::for_each([&](int half, int index) PYNEEDLE_INLINE_LAMBDA {
      float& score = Tiles::at(scores, half, index);
      float& slope = Tiles::at(slopes, half, index);
      const int64_t at = start + smaller(query_of(half, index), last);
      const float peak = statistics.peaks == nullptr ? 0.0F : statistics.peaks[at];
      const float weight = weight_for((score - peak) - statistics.shifts[at]);
      const float kept = dropped.has(half, index) ? 0.0F : weight;
      const float for_score = (kept * problem.kept_factor * slope) - (weight * level_of(half, at));
      const bool is_hidden = score == kHidden<float>;
      slope = is_hidden ? 0.0F : for_score;
      score = is_hidden ? 0.0F : kept;
    });
  }

 private:
  /// Which scores exist and are allowed by causality, counted from the block's corner.
  struct Bounds {
    int queries;
    /// How many keys the first query sees, and how many more each further one.
    int keys;
    int growth;

    [[nodiscard]] PYNEEDLE_INLINE bool allow(int query, int key) const {
      return query < queries && key < keys + (query * growth);
    }
  };

  [[nodiscard]] PYNEEDLE_INLINE int64_t first_query() const {
    return KeysAreRows ? first : task.top;
  }
  [[nodiscard]] PYNEEDLE_INLINE int64_t first_key() const { return KeysAreRows ? task.top : first; }
  /// The first query's place in the statistics and the levels.
  [[nodiscard]] PYNEEDLE_INLINE int64_t first_position() const {
    return (task.head * problem.shape.queries) + first_query();
  }

  [[nodiscard]] PYNEEDLE_INLINE int query_of(int half, int index) const {
    return KeysAreRows ? tiles.column(index) : tiles.row(half);
  }
  [[nodiscard]] PYNEEDLE_INLINE int key_of(int half, int index) const {
    return KeysAreRows ? tiles.row(half) : tiles.column(index);
  }

  [[nodiscard]] PYNEEDLE_INLINE Bounds bounds() const {
    const int64_t keys = problem.shape.visible_keys(first_query(), problem.causal) - first_key();
    return {static_cast<int>(smaller(problem.shape.queries - first_query(), kQueryCount)),
            static_cast<int>(larger(smaller(keys, kKeyCount), -kQueryCount)),
            problem.causal ? 1 : 0};
  }

  /// Whether any score in a member's share of the block is seen.
  [[nodiscard]] PYNEEDLE_INLINE bool sees_share() const {
    const Bounds bounds = this->bounds();
    const Mask<float> mask = task.mask.from(first_query(), first_key());
    const int key = tiles.member() % kKeyCount;
    bool sees = false;
#pragma nounroll
    for (int query = tiles.member() / kKeyCount; query < kQueryCount && !sees;
         query += Tiles::kMembers / kKeyCount) {
      sees = bounds.allow(query, key) && mask.bias(query, key) != kHidden<float>;
    }
    return sees;
  }
};

}  // namespace pyneedle::attn
