#pragma once

#include <unordered_set>
#include <vector>

#include "launch/launch.hpp"

namespace pyneedle::plan {

/// A recorded step, as the rewrites see it.
class Program {
 public:
  /// Each replay brings its own `inputs`, and gets its own `results`.
  Program(std::vector<Launch> recorded, std::vector<Array> inputs, std::vector<Array> results);

  [[nodiscard]] const std::vector<Array>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Array>& results() const { return results_; }

  /// Whether only kernels can see the buffer, so that it may be moved, shared or left out.
  [[nodiscard]] bool is_temporary(const Buffer* buffer) const {
    return buffer->data() == nullptr && !visible_.contains(buffer);
  }

  /// Whether the buffer is an operand of a host step.
  [[nodiscard]] bool is_hosted(const Buffer* buffer) const { return hosted_.contains(buffer); }

  /// Removes the launches whose kernel has been set to null, and counts them.
  int64_t drop_cleared();

  std::vector<Launch> launches;

 private:
  std::vector<Array> inputs_;
  std::vector<Array> results_;
  std::unordered_set<const Buffer*> visible_;
  std::unordered_set<const Buffer*> hosted_;
};

inline const Buffer* buffer_of(const Operand& operand) { return operand.array.buffer().get(); }
inline bool is_written(const Operand& operand) {
  return operand.array && operand.access != Access::read;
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
