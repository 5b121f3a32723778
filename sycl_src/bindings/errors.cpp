#include "bindings/tracing.hpp"
#include "launch/recording.hpp"
#include "plan/plan.hpp"

namespace pyneedle::bindings {
namespace {

nb::object python_error(const char* name) {
  return nb::module_::import_("pyneedle.errors").attr(name);
}

nb::object out_of_memory_error(const char* message, const char* cause, std::size_t requested_bytes,
                               std::size_t max_block_bytes, const MemoryStats& stats) {
  nb::object value = python_error("OutOfMemoryError")(message);
  value.attr("cause") = cause;
  value.attr("requested_bytes") = requested_bytes;
  value.attr("max_block_bytes") = max_block_bytes;
  value.attr("live_bytes") = stats.live_bytes;
  value.attr("cached_bytes") = stats.cached_bytes();
  value.attr("limit_bytes") = stats.limit_bytes;
  value.attr("largest_free_block") = stats.largest_free_block;
  return value;
}

void raise_with_holders(const nb::object& value, const Label& asked_for,
                        const std::vector<Lifetime>& live_blocks) {
  try {
    const Lifetime wanted{.label = asked_for, .origin = locate_allocation()};
    nb::module_::import_("pyneedle.memory.out_of_memory")
        .attr("add_holders")(value, tabulate({wanted}), tabulate(live_blocks));
  } catch (nb::python_error& failure) {
    // The error is still worth raising without them.
    failure.discard_as_unraisable("describing an out-of-memory error");
  }
  PyErr_SetObject(value.type().ptr(), value.ptr());
}

void raise_out_of_memory(const OutOfMemory& error) {
  const OutOfMemory::Facts& facts = error.facts();
  const nb::object value =
      out_of_memory_error(error.what(), name_of(facts.cause), facts.requested_bytes,
                          facts.max_block_bytes, facts.stats);
  raise_with_holders(value, facts.label, facts.live_blocks);
}

/// A new trace is told what is live.
std::vector<Lifetime> live_blocks_of(Pool& pool) {
  const auto inventory = std::make_shared<Trace>(0);
  pool.attach(inventory);
  pool.detach(inventory);
  return inventory->live_blocks();
}

void raise_budget_too_small(const plan::BudgetTooSmall& error) {
  MemoryStats stats = error.device->pool().stats();
  stats.limit_bytes = error.budget;
  const nb::object value = out_of_memory_error(error.what(), "memory_budget", error.smallest,
                                               error.device->info().max_block_bytes, stats);
  raise_with_holders(value, {}, live_blocks_of(error.device->pool()));
}

}  // namespace

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const OutOfMemory& error) {
      raise_out_of_memory(error);
    } catch (const plan::BudgetTooSmall& error) {
      raise_budget_too_small(error);
    } catch (const RecordingError& error) {
      PyErr_SetString(python_error("CaptureError").ptr(), error.what());
    } catch (const DTypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    } catch (const DeviceError& error) {
      PyErr_SetString(python_error("DeviceError").ptr(), error.what());
    }
  });
}

}  // namespace pyneedle::bindings
