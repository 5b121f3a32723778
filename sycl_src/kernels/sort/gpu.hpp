#pragma once

// Teams sort tiles in local memory, with a bitonic network. Then each pass merges neighbouring
// runs of a line. A run keeps only its first `count` entries, which is what makes top-k cheap.

#include <bit>

#include "kernels/common/fast_divisor.hpp"
#include "kernels/sort/record.hpp"

namespace pyneedle::sorting::gpu {

inline constexpr int kTile = 4 * kTeamSize;

/// Each pass but the last writes one list of all entries, and the next reads it.
inline int64_t scratch_entries(int64_t lines, int64_t length) {
  return smaller(ceil_div(length, kTile) - 1, 2) * lines * length;
}

/// Positions break ties, so the sort is stable and no two entries of a line are equal.
template <typename Key>
PYNEEDLE_INLINE bool goes_before(const Entry<Key>& a, const Entry<Key>& b) {
  return a.key < b.key || (a.key == b.key && a.position < b.position);
}

/// Puts an entry at `place` in the run that begins at `start`. The last pass has no list.
template <typename Key>
PYNEEDLE_INLINE void put(const Lines<Key>& lines, Entry<Key>* list, int64_t line, int64_t start,
                         int64_t place, const Entry<Key>& entry) {
  if (place >= lines.count) return;
  if (list == nullptr) {
    lines.out[(line * lines.count) + place] = static_cast<int64_t>(entry.position);
  } else {
    list[(line * lines.length) + start + place] = entry;
  }
}

/// A tile holds runs of 2**run_bits slots, so short lines share a team.
template <typename Key>
struct TileSorter {
  Lines<Key> lines;
  Entry<Key>* to;
  int run_bits;
  FastDivisor line_runs;

  struct Slot {
    int64_t line;
    int64_t start;
    int place;
    bool exists;
  };

  [[nodiscard]] PYNEEDLE_INLINE Slot slot_at(int64_t tile, int slot) const {
    int64_t line = ((tile * kTile) + slot) >> run_bits;
    const int64_t start = line_runs.peel(line) << run_bits;
    const int place = slot & ((1 << run_bits) - 1);
    return {line, start, place, line < lines.lines && start + place < lines.length};
  }

  PYNEEDLE_INLINE void operator()(const Team<kTeamSize>& team, int64_t tile,
                                  Entry<Key>* local) const {
#pragma nounroll
    for (int i = team.member(); i < kTile; i += kTeamSize) {
      const Slot slot = slot_at(tile, i);
      const int64_t position = slot.start + slot.place;
      Entry<Key> entry{~Key{0}, ~Key{0}};
      if (slot.exists) {
        entry.key = lines.key_of(lines.x[(slot.line * lines.length) + position]);
        entry.position = static_cast<Key>(position);
      }
      local[i] = entry;
    }
    team.barrier();
    int half = 1;
    int gap = 1;
#pragma nounroll
    for (int stage = 0; stage < run_bits * (run_bits + 1) / 2; ++stage) {
      compare_pairs(team, local, gap, gap == half ? (2 * half) - 1 : gap);
      team.barrier();
      half *= gap == 1 ? 2 : 1;
      gap = gap == 1 ? half : gap / 2;
    }
#pragma nounroll
    for (int i = team.member(); i < kTile; i += kTeamSize) {
      const Slot slot = slot_at(tile, i);
      if (slot.exists) put(lines, to, slot.line, slot.start, slot.place, local[i]);
    }
  }

  /// Orders each slot whose bit `gap` is clear, and the slot that differs from it by `flip`.
  static PYNEEDLE_INLINE void compare_pairs(const Team<kTeamSize>& team, Entry<Key>* local, int gap,
                                            int flip) {
#pragma unroll
    for (int round = 0; round < kTile / 2 / kTeamSize; ++round) {
      const int pair = team.member() + (round * kTeamSize);
      const int low = (2 * pair) - (pair & (gap - 1));
      const Entry<Key> first = local[low];
      const Entry<Key> second = local[low ^ flip];
      if (!goes_before(second, first)) continue;
      local[low] = second;
      local[low ^ flip] = first;
    }
  }
};

/// A work-item moves one entry. A binary search counts those of the other run that go before it.
template <typename Key>
struct Merger {
  Lines<Key> lines;
  const Entry<Key>* from;
  Entry<Key>* to;
  int64_t run_length;
  FastDivisor run_entries;
  FastDivisor line_runs;

  [[nodiscard]] PYNEEDLE_INLINE int64_t entries_in(int64_t run) const {
    return smaller(run_entries.value(), lines.length - (run * run_length));
  }

  PYNEEDLE_INLINE void operator()(int64_t item) const {
    int64_t line = item;
    const int64_t place = run_entries.peel(line);
    const int64_t run = line_runs.peel(line);
    if (place >= entries_in(run)) return;
    const Entry<Key>* const list = from + (line * lines.length);
    const Entry<Key> entry = list[(run * run_length) + place];
    int64_t before = 0;
#pragma nounroll
    for (int64_t end = entries_in(run ^ 1); before < end;) {
      const int64_t middle = (before + end) >> 1;
      if (goes_before(list[((run ^ 1) * run_length) + middle], entry)) {
        before = middle + 1;
      } else {
        end = middle;
      }
    }
    put(lines, to, line, (run & ~int64_t{1}) * run_length, place + before, entry);
  }
};

template <typename Key>
void submit(const Submission& submission) {
  const Lines<Key> lines(submission);
  int pass = 0;
  const auto list_for_runs_of = [&](int64_t run_length) -> Entry<Key>* {
    if (run_length >= lines.length) return nullptr;
    return submission.scratch<Entry<Key>>().data() + (pass++ % 2 * lines.lines * lines.length);
  };

  const auto run_bits = static_cast<int>(
      std::bit_width(static_cast<std::uint64_t>(smaller(lines.length, kTile) - 1)));
  const int64_t line_tiles = ceil_div(lines.length, kTile);
  Entry<Key>* list = list_for_runs_of(kTile);
  submission.for_each_team<Entry<Key>>(
      ceil_div((lines.lines * line_tiles) << run_bits, kTile), kTile,
      TileSorter<Key>{lines, list, run_bits, FastDivisor(line_tiles)});

  for (int64_t run_length = kTile; run_length < lines.length; run_length *= 2) {
    const int64_t run_entries = smaller(run_length, lines.count);
    const int64_t line_runs = ceil_div(lines.length, run_length);
    const Entry<Key>* const from = std::exchange(list, list_for_runs_of(2 * run_length));
    submission.for_each_item(lines.lines * line_runs * run_entries,
                             Merger<Key>{lines, from, list, run_length, FastDivisor(run_entries),
                                         FastDivisor(line_runs)});
  }
}

}  // namespace pyneedle::sorting::gpu
