#pragma once

// A line belongs to one task. It gathers the elements that may still be among the first `count`,
// and whenever its room is full, sorts them and drops the rest. A whole sort has room for all.

#include "kernels/common/simd.hpp"
#include "kernels/sort/record.hpp"

namespace pyneedle::sorting::cpu {

inline constexpr int64_t kTaskElements = 4096;
/// The elements that are compared at once with the worst one that is kept.
inline constexpr int kBlock = 16;
/// Up to here, comparing every pair beats the radix sort.
inline constexpr int kFewEntries = 96;

struct Shares {
  /// The entries that a task gathers before it sorts.
  int64_t room;
  /// Of each of a task's two lists. The last block may overfill the room.
  int64_t list_entries;
  int64_t tasks;

  Shares(int64_t lines, int64_t length, int64_t count, const DeviceInfo& device)
      : room(smaller(length, larger(4 * count, 2 * kBlock))),
        list_entries(round_up(room + kBlock, kBlock)),
        tasks(smaller(smaller(lines, ceil_div(lines * length, kTaskElements)),
                      device.compute_units)) {}

  [[nodiscard]] int64_t scratch_entries() const { return tasks * 2 * list_entries; }
};

template <typename Key>
class Sorter {
 public:
  PYNEEDLE_INLINE Sorter(Entry<Key>* entries, Entry<Key>* spare)
      : entries_(entries), spare_(spare) {}

  PYNEEDLE_INLINE void sort_line(const Lines<Key>& lines, int64_t line, int64_t room) {
    const Key* const x = lines.x + (line * lines.length);
#pragma nounroll
    for (int64_t i = 0; i < room; ++i) entries_[i] = {lines.key_of(x[i]), static_cast<Key>(i)};
    size_ = room;
#pragma nounroll
    for (int64_t at = room;;) {
      if (size_ <= kFewEntries) {
        sort_by_rank();
      } else {
        sort_by_digits();
      }
      if (at >= lines.length) break;
      size_ = lines.count;
      at = gather_better(lines, x, at, room);
    }
    int64_t* const out = lines.out + (line * lines.count);
#pragma nounroll
    for (int64_t i = 0; i < lines.count; ++i) out[i] = static_cast<int64_t>(entries_[i].position);
  }

 private:
  /// Appends the elements from `at` that beat the last entry. Returns where the room was full.
  PYNEEDLE_INLINE int64_t gather_better(const Lines<Key>& lines, const Key* x, int64_t at,
                                        int64_t room) {
    const Key worst = entries_[size_ - 1].key;
    const auto least = [](auto a, auto b) { return a < b ? a : b; };
#pragma nounroll
    for (; at < lines.length && size_ < room; at += kBlock) {
      const int64_t count = smaller(kBlock, lines.length - at);
      const auto block = lines.key_of(simd::load<Key, kBlock>(x + at, count));
      if (simd::fold<Key, kBlock>(block, least) >= worst) continue;
      Key keys[kBlock];
      simd::store<Key, kBlock>(keys, block);
#pragma nounroll
      for (int64_t i = 0; i < count; ++i) {
        entries_[size_] = {keys[i], static_cast<Key>(at + i)};
        size_ += keys[i] < worst ? 1 : 0;
      }
    }
    return at;
  }

  /// An entry's place is the number of entries that go before it. No branch depends on the data.
  PYNEEDLE_INLINE void sort_by_rank() {
    constexpr int kLanes = 8;
    using Keys = simd::Vec<Key, kLanes>;
    Key keys[kFewEntries + kLanes];
#pragma nounroll
    for (int64_t i = 0; i < size_; ++i) keys[i] = entries_[i].key;
    simd::store<Key, kLanes>(keys + size_, Keys(0));
#pragma nounroll
    for (int64_t first = 0; first < size_; first += kLanes) {
      const int64_t end = smaller(first + kLanes, size_);
      const Keys own = simd::load<Key, kLanes>(keys + first);
      const Keys places = simd::lane_numbers<Key, kLanes>() + static_cast<Key>(first);
      Keys ranks = 0;
#pragma nounroll
      for (int64_t i = 0; i < size_; ++i) {
        const auto wins_tie = (keys[i] == own) & (static_cast<Key>(i) < places);
        ranks -= __builtin_bit_cast(Keys, (keys[i] < own) | wins_tie);  // true is all ones
      }
      Key targets[kLanes];
      simd::store<Key, kLanes>(targets, ranks);
#pragma nounroll
      for (int64_t i = first; i < end; ++i) spare_[targets[i - first]] = entries_[i];
    }
    std::swap(entries_, spare_);
  }

  /// A radix sort, from the lowest byte. It passes over a byte in which all keys agree.
  PYNEEDLE_INLINE void sort_by_digits() {
    constexpr int kDigits = sizeof(Key);
    const auto digit_of = [](Key key, int digit) { return (key >> (8 * digit)) & 0xFF; };
    Key places[kDigits][256] = {};
#pragma nounroll
    for (int64_t i = 0; i < size_; ++i) {
      const Key key = entries_[i].key;
#pragma unroll
      for (int digit = 0; digit < kDigits; ++digit) ++places[digit][digit_of(key, digit)];
    }
#pragma nounroll
    for (int digit = 0; digit < kDigits; ++digit) {
      Key* const next = places[digit];
      if (next[digit_of(entries_[0].key, digit)] == static_cast<Key>(size_)) continue;
      Key before = 0;
#pragma unroll 4
      for (int value = 0; value < 256; ++value) before += std::exchange(next[value], before);
#pragma unroll 2
      for (int64_t i = 0; i < size_; ++i) {
        const Entry<Key> entry = entries_[i];
        spare_[next[digit_of(entry.key, digit)]++] = entry;
      }
      std::swap(entries_, spare_);
    }
  }

  Entry<Key>* entries_;
  Entry<Key>* spare_;
  int64_t size_ = 0;
};

template <typename Key>
void submit(const Submission& submission) {
  const Lines<Key> lines(submission);
  const Shares shares(lines.lines, lines.length, lines.count, submission.info());
  Entry<Key>* const scratch = submission.scratch<Entry<Key>>().data();
  const int64_t task_lines = ceil_div(lines.lines, shares.tasks);
  submission.for_each_task(shares.tasks, [=](int64_t task) {
    const Lines<Key> own = lines;
    Entry<Key>* const lists = scratch + (task * 2 * shares.list_entries);
    Sorter<Key> sorter(lists, lists + shares.list_entries);
    const int64_t end = smaller((task + 1) * task_lines, own.lines);
#pragma nounroll
    for (int64_t line = task * task_lines; line < end; ++line) {
      sorter.sort_line(own, line, shares.room);
    }
  });
}

}  // namespace pyneedle::sorting::cpu
