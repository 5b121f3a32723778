#include "cuda_adapter/errors.hpp"

#include <cuda.h>

#include <array>
#include <cstdio>
#include <new>

namespace pyneedle::cuda {
namespace {

// With no destructor, since SYCL still calls the adapter while a thread ends.
struct LastFailure {
  std::array<char, 2048> text;
  std::int32_t code;
};
thread_local LastFailure last{};

ur_result_t remember(const std::exception& error, std::int32_t code) {
  static_cast<void>(std::snprintf(last.text.data(), last.text.size(), "%s ", error.what()));
  last.code = code;
  return UR_RESULT_ERROR_ADAPTER_SPECIFIC;
}

}  // namespace

ur_result_t current_result() noexcept {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return refusal.code;
  } catch (const Failure& failure) {
    // By this code SYCL knows that loading a kernel may succeed at another try.
    if (failure.code == CUDA_ERROR_OUT_OF_MEMORY) return UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    return remember(failure, failure.code);
  } catch (const std::bad_alloc&) {
    return UR_RESULT_ERROR_OUT_OF_HOST_MEMORY;
  } catch (const std::exception& error) {
    return remember(error, 0);
  }
}

ur_result_t last_failure(ur_adapter_handle_t /*adapter*/, const char** text, std::int32_t* code) {
  *text = last.text.data();
  *code = last.code;
  // SYCL takes this for the result of the call that failed.
  return UR_RESULT_ERROR_ADAPTER_SPECIFIC;
}

}  // namespace pyneedle::cuda
