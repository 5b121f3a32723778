#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace pyneedle::plan {

/// A number for each step. Raising a range of them, and finding a range's highest, take
/// logarithmic time.
class Levels {
 public:
  explicit Levels(std::span<const int64_t> levels)
      : leaves_(std::bit_ceil(levels.size())), highest_(2 * leaves_, kNone), raised_(2 * leaves_) {
    std::ranges::copy(levels, highest_.begin() + static_cast<std::ptrdiff_t>(leaves_));
    for (std::size_t node = leaves_ - 1; node > 0; --node) refresh(node);
  }

  /// Of steps [from, to). An empty range is far below any level.
  [[nodiscard]] int64_t highest(std::size_t from, std::size_t to) const {
    return highest({1, 0, leaves_}, from, to);
  }

  void raise(std::size_t from, std::size_t to, int64_t amount) {
    raise({1, 0, leaves_}, from, to, amount);
  }

 private:
  static constexpr int64_t kNone = INT64_MIN / 2;

  /// A node of the tree, and the steps below it.
  struct Span {
    std::size_t node;
    std::size_t from;
    std::size_t to;

    [[nodiscard]] Span left() const { return {2 * node, from, (from + to) / 2}; }
    [[nodiscard]] Span right() const { return {(2 * node) + 1, (from + to) / 2, to}; }
  };

  void refresh(std::size_t node) {
    highest_[node] = std::max(highest_[2 * node], highest_[(2 * node) + 1]) + raised_[node];
  }

  [[nodiscard]] int64_t highest(Span span, std::size_t from, std::size_t to) const {
    if (from >= to || to <= span.from || span.to <= from) return kNone;
    if (from <= span.from && span.to <= to) return highest_[span.node];
    return std::max(highest(span.left(), from, to), highest(span.right(), from, to)) +
           raised_[span.node];
  }

  void raise(Span span, std::size_t from, std::size_t to, int64_t amount) {
    if (from >= to || to <= span.from || span.to <= from) return;
    if (from <= span.from && span.to <= to) {
      highest_[span.node] += amount;
      raised_[span.node] += amount;
      return;
    }
    raise(span.left(), from, to, amount);
    raise(span.right(), from, to, amount);
    refresh(span.node);
  }

  std::size_t leaves_;
  std::vector<int64_t> highest_;
  /// What has been added to all steps below a node, and is not in its children.
  std::vector<int64_t> raised_;
};

}  // namespace pyneedle::plan
