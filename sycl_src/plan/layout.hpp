#pragma once

#include "plan/facts.hpp"
#include "plan/options.hpp"
#include "plan/placement.hpp"
#include "plan/program.hpp"

namespace pyneedle::plan {

class Recomputer;

/// The launches up to a plan's pause, or those after it. Without a pause, all are in the first.
enum class Part : std::uint8_t { first, second };

/// Where a block lies, in a plan's own memory.
struct Address {
  /// Otherwise it is in the arena.
  bool is_among_results;
  std::size_t offset;
};

/// A program as a replay runs it: its steps, and a place for each of its buffers.
class Layout {
 public:
  /// The structure's slots come first, and then the buffers that the savings have added.
  struct Place {
    Slot slot;
    /// The slot whose values it holds, or some rows of them.
    std::optional<std::size_t> original;
    /// Whether those values have been made before, and whether it has only a slice of them.
    bool is_recomputed = false;
    bool is_slice = false;
    /// Nothing if it comes from the pool.
    std::optional<Address> address;
    /// The steps at which it is first and last used, if it is used.
    std::optional<std::size_t> first_use;
    std::size_t last_use = 0;
  };

  struct Instruction {
    Step step;
    /// For a slice, what `Slicing::adapt` is told.
    std::optional<int64_t> before;
    /// The temporaries that are first and last used here.
    std::vector<std::size_t> born;
    std::vector<std::size_t> dying;
    std::optional<Address> scratch;
    double cost = 0;
  };

  /// `changed` is `recorded` after any savings. This unrolls its loops and runs the late rewrites.
  Layout(const Program& recorded, Program changed, const Recomputer& recomputer,
         const PlanOptions& options);

  [[nodiscard]] bool has_pause() const { return second_part < instructions.size(); }
  [[nodiscard]] Part part_at(std::size_t step) const {
    return step < second_part ? Part::first : Part::second;
  }

  [[nodiscard]] bool can_share_results(const PlanOptions& options) const;
  /// Those that take memory of their own.
  [[nodiscard]] std::size_t result_bytes(bool shares_results) const;

  /// Where the arena lies. Null if the structure has no slot.
  Device* device = nullptr;
  std::vector<Place> places;
  std::vector<Instruction> instructions;
  /// The position of the pause among them, or their number.
  std::size_t second_part = 0;
  /// Of the block that the second part's results share with temporaries, or 0.
  std::size_t shared_bytes = 0;
  PlanFacts facts;

 private:
  void compile(const Program& program, const std::function<Place(const Buffer*)>& place_for_added);
  void find_lifetimes();
  [[nodiscard]] Demand demand() const;
  void pin_late_results(Demand& demand);
  void place_temporaries(const PlanOptions& options, bool shares_results);
  [[nodiscard]] bool lies_by_arena(const Slot& slot) const;
  [[nodiscard]] bool is_late_result(const Place& place) const;
};

}  // namespace pyneedle::plan
