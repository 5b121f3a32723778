#include <climits>

#include "cuda_adapter/answer.hpp"
#include "cuda_adapter/device.hpp"

namespace pyneedle::cuda {
namespace {

constexpr std::uint32_t kNvidiaPciVendor = 0x10de;
constexpr std::size_t kMaxParameterBytes = 4096;
constexpr ur_device_fp_capability_flags_t kIeeeArithmetic =
    UR_DEVICE_FP_CAPABILITY_FLAG_DENORM | UR_DEVICE_FP_CAPABILITY_FLAG_INF_NAN |
    UR_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_NEAREST | UR_DEVICE_FP_CAPABILITY_FLAG_FMA;
// What every card has. Newer ones have stronger atomics.
constexpr ur_memory_order_capability_flags_t kFenceOrders =
    UR_MEMORY_ORDER_CAPABILITY_FLAG_RELAXED | UR_MEMORY_ORDER_CAPABILITY_FLAG_ACQUIRE |
    UR_MEMORY_ORDER_CAPABILITY_FLAG_RELEASE | UR_MEMORY_ORDER_CAPABILITY_FLAG_ACQ_REL;
constexpr ur_memory_scope_capability_flags_t kScopes =
    UR_MEMORY_SCOPE_CAPABILITY_FLAG_WORK_ITEM | UR_MEMORY_SCOPE_CAPABILITY_FLAG_SUB_GROUP |
    UR_MEMORY_SCOPE_CAPABILITY_FLAG_WORK_GROUP | UR_MEMORY_SCOPE_CAPABILITY_FLAG_DEVICE;

/// What a card lacks, or the adapter does not offer.
void describe_what_is_absent(ur_device_info_t query, const Answer& answer) {
  switch (query) {
    case UR_DEVICE_INFO_IMAGE_SUPPORT:
    case UR_DEVICE_INFO_HOST_UNIFIED_MEMORY:
    case UR_DEVICE_INFO_LINKER_AVAILABLE:
    case UR_DEVICE_INFO_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS:
    case UR_DEVICE_INFO_IMAGE_SRGB:
    case UR_DEVICE_INFO_BUILD_ON_SUBDEVICE:
    case UR_DEVICE_INFO_KERNEL_SET_SPECIALIZATION_CONSTANTS:
    case UR_DEVICE_INFO_ASYNC_BARRIER:
    case UR_DEVICE_INFO_MEM_CHANNEL_SUPPORT:
    case UR_DEVICE_INFO_HOST_PIPE_READ_WRITE_SUPPORT:
    case UR_DEVICE_INFO_VIRTUAL_MEMORY_SUPPORT:
    case UR_DEVICE_INFO_ESIMD_SUPPORT:
    case UR_DEVICE_INFO_GLOBAL_VARIABLE_SUPPORT:
    case UR_DEVICE_INFO_USM_POOL_SUPPORT:
    case UR_DEVICE_INFO_PROGRAM_SET_SPECIALIZATION_CONSTANTS:
    case UR_DEVICE_INFO_BFLOAT16_CONVERSIONS_NATIVE:
      return answer.as<ur_bool_t>(false);
    case UR_DEVICE_INFO_IMAGE2D_MAX_WIDTH:
    case UR_DEVICE_INFO_IMAGE2D_MAX_HEIGHT:
    case UR_DEVICE_INFO_IMAGE3D_MAX_WIDTH:
    case UR_DEVICE_INFO_IMAGE3D_MAX_HEIGHT:
    case UR_DEVICE_INFO_IMAGE3D_MAX_DEPTH:
    case UR_DEVICE_INFO_IMAGE_MAX_BUFFER_SIZE:
    case UR_DEVICE_INFO_IMAGE_MAX_ARRAY_SIZE:
      return answer.as<std::size_t>(0);
    case UR_DEVICE_INFO_MAX_READ_IMAGE_ARGS:
    case UR_DEVICE_INFO_MAX_WRITE_IMAGE_ARGS:
    case UR_DEVICE_INFO_MAX_READ_WRITE_IMAGE_ARGS:
    case UR_DEVICE_INFO_MAX_SAMPLERS:
    case UR_DEVICE_INFO_MAX_CONSTANT_ARGS:
    case UR_DEVICE_INFO_QUEUE_ON_DEVICE_PROPERTIES:
    case UR_DEVICE_INFO_PARTITION_MAX_SUB_DEVICES:
    case UR_DEVICE_INFO_PARTITION_AFFINITY_DOMAIN:
    case UR_DEVICE_INFO_KERNEL_LAUNCH_CAPABILITIES:
      return answer.as<std::uint32_t>(0);
    default:
      Answer::unknown();
  }
}

}  // namespace

void describe_device(ur_device_handle_t device, ur_device_info_t query, std::size_t room, void* out,
                     std::size_t* size) {
  using UsmAccess = ur_device_usm_access_capability_flags_t;
  const Answer answer{room, out, size};
  if (query >= UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_CHAR &&
      query <= UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_HALF) {
    return answer.as<std::uint32_t>(1);  // a thread is scalar, whatever the type
  }
  switch (query) {
    case UR_DEVICE_INFO_TYPE:
      return answer.as<ur_device_type_t>(UR_DEVICE_TYPE_GPU);
    case UR_DEVICE_INFO_PLATFORM:
      return answer.as<ur_platform_handle_t>(device->platform);
    case UR_DEVICE_INFO_NAME:
      return answer.text(device->name);
    case UR_DEVICE_INFO_VENDOR:
      return answer.text("NVIDIA Corporation");
    case UR_DEVICE_INFO_VENDOR_ID:
      return answer.as<std::uint32_t>(kNvidiaPciVendor);
    case UR_DEVICE_INFO_DRIVER_VERSION:
      return answer.text(device->driver_version);
    case UR_DEVICE_INFO_VERSION:
    case UR_DEVICE_INFO_BACKEND_RUNTIME_VERSION:
      return answer.text(device->capability);
    case UR_DEVICE_INFO_PROFILE:
      return answer.text("FULL_PROFILE");
    case UR_DEVICE_INFO_IL_VERSION:
    case UR_DEVICE_INFO_BUILT_IN_KERNELS:
      return answer.text("");
    case UR_DEVICE_INFO_EXTENSIONS:  // where SYCL looks for these aspects
      return answer.text("cl_khr_fp64 cl_khr_fp16");

    case UR_DEVICE_INFO_MAX_COMPUTE_UNITS:
    case UR_DEVICE_INFO_NUM_COMPUTE_UNITS:
      return answer.as<std::uint32_t>(device->multiprocessors);
    case UR_DEVICE_INFO_MAX_CLOCK_FREQUENCY:
      return answer.as<std::uint32_t>(device->megahertz);
    case UR_DEVICE_INFO_MAX_WORK_ITEM_DIMENSIONS:
      return answer.as<std::uint32_t>(3);
    case UR_DEVICE_INFO_MAX_WORK_ITEM_SIZES:
      return answer.as<std::array<std::size_t, 3>>(device->max_block);
    case UR_DEVICE_INFO_MAX_WORK_GROUPS_3D:
      return answer.as<std::array<std::size_t, 3>>(device->max_grid);
    case UR_DEVICE_INFO_MAX_WORK_GROUP_SIZE:
      return answer.as<std::size_t>(device->max_block_size);
    case UR_DEVICE_INFO_SUB_GROUP_SIZES_INTEL:
      return answer.as<std::uint32_t>(device->warp_size);
    case UR_DEVICE_INFO_MAX_NUM_SUB_GROUPS:
      return answer.as<std::uint32_t>(device->max_block_size / device->warp_size);
    case UR_DEVICE_INFO_MAX_PARAMETER_SIZE:
      return answer.as<std::size_t>(kMaxParameterBytes);
    case UR_DEVICE_INFO_MAX_COMPUTE_QUEUE_INDICES:
      return answer.as<std::uint32_t>(1);
    case UR_DEVICE_INFO_PROFILING_TIMER_RESOLUTION:  // in nanoseconds, that of CUDA's events
      return answer.as<std::size_t>(500);
    case UR_DEVICE_INFO_PRINTF_BUFFER_SIZE:
      return answer.as<std::size_t>(std::size_t{1} << 20);
    case UR_DEVICE_INFO_EXECUTION_CAPABILITIES:
      return answer.as<ur_device_exec_capability_flags_t>(UR_DEVICE_EXEC_CAPABILITY_FLAG_KERNEL);
    case UR_DEVICE_INFO_HALF_FP_CONFIG:
    case UR_DEVICE_INFO_SINGLE_FP_CONFIG:
    case UR_DEVICE_INFO_DOUBLE_FP_CONFIG:
      return answer.as<ur_device_fp_capability_flags_t>(kIeeeArithmetic);
    case UR_DEVICE_INFO_QUEUE_ON_HOST_PROPERTIES:
    case UR_DEVICE_INFO_QUEUE_PROPERTIES:  // running in order is one way to run out of order
      return answer.as<ur_queue_flags_t>(UR_QUEUE_FLAG_OUT_OF_ORDER_EXEC_MODE_ENABLE);

    case UR_DEVICE_INFO_GLOBAL_MEM_SIZE:
    case UR_DEVICE_INFO_MAX_MEM_ALLOC_SIZE:
      return answer.as<std::uint64_t>(device->memory_bytes);
    case UR_DEVICE_INFO_GLOBAL_MEM_CACHE_SIZE:
      return answer.as<std::uint64_t>(device->cache_bytes);
    case UR_DEVICE_INFO_GLOBAL_MEM_CACHE_TYPE:
      return answer.as<ur_device_mem_cache_type_t>(UR_DEVICE_MEM_CACHE_TYPE_READ_WRITE_CACHE);
    case UR_DEVICE_INFO_GLOBAL_MEM_CACHELINE_SIZE:
      return answer.as<std::uint32_t>(128);
    case UR_DEVICE_INFO_ADDRESS_BITS:
      return answer.as<std::uint32_t>(64);
    case UR_DEVICE_INFO_MEM_BASE_ADDR_ALIGN:
      return answer.as<std::uint32_t>(kAllocationAlignment * CHAR_BIT);
    case UR_DEVICE_INFO_MAX_CONSTANT_BUFFER_SIZE:
      return answer.as<std::uint64_t>(device->constant_bytes);
    case UR_DEVICE_INFO_ERROR_CORRECTION_SUPPORT:
      return answer.as<ur_bool_t>(device->corrects_errors);
    case UR_DEVICE_INFO_LOCAL_MEM_TYPE:
      return answer.as<ur_device_local_mem_type_t>(UR_DEVICE_LOCAL_MEM_TYPE_LOCAL);
    case UR_DEVICE_INFO_LOCAL_MEM_SIZE:
      return answer.as<std::uint64_t>(device->max_shared_bytes);
    case UR_DEVICE_INFO_USM_DEVICE_SUPPORT:
    case UR_DEVICE_INFO_USM_HOST_SUPPORT:
      return answer.as<UsmAccess>(UR_DEVICE_USM_ACCESS_CAPABILITY_FLAG_ACCESS);
    case UR_DEVICE_INFO_USM_SINGLE_SHARED_SUPPORT:
      return answer.as<UsmAccess>(
          device->has_managed_memory ? UR_DEVICE_USM_ACCESS_CAPABILITY_FLAG_ACCESS : 0);
    case UR_DEVICE_INFO_USM_CROSS_SHARED_SUPPORT:
    case UR_DEVICE_INFO_USM_SYSTEM_SHARED_SUPPORT:
      return answer.as<UsmAccess>(0);

    case UR_DEVICE_INFO_ATOMIC_MEMORY_ORDER_CAPABILITIES:
      return answer.as<ur_memory_order_capability_flags_t>(UR_MEMORY_ORDER_CAPABILITY_FLAG_RELAXED);
    case UR_DEVICE_INFO_ATOMIC_FENCE_ORDER_CAPABILITIES:
      return answer.as<ur_memory_order_capability_flags_t>(kFenceOrders);
    case UR_DEVICE_INFO_ATOMIC_MEMORY_SCOPE_CAPABILITIES:
    case UR_DEVICE_INFO_ATOMIC_FENCE_SCOPE_CAPABILITIES:
      return answer.as<ur_memory_scope_capability_flags_t>(kScopes);
    case UR_DEVICE_INFO_AVAILABLE:
    case UR_DEVICE_INFO_COMPILER_AVAILABLE:
    case UR_DEVICE_INFO_ENDIAN_LITTLE:
    case UR_DEVICE_INFO_ATOMIC_64:
    case UR_DEVICE_INFO_USE_NATIVE_ASSERT:
    case UR_DEVICE_INFO_PREFERRED_INTEROP_USER_SYNC:
      return answer.as<ur_bool_t>(true);

    case UR_DEVICE_INFO_PARENT_DEVICE:
    case UR_DEVICE_INFO_COMPOSITE_DEVICE:
      return answer.as<ur_device_handle_t>(nullptr);
    case UR_DEVICE_INFO_COMPONENT_DEVICES:
    case UR_DEVICE_INFO_SUPPORTED_PARTITIONS:
    case UR_DEVICE_INFO_PARTITION_TYPE:
      return answer.empty_list();
    default:
      return describe_what_is_absent(query, answer);
  }
}

}  // namespace pyneedle::cuda
