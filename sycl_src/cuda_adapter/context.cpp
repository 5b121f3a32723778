#include "cuda_adapter/context.hpp"

#include <tuple>

#include "cuda_adapter/answer.hpp"

using pyneedle::cuda::driver;

ur_context_handle_t_::~ur_context_handle_t_() {
  if (native_ != nullptr) std::ignore = driver().cuDevicePrimaryCtxRelease.attempt(device->native);
}

CUcontext ur_context_handle_t_::native() {
  if (native_ != nullptr) return native_;
  const std::scoped_lock lock(retaining_);
  if (native_ == nullptr) {
    CUcontext primary = nullptr;
    driver().cuDevicePrimaryCtxRetain(&primary, device->native);
    native_ = primary;
  }
  return native_;
}

namespace pyneedle::cuda {
namespace {

void create(std::uint32_t count, const ur_device_handle_t* devices,
            const ur_context_properties_t* /*properties*/, ur_context_handle_t* out) {
  require(count == 1, UR_RESULT_ERROR_UNSUPPORTED_FEATURE);
  hand_over(out, devices[0]);
}

void describe(ur_context_handle_t context, ur_context_info_t query, std::size_t room, void* out,
              std::size_t* size) {
  const Answer answer{room, out, size};
  switch (query) {
    case UR_CONTEXT_INFO_NUM_DEVICES:
      return answer.as<std::uint32_t>(1);
    case UR_CONTEXT_INFO_DEVICES:
      return answer.as<ur_device_handle_t>(context->device);
    case UR_CONTEXT_INFO_USM_MEMCPY2D_SUPPORT:
    case UR_CONTEXT_INFO_USM_FILL2D_SUPPORT:
      return answer.as<ur_bool_t>(false);
    default:
      Answer::unknown();
  }
}

}  // namespace

void add_context_functions(Table& table) {
  PYNEEDLE_IMPLEMENT(table, urContextCreate, create);
  PYNEEDLE_IMPLEMENT(table, urContextGetInfo, describe);
  PYNEEDLE_IMPLEMENT(table, urContextRetain, retain<ur_context_handle_t_>);
  PYNEEDLE_IMPLEMENT(table, urContextRelease, release<ur_context_handle_t_>);
}

}  // namespace pyneedle::cuda
