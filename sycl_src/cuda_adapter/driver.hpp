#pragma once

#include <cuda.h>

#include <memory>

namespace pyneedle::cuda {

/// What the driver promises of every allocation.
inline constexpr unsigned kAllocationAlignment = 256;

/// Throws a Failure that names the call and CUDA's own name for `result`.
[[noreturn]] void raise(const char* call, CUresult result);

template <typename Signature>
class DriverFunction;

template <typename... Arguments>
class DriverFunction<CUresult(Arguments...)> {
 public:
  DriverFunction(const char* name, void* address)
      : name_(name), address_(reinterpret_cast<CUresult (*)(Arguments...)>(address)) {}

  void operator()(Arguments... arguments) const { check(attempt(arguments...)); }

  [[nodiscard]] CUresult attempt(Arguments... arguments) const { return address_(arguments...); }

  /// False if the driver answers `expected`, which is then no error.
  [[nodiscard]] bool succeeds_unless(CUresult expected, Arguments... arguments) const {
    const CUresult result = attempt(arguments...);
    if (result != expected) check(result);
    return result != expected;
  }

  [[nodiscard]] bool exists() const { return address_ != nullptr; }

 private:
  void check(CUresult result) const {
    if (result != CUDA_SUCCESS) raise(name_, result);
  }

  const char* name_;
  CUresult (*address_)(Arguments...);
};

// cuda.h turns a name such as cuMemAlloc into its symbol, cuMemAlloc_v2, by a macro.
#define PYNEEDLE_QUOTED(symbol) #symbol
#define PYNEEDLE_FROM_DRIVER(name) \
  const DriverFunction<decltype(::name)> name { #name, required(PYNEEDLE_QUOTED(name)) }

/// NVIDIA's driver, opened at run time. A call that fails throws.
class Driver {
  struct Close {
    void operator()(void* library) const;
  };
  static std::unique_ptr<void, Close> open();
  [[nodiscard]] void* optional(const char* symbol) const;
  [[nodiscard]] void* required(const char* symbol) const;

  const std::unique_ptr<void, Close> library_ = open();

 public:
  PYNEEDLE_FROM_DRIVER(cuInit);
  PYNEEDLE_FROM_DRIVER(cuDriverGetVersion);
  PYNEEDLE_FROM_DRIVER(cuGetErrorName);
  PYNEEDLE_FROM_DRIVER(cuGetErrorString);

  PYNEEDLE_FROM_DRIVER(cuDeviceGetCount);
  PYNEEDLE_FROM_DRIVER(cuDeviceGet);
  PYNEEDLE_FROM_DRIVER(cuDeviceGetName);
  PYNEEDLE_FROM_DRIVER(cuDeviceGetAttribute);
  PYNEEDLE_FROM_DRIVER(cuDeviceTotalMem);

  PYNEEDLE_FROM_DRIVER(cuDevicePrimaryCtxRetain);
  PYNEEDLE_FROM_DRIVER(cuDevicePrimaryCtxRelease);
  PYNEEDLE_FROM_DRIVER(cuCtxPushCurrent);
  PYNEEDLE_FROM_DRIVER(cuCtxPopCurrent);
  PYNEEDLE_FROM_DRIVER(cuCtxSynchronize);

  PYNEEDLE_FROM_DRIVER(cuStreamCreate);
  PYNEEDLE_FROM_DRIVER(cuStreamDestroy);
  PYNEEDLE_FROM_DRIVER(cuStreamQuery);
  PYNEEDLE_FROM_DRIVER(cuStreamSynchronize);
  PYNEEDLE_FROM_DRIVER(cuStreamWaitEvent);

  PYNEEDLE_FROM_DRIVER(cuEventCreate);
  PYNEEDLE_FROM_DRIVER(cuEventDestroy);
  PYNEEDLE_FROM_DRIVER(cuEventQuery);
  PYNEEDLE_FROM_DRIVER(cuEventRecord);
  PYNEEDLE_FROM_DRIVER(cuEventSynchronize);

  PYNEEDLE_FROM_DRIVER(cuMemAlloc);
  PYNEEDLE_FROM_DRIVER(cuMemAllocManaged);
  PYNEEDLE_FROM_DRIVER(cuMemHostAlloc);
  PYNEEDLE_FROM_DRIVER(cuMemFree);
  PYNEEDLE_FROM_DRIVER(cuMemFreeHost);
  PYNEEDLE_FROM_DRIVER(cuPointerGetAttributes);
  PYNEEDLE_FROM_DRIVER(cuMemcpyAsync);
  PYNEEDLE_FROM_DRIVER(cuMemsetD8Async);
  PYNEEDLE_FROM_DRIVER(cuMemsetD32Async);
  PYNEEDLE_FROM_DRIVER(cuMemsetD2D8Async);
  PYNEEDLE_FROM_DRIVER(cuMemsetD2D32Async);

  PYNEEDLE_FROM_DRIVER(cuModuleLoadDataEx);
  PYNEEDLE_FROM_DRIVER(cuModuleUnload);
  PYNEEDLE_FROM_DRIVER(cuModuleGetFunction);
  PYNEEDLE_FROM_DRIVER(cuFuncGetAttribute);
  PYNEEDLE_FROM_DRIVER(cuFuncSetAttribute);
  PYNEEDLE_FROM_DRIVER(cuLaunchKernel);

  /// New in CUDA 12.4, so neither an older driver nor an older cuda.h has it.
  const DriverFunction<CUresult(CUfunction, size_t, size_t*, size_t*)> cuFuncGetParamInfo{
      "cuFuncGetParamInfo", optional("cuFuncGetParamInfo")};
};

/// Throws a Failure if libcuda.so.1 does not load. Once it has, it is never closed.
const Driver& driver();

/// Makes a context this thread's current one for a scope. The one before it comes back afterwards,
/// since another library in the process, such as PyTorch, takes its device from it.
class CurrentContext {
 public:
  explicit CurrentContext(CUcontext context) { driver().cuCtxPushCurrent(context); }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext();
};

/// Errors are dropped: at exit the driver may have shut down first, and a kernel's fault is raised
/// by the next wait.
struct Destroy {
  CUcontext context;
  void operator()(CUstream stream) const;
  void operator()(CUevent event) const;
  void operator()(CUmodule module) const;
};

/// A stream, an event or a module. Its context must outlive it.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy>;

}  // namespace pyneedle::cuda
