#pragma once

#include "plan/budget.hpp"
#include "plan/call.hpp"

namespace pyneedle::plan {

/// The blocks in which a plan's addresses lie. What has none comes from the pool.
struct PlanMemory {
  std::byte* arena = nullptr;
  /// The results that lie in it keep it.
  std::shared_ptr<Allocation> results;
};

/// A structure, rewritten and laid out in memory. It holds no buffer and no number of any call.
class Plan {
 public:
  Plan(Structure structure, const PlanOptions& options);

  [[nodiscard]] const Structure& structure() const { return structure_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const PlanFacts& facts() const { return layout_.facts; }
  [[nodiscard]] Device* device() const { return layout_.device; }

  [[nodiscard]] bool has_pause() const { return layout_.has_pause(); }
  [[nodiscard]] bool uses_after_pause(std::size_t slot) const {
    return slot < structure_.slots.size() && layout_.places[slot].first_use &&
           layout_.part_at(layout_.places[slot].last_use) == Part::second;
  }

  /// Gives the part's results memory, and then queues its work without the host language's lock.
  /// The second part needs the `bindings` and the `memory` as the first left them.
  void replay(const Call& call, Bindings& bindings, const PlanMemory& memory, Part part) const;

 private:
  void run(std::span<const Layout::Instruction> instructions, const Call& call, Bindings& bindings,
           const PlanMemory& memory) const;

  Structure structure_;
  Layout layout_;
};

/// A buffer with no memory, labelled as the call's buffer for that place is.
std::shared_ptr<Buffer> blank_for(const Layout::Place& place, const Call& call);

}  // namespace pyneedle::plan
