#pragma once

#include <string>

#include "plan/call.hpp"
#include "plan/program.hpp"

namespace pyneedle::plan {

class Recomputer;

struct PlanOptions {
  /// Names from kRewrites.
  std::vector<std::string> rewrites;
  /// Whether temporaries lie in the arena. Otherwise each comes from the pool, as in eager mode.
  bool use_arena = true;
  /// The most that `PlanFacts::step_bytes` may be.
  std::optional<std::size_t> budget;
  /// Without a budget, the estimated share of time that a large step may spend on a lower peak.
  double spare_work = 0;
};

struct PlanFacts {
  int64_t recorded_launches = 0;
  /// The kernel of each launch that a replay submits.
  std::vector<std::string_view> kernels;
  /// Each rewrite that ran, and the number of its changes.
  std::vector<std::pair<std::string_view, int64_t>> rewrites;
  std::size_t arena_bytes = 0;
  /// The most bytes of temporaries and scratch that are live at once.
  std::size_t lower_bound_bytes = 0;
  /// All that a replay needs beside its inputs: the arena, and its results.
  std::size_t step_bytes = 0;
  /// The kernels that run again to save memory, and the estimated share of time that they add.
  std::vector<std::string_view> recomputed;
  double extra_work = 0;
};

/// Python sees OutOfMemoryError.
struct BudgetTooSmall : std::runtime_error {
  BudgetTooSmall(std::size_t budget, std::size_t smallest, Device& device)
      : std::runtime_error(concat("the step does not fit a memory budget of ", format_bytes(budget),
                                  ". The smallest that it can meet is ", format_bytes(smallest),
                                  ": memory_budget=", smallest)),
        budget(budget),
        smallest(smallest),
        device(&device) {}

  std::size_t budget;
  std::size_t smallest;
  Device* device;
};

/// The launches up to a plan's pause, or those after it. Without a pause, all are in the first.
enum class Part : std::uint8_t { first, second };

/// A structure, rewritten and laid out in memory. It holds no buffer and no number of any call.
class Plan {
 public:
  Plan(Structure structure, const PlanOptions& options);

  [[nodiscard]] const Structure& structure() const { return structure_; }
  [[nodiscard]] const PlanFacts& facts() const { return facts_; }
  /// Where the arena lies. Null if the structure has no slot.
  [[nodiscard]] Device* device() const { return device_; }

  [[nodiscard]] bool has_pause() const { return second_part_ < instructions_.size(); }
  [[nodiscard]] bool uses_after_pause(std::size_t slot) const {
    return slot < structure_.slots.size() && places_[slot].last_part == Part::second;
  }

  /// Gives the part's results memory, and then queues its work without the host language's lock.
  /// `arena` has `facts().arena_bytes`; if it is null, the temporaries come from the pool. The
  /// second part needs the `bindings` and the `arena` as the first left them.
  void replay(const Call& call, Bindings& bindings, std::byte* arena, Part part) const;

  /// What the arena holds when it is fullest, as a trace would list it. Addresses are offsets.
  [[nodiscard]] std::vector<Lifetime> at_peak(const Call& call) const;
  /// The results, likewise.
  [[nodiscard]] std::vector<Lifetime> results(const Call& call) const;

 private:
  /// The structure's slots come first, and then the buffers that recomputation has added.
  struct Place {
    Slot slot;
    /// The slot whose values it holds, if any.
    std::optional<std::size_t> original;
    std::optional<std::size_t> arena_offset;
    /// The parts in which it is first and last used, if it is used.
    std::optional<Part> first_part;
    std::optional<Part> last_part;
  };

  struct Instruction {
    Step step;
    /// The temporaries that are first and last used here.
    std::vector<std::size_t> born;
    std::vector<std::size_t> dying;
    std::optional<std::size_t> scratch_offset;
  };

  void rewrite(Program& program, std::span<const std::string> names, bool late);
  void lay_out_with_cheap_savings(const Program& program, const PlanOptions& options);
  void fit_to_budget(const Program& program, const PlanOptions& options, std::size_t budget);
  /// Makes this the plan of `program`, in place of any earlier one. Returns its step's bytes.
  std::size_t lay_out(Program program, const Recomputer& recomputer, const PlanOptions& options);
  void compile(const Program& program, const Recomputer& recomputer);
  void find_lifetimes();
  void place_temporaries(bool use_arena);
  [[nodiscard]] bool belongs_in_arena(const Slot& slot) const;

  /// A buffer with no memory, labelled as the call's buffer for that place is.
  [[nodiscard]] static std::shared_ptr<Buffer> blank_for(const Place& place, const Call& call);
  [[nodiscard]] static Lifetime block_for(const Place& place, const Call& call);
  void run(std::span<const Instruction> instructions, const Call& call, Bindings& bindings,
           std::byte* arena) const;

  Structure structure_;
  Device* device_ = nullptr;
  std::vector<Place> places_;
  std::vector<Instruction> instructions_;
  /// The position of the pause among them, or their number.
  std::size_t second_part_ = 0;
  PlanFacts facts_;
};

}  // namespace pyneedle::plan
