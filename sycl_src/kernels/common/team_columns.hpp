#pragma once

// The GPU schedule of column kernels. A team takes a strip of columns in a chunk of rows. A short
// matrix is one chunk and one kernel. A tall one is two kernels: the first leaves each chunk's
// sums, and in the second every team merges its strip's for itself, which is quicker than a third.

#include "kernels/common/column_sums.hpp"
#include "kernels/common/row_lanes.hpp"
#include "kernels/common/team_fold.hpp"

namespace pyneedle {

struct TeamColumnSplit {
  /// Up to here, one kernel over narrow strips beats two over wide ones.
  static constexpr int64_t kShortRows = 2048;
  static constexpr int64_t kLeastMemberRows = 4;
  /// A member merges its blocks one after another, which drifts if they are many.
  static constexpr int64_t kMostMemberRows = 512;
  static constexpr int64_t kWantedMemberChunks = 4;

  int64_t rows;
  int64_t columns;
  int64_t matrices;
  /// Members side by side in a strip, and one above the other.
  int across;
  int down;
  int64_t strips;
  int64_t chunk_rows;
  int64_t chunks = 1;

  TeamColumnSplit(int64_t row_count, int64_t column_count, DType dtype, int64_t matrix_count = 1)
      : rows(row_count), columns(column_count), matrices(matrix_count), chunk_rows(rows) {
    const int64_t vectors = ceil_div(columns * item_size(computed_in(dtype)), 16);
    const bool is_short = rows <= kShortRows;
    // Two members read a 32-byte sector, and eight a cache line.
    const int64_t wanted = is_short       ? larger(matrices * vectors / kBusyTeams, 2)
                           : vectors < 16 ? 4
                                          : 8;
    across = std::max(members_for(smaller(wanted, vectors), 32), kTeamSize / members_for(rows));
    down = kTeamSize / across;
    strips = ceil_div(vectors, across);
    if (is_short || strips * matrices == 0) return;
    const int64_t parts =
        std::clamp<int64_t>(kBusyTeams / (strips * matrices), 1, kWantedMemberChunks * down);
    chunk_rows =
        smaller(round_up(ceil_div(rows, parts), kLeastMemberRows * down), kMostMemberRows * down);
    chunks = ceil_div(rows, chunk_rows);
  }

  [[nodiscard]] Scratch scratch() const {
    const auto bytes =
        static_cast<std::size_t>(chunks == 1 ? 0 : matrices * strips * chunks * across * 32);
    return {bytes, bytes};
  }
};

/// `Rows` rows that lie `step` apart. They are unrolled, so that their loads overlap.
template <typename T, typename Lanes, int Rows>
struct TeamBlock {
  using V = typename Lanes::V;
  static constexpr int64_t rows = Rows;

  Lanes lanes;
  int64_t top;
  int step;
  int64_t columns;

  template <typename Visit>
  PYNEEDLE_INLINE void for_each(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < Rows; ++i) visit(top + (i * step));
  }

  template <typename In>
  [[nodiscard]] PYNEEDLE_INLINE V load(In from, int64_t row) const {
    return lanes.load(from + (row * columns));
  }

  template <typename Out, typename Compute>
  PYNEEDLE_INLINE void write(Out out, const Compute& compute) const {
    V values[Rows];
#pragma unroll
    for (int i = 0; i < Rows; ++i) values[i] = compute(top + (i * step));
#pragma unroll
    for (int i = 0; i < Rows; ++i) lanes.store(out + ((top + (i * step)) * columns), values[i]);
  }
};

template <typename T, typename Lanes, typename Body>
struct ColumnTeam {
  using Sums = ColumnSums<typename Lanes::V>;
  static constexpr int kBlockRows = Lanes::kAligned ? 4 : 2;

  struct Summary {
    Sums sums;
    int64_t rows = 0;
  };

  Body whole;
  TeamColumnSplit split;
  Sums* partials;
  unsigned phases;
  bool has_partials;

