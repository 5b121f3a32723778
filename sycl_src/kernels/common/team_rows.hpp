#pragma once

// The GPU schedule of row kernels: a row belongs to as many members as it can keep busy, so short
// rows share a team. Passes after the first find the row in the cache.

#include "kernels/common/long_sum.hpp"
#include "kernels/common/row_lanes.hpp"
#include "kernels/common/team_fold.hpp"

namespace pyneedle {

/// The vectors that a member loads before it uses any.
inline constexpr int kRowBatch = 2;

/// Bounds a kernel's registers. Scalar lanes need more of them, for their addresses.
template <typename Lanes>
inline constexpr int kResidentTeams = Lanes::kAligned ? 4 : 3;

struct TeamRowSplit {
  int64_t rows;
  int64_t columns;
  /// Of one row.
  int members;

  TeamRowSplit(int64_t row_count, int64_t column_count, DType dtype)
      : rows(row_count),
        columns(column_count),
        members(members_for(ceil_div(columns * item_size(computed_in(dtype)), 16 * kRowBatch))) {
    // With rows to spare, a member takes two batches, and the trees cost half as much.
    if (members > 8 && teams() >= 8 * kBusyTeams) {
      members = members_for(ceil_div(columns * item_size(computed_in(dtype)), 32 * kRowBatch));
    }
  }

  [[nodiscard]] int64_t teams() const { return ceil_div(rows, kTeamSize / members); }
};

/// One member's view of its row. Past the last row it has no columns, but joins in the barriers.
template <typename T, typename Lanes>
class TeamRow : public SingleRow<T> {
 public:
  using V = typename Lanes::V;
  static constexpr bool kHasOneOwner = false;

  PYNEEDLE_INLINE TeamRow(const Team<kTeamSize>& team, const TeamRowSplit& split, int64_t task,
                          T* local)
      : TeamRow(team, split, local,
                (task * shift_down(kTeamSize, split.members)) +
                    shift_down(team.member(), split.members),
                team.member() & (split.members - 1)) {}

  PYNEEDLE_INLINE void await_writes() const { team_.barrier(); }

  template <typename Combine, typename Term>
  [[nodiscard]] PYNEEDLE_INLINE T fold(T identity, const Combine& combine, const Term& term) const {
    V total = identity;
    for_each_batch(identity, term, [&](V a, V b) { total = combine(total, combine(a, b)); });
    return team_fold(team_, local_, simd::fold<T, Lanes::kCount>(total, combine), members_, 1,
                     combine);
  }

  template <typename Term>
  [[nodiscard]] PYNEEDLE_INLINE T sum(const Term& term) const {
    LongSum<T> total;
    for_each_batch(0, term, [&](V a, V b) { total.add(simd::sum<T, Lanes::kCount>(a + b)); });
    return team_fold(team_, local_, total.value(), members_, 1, [](T a, T b) { return a + b; });
  }

  /// The sum, or zero. No barrier is skipped, on which PoCL 7 can crash.
  template <typename Term>
  [[nodiscard]] PYNEEDLE_INLINE T sum_if(bool wanted, const Term& term) const {
    TeamRow row = *this;
    if (!wanted) row.columns_ = 0;
    return row.sum(term);
  }

  template <typename First, typename Second>
  [[nodiscard]] PYNEEDLE_INLINE SumPair<T> sums(const First& first, const Second& second) const {
    return {sum(first), sum(second)};
  }

  template <typename Out, typename Compute>
  PYNEEDLE_INLINE void write(Out out, const Compute& compute) const {
#pragma nounroll
    for (int64_t left = 0; left < columns_; left += kRowBatch * span()) {
      const Lanes first = lanes(left, 0);
      const Lanes second = lanes(left, span());
      // No load can be moved above a store, so the stores come last.
      const V values[kRowBatch] = {compute(first), compute(second)};
      first.store(out, values[0]);
      second.store(out, values[1]);
    }
  }

 private:
  PYNEEDLE_INLINE TeamRow(const Team<kTeamSize>& team, const TeamRowSplit& split, T* local,
                          int64_t row, int member)
      : SingleRow<T>(smaller(row, split.rows - 1), split.columns, row < split.rows && member == 0),
        team_(team),
        local_(local),
        members_(split.members),
        member_(member),
        columns_(row < split.rows ? split.columns : 0) {}

  /// Calls `visit` with the terms of each batch, in which absent lanes hold `fill`.
  template <typename Term, typename Visit>
  PYNEEDLE_INLINE void for_each_batch(T fill, const Term& term, const Visit& visit) const {
#pragma nounroll
    for (int64_t left = 0; left < columns_; left += kRowBatch * span()) {
      const Lanes first = lanes(left, 0);
      const Lanes second = lanes(left, span());
      visit(first.padded(term(first), fill), second.padded(term(second), fill));
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE int span() const { return members_ * Lanes::kCount; }
  [[nodiscard]] PYNEEDLE_INLINE Lanes lanes(int64_t left, int skip) const {
    return {left, skip, member_, members_, columns_};
  }

  Team<kTeamSize> team_;
  T* local_;
  int members_;
  int member_;
  int64_t columns_;
};

/// Queues `body(row)` on every member of every row.
template <typename T, typename Body>
void submit_team_rows(const Submission& submission, int64_t rows, int64_t columns,
                      const Body& body) {
  if (columns == 0) return;
  const TeamRowSplit split(rows, columns, submission.array(0).dtype());
  dispatch_team_lanes<T>(submission, columns, [&]<typename Lanes>() {
    submission.for_each_team<T, kTeamSize, kResidentTeams<Lanes>>(
        split.teams(), kFoldElements<T>, [=](const Team<kTeamSize>& team, int64_t task, T* local) {
          body(TeamRow<T, Lanes>(team, split, task, local));
        });
  });
}

}  // namespace pyneedle
