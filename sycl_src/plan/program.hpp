#pragma once

#include <unordered_map>
#include <unordered_set>

#include "plan/structure.hpp"
#include "plan/views.hpp"

namespace pyneedle::plan {

/// A structure as the rewrites see it: launches on placeholders, which have no memory.
class Program {
 public:
  /// Stands for a launch's params, unless it has an expression that the rewrites may work on.
  struct Source {
    std::size_t position;
    /// For a slice, what `Slicing::adapt` is told.
    std::optional<int64_t> before;
  };

  explicit Program(const Structure& structure);

  [[nodiscard]] const Structure& structure() const { return *structure_; }

  /// Nothing for a buffer that a rewrite has added.
  [[nodiscard]] std::optional<std::size_t> slot_of(const Buffer* buffer) const;

  [[nodiscard]] Role role_of(const Buffer* buffer) const;
  [[nodiscard]] bool is_temporary(const Buffer* buffer) const {
    return role_of(buffer) == Role::temporary;
  }

  /// Whether it existed before the call.
  [[nodiscard]] bool is_input(const Buffer* buffer) const { return role_of(buffer) == Role::input; }
  [[nodiscard]] bool writes_input(const Launch& record) const;

  [[nodiscard]] bool has_sliding_offset(const Launch& record) const;

  /// Whether the launch may touch memory that its operands do not name. No work is repeated across
  /// it.
  [[nodiscard]] bool has_hidden_effects(const Launch& record) const;

  /// Such a launch, or the pause. No work is joined with it, or moved across it.
  [[nodiscard]] bool is_barrier(const Launch& record) const;

  /// Removes the launches whose kernel has been set to null, and counts them.
  int64_t drop_cleared();

  std::vector<Launch> launches;
  /// Whether temporaries may lie where the results after the pause will.
  bool shares_results = false;

 private:
  struct Placeholder {
    std::shared_ptr<Buffer> buffer;
    std::size_t slot;
  };
  using Placeholders = std::unordered_map<const Buffer*, Placeholder>;

  const Structure* structure_;
  /// Shared by the copies of a program.
  std::shared_ptr<Placeholders> placeholders_ = std::make_shared<Placeholders>();
};

/// Null unless the launch is elementwise, and none of its offsets slides.
inline const ElementwiseParams* elementwise_of(const Launch& record) {
  return record.params.if_is<ElementwiseParams>();
}

inline Fusion fusion_of(const Launch& record) {
  return record.kernel->fuses == nullptr ? Fusion() : record.kernel->fuses(record);
}

/// Notes that `before` more elements of the launch's first operand precede its own.
void mark_as_slice(Launch& record, int64_t before);
bool is_slice(const Launch& record);

/// Has the launch use `to` wherever it uses `from`.
void redirect(Launch& record, const Buffer* from, const std::shared_ptr<Buffer>& to);

/// Whether the two may run in either order, if neither is a barrier.
bool commute(const Launch& a, const Launch& b);

/// What `writer` stores in `buffer`, if that is all of it, and all that it does with it.
const Array* stored_in(const Launch& writer, const Buffer* buffer);

/// Whether `record` has read each element of `input` for the last time when it stores the element
/// of its result that would replace it.
bool can_overwrite(const Launch& record, const Operand& input);

/// The launches that touch a buffer, in order.
using Users = std::unordered_map<const Buffer*, std::vector<std::size_t>>;

Users users_of_temporaries(const Program& program);

/// The most launches that a rewrite moves work across. Work that waits keeps its inputs alive, and
/// that of the forward pass must not wait for backward.
inline constexpr std::size_t kMaxWait = 32;

}  // namespace pyneedle::plan
