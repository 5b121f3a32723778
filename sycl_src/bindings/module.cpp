#include "base/host_hooks.hpp"
#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "bindings/tracing.hpp"

namespace pyneedle::bindings {
namespace {

// Never released: arrays may ask for their dtype while the interpreter shuts down.
PerDType<nb::handle> numpy_dtypes;

void look_up_dtypes() {
  const nb::object make_dtype = nb::module_::import_("numpy").attr("dtype");
  for (const DTypeInfo& row : kDTypes) numpy_dtypes[row.dtype] = make_dtype(row.name).release();
}

void run_without_gil(const std::function<void()>& body) {
  if (!holds_gil()) return body();
  std::exception_ptr error;
  PyThreadState* state = PyEval_SaveThread();
  try {
    body();
  } catch (...) {
    error = std::current_exception();
  }
  or_sleep_at_exit([&] { PyEval_RestoreThread(state); });
  if (error) std::rethrow_exception(error);
}

void collect_cycles() {
  const WithGil gil;
  // Unlike PyGC_Collect, this works with the collector switched off.
  call(nb::module_::import_("gc").attr("collect"));
}

}  // namespace

nb::handle numpy_dtype(DType dtype) { return numpy_dtypes[dtype]; }

}  // namespace pyneedle::bindings

NB_MODULE(_core, module) {
  using namespace pyneedle::bindings;
  module.doc() = "pyneedle's SYCL runtime and kernels.";
  // Tensors in globals are alive at exit, and that is no leak.
  nb::set_leak_warnings(false);
  nb::module_::import_("ml_dtypes");  // teaches NumPy the name "bfloat16"
  look_up_dtypes();
  pyneedle::host_hooks() = {run_without_gil, collect_cycles, locate_allocation, locate_release};
  translate_errors();
  bind_runtime(module);
  bind_array(module);
  bind_math(module);
  bind_primitives(module);
  bind_rows(module);
  bind_attention(module);
  bind_layers(module);
  bind_optim(module);
  bind_interop(module);
  bind_tracing(module);
  bind_heap(module);
  bind_capture(module);
#ifdef PYNEEDLE_FIXTURES
  bind_testing(module);
#endif
}
