// All that the library exports: the loader's way in, and a line for `pyneedle devices`.

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "base/errors.hpp"
#include "cuda_adapter/platform.hpp"
#include "cuda_adapter/release.hpp"
#include "cuda_adapter/table.hpp"

namespace pyneedle::cuda {
namespace {

constexpr std::string_view kRelease = "2025.3";

/// The loader asks for its table a part at a time, the adapter's own part first.
class Handshake {
 public:
  /// Fills `out` with the functions from `first` up to `next`, unless the loader is another's.
  ur_result_t fill(const void* caller, ur_api_version_t version, Slot first, Slot next,
                   Table::Entry* out) {
    const std::scoped_lock lock(mutex_);
    if (first == Slot::urAdapterGet) start_ = out;
    if (refusal_.empty()) {
      refusal_ = objection(caller, version, first, out);
      if (!refusal_.empty()) static_cast<void>(std::fprintf(stderr, "%s\n", refusal_.c_str()));
    }
    if (!refusal_.empty()) return UR_RESULT_ERROR_UNSUPPORTED_VERSION;
    std::copy(functions().at(first), functions().at(next), out);
    return UR_RESULT_SUCCESS;
  }

  const char* problem() {
    const std::scoped_lock lock(mutex_);
    if (!refusal_.empty()) return refusal_.c_str();
    return start_ == nullptr ? nullptr : missing_cards().c_str();
  }

 private:
  std::string objection(const void* caller, ur_api_version_t version, Slot first,
                        const Table::Entry* out) const {
    const std::string ours = concat("pyneedle's CUDA adapter is for Intel's SYCL runtime ",
                                    kRelease, ", and offers no GPU to ");
    if (start_ == nullptr || first == Slot::urAdapterGet) {
      const std::string release = release_of_library_at(caller);
      if (release.empty()) return ours + "this one, which names no release";
      if (release != kRelease) return concat(ours, "this one, which is ", release);
    }
    // The parts lie in one struct, so their addresses show its layout.
    if (version != UR_API_VERSION_CURRENT || start_ == nullptr || out != start_ + place(first)) {
      return ours + "this one, whose table of functions is laid out in another way";
    }
    return "";
  }

  std::mutex mutex_;
  const Table::Entry* start_ = nullptr;
  std::string refusal_;
};

Handshake& handshake() {
  [[clang::no_destroy]] static Handshake state;
  return state;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Why SYCL gets no card, or too few, from this adapter. Null if SYCL has not asked it.
const char* pyneedle_cuda_adapter_problem() { return handshake().problem(); }

#define PYNEEDLE_EXPORT_PART(part, first, next)                                                  \
  ur_result_t urGet##part##ProcAddrTable(ur_api_version_t version, Table::Entry* out) try {      \
    return handshake().fill(__builtin_return_address(0), version, Slot::first, Slot::next, out); \
  } catch (...) {                                                                                \
    return current_result();                                                                     \
  }

PYNEEDLE_EXPORT_PART(Adapter, urAdapterGet, urPlatformGet)
PYNEEDLE_EXPORT_PART(Platform, urPlatformGet, urContextCreate)
PYNEEDLE_EXPORT_PART(Context, urContextCreate, urEventGetInfo)
PYNEEDLE_EXPORT_PART(Event, urEventGetInfo, urProgramCreateWithIL)
PYNEEDLE_EXPORT_PART(Program, urProgramCreateWithIL, urProgramBuildExp)
PYNEEDLE_EXPORT_PART(ProgramExp, urProgramBuildExp, urKernelCreate)
PYNEEDLE_EXPORT_PART(Kernel, urKernelCreate, urQueueGetInfo)
PYNEEDLE_EXPORT_PART(Queue, urQueueGetInfo, urSamplerCreate)
PYNEEDLE_EXPORT_PART(Sampler, urSamplerCreate, urMemImageCreate)
PYNEEDLE_EXPORT_PART(Mem, urMemImageCreate, urPhysicalMemCreate)
PYNEEDLE_EXPORT_PART(PhysicalMem, urPhysicalMemCreate, urEnqueueKernelLaunch)
PYNEEDLE_EXPORT_PART(Enqueue, urEnqueueKernelLaunch, urEnqueueUSMDeviceAllocExp)
PYNEEDLE_EXPORT_PART(EnqueueExp, urEnqueueUSMDeviceAllocExp, urUSMHostAlloc)
PYNEEDLE_EXPORT_PART(USM, urUSMHostAlloc, urUSMPoolCreateExp)
PYNEEDLE_EXPORT_PART(USMExp, urUSMPoolCreateExp, urBindlessImagesUnsampledImageHandleDestroyExp)
PYNEEDLE_EXPORT_PART(BindlessImagesExp, urBindlessImagesUnsampledImageHandleDestroyExp,
                     urCommandBufferCreateExp)
PYNEEDLE_EXPORT_PART(CommandBufferExp, urCommandBufferCreateExp,
                     urMemoryExportAllocExportableMemoryExp)
PYNEEDLE_EXPORT_PART(MemoryExportExp, urMemoryExportAllocExportableMemoryExp,
                     urUsmP2PEnablePeerAccessExp)
PYNEEDLE_EXPORT_PART(UsmP2PExp, urUsmP2PEnablePeerAccessExp, urVirtualMemGranularityGetInfo)
PYNEEDLE_EXPORT_PART(VirtualMem, urVirtualMemGranularityGetInfo, urDeviceGet)
PYNEEDLE_EXPORT_PART(Device, urDeviceGet, urLoaderConfigCreate)

}  // extern "C"
#pragma GCC visibility pop

}  // namespace pyneedle::cuda
