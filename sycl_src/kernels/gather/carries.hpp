#pragma once

// Scatter-add is a compensated sum for the rows that are picked often. Their rounding errors are
// carried in scratch. To find those rows, a sample of the picks is counted by buckets of
// neighbouring rows. The sample is always the same, so results repeat.

#include <span>

#include "kernels/gather/record.hpp"
#include "launch/launch.hpp"

namespace pyneedle::lookup {

struct Bucket {
  /// About 512 picks. The rows of a bucket with fewer are summed plainly.
  static constexpr int kManySamples = 32;

  std::int32_t samples;  ///< counted only until they are many
  std::int32_t slot;     ///< its place among the buckets that have many
};

/// Scratch holds the number of slots that are taken, the buckets, and then each slot's errors.
struct CarryLayout {
  static constexpr int64_t kBucketsAt = 8;

  /// A bucket has 2**row_bits rows.
  int row_bits = 0;
  int64_t errors_at = 0;
  /// Zero if nothing is carried.
  int64_t bytes = 0;

  CarryLayout(const Table& table, int64_t picks, DType dtype);

  [[nodiscard]] Scratch scratch() const {
    return {static_cast<std::size_t>(bytes), static_cast<std::size_t>(bytes)};
  }
};

template <typename T>
struct Carries {
  std::int32_t* taken = nullptr;
  Bucket* buckets = nullptr;
  T* errors = nullptr;
  int row_bits;

  Carries(const CarryLayout& layout, std::span<std::byte> scratch) : row_bits(layout.row_bits) {
    if (layout.bytes == 0) return;
    taken = reinterpret_cast<std::int32_t*>(scratch.data());
    buckets = reinterpret_cast<Bucket*>(scratch.data() + CarryLayout::kBucketsAt);
    errors = reinterpret_cast<T*>(scratch.data() + layout.errors_at);
  }

  [[nodiscard]] PYNEEDLE_INLINE bool any() const { return taken != nullptr && *taken > 0; }

  /// The row of `errors` that belongs to this row of the table, or kNoRow. There must be `any()`.
  [[nodiscard]] PYNEEDLE_INLINE int64_t find(int64_t row) const {
    const Bucket& bucket = buckets[row >> row_bits];
    if (bucket.samples < Bucket::kManySamples) return kNoRow;
    return (int64_t{bucket.slot} << row_bits) + (row & ((int64_t{1} << row_bits) - 1));
  }
};

/// Queues the count of a scatter's picks, and zeroes the errors.
void submit_pick_counts(const Submission& submission, const CarryLayout& layout);

}  // namespace pyneedle::lookup
