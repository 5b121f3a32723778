#include "bindings/bindings.hpp"
#include "kernels/gather/gather.hpp"
#include "kernels/random/random.hpp"

namespace pyneedle::bindings {

void bind_primitives(nb::module_& module) {
  module.def(
      "row_positions",
      [](const Array& indices, int64_t bound, bool wraps, const MaybeArray& outer) {
        return row_positions(indices, bound, wraps, or_absent(outer));
      },
      "indices"_a, "bound"_a, "wraps"_a, "outer"_a = nb::none());
  module.def("true_positions", &true_positions, "mask"_a, "count"_a);
  module.def("gather", &gather, "table"_a, "row_axes"_a, "positions"_a);
  module.def("scatter", &scatter, "table"_a, "row_axes"_a, "positions"_a, "values"_a, "add"_a);

  module.def("random_state", &random_state, "device"_a);
  module.def("draw_key", &draw_key, "state"_a);
  module.def("dropout", &dropout, "x"_a, "key"_a, "p"_a, "order"_a);
}

}  // namespace pyneedle::bindings
