#include <unordered_set>

#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/optim/kernels.hpp"

namespace pyneedle {
namespace {

const Kernel kAdam{"adam", [](const Submission& submission) {
                     dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
                       optim::submit_step<optim::AdamRule<optim::NativeStorage<T>>>(submission);
                     });
                   }};

const Kernel kSgd{"sgd", [](const Submission& submission) {
                    dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
                      optim::submit_step<optim::SgdRule<T>>(submission);
                    });
                  }};

void check(const OptimizerSlot& slot, DType dtype) {
  const Dims& shape = slot.parameter.shape();
  if (!slot.parameter || !slot.gradient) fail("an optimiser step needs parameters and gradients");
  require_shape("a parameter's gradient", slot.gradient, shape);
  for (const Array* state : {&slot.parameter, &slot.first_moment, &slot.second_moment}) {
    require_shape("a parameter's optimiser state", *state, shape);
    if (*state && state->dtype() != dtype) {
      fail<DTypeError>("an optimiser step in ", dtype, " got a tensor of ", state->dtype());
    }
    if (*state && state->may_overlap_itself()) {
      fail("cannot update a broadcast view: shape ", shape, ", strides ", state->strides());
    }
  }
  if (slot.steps && (slot.steps.size() != 1 || slot.steps.dtype() != DType::int64)) {
    fail("a parameter's step count must be one int64");
  }
}

/// No two of `slots` may share a parameter's buffer.
void launch_together(const Kernel& kernel, const Params& params,
                     std::span<const OptimizerSlot> slots, const Array& rate) {
  const DType dtype = rate.dtype();
  std::vector<Operand> operands{reads(rate)};
  operands.reserve(1 + (slots.size() * optim::kSlotOperands));
  std::vector<std::pair<const Array*, Array>> stand_ins;
  for (const OptimizerSlot& slot : slots) {
    const Dims order = slot.parameter.order();
    const auto add_updated = [&](const Array& array) {
      const Array& used = operands.emplace_back(updates(dense(array, dtype, order))).array;
      if (used.buffer() != array.buffer()) stand_ins.emplace_back(&array, used);
    };
    add_updated(slot.parameter);
    operands.push_back(reads(dense(slot.gradient, dtype, order)));
    add_updated(slot.first_moment);
    add_updated(slot.second_moment);
    operands.push_back(updates(slot.steps));
  }
  launch(
      {.kernel = &kernel, .params = params, .operands = std::move(operands), .repeatable = false});
  for (const auto& [original, stand_in] : stand_ins) write_back(*original, stand_in);
}

}  // namespace

void optim::launch_step(const Kernel& kernel, const Params& params,
                        std::span<const OptimizerSlot> slots, const Array& rate) {
  const DType dtype = float_dtype(kernel.name, {&rate});
  require_shape("the learning rate", rate, {});
  for (const OptimizerSlot& slot : slots) check(slot, dtype);
  // Tied parameters are views of one buffer, and would race in one kernel.
  while (!slots.empty()) {
    std::unordered_set<const Buffer*> buffers;
    std::size_t count = 0;
    while (count < slots.size() && buffers.insert(slots[count].parameter.buffer().get()).second)
      ++count;
    launch_together(kernel, params, slots.first(count), rate);
    slots = slots.subspan(count);
  }
}

void adam_step(std::span<const OptimizerSlot> slots, const Array& rate,
               const AdamOptions& options) {
  for (const OptimizerSlot& slot : slots) {
    if (!slot.first_moment || !slot.second_moment || !slot.steps) {
      fail("Adam needs two moments and a step count for each parameter");
    }
  }
  optim::launch_step(kAdam, Params(options), slots, rate);
}

void sgd_step(std::span<const OptimizerSlot> slots, const Array& rate, const SgdOptions& options) {
  optim::launch_step(kSgd, Params(options), slots, rate);
}

}  // namespace pyneedle
