#pragma once

#include <unordered_map>
#include <unordered_set>

#include "plan/structure.hpp"

namespace pyneedle::plan {

/// A structure as the rewrites see it: launches on placeholders, which have no memory.
class Program {
 public:
  /// Stands for a launch's params, unless it has an expression that the rewrites may work on.
  struct Source {
    std::size_t position;
  };

  explicit Program(const Structure& structure);

  /// Nothing for a buffer that a rewrite has added.
  [[nodiscard]] std::optional<std::size_t> slot_of(const Buffer* buffer) const;

  [[nodiscard]] bool is_temporary(const Buffer* buffer) const {
    return role_of(buffer) == Role::temporary;
  }

  /// Whether the launch may touch memory that its operands do not name. No work is joined with it,
  /// or moved or repeated across it.
  [[nodiscard]] bool is_barrier(const Launch& record) const;

  /// Removes the launches whose kernel has been set to null, and counts them.
  int64_t drop_cleared();

  std::vector<Launch> launches;

 private:
  struct Placeholder {
    std::shared_ptr<Buffer> buffer;
    std::size_t slot;
  };
  using Placeholders = std::unordered_map<const Buffer*, Placeholder>;

  [[nodiscard]] Role role_of(const Buffer* buffer) const;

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

/// The same view of another buffer.
inline Array moved_to(const Array& view, std::shared_ptr<Buffer> buffer) {
  return {std::move(buffer), view.dtype(), view.shape(), view.strides(), view.offset()};
}

/// Whether the two step through memory alike. The stride of a unit axis means nothing.
bool same_layout(const Array& a, const Array& b);
bool same_view(const Array& a, const Array& b);

/// Whether the array names every byte of its buffer, once.
bool fills_buffer(const Array& array);

}  // namespace pyneedle::plan
