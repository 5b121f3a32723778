#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "launch/control.hpp"
#include "plan/placement.hpp"
#include "plan/plan.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::bindings {
namespace {

using plan::Plan;

struct Capture {};

/// What a recording held, until a plan takes it.
struct Records {
  std::vector<Launch> launches;
};

void bind_recording(nb::class_<Capture>& scope) {
  const nb::class_<Records> opaque(scope, "Records", "What `record` kept, until a Plan takes it.");
  scope.def_static("is_recording", [] { return Recording::current() != nullptr; })
      .def_static(
          "record",
          [](const Callback& work) {
            Recording recording;
            call(work);
            return Records{std::move(recording.launches)};
          },
          "work"_a)
      .def_static(
          "unrecorded",
          [](const Callback& work) {
            const Unrecorded unrecorded;
            call(work);
          },
          "work"_a)
      .def_static(
          "host_step",
          [](const std::vector<Array>& read, const std::vector<Array>& updated,
             const Callback& step) {
            std::vector<Operand> operands;
            std::ranges::transform(read, std::back_inserter(operands), reads);
            std::ranges::transform(updated, std::back_inserter(operands), updates);
            launch_host_step(std::move(operands), as_function(step));
          },
          "reads"_a, "updates"_a, "step"_a);
}

std::vector<std::uintptr_t> ids_of(const std::vector<const Buffer*>& buffers) {
  std::vector<std::uintptr_t> ids;
  ids.reserve(buffers.size());
  for (const Buffer* buffer : buffers) ids.push_back(reinterpret_cast<std::uintptr_t>(buffer));
  return ids;
}

template <auto Field>
auto fact(const Plan& plan) {
  return plan.facts().*Field;
}

void bind_plan(nb::class_<Capture>& scope) {
  using plan::ArenaBlock;
  using plan::PlanFacts;
  nb::class_<plan::Arena>(scope, "Arena")
      .def(nb::init<>())
      .def(
          "block_id",
          [](plan::Arena& arena, Device& device) {
            return plan::Arena::Turn(arena).block_id(device);
          },
          "device"_a);
  nb::class_<ArenaBlock>(scope, "ArenaBlock")
      .def_ro("offset", &ArenaBlock::offset)
      .def_ro("bytes", &ArenaBlock::bytes)
      .def_ro("is_scratch", &ArenaBlock::is_scratch)
      .def_ro("dtype", &ArenaBlock::dtype)
      .def_ro("shape", &ArenaBlock::shape)
      .def_ro("kernel", &ArenaBlock::kernel)
      .def_prop_ro("sources", [](const ArenaBlock& block) { return ids_of(block.sources); });
  nb::class_<Plan>(scope, "Plan")
      .def(
          "__init__",
          [](Plan* self, Records& records, std::vector<Array> inputs, std::vector<Array> results,
             std::vector<std::string> rewrites, bool use_arena, std::optional<std::size_t> budget,
             double spare_work) {
            new (self) Plan({std::move(records.launches), std::move(inputs), std::move(results)},
                            {std::move(rewrites), use_arena, budget, spare_work});
          },
          "records"_a, "inputs"_a, "results"_a, "rewrites"_a, "use_arena"_a, "budget"_a.none(),
          "spare_work"_a)
      .def(
          "fits",
          [](const Plan& plan, const std::vector<Array>& inputs) { return plan.fits(inputs); },
          "inputs"_a)
      .def(
          "replay",
          [](const Plan& plan, const std::vector<Array>& inputs, plan::Arena& arena) {
            return plan.replay(inputs, arena);
          },
          "inputs"_a, "arena"_a)
      .def("strays", [](const Plan& plan) { return ids_of(plan.strays()); })
      .def_prop_ro("at_peak", fact<&PlanFacts::at_peak>)
      .def_prop_ro("recorded_launches", fact<&PlanFacts::recorded_launches>)
      .def_prop_ro("kernels", fact<&PlanFacts::kernels>)
      .def_prop_ro("rewrites", fact<&PlanFacts::rewrites>)
      .def_prop_ro("recomputed", fact<&PlanFacts::recomputed>)
      .def_prop_ro("extra_work", fact<&PlanFacts::extra_work>)
      .def_prop_ro("step_bytes", fact<&PlanFacts::step_bytes>)
      .def_prop_ro("arena_bytes", fact<&PlanFacts::arena_bytes>)
      .def_prop_ro("lower_bound_bytes", fact<&PlanFacts::lower_bound_bytes>);
  scope.def_static("rewrite_names", [] {
    std::vector<std::string_view> names;
    std::ranges::transform(plan::kRewrites, std::back_inserter(names), &plan::Rewrite::name);
    return names;
  });
}

void bind_placement(nb::class_<Capture>& scope) {
  using Sizes = std::vector<std::size_t>;
  scope
      .def_static(
          "place",
          [](const Sizes& block_bytes, const std::vector<Sizes>& steps) {
            const plan::Placement placement = plan::place({block_bytes, steps});
            return std::pair(placement.offsets, placement.bytes);
          },
          "block_bytes"_a, "steps"_a)
      .def_static(
          "check_placement",
          [](const Sizes& block_bytes, const std::vector<Sizes>& steps, const Sizes& offsets,
             std::size_t bytes) {
            return plan::check_placement({block_bytes, steps}, {offsets, bytes});
          },
          "block_bytes"_a, "steps"_a, "offsets"_a, "arena_bytes"_a);
}

}  // namespace

void bind_capture(nb::module_& module) {
  nb::class_<Capture> scope(module, "capture", "What pyneedle.capture builds on.");
  bind_recording(scope);
  bind_plan(scope);
  bind_placement(scope);
}

}  // namespace pyneedle::bindings
