#include "kernels/optim/optim.hpp"

#include "bindings/bindings.hpp"

namespace pyneedle::bindings {
namespace {

using SlotTuple = std::tuple<Array, Array, MaybeArray, MaybeArray, MaybeArray>;

std::vector<OptimizerSlot> to_slots(const std::vector<SlotTuple>& tuples) {
  std::vector<OptimizerSlot> slots;
  slots.reserve(tuples.size());
  for (const auto& [parameter, gradient, first, second, steps] : tuples) {
    slots.push_back({parameter, gradient, or_absent(first), or_absent(second), or_absent(steps)});
  }
  return slots;
}

}  // namespace

void bind_optim(nb::module_& module) {
  module.def(
      "adam_step",
      [](const std::vector<SlotTuple>& slots, const Array& rate, double beta1, double beta2,
         double eps, double weight_decay, bool decoupled) {
        adam_step(to_slots(slots), rate, {beta1, beta2, eps, weight_decay, decoupled});
      },
      "slots"_a, "rate"_a, "beta1"_a, "beta2"_a, "eps"_a, "weight_decay"_a, "decoupled"_a);
  module.def(
      "sgd_step",
      [](const std::vector<SlotTuple>& slots, const Array& rate, double momentum, double dampening,
         double weight_decay) {
        sgd_step(to_slots(slots), rate, {momentum, dampening, weight_decay});
      },
      "slots"_a, "rate"_a, "momentum"_a, "dampening"_a, "weight_decay"_a);
}

}  // namespace pyneedle::bindings
