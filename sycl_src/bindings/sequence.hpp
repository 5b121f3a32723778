#pragma once

#include "bindings/bindings.hpp"

namespace pyneedle::bindings {

/// Attention and the LSTM.
void bind_sequence(nb::module_& module);

}  // namespace pyneedle::bindings
