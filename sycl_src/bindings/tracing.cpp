#include "bindings/tracing.hpp"

#include <nanobind/stl/shared_ptr.h>

#include "bindings/gil.hpp"
#include "bindings/stacks.hpp"
#include "launch/profile.hpp"
#include "launch/recording.hpp"

namespace pyneedle::bindings {
namespace {

struct Tracing {};

/// What a thread is inside of: a module, an op, a backward pass or an optimiser.
struct Scope {
  Origin origin;
  /// The stack, where it cannot change until the scope ends. It spares a walk at each event.
  std::uint32_t caller = 0;
};

// Trivially destructible: releases may come after a thread's destructors have run.
thread_local Scope scope;

std::uint32_t current_stack() {
  if (scope.caller != 0) return scope.caller;
  return Py_IsInitialized() != 0 && holds_gil() ? capture_stack() : 0;
}

/// Calls `function` in the scope `inner`. The scope is left in C++, where no Ctrl-C can interfere.
nb::object call_in(const Scope& inner, nb::handle function, const nb::tuple& args,
                   nb::handle kwargs = {}) {
  const Setting entered(scope, inner);
  PyObject* result =
      or_sleep_at_exit([&] { return PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object in_module(std::uint32_t module, nb::handle function, const nb::tuple& args,
                     const nb::dict& kwargs) {
  return call_in({.origin = {.module = module, .role = scope.origin.role}}, function, args, kwargs);
}

/// For work that stands for the user's code elsewhere, as a node of a compiled graph does.
nb::object on_behalf_of(std::uint32_t stack, std::uint32_t module, nb::handle function) {
  return call_in({.origin = {.module = module, .role = scope.origin.role}, .caller = stack},
                 function, nb::tuple());
}

/// The ops that another op or a gradient is made of count as that one.
std::pair<nb::object, Origin> in_op(std::uint32_t op, nb::handle function, const nb::list& args) {
  Scope inner = scope;
  if (inner.origin.op == 0) {
    inner.origin.op = op;
    inner.origin.stack = inner.caller = current_stack();
  }
  return {call_in(inner, function, nb::tuple(args)), inner.origin};
}

nb::object in_role(std::uint32_t role, bool fix_stack, nb::handle function, const nb::tuple& args,
                   const nb::dict& kwargs) {
  return call_in({.origin = {.role = role}, .caller = fix_stack ? current_stack() : 0}, function,
                 args, kwargs);
}

void enter_gradient(std::uint32_t op, const std::optional<Origin>& forward) {
  const std::uint32_t role = scope.origin.role;
  scope.origin = forward.value_or(Origin());
  scope.origin.op = op;
  scope.origin.role = role;
}

/// `saved` has a node's arrays, each with its version.
void note_saved(const nb::dict& saved, const Array* extra, std::uint32_t op) {
  for (const auto& [position, entry] : saved) {
    nb::cast<const Array&>(entry[0]).buffer()->annotate({.saved_by = op});
  }
  if (extra != nullptr) extra->buffer()->annotate({.saved_by = op});
}

void bind_scopes(nb::class_<Tracing>& tracing) {
  nb::class_<Origin>(tracing, "Origin")
      .def_ro("stack", &Origin::stack)
      .def_ro("module", &Origin::module)
      .def_ro("op", &Origin::op);
  tracing.def_static("in_module", &in_module)
      .def_static("on_behalf_of", &on_behalf_of, "stack"_a, "module"_a, "function"_a)
      .def_static("in_op", &in_op)
      .def_static("in_role", &in_role)
      .def_static("enter_gradient", &enter_gradient)
      .def_static("note_saved", &note_saved, "saved"_a, "extra"_a.none(), "op"_a)
      .def_static("current_module", [] { return scope.origin.module; })
      .def_static("here", &locate_allocation)
      .def_static("stack_with", &stack_with, "caller"_a, "frame"_a)
      .def_static("frames_of", &frames_of, "stack"_a);
}

void bind_trace(nb::class_<Tracing>& tracing) {
  nb::class_<Trace::Totals>(tracing, "Totals")
      .def_ro("events", &Trace::Totals::events)
      .def_ro("dropped_events", &Trace::Totals::dropped_events)
      .def_ro("complete_from", &Trace::Totals::complete_from)
      .def_ro("peak_event", &Trace::Totals::peak_event)
      .def_ro("elapsed_ns", &Trace::Totals::elapsed_ns)
      .def_ro("peak_live_bytes", &Trace::Totals::peak_live_bytes)
      .def_ro("peak_reserved_bytes", &Trace::Totals::peak_reserved_bytes);
  nb::class_<Trace>(tracing, "Trace")
      .def(nb::init<std::size_t>(), "max_events"_a)
      .def_prop_ro("events", &Trace::events)
      .def("snapshot", [](const Trace& trace) {
        const Trace::Snapshot snapshot = trace.snapshot();
        return std::pair(snapshot.totals, tabulate(snapshot.lifetimes));
      });
  tracing
      .def_static(
          "attach", [](Pool& pool, std::shared_ptr<Trace> trace) { pool.attach(std::move(trace)); },
          "pool"_a, "trace"_a)
      .def_static(
          "detach", [](Pool& pool, const std::shared_ptr<Trace>& trace) { pool.detach(trace); },
          "pool"_a, "trace"_a)
      .def_static(
          "block_id", [](const Array& array) { return array.buffer()->allocation().id(); },
          "array"_a, "The id that the array's block has in its pool's traces, or 0.")
      .def_static(
          "annotate",
          [](const Array& array, std::uint32_t module, std::uint32_t role, std::uint32_t saved_by) {
            array.buffer()->annotate({{}, module, role, saved_by});
          },
          "array"_a, "module"_a, "role"_a, "saved_by"_a);
}

void bind_profile(nb::class_<Tracing>& tracing) {
  nb::class_<Profile>(tracing, "Profile")
      .def(nb::init<std::size_t>(), "max_spans"_a)
      .def("start", &Profile::start)
      .def("stop", &Profile::stop)
      .def("spans", &Profile::spans)
      .def(
          "cases",
          [](const Profile& profile) {
            using Row = std::tuple<std::string, std::string, decltype(Profile::Case::shapes),
                                   int64_t, int64_t, int64_t, int64_t, int64_t>;
            const auto tallies = profile.tallies();
            std::vector<Row> rows(tallies.size());
            for (const auto& [key, tally] : tallies) {
              rows.at(tally.index) = {key.kernel, key.device,  key.shapes,     key.bytes,
                                      key.flops,  tally.calls, tally.total_ns, tally.best_ns};
            }
            return rows;
          },
          "Kernel, device, shapes, bytes, flops, calls, total and best nanoseconds.");
}

}  // namespace

Origin locate_allocation() {
  Origin origin = scope.origin;
  if (origin.stack == 0) origin.stack = current_stack();
  return origin;
}

std::uint32_t locate_release() { return current_stack(); }

LifetimeTable tabulate(const std::vector<Lifetime>& lifetimes) {
  const std::vector<std::string> columns{
      "id",    "is_segment", "bytes",  "requested", "address",  "segment",       "label",
      "stack", "module",     "op",     "role",      "saved_by", "release_stack", "born",
      "died",  "born_ns",    "died_ns"};
  std::map<std::pair<Label, UsmKind>, std::size_t> label_index;
  std::vector<std::tuple<Dims, std::string, std::string, bool, UsmKind>> labels;
  std::vector<int64_t> cells;
  cells.reserve(columns.size() * lifetimes.size());
  const auto add_row = [&](auto... values) {
    (cells.push_back(static_cast<int64_t>(values)), ...);
  };
  for (const Lifetime& life : lifetimes) {
    const auto [entry, is_new] = label_index.try_emplace({life.label, life.kind}, labels.size());
    if (is_new) {
      labels.emplace_back(Dims::of(life.label.shape()), life.label.dtype, life.label.kernel,
                          life.label.is_scratch, life.kind);
    }
    add_row(life.id, life.is_segment, life.bytes, life.requested, life.address, life.segment,
            entry->second, life.origin.stack, life.origin.module, life.origin.op, life.origin.role,
            life.saved_by, life.release_stack, life.born, life.died, life.born_ns, life.died_ns);
  }
  const nb::bytes rows(cells.data(), cells.size() * sizeof(int64_t));
  return nb::borrow<LifetimeTable>(nb::make_tuple(columns, rows, labels));
}

void bind_tracing(nb::module_& module) {
  nb::class_<Tracing> tracing(module, "tracing", "What pyneedle.memory and profile build on.");
  bind_scopes(tracing);
  bind_trace(tracing);
  bind_profile(tracing);
}

}  // namespace pyneedle::bindings
