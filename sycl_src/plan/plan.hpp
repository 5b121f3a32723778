#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "plan/arena.hpp"
#include "plan/program.hpp"

namespace pyneedle::plan {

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

/// A temporary, or a launch's scratch, where it lies in the arena.
struct ArenaBlock {
  std::size_t offset;
  std::size_t bytes;
  bool is_scratch;
  std::string_view dtype;
  Dims shape;
  /// The kernel that writes it first.
  std::string_view kernel;
  /// To tell where it comes from: the recorded buffer that it stands for, and then that kernel's
  /// other operands, the written ones first. They may be gone.
  std::vector<const Buffer*> sources;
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
  /// All that a replay needs beside its inputs and state: the arena, and its results.
  std::size_t step_bytes = 0;
  /// The kernels that run again to save memory, and the estimated share of time that they add.
  std::vector<std::string_view> recomputed;
  double extra_work = 0;
  /// What the arena holds when it is fullest.
  std::vector<ArenaBlock> at_peak;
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

/// A rewritten program that can be replayed on any inputs of the recorded form.
/// It holds no input, and no memory of a result or a temporary.
class Plan {
 public:
  Plan(Program program, const PlanOptions& options);

  [[nodiscard]] const PlanFacts& facts() const { return facts_; }

  /// Whether `inputs` have the recorded layouts, and share memory only where that is safe.
  [[nodiscard]] bool fits(std::span<const Array> inputs) const { return bind(inputs).has_value(); }

  /// Queues the step once, without the host language's lock, and returns its results. If the
  /// inputs do not fit, it does nothing and returns nothing. Thread-safe.
  [[nodiscard]] std::optional<std::vector<Array>> replay(std::span<const Array> inputs,
                                                         Arena& arena) const;

  /// The buffers that the recording made and that someone still holds. No replay writes to them.
  [[nodiscard]] std::vector<const Buffer*> strays() const;

 private:
  enum class Role : std::uint8_t { fixed, input, result, temporary };

  /// One buffer of the program.
  struct Slot {
    Role role;
    Device* device;
    UsmKind kind;
    std::size_t bytes;
    /// What its memory is labelled with.
    DType dtype;
    Dims shape;
    bool written = false;
    /// The one buffer that can fill the slot, if there is only one.
    std::shared_ptr<Buffer> buffer;
    std::optional<std::size_t> arena_offset;
    /// Only a name: the buffer may be gone.
    const Buffer* recorded = nullptr;
  };

  /// An array without its buffer.
  struct View {
    std::size_t slot;
    DType dtype;
    Dims shape;
    Dims strides;
    int64_t offset;
  };

  struct Instruction {
    /// A kernel's record lacks the arrays in `views`. A host step's keeps them.
    Launch record;
    Device* device;
    std::vector<std::pair<std::size_t, View>> views;
    /// The temporaries that are first and last used here.
    std::vector<std::size_t> born;
    std::vector<std::size_t> dying;
    std::optional<std::size_t> scratch_offset;
  };

  /// What fills a slot in one replay. An input may start elsewhere in its buffer than it did.
  struct Binding {
    std::shared_ptr<Buffer> buffer;
    int64_t shift = 0;
  };
  using Bindings = std::vector<Binding>;
  using SlotNumbers = std::unordered_map<const Buffer*, std::size_t>;

  void note_made_buffers(const Program& program);
  void rewrite(Program& program, std::span<const std::string> names, bool late);
  void lay_out_with_cheap_savings(const Program& program, const PlanOptions& options);
  void fit_to_budget(const Program& program, const PlanOptions& options, std::size_t budget);
  /// Makes this the plan of `program`, in place of any earlier one. Returns its step's bytes.
  std::size_t lay_out(Program program, const PlanOptions& options);
  View view_of(const Array& array, Role role, SlotNumbers& numbers);
  void compile(const Program& program);
  void find_lifetimes();
  void place_temporaries(bool use_arena);
  void note_peak();
  [[nodiscard]] bool belongs_in_arena(const Slot& slot) const;
  [[nodiscard]] std::size_t bytes_outside_arena() const;

  [[nodiscard]] std::optional<Bindings> bind(std::span<const Array> inputs) const;
  [[nodiscard]] static Array resolve(const View& view, const Bindings& bindings);
  [[nodiscard]] static std::shared_ptr<Buffer> new_buffer(const Slot& slot, std::byte* arena);
  static void run_host_step(const Instruction& instruction, const Bindings& bindings);
  void run(Bindings& bindings, std::byte* arena) const;

  std::vector<Slot> slots_;
  std::vector<View> inputs_;
  std::vector<View> results_;
  std::vector<Instruction> instructions_;
  Device* arena_device_ = nullptr;
  /// Another plan may have made the arena larger than this one's budget allows.
  std::size_t most_arena_bytes_ = SIZE_MAX;
  std::vector<std::weak_ptr<Buffer>> made_;
  PlanFacts facts_;
};

}  // namespace pyneedle::plan
