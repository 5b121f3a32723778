#pragma once

#include "bindings/bindings.hpp"

namespace pyneedle::bindings {

void bind_capture(nb::module_& module);

}  // namespace pyneedle::bindings
