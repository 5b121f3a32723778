#pragma once

#include "bindings/casters.hpp"

namespace nb = nanobind;

namespace pyneedle::bindings {

using namespace nb::literals;

/// Makes the runtime's exceptions those of `pyneedle.errors`.
void translate_errors();

void bind_runtime(nb::module_& module);
void bind_array(nb::module_& module);
void bind_math(nb::module_& module);
void bind_primitives(nb::module_& module);
void bind_rows(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_optim(nb::module_& module);
void bind_interop(nb::module_& module);
void bind_tracing(nb::module_& module);
void bind_heap(nb::module_& module);
void bind_capture(nb::module_& module);
/// Defined in sycl_src/testing, which is not shipped.
void bind_testing(nb::module_& module);

}  // namespace pyneedle::bindings
