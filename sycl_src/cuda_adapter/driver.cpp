#include "cuda_adapter/driver.hpp"

#include <dlfcn.h>

#include <tuple>

#include "base/errors.hpp"
#include "cuda_adapter/errors.hpp"

namespace pyneedle::cuda {
namespace {

void pop_context() {
  CUcontext popped = nullptr;
  std::ignore = driver().cuCtxPopCurrent.attempt(&popped);
}

template <typename Calls>
void attempt_in(CUcontext context, const Calls& calls) {
  if (driver().cuCtxPushCurrent.attempt(context) != CUDA_SUCCESS) return;
  std::ignore = calls();
  pop_context();
}

}  // namespace

void raise(const char* call, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (driver().cuGetErrorName.attempt(result, &name) != CUDA_SUCCESS ||
      driver().cuGetErrorString.attempt(result, &meaning) != CUDA_SUCCESS) {
    // The toolkit's stub library has no names, not even for the error that says what it is.
    const char* cause = result == CUDA_ERROR_STUB_LIBRARY ? " (CUDA_ERROR_STUB_LIBRARY)" : "";
    throw Failure(concat(call, " failed with CUDA's error ", result, cause), result);
  }
  throw Failure(concat(call, " failed with ", name, ": ", meaning), result);
}

void Driver::Close::operator()(void* library) const { dlclose(library); }

std::unique_ptr<void, Driver::Close> Driver::open() {
  std::unique_ptr<void, Close> library(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE));
  if (!library) fail<Failure>(dlerror());
  return library;
}

void* Driver::optional(const char* symbol) const { return dlsym(library_.get(), symbol); }

void* Driver::required(const char* symbol) const {
  void* address = optional(symbol);
  if (address == nullptr) fail<Failure>("libcuda.so.1 has no function ", symbol);
  return address;
}

const Driver& driver() {
  [[clang::no_destroy]] static const Driver opened;
  return opened;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has already opened the driver.
CurrentContext::~CurrentContext() { pop_context(); }

void Destroy::operator()(CUstream stream) const {
  attempt_in(context, [&] { return driver().cuStreamDestroy.attempt(stream); });
}

void Destroy::operator()(CUevent event) const {
  attempt_in(context, [&] { return driver().cuEventDestroy.attempt(event); });
}

void Destroy::operator()(CUmodule module) const {
  attempt_in(context, [&] {
    std::ignore = driver().cuCtxSynchronize.attempt();  // its kernels may still be queued
    return driver().cuModuleUnload.attempt(module);
  });
}

}  // namespace pyneedle::cuda
