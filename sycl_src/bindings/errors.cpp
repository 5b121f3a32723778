#include "bindings/tracing.hpp"

namespace pyneedle::bindings {
namespace {

nb::object python_error(const char* name) {
  return nb::module_::import_("pyneedle.errors").attr(name);
}

void raise_out_of_memory(const OutOfMemory& error) {
  const OutOfMemory::Facts& facts = error.facts();
  const nb::object type = python_error("OutOfMemoryError");
  const nb::object value = type(error.what());
  value.attr("cause") = name_of(facts.cause);
  value.attr("requested_bytes") = facts.requested_bytes;
  value.attr("max_block_bytes") = facts.max_block_bytes;
  value.attr("live_bytes") = facts.stats.live_bytes;
  value.attr("cached_bytes") = facts.stats.cached_bytes();
  value.attr("limit_bytes") = facts.stats.limit_bytes;
  value.attr("largest_free_block") = facts.stats.largest_free_block;
  try {
    const Lifetime wanted{.label = facts.label, .origin = locate_allocation()};
    nb::module_::import_("pyneedle.memory.out_of_memory")
        .attr("add_holders")(value, tabulate({wanted}), tabulate(facts.live_blocks));
  } catch (nb::python_error& failure) {
    // The error is still worth raising without them.
    failure.discard_as_unraisable("describing an out-of-memory error");
  }
  PyErr_SetObject(type.ptr(), value.ptr());
}

}  // namespace

void bind_errors(nb::module_& /*module*/) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const OutOfMemory& error) {
      raise_out_of_memory(error);
    } catch (const DTypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    } catch (const DeviceError& error) {
      PyErr_SetString(python_error("DeviceError").ptr(), error.what());
    }
  });
}

}  // namespace pyneedle::bindings
