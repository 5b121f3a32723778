#include "runtime/device_code.hpp"

#include "base/errors.hpp"

namespace pyneedle {

int capability(std::string_view text) {
  int value = 0;
  for (const char letter : text) {
    if (letter >= '0' && letter <= '9') value = (value * 10) + (letter - '0');
  }
  return value;
}

std::string_view nvidia_architecture() { return PYNEEDLE_NVIDIA_ARCHITECTURE; }

std::string dpcpp_release() {
#ifdef __INTEL_LLVM_COMPILER
  return concat(__INTEL_LLVM_COMPILER / 10000, ".", __INTEL_LLVM_COMPILER / 100 % 100);
#else
  return "2025.3";
#endif
}

std::string missing_code(std::string_view backend, std::string_view version,
                         std::string_view architecture) {
  if (backend == "opencl" || backend == "level_zero") return "";  // they compile SPIR-V
  if (backend != "cuda") return concat("this build has no code for the ", backend, " back end.");
  // The driver compiles the embedded PTX for any newer card.
  if (!architecture.empty() && capability(architecture) <= capability(version)) return "";
  return concat("this build has ",
                architecture.empty() ? "no NVIDIA code"
                                     : concat("NVIDIA code only for ", architecture, " and newer"),
                ". Build it again with PYNEEDLE_NVIDIA=sm_", capability(version), ".");
}

}  // namespace pyneedle
