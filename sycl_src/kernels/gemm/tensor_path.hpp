#pragma once

// Whether a device's products run on tensor cores, and whether float32 ones may.

#include <string>

#include "runtime/device.hpp"

namespace pyneedle::gemm::tensor {

enum class Path : std::uint8_t {
  native,
  twin,    ///< the device, or the code that was built for it, has no tensor cores
  failed,  ///< its tensor cores gave a wrong product, so no kernel may use them
};

struct Verdict {
  Path path;
  std::string reason;  ///< empty if the path is native
};

/// The first call for an NVIDIA card multiplies small matrices in each format, and waits. That
/// takes nothing from a pool, and no recording, profile or counter sees it.
const Verdict& verdict(Device& device);

inline Path path(Device& device) { return verdict(device).path; }

/// Lets float32 products round their factors to TF32, in the whole process. It is off at first.
void allow_tf32(bool allowed);
bool tf32_allowed();

/// Whether a float32 product that is recorded now rounds to TF32: only on tensor cores, or on a CPU
/// that stands in for them.
bool uses_tf32(Device& device);

}  // namespace pyneedle::gemm::tensor
