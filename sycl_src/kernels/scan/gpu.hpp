#pragma once

// Parts are short, so their sums are plain. The scan of the parts' sums makes the whole a tree.

#include "kernels/common/fast_divisor.hpp"
#include "kernels/common/team_scan.hpp"
#include "kernels/scan/record.hpp"

namespace pyneedle::scan::gpu {

inline constexpr int64_t kItemPart = 64;
/// The neighbouring elements of a team's part that each member takes.
inline constexpr int kShare = 4;

/// A team takes a part of a long line whose elements are neighbours, and a work-item any other.
inline bool takes_teams(int64_t length, int64_t inner) { return inner == 1 && length > kItemPart; }

inline int64_t part_length(const Dims& shape) {
  return takes_teams(shape[1], shape[2]) ? kShare * kTeamSize : kItemPart;
}

template <typename T>
PYNEEDLE_INLINE void scan_by_team(const Team<kTeamSize>& team, const Lines<T>& lines, int64_t block,
                                  int64_t part, T* local) {
  const int64_t first = team.member() * kShare;
  const int64_t count = lines.length_of(part) - first;
  const int64_t offset = lines.offset(block, part) + (first * lines.step);
  T sums[kShare];
  T sum = 0;
#pragma unroll
  for (int i = 0; i < kShare; ++i) {
    if (i < count) sum += lines.x[offset + (i * lines.step)];
    sums[i] = sum;
  }
  const T before = team_scan(team, local, sum, T(0), std::plus()).before;
  const T start = lines.sum_before(block, part, 0);
#pragma unroll
  for (int i = 0; i < kShare; ++i) {
    if (i < count) lines.out[offset + (i * lines.step)] = (sums[i] + before) + start;
  }
}

template <typename T>
PYNEEDLE_INLINE void scan_by_item(const Lines<T>& lines, int64_t block, int64_t part,
                                  int64_t column) {
  const T start = lines.sum_before(block, part, column);
  int64_t offset = lines.offset(block, part) + column;
  T sum = 0;
#pragma nounroll
  for (int64_t left = lines.length_of(part); left > 0; --left, offset += lines.step) {
    sum += lines.x[offset];
    lines.out[offset] = sum + start;
  }
}

template <typename T>
void submit(const Submission& submission) {
  const Lines<T> lines(submission);
  const FastDivisor parts(lines.parts);
  if (takes_teams(lines.length, lines.inner)) {
    return submission.for_each_team<T>(lines.outer * lines.parts, kTeamSize,
                                       [=](const Team<kTeamSize>& team, int64_t task, T* local) {
                                         const int64_t part = parts.peel(task);
                                         scan_by_team(team, lines, task, part, local);
                                       });
  }
  const FastDivisor columns(lines.inner);
  submission.for_each_item(lines.outer * lines.parts * lines.inner, [=](int64_t item) {
    const int64_t column = columns.peel(item);
    const int64_t part = parts.peel(item);
    scan_by_item(lines, item, part, column);
  });
}

}  // namespace pyneedle::scan::gpu
