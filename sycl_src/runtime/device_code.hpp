#pragma once

#include <string>
#include <string_view>

namespace pyneedle {

/// 90 for both "9.0" and "sm_90".
int capability(std::string_view text);

/// The architecture that this build has NVIDIA code for, such as "sm_80". Empty if it has none.
std::string_view nvidia_architecture();

/// The release of Intel's runtime that this build is for, such as "2025.3".
std::string dpcpp_release();

/// Why a DPC++ build with NVIDIA code for `architecture` cannot run on a device, and what to do.
/// Empty if it can. `version` is the device's: on CUDA, a compute capability such as "9.0".
std::string missing_code(std::string_view backend, std::string_view version,
                         std::string_view architecture);

}  // namespace pyneedle
