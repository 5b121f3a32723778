#include "errors.hpp"

#include <cstdarg>
#include <cstdio>

namespace mock_cuda {
namespace {

#define ERROR_TEXT(name, description) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, description}
constexpr ErrorText kErrorTexts[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR_TEXT(INVALID_VALUE, "invalid argument"),
    ERROR_TEXT(OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(NOT_INITIALIZED, "initialization error"),
    ERROR_TEXT(DEINITIALIZED, "driver shutting down"),
    ERROR_TEXT(STUB_LIBRARY, "CUDA driver is a stub library"),
    ERROR_TEXT(DEVICE_UNAVAILABLE, "CUDA-capable device(s) is/are busy or unavailable"),
    ERROR_TEXT(NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR_TEXT(INVALID_DEVICE, "invalid device ordinal"),
    ERROR_TEXT(INVALID_IMAGE, "device kernel image is invalid"),
    ERROR_TEXT(INVALID_CONTEXT, "invalid device context"),
    ERROR_TEXT(NO_BINARY_FOR_GPU, "no kernel image is available for execution on the device"),
    ERROR_TEXT(ECC_UNCORRECTABLE, "uncorrectable ECC error encountered"),
    ERROR_TEXT(INVALID_PTX, "a PTX JIT compilation failed"),
    ERROR_TEXT(JIT_COMPILER_NOT_FOUND, "PTX JIT compiler library not found"),
    ERROR_TEXT(UNSUPPORTED_PTX_VERSION,
               "the provided PTX was compiled with an unsupported toolchain."),
    ERROR_TEXT(JIT_COMPILATION_DISABLED, "PTX JIT compilation was disabled"),
    ERROR_TEXT(OPERATING_SYSTEM, "OS call failed or operation not supported on this OS"),
    ERROR_TEXT(INVALID_HANDLE, "invalid resource handle"),
    ERROR_TEXT(NOT_FOUND, "named symbol not found"),
    ERROR_TEXT(NOT_READY, "device not ready"),
    ERROR_TEXT(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR_TEXT(LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    ERROR_TEXT(LAUNCH_TIMEOUT, "the launch timed out and was terminated"),
    ERROR_TEXT(CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR_TEXT(ASSERT, "device-side assert triggered"),
    ERROR_TEXT(HARDWARE_STACK_ERROR, "hardware stack error"),
    ERROR_TEXT(ILLEGAL_INSTRUCTION, "an illegal instruction was encountered"),
    ERROR_TEXT(MISALIGNED_ADDRESS, "misaligned address"),
    ERROR_TEXT(INVALID_ADDRESS_SPACE, "operation not supported on global/shared address space"),
    ERROR_TEXT(INVALID_PC, "invalid program counter"),
    ERROR_TEXT(LAUNCH_FAILED, "unspecified launch failure"),
    ERROR_TEXT(NOT_PERMITTED, "operation not permitted"),
    ERROR_TEXT(NOT_SUPPORTED, "operation not supported"),
    ERROR_TEXT(SYSTEM_NOT_READY, "system not yet initialized"),
    ERROR_TEXT(SYSTEM_DRIVER_MISMATCH,
               "system has unsupported display driver / cuda driver combination"),
    ERROR_TEXT(COMPAT_NOT_SUPPORTED_ON_DEVICE,
               "forward compatibility was attempted on non supported HW"),
    ERROR_TEXT(UNKNOWN, "unknown error"),
};
#undef ERROR_TEXT

std::string format_list(const char* pattern, va_list arguments) {
  va_list copy;
  va_copy(copy, arguments);
  std::string text(std::vsnprintf(nullptr, 0, pattern, copy), '\0');
  va_end(copy);
  std::vsnprintf(text.data(), text.size() + 1, pattern, arguments);
  return text;
}

}  // namespace

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = format_list(pattern, arguments);
  va_end(arguments);
  return text;
}

void require(bool holds, CUresult code, const char* rule, ...) {
  if (holds) return;
  va_list arguments;
  va_start(arguments, rule);
  std::string text = format_list(rule, arguments);
  va_end(arguments);
  throw Violation{code, std::move(text)};
}

const ErrorText* find_error_text(CUresult code) {
  for (const ErrorText& text : kErrorTexts) {
    if (text.code == code) return &text;
  }
  return nullptr;
}

void complain(const std::string& line) { std::fprintf(stderr, "mock CUDA: %s\n", line.c_str()); }

}  // namespace mock_cuda
