#include "kernels/optim/optim.hpp"

#include <array>
#include <unordered_set>

#include "kernels/common/dispatch.hpp"
#include "kernels/common/result_dtype.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/optim/cpu.hpp"
#include "kernels/optim/formulas.hpp"
#include "kernels/optim/gpu.hpp"

namespace pyneedle {
namespace {

template <template <typename> class Rule>
void submit_step(const Submission& submission) {
  const auto step = [&]<typename Slots>() {
    const auto rule = Rule<Slots>::of(submission);
    if (submission.on_gpu_schedule()) return optim::step_on_gpu(submission, rule);
    optim::step_on_cpu(submission, rule);
  };
  if (has_narrow_operand(submission.record())) return step.template operator()<optim::MixedSlots>();
  dispatch_float(submission.array(0).dtype(),
                 [&]<typename T>() { step.template operator()<optim::PlainSlots<T>>(); });
}

constexpr Roles kRoles{.gradient = 2, .group_size = kSlotOperands};
const Kernel kAdam{.name = "adam", .submit = submit_step<optim::AdamRule>, .roles = kRoles};
const Kernel kInt8Adam{.name = "int8_adam",
                       .submit = submit_step<optim::Int8AdamRule>,
                       .roles = {.gradient = kRoles.gradient, .group_size = kInt8SlotOperands}};
const Kernel kSgd{.name = "sgd", .submit = submit_step<optim::SgdRule>, .roles = kRoles};

/// The parameters share a dtype, which is computed in that of the rate. So do float moments.
void check_dtypes(std::span<const OptimizerSlot> slots, DType computed) {
  std::optional<DType> of_parameters;
  std::optional<DType> of_moments;
  const auto require = [&](const Array& array, std::optional<DType>& shared) {
    if (!array) return;
    if (!shared) shared = taken_as(array.dtype(), computed);
    if (array.dtype() != *shared) {
      fail<DTypeError>("an optimiser step in ", *shared, " got a tensor of ", array.dtype());
    }
  };
  for (const OptimizerSlot& slot : slots) {
    require(slot.parameter, of_parameters);
    if (slot.scales) continue;
    require(slot.first_moment, of_moments);
    require(slot.second_moment, of_moments);
  }
}

void check(const OptimizerSlot& slot) {
  const Dims& shape = slot.parameter.shape();
  if (!slot.parameter || !slot.gradient) fail("an optimiser step needs parameters and gradients");
  require_shape("a parameter's gradient", slot.gradient, shape);
  for (const Array* state : {&slot.parameter, &slot.first_moment, &slot.second_moment}) {
    require_shape("a parameter's optimiser state", *state, shape);
    if (*state && state->may_overlap_itself()) {
      fail("cannot update a broadcast view: shape ", shape, ", strides ", state->strides());
    }
  }
  if (slot.scales) check_int8_moments({slot.first_moment, slot.second_moment, slot.scales}, shape);
  if (slot.steps && (slot.steps.size() != 1 || slot.steps.dtype() != DType::int64)) {
    fail("a parameter's step count must be one int64");
  }
}

constexpr std::array kUpdated{&OptimizerSlot::parameter, &OptimizerSlot::first_moment,
                              &OptimizerSlot::second_moment};

/// `slot` as the kernel needs it: dense, in one order, with a gradient that the update cannot
/// change. An updated array that is not so gets an empty stand-in.
OptimizerSlot staged(const OptimizerSlot& slot) {
  const Array& parameter = slot.parameter;
  // 8-bit moments cannot be reordered, since their blocks would change.
  const Dims order = (slot.scales ? slot.first_moment : parameter).order();
  OptimizerSlot result = slot;
  result.gradient = unaffected_by(parameter, dense(slot.gradient, parameter.dtype(), order));
  for (const auto part : kUpdated) {
    if (slot.*part && !(slot.*part).is_dense(order)) {
      result.*part =
          Array::empty_in_order(parameter.device(), parameter.shape(), (slot.*part).dtype(), order);
    }
  }
  return result;
}

/// No two of `slots` may share a parameter's buffer. `stages` has the staged form of each.
void launch_together(const Kernel& kernel, const Params& params,
                     std::span<const OptimizerSlot> slots, std::span<const OptimizerSlot> stages,
                     const Array& rate) {
  std::vector<Operand> operands{reads(rate)};
  operands.reserve(1 + (slots.size() * kernel.roles.group_size));
  std::vector<std::pair<const Array*, const Array*>> stand_ins;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const OptimizerSlot& stage = stages[i];
    for (const auto part : kUpdated) {
      if ((stage.*part).buffer() == (slots[i].*part).buffer()) continue;
      assign(stage.*part, slots[i].*part);
      stand_ins.emplace_back(&(slots[i].*part), &(stage.*part));
    }
    operands.push_back(updates(stage.parameter));
    operands.push_back(reads(stage.gradient));
    operands.push_back(updates(stage.first_moment));
    operands.push_back(updates(stage.second_moment));
    operands.push_back(updates(stage.steps));
    if (stage.scales) operands.push_back(updates(stage.scales));
  }
  launch(
      {.kernel = &kernel, .params = params, .operands = std::move(operands), .repeatable = false});
  for (const auto& [original, stand_in] : stand_ins) assign(*original, *stand_in);
}

/// Checks the slots, brings each one's arrays into one layout, and launches `kernel`.
void launch_step(const Kernel& kernel, const Params& params, std::span<const OptimizerSlot> slots,
                 const Array& rate) {
  const DType dtype = float_dtype(kernel.name, {&rate});
  require_shape("the learning rate", rate, {});
  if (rate.dtype() != dtype)
    fail<DTypeError>("the learning rate must be ", dtype, ", not ", rate.dtype());
  std::ranges::for_each(slots, check);
  check_dtypes(slots, dtype);
  // Before any update, so that running out of memory for a copy changes nothing.
  std::vector<OptimizerSlot> stages;
  stages.reserve(slots.size());
  std::ranges::transform(slots, std::back_inserter(stages), staged);
  await_checks(rate.device());
  // Tied parameters are views of one buffer, and would race in one kernel.
  for (std::size_t first = 0, end = 0; first < slots.size(); first = end) {
    std::unordered_set<const Buffer*> buffers;
    while (end < slots.size() && buffers.insert(slots[end].parameter.buffer().get()).second) ++end;
    launch_together(kernel, params, slots.subspan(first, end - first),
                    std::span(stages).subspan(first), rate);
  }
}

}  // namespace

void adam_step(std::span<const OptimizerSlot> slots, const Array& rate,
               const AdamOptions& options) {
  const bool is_int8 = !slots.empty() && slots.front().scales;
  for (const OptimizerSlot& slot : slots) {
    if (!slot.first_moment || !slot.second_moment || !slot.steps) {
      fail("Adam needs two moments and a step count for each parameter");
    }
    if (static_cast<bool>(slot.scales) != is_int8) {
      fail("a step takes either 8-bit moments or floats, not both");
    }
  }
  launch_step(is_int8 ? kInt8Adam : kAdam, Params(options), slots, rate);
}

void sgd_step(std::span<const OptimizerSlot> slots, const Array& rate, const SgdOptions& options) {
  for (const OptimizerSlot& slot : slots) {
    if (slot.scales) fail("only Adam takes 8-bit moments");
  }
  launch_step(kSgd, Params(options), slots, rate);
  for (const OptimizerSlot& slot : slots) {
    if (slot.steps) assign(slot.steps, Scalar::of(int64_t{1}));
  }
}

}  // namespace pyneedle
