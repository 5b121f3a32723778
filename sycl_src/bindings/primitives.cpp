#include "bindings/bindings.hpp"
#include "kernels/gather/along.hpp"
#include "kernels/gather/gather.hpp"
#include "kernels/join/join.hpp"
#include "kernels/random/distributions.hpp"
#include "kernels/random/mersenne.hpp"
#include "kernels/random/random.hpp"
#include "kernels/scan/scan.hpp"
#include "kernels/scan/sequence.hpp"
#include "kernels/sort/sort.hpp"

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
  module.def("gather_along", &gather_along, "table"_a, "axis"_a, "index"_a);
  module.def("scatter_along", &scatter_along, "table"_a, "axis"_a, "index"_a, "values"_a, "add"_a);

  module.def(
      "concatenate",
      [](const std::vector<Array>& parts, int64_t axis) {
        Array whole = concatenate(parts, axis);
        std::vector<int64_t> sizes;
        sizes.reserve(parts.size());
        for (const Array& part : parts) sizes.push_back(part.extent(static_cast<int>(axis)));
        return std::pair(std::move(whole), std::move(sizes));
      },
      "parts"_a, "axis"_a, "The joined array, and each part's extent along the axis.");
  module.def(
      "stack", [](const std::vector<Array>& parts, int64_t axis) { return stack(parts, axis); },
      "parts"_a, "axis"_a);

  module.def("fill_sequence", &fill_sequence, "out"_a, "start"_a, "step"_a, "anchor"_a = 0);
  module.def("cumsum", &cumsum, "x"_a, "axis"_a, "reversed"_a, "dtype"_a = nb::none());
  module.def("sorted_positions", &sorted_positions, "x"_a, "count"_a, "descending"_a);

  module.def("random_state", &random_state, "device"_a);
  module.def("draw_key", &draw_key, "state"_a);
  module.def("dropout", &dropout, "x"_a, "key"_a, "p"_a, "order"_a);
  module.def("fill_random_floats", &fill_random_floats, "out"_a, "key"_a, "normal"_a);
  module.def("fill_random_integers", &fill_random_integers, "out"_a, "key"_a, "lowest"_a,
             "highest"_a);
  module.def("draw_categories", &draw_categories, "totals"_a, "key"_a, "count"_a);
  module.def("continue_mersenne", &continue_mersenne, "out"_a, "state"_a, "normal"_a, "scale"_a,
             "offset"_a);
}

}  // namespace pyneedle::bindings
