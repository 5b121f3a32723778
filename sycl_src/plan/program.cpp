#include "plan/program.hpp"

#include <utility>

namespace pyneedle::plan {

Program::Program(std::vector<Launch> recorded, std::vector<Array> inputs,
                 std::vector<Array> results)
    : launches(std::move(recorded)), inputs_(std::move(inputs)), results_(std::move(results)) {
  for (const Launch& record : launches) {
    if (!record.host_step) continue;
    for (const Operand& operand : record.operands) hosted_.insert(buffer_of(operand));
  }
  visible_ = hosted_;
  for (const Array& input : inputs_) visible_.insert(input.buffer().get());
  for (const Array& result : results_) visible_.insert(result.buffer().get());
}

int64_t Program::drop_cleared() {
  return static_cast<int64_t>(
      std::erase_if(launches, [](const Launch& record) { return record.kernel == nullptr; }));
}

bool same_layout(const Array& a, const Array& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.extent(axis) > 1 && a.stride(axis) != b.stride(axis)) return false;
  }
  return true;
}

bool same_view(const Array& a, const Array& b) {
  return a.buffer() == b.buffer() && a.offset() == b.offset() && same_layout(a, b);
}

bool fills_buffer(const Array& array) {
  return array.size() > 0 && array.is_dense(array.order()) &&
         std::cmp_equal(array.size() * item_size(array.dtype()), array.buffer()->bytes());
}

}  // namespace pyneedle::plan
