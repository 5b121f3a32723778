#pragma once

// The gradient of an additive mask. A team owns a block of it, and works the scores out again for
// each head and query that adds to that block. So the sum has a fixed order, and needs no buffer.

#include "kernels/attention/gpu.hpp"

namespace pyneedle::attn {

/// It reads the levels that `QueryGradientTeam` left.
template <typename T>
struct BiasGradientTeam : TeamAttention<T> {
  using Base = TeamAttention<T>;
  using Tiles = TeamTiles<T, 32>;
  using Scores = typename Tiles::Scores;
  using Base::shape;
  using typename Base::Task;
  static constexpr int kElements = Base::kTaskElements + Tiles::kLocalElements;

  BiasSharing sharing;
  T* for_bias;

  [[nodiscard]] PYNEEDLE_INLINE int64_t row_tasks() const {
    return sharing.has_queries ? ceil_div(shape.queries, Tiles::kBlock) : 1;
  }
  [[nodiscard]] PYNEEDLE_INLINE int64_t key_tasks() const {
    return ceil_div(shape.keys, Tiles::kBlock);
  }
  [[nodiscard]] int64_t tasks() const { return sharing.matrices * row_tasks() * key_tasks(); }

  PYNEEDLE_INLINE void operator()(const Team<Tiles::kMembers>& team, int64_t number,
                                  T* local) const {
    const Tiles tiles(team, local + Base::kTaskElements);
    Task& task = *reinterpret_cast<Task*>(local);
    const int64_t key = number % key_tasks() * Tiles::kBlock;
    const int64_t top = number / key_tasks() % row_tasks() * Tiles::kBlock;
    const int64_t matrix = number / key_tasks() / row_tasks();
    const int64_t blocks = sharing.has_queries ? 1 : ceil_div(shape.queries, Tiles::kBlock);
    Scores sums = {};
    Scores errors = {};
#pragma nounroll
    for (int64_t term = 0; term < sharing.sharers * blocks; ++term) {
      const int64_t query = top + (term % blocks * Tiles::kBlock);
      if (key >= this->keys_seen_by(query, Tiles::kBlock)) continue;
      if (team.member() == 0) {
        task.head = sharing.head(matrix, term / blocks);
        this->find_matrices(task);
      }
      team.barrier();
      if (this->template sees_block<false>(tiles, task, query, key)) {
        Scores scores;
        Scores slopes;
        tiles.score({task.matrices[kQueries], query, this->scale}, {task.matrices[kKeys], key},
                    scores);
        tiles.score({task.matrices[kGrad], query}, {task.matrices[kValues], key}, slopes);
        this->template differentiate_block<false>(task, query + tiles.row(), key + tiles.column(),
                                                  this->stored_levels(), T(1), scores, slopes);
        Tiles::for_each_score([&](int i, int j) {
          errors[i][j] += slopes[i][j];
          settle(sums[i][j], errors[i][j]);
        });
      }
      team.barrier();  // the next term changes the task
    }

    const int64_t rows = sharing.has_queries ? shape.queries : 1;
    if (!sharing.has_queries) tiles.sum_columns(sums);
    Tiles::for_each_score([&](int i, int j) {
      const int64_t row = top + tiles.row() + (i * Tiles::kSide);
      const int64_t column = key + tiles.column() + (j * Tiles::kSide);
      if (row >= rows || column >= shape.keys) return;
      for_bias[(((matrix * rows) + row) * shape.keys) + column] = sums[i][j];
    });
  }
};

}  // namespace pyneedle::attn
