#pragma once

#include <optional>
#include <string>
#include <sycl/sycl.hpp>

namespace pyneedle {

/// Multiplies two small matrices on a queue, and says what is wrong with the result, if anything.
///
/// It shows that a driver and its adapter can load this build's code, pass its arguments, lay out
/// its local memory, and keep copies and launches in order. It takes nothing from a pool, and no
/// recording or profile sees it.
std::optional<std::string> error_in_known_product(sycl::queue& queue);

}  // namespace pyneedle
