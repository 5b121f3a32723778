#pragma once

#include <string>

namespace pyneedle::cuda {

/// Why the driver offers no card, or fewer than it counts. Empty if all is well.
const std::string& missing_cards();

}  // namespace pyneedle::cuda
