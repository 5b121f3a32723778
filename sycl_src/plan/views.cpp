#include "plan/views.hpp"

#include <utility>

namespace pyneedle::plan {

bool same_strides(const Array& a, const Array& b) {
  if (a.shape() != b.shape()) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.extent(axis) > 1 && a.stride(axis) != b.stride(axis)) return false;
  }
  return true;
}

bool same_layout(const Array& a, const Array& b) {
  return a.dtype() == b.dtype() && same_strides(a, b);
}

bool same_view(const Array& a, const Array& b) {
  return a.buffer() == b.buffer() && a.offset() == b.offset() && same_layout(a, b);
}

bool fills_buffer(const Array& array) {
  return array.size() > 0 && array.is_dense(array.order()) &&
         std::cmp_equal(array.size() * item_size(array.dtype()), array.buffer()->bytes());
}

std::optional<Array> seen_through(const Array& view, const Array& link, const Array& input) {
  // The runs in which both step evenly, outermost first.
  const Dims order = link.order();
  Dims runs = link.shape().at(order);
  std::array<Dims, 2> both{link.strides().at(order), input.strides().at(order)};
  collapse(runs, both);
  const auto& [link_steps, input_steps] = both;

  int64_t offset = input.offset();
  Dims reach = runs;  // the furthest position in each run that the view gets to
  for (int run = 0; run < runs.size(); ++run) {
    reach[run] = view.offset() / link_steps[run] % runs[run];
    offset += reach[run] * input_steps[run];
  }
  Dims strides = Dims::filled(view.rank(), 0);
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t stride = view.stride(axis);
    if (view.extent(axis) == 1 || stride == 0) continue;
    int run = 0;
    while (run < runs.size() && link_steps[run] > stride) ++run;
    if (run == runs.size() || stride % link_steps[run] != 0) return std::nullopt;
    const int64_t step = stride / link_steps[run];
    reach[run] += step * (view.extent(axis) - 1);
    if (reach[run] >= runs[run]) return std::nullopt;
    strides[axis] = step * input_steps[run];
  }
  return input.as_strided(view.shape(), strides, offset);
}

}  // namespace pyneedle::plan
