#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/unordered_map.h>

#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "bindings/tracing.hpp"
#include "plan/contents.hpp"
#include "plan/pause.hpp"
#include "plan/paused_replay.hpp"
#include "plan/recipe.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::bindings {
namespace {

using plan::Call;
using plan::Plan;
using plan::Planner;
using Arrays = std::vector<Array>;

struct Capture {};

HostStep as_host_step(nb::handle step) {
  return [held = shared_reference(step)](std::span<const Operand> operands) {
    if (!nb::is_alive()) sleep_until_exit();
    const WithGil gil;
    nb::list arrays;
    for (const Operand& operand : operands) arrays.append(nb::cast(operand.array));
    call(held.get(), nb::tuple(arrays));
  };
}

void bind_recording(nb::class_<Capture>& scope) {
  nb::class_<Recording>(scope, "Recording")
      .def(nb::init<bool>(), "keeps_origins"_a)
      .def(
          "record", [](Recording& self, const Callback& work) { self.record([&] { call(work); }); },
          "work"_a)
      .def("discard", &Recording::discard)
      .def(
          "survivors",
          [](const Recording& self) {
            std::vector<Origin> origins;
            for (const std::weak_ptr<Buffer>& made : self.made) {
              if (const auto buffer = made.lock()) origins.push_back(buffer->origin());
            }
            return origins;
          },
          "Where each buffer was made that is still alive, oldest first.");
  scope.def_static("is_recording", [] { return Recording::current() != nullptr; })
      .def_static("has_listener", &has_listener)
      .def_static("refuse_if_forked", &refuse_if_forked)
      .def_static("stand_in_for", &plan::stand_in_for, "array"_a)
      .def_static(
          "unrecorded", [](const Callback& work) { unrecorded([&] { call(work); }); }, "work"_a)
      .def_static(
          "host_step",
          [](const Arrays& read, const Arrays& updated,
             const nb::typed<nb::callable, nb::ellipsis, nb::object>& step) {
            std::vector<Operand> operands;
            std::ranges::transform(read, std::back_inserter(operands), reads);
            std::ranges::transform(updated, std::back_inserter(operands), updates);
            launch_host_step(std::move(operands), as_host_step(step));
          },
          "reads"_a, "updates"_a, "step"_a,
          "Calls `step(*reads, *updates)`, now or in the replay.");
}

void bind_recipes(nb::class_<Capture>& scope) {
  using plan::Transcript;
  nb::class_<plan::Recipe>(scope, "Recipe")
      .def(
          "run", [](const plan::Recipe& self, const Arrays& inputs) { return self.run(inputs); },
          "inputs"_a);
  nb::class_<Transcript>(scope, "Transcript")
      .def(nb::init<const Recording&>(), "recording"_a)
      .def(nb::init<bool>(), "keeps_origins"_a)
      .def(
          "follow",
          [](Transcript& self, const Callback& work) { self.follow([&] { call(work); }); },
          "work"_a)
      .def(
          "extract",
          [](const Transcript& self, const Arrays& wanted) {
            auto [recipe, inputs, made] = self.extract(wanted);
            return std::tuple(std::move(recipe), std::move(inputs), std::move(made));
          },
          "wanted"_a,
          "A recipe, its inputs, and the positions of the wanted arrays that it makes.");
}

auto tabulate_course(const Plan& plan, const Call& call) {
  const plan::Course course = course_of(plan, call);
  std::vector<std::tuple<int64_t, std::size_t, bool, bool, bool, bool, bool>> notes;
  notes.reserve(course.notes.size());
  for (const plan::Course::Note& note : course.notes) {
    notes.emplace_back(note.value, note.whole_bytes, note.is_result, note.is_recomputed,
                       note.is_slice, note.is_in_arena, note.is_among_results);
  }
  std::vector<std::tuple<double, std::uint32_t, bool, bool>> work;
  work.reserve(course.work.size());
  for (const auto& [cost, role, is_recomputed, is_update] : course.work) {
    work.emplace_back(cost, role, is_recomputed, is_update);
  }
  return std::tuple(tabulate(course.blocks), std::move(notes), std::move(work));
}

void bind_plans(nb::class_<Capture>& scope) {
  using plan::PlanFacts;
  nb::class_<Call>(scope, "Call")
      .def(nb::init<Recording&>(), "recording"_a)
      .def_ro("is_finished", &Call::is_finished)
      .def(
          "inputs", [](const Call& self) { return buffers_of(self, plan::Role::input); },
          "By `buffer_id`, the bytes of each buffer that it finds.")
      .def(
          "results", [](const Call& self) { return buffers_of(self, plan::Role::result); },
          "By `buffer_id`, the bytes of each buffer that it leaves.")
      .def("temporary_gradient_bytes",
           [](const Call& self) { return temporary_gradient_bytes(self.structure); });
  nb::class_<PlanFacts>(scope, "PlanFacts")
      .def_ro("recorded_launches", &PlanFacts::recorded_launches)
      .def_ro("kernels", &PlanFacts::kernels)
      .def_ro("rewrites", &PlanFacts::rewrites)
      .def_ro("recomputed", &PlanFacts::recomputed)
      .def_ro("splits", &PlanFacts::splits)
      .def_ro("extra_work", &PlanFacts::extra_work)
      .def_ro("step_bytes", &PlanFacts::step_bytes)
      .def_ro("arena_bytes", &PlanFacts::arena_bytes)
      .def_ro("lower_bound_bytes", &PlanFacts::lower_bound_bytes);
  nb::class_<Plan>(scope, "Plan", nb::is_weak_referenceable())
      .def_prop_ro("facts", &Plan::facts)
      .def("is_on", [](const Plan& self, const Device& device) { return self.device() == &device; })
      .def("course", &tabulate_course, "call"_a,
           "The blocks of a replay, a note on each, and each launch's work. See contents.hpp.");
}

void bind_planner(nb::class_<Capture>& scope) {
  using plan::StaticCall;
  nb::class_<Planner>(scope, "Planner")
      .def(
          "__init__",
          [](Planner* self, std::vector<std::string> rewrites, bool use_arena,
             std::optional<std::size_t> budget, double spare_work, std::size_t max_plans,
             bool may_share_results) {
            new (self) Planner(
                {std::move(rewrites), use_arena, budget, spare_work, may_share_results}, max_plans);
          },
          "rewrites"_a, "use_arena"_a, "budget"_a.none(), "spare_work"_a, "max_plans"_a,
          "may_share_results"_a = false)
      .def(
          "prepare", [](Planner& self, const Call& call) { return self.plan_for(call.structure); },
          "call"_a)
      .def("run", &Planner::run, "call"_a)
      .def_prop_ro("plans_made", &Planner::plans_made)
      .def_prop_ro("budget", &Planner::budget)
      .def("plans", &Planner::plans, "The last used comes first.")
      .def("arena_id", &Planner::arena_id, "device"_a);
  nb::class_<StaticCall>(scope, "StaticCall")
      .def(nb::init<Recording&, Arrays, Arrays>(), "recording"_a, "stand_ins"_a, "outputs"_a)
      .def_prop_ro("call", &StaticCall::call)
      .def("written_arguments", &StaticCall::written_arguments)
      .def("buffer_ids",
           [](const StaticCall& self) {
             std::vector<std::uintptr_t> ids;
             for (const plan::Binding& binding : self.call().bindings) {
               ids.push_back(reinterpret_cast<std::uintptr_t>(binding.buffer.get()));
             }
             return ids;
           })
      .def(
          "output_id",
          [](const StaticCall& self, std::size_t position) {
            if (position >= self.output_count()) throw nb::index_error();
            const plan::Binding& binding = self.call().bindings[self.slot_of_output(position)];
            return reinterpret_cast<std::uintptr_t>(binding.buffer.get());
          },
          "position"_a, "What the call's `results` have for an output.")
      .def(
          "fits",
          [](const StaticCall& self, const Arrays& arguments) { return self.fits(arguments); },
          "arguments"_a)
      .def(
          "replay",
          [](const StaticCall& self, const Arrays& arguments, Planner& planner) {
            return self.replay(arguments, planner);
          },
          "arguments"_a, "planner"_a);
  scope.def_static("rewrite_names", &plan::rewrite_names);
}

void bind_pausing(nb::class_<Capture>& scope) {
  using plan::Arena;
  using plan::PausedReplay;
  scope.def_static("pause", &plan::record_pause, "device"_a);
  nb::class_<Arena>(scope, "Arena")
      .def(nb::init<>())
      .def_prop_ro("turn", &Arena::turn)
      .def_prop_ro("id", &Arena::id)
      .def_prop_ro(
          "results_id",
          [](const Arena& self) {
            return self.memory().results ? self.memory().results->id() : std::uint64_t{0};
          },
          "Of the block that this turn's results share with temporaries, or 0.");
  nb::class_<PausedReplay>(scope, "PausedReplay")
      .def(nb::init<const plan::StaticCall&, Planner&, std::shared_ptr<Arena>>(), "call"_a,
           "planner"_a, "arena"_a.none(), nb::keep_alive<1, 2>())
      .def(
          "start",
          [](PausedReplay& self, const Arrays& arguments, std::size_t count) {
            return self.start(arguments, count);
          },
          "arguments"_a, "count"_a)
      .def_prop_ro("can_resume", &PausedReplay::can_resume)
      .def("needed_arguments", &PausedReplay::needed_arguments)
      .def("needed_outputs", &PausedReplay::needed_outputs)
      .def(
          "resume",
          [](PausedReplay& self, const Arrays& arguments) { return self.resume(arguments); },
          "arguments"_a);
}

}  // namespace

void bind_capture(nb::module_& module) {
  nb::class_<Capture> scope(module, "capture", "What pyneedle.capture builds on.");
  bind_recording(scope);
  bind_recipes(scope);
  bind_plans(scope);
  bind_planner(scope);
  bind_pausing(scope);
}

}  // namespace pyneedle::bindings
