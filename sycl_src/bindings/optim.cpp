#include "kernels/optim/optim.hpp"

#include "bindings/bindings.hpp"

namespace pyneedle::bindings {
namespace {

/// In the order of OptimizerSlot. Absent ones may be left off the end.
using SlotArrays = std::vector<MaybeArray>;

std::vector<OptimizerSlot> to_slots(const std::vector<SlotArrays>& lists) {
  std::vector<OptimizerSlot> slots;
  slots.reserve(lists.size());
  for (const SlotArrays& arrays : lists) {
    const auto at = [&](std::size_t i) {
      return i < arrays.size() ? or_absent(arrays[i]) : Array();
    };
    slots.push_back({at(0), at(1), at(2), at(3), at(4), at(5)});
  }
  return slots;
}

}  // namespace

void bind_optim(nb::module_& module) {
  module.def(
      "adam_step",
      [](const std::vector<SlotArrays>& slots, const Array& rate, double beta1, double beta2,
         double eps, double weight_decay, bool decoupled) {
        adam_step(to_slots(slots), rate, {beta1, beta2, eps, weight_decay, decoupled});
      },
      "slots"_a, "rate"_a, "beta1"_a, "beta2"_a, "eps"_a, "weight_decay"_a, "decoupled"_a);
  module.attr("MOMENT_BLOCK") = kMomentBlock;
  module.attr("SCALES_PER_BLOCK") = kScalesPerBlock;
  module.def(
      "encode_moments",
      [](const Array& m, const Array& v, const Array& ratios, const Array& roots,
         const Array& scales) { encode_moments(m, v, {ratios, roots, scales}); },
      "m"_a, "v"_a, "ratios"_a, "roots"_a, "scales"_a);
  module.def(
      "decode_moments",
      [](const Array& ratios, const Array& roots, const Array& scales, DType dtype) {
        return decode_moments({ratios, roots, scales}, dtype);
      },
      "ratios"_a, "roots"_a, "scales"_a, "dtype"_a);
  module.def(
      "sgd_step",
      [](const std::vector<SlotArrays>& slots, const Array& rate, double momentum, double dampening,
         double weight_decay) {
        sgd_step(to_slots(slots), rate, {momentum, dampening, weight_decay});
      },
      "slots"_a, "rate"_a, "momentum"_a, "dampening"_a, "weight_decay"_a);
}

}  // namespace pyneedle::bindings
