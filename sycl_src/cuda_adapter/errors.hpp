#pragma once

#include <ur_api.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace pyneedle::cuda {

/// A failure that the Unified Runtime has a code for, and that SYCL knows how to word.
struct Refusal : std::exception {
  explicit Refusal(ur_result_t result) : code(result) {}
  ur_result_t code;
};

/// A failure that reaches the user as text, through `urAdapterGetLastError`.
struct Failure : std::runtime_error {
  explicit Failure(const std::string& text, std::int32_t cuda_code = 0)
      : std::runtime_error(text), code(cuda_code) {}
  std::int32_t code;
};

inline void require(bool condition, ur_result_t otherwise) {
  if (!condition) throw Refusal(otherwise);
}

/// The result that stands for the exception that is being handled.
ur_result_t current_result() noexcept;

/// `urAdapterGetLastError`: this thread's last Failure.
ur_result_t last_failure(ur_adapter_handle_t adapter, const char** text, std::int32_t* code);

}  // namespace pyneedle::cuda