  static PYNEEDLE_INLINE Summary merge(Summary a, Summary b) {
    if (b.rows == 0) return a;
    return {Body::merge(a.sums, a.rows, b.sums, b.rows), a.rows + b.rows};
  }

  /// Calls `visit(block)` for one member's rows of a chunk.
  template <typename Visit>
  PYNEEDLE_INLINE void for_each_block(const Lanes& lanes, int64_t chunk, int level,
                                      const Visit& visit) const {
    if (!lanes.has(0)) return;
    const int64_t bottom = smaller((chunk + 1) * split.chunk_rows, split.rows);
    int64_t row = (chunk * split.chunk_rows) + level;
#pragma nounroll
    for (; row + ((kBlockRows - 1) * split.down) < bottom; row += kBlockRows * split.down) {
      visit(TeamBlock<T, Lanes, kBlockRows>{lanes, row, split.down, split.columns});
    }
#pragma nounroll
    for (; row < bottom; row += split.down) {
      visit(TeamBlock<T, Lanes, 1>{lanes, row, split.down, split.columns});
    }
  }

  PYNEEDLE_INLINE void operator()(const Team<kTeamSize>& team, int64_t task, T* local) const {
    const int64_t all_strips = split.matrices * split.strips;
    const int64_t chunk = task / all_strips;
    const int64_t place = task - (chunk * all_strips);
    const int64_t matrix = TakesManyMatrices<Body> ? place / split.strips : 0;
    const int64_t strip = place - (matrix * split.strips);
    const Body body = for_matrix(whole, matrix);
    const int side = team.member() & (split.across - 1);
    const int level = shift_down(team.member(), split.across);
    const Lanes lanes(strip * split.across * Lanes::kCount, 0, side, split.across, split.columns);
    const auto partial = [&](int64_t of) -> Sums& {
      return partials[(((place * split.chunks) + of) * split.across) + side];
    };

    Summary total;
    if ((phases & kSummarize) != 0) {
      for_each_block(lanes, chunk, level, [&](const auto& block) {
        total = merge(total, {body.summarize(block), block.rows});
      });
    } else if (has_partials) {
#pragma nounroll
      for (int64_t of = level; of < split.chunks; of += split.down) {
        const int64_t rows = smaller(split.chunk_rows, split.rows - (of * split.chunk_rows));
        total = merge(total, {partial(of), rows});
      }
    }
    total = team_fold(team, local, total, split.down, split.across,
                      [](Summary a, Summary b) { return merge(a, b); });

    if (level == 0 && phases == kSummarize) partial(chunk) = total.sums;
    if (level == 0 && chunk == 0 && (phases & kFinish) != 0) body.finish(lanes, total.sums);
    if constexpr (AppliesColumnSums<Body>) {
      if ((phases & kApply) != 0) {
        const auto terms = body.terms(lanes, total.sums);
        for_each_block(lanes, chunk, level, [&](const auto& block) { body.apply(block, terms); });
      }
    }
  }
};

template <typename T, typename Body>
void submit_team_columns(const Submission& submission, int64_t rows, int64_t columns,
                         const Body& body, unsigned phases, int64_t matrices = 1) {
  const TeamColumnSplit split(rows, columns, submission.array(0).dtype(), matrices);
  const bool has_partials = split.chunks > 1 && (phases & kSummarize) != 0;
  dispatch_team_lanes<T>(submission, columns, [&]<typename Lanes>() {
    using Task = ColumnTeam<T, Lanes, Body>;
    const auto run = [&](unsigned now) {
      const int64_t chunks = (now & (kSummarize | kApply)) != 0 ? split.chunks : 1;
      submission.for_each_team<T, kTeamSize, 2>(
          chunks * matrices * split.strips, kFoldElements<T, typename Task::Summary>,
          Task{body, split, submission.scratch<typename Task::Sums>().data(), now, has_partials});
    };
    if (has_partials) run(kSummarize);
    run(has_partials ? phases & ~unsigned{kSummarize} : phases);
  });
}

}  // namespace pyneedle
