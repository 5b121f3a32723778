#pragma once

// Which rows of neighbouring launches belong together.
//
// A loop counts in units: a token, or a whole sequence once a launch needs that. A launch has a
// fixed number of its rows in each unit, and a buffer a band of its bytes. Since bands are places
// in memory, they hold through any reshape. Each launch and buffer starts at a unit of its own,
// which is how `logits[:-1]` lines up with `logits`.

#include <span>
#include <unordered_map>

#include "launch/slicing.hpp"
#include "plan/program.hpp"

namespace pyneedle::plan {

class RowMap {
 public:
  struct Member {
    Cut cut;
    int64_t rows_per_unit;
    int64_t first_unit = 0;

    [[nodiscard]] int64_t end_unit() const {
      return first_unit + ceil_div(cut.rows(), rows_per_unit);
    }
  };

  struct Band {
    /// The bytes from one unit to the next.
    int64_t pitch;
    int64_t first_unit = 0;
    /// If the rows are not the buffer's outermost axis: the one view that may be cut, and its axis.
    Array view;
    int axis = 0;

    /// Whether the units lie one after another, so that a smaller buffer can hold a few.
    [[nodiscard]] bool is_compact() const { return !view; }
  };

  /// An operand. Buffers are numbered as in `buffers()`.
  struct Touch {
    std::size_t buffer;
    bool writes;
    /// Whether each of the launch's units reaches only the same unit of the buffer.
    bool follows = false;
  };

  /// Where a launch goes once a loop is made. Loop marks go nowhere.
  enum class Side : std::uint8_t { before, inside, after, nowhere };

  /// Starts from the outermost axis of `seed`, and spreads through the buffers that `launches`
  /// write. They must outlive this, and hold no barrier. A 16-bit sum would be rounded after each
  /// slice, so its launch is a member only if the caller will widen it.
  RowMap(const Program& program, std::span<const Launch> launches, const Buffer* seed,
         bool may_widen_sums = false);

  /// Null for a launch that cannot be cut along these rows.
  [[nodiscard]] const Member* member(std::size_t step) const { return members_[step].get(); }
  [[nodiscard]] const Band* band(std::size_t buffer) const { return bands_[buffer].get(); }
  [[nodiscard]] const Band* band(const Buffer* buffer) const;
  [[nodiscard]] const std::vector<const Buffer*>& buffers() const { return buffers_; }
  /// Of the operands that are present, in order.
  [[nodiscard]] std::span<const Touch> touches(std::size_t step) const {
    return std::span(touches_).subspan(starts_[step], starts_[step + 1] - starts_[step]);
  }

  /// For steps [from, to): those inside can take turns on each slice, if the others are moved
  /// before and after them. Every value stays the same but for the order of sums over rows.
  [[nodiscard]] std::vector<Side> sides(std::size_t from, std::size_t to) const;

 private:
  /// A member, and the operand through which it was reached.
  struct Link {
    std::size_t step;
    std::size_t operand;
  };

  void number_buffers();
  void spread(std::size_t seed);
  bool try_to_join(Link link, std::size_t buffer);
  void lay_bands(std::size_t step);
  void coarsen(int64_t factor);
  void align();
  void check(std::size_t step);

  const Program& program_;
  std::span<const Launch> launches_;
  bool may_widen_sums_;
  std::vector<const Buffer*> buffers_;
  std::unordered_map<const Buffer*, std::size_t> numbers_;
  std::vector<Touch> touches_;
  std::vector<std::size_t> starts_;
  std::vector<std::unique_ptr<Member>> members_;
  std::vector<std::unique_ptr<Band>> bands_;
  /// The members and the buffers with bands, each in the order in which they were reached.
  std::vector<Link> links_;
  std::vector<std::size_t> reached_;
  std::vector<bool> is_written_;
};

}  // namespace pyneedle::plan
