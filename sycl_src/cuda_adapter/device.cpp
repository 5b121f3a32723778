#include "cuda_adapter/device.hpp"

#include <algorithm>
#include <span>
#include <string_view>

#include "base/errors.hpp"

using pyneedle::cuda::driver;

ur_device_handle_t_::ur_device_handle_t_(ur_platform_handle_t owner, int number,
                                         std::string driver_name)
    : platform(owner), ordinal(number), driver_version(std::move(driver_name)) {
  driver().cuDeviceGet(&native, ordinal);
  const auto read = [this](CUdevice_attribute attribute) {
    int value = 0;
    driver().cuDeviceGetAttribute(&value, attribute, native);
    return value;
  };
  const auto read_axes = [&](auto... attributes) {
    return std::array{static_cast<std::size_t>(read(attributes))...};
  };
  std::array<char, 256> letters{};
  driver().cuDeviceGetName(letters.data(), letters.size() - 1, native);
  name = letters.data();
  driver().cuDeviceTotalMem(&memory_bytes, native);
  capability = pyneedle::concat(read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR), ".",
                                read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  multiprocessors = read(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  megahertz = read(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1000;
  warp_size = read(CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  cache_bytes = read(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  max_block_size = read(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  max_shared_bytes = std::max(read(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
                              read(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  max_block = read_axes(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
                        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z);
  max_grid = read_axes(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
                       CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z);
  constant_bytes = read(CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY);
  corrects_errors = read(CU_DEVICE_ATTRIBUTE_ECC_ENABLED) != 0;
  has_managed_memory = read(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY) != 0;
}

namespace pyneedle::cuda {
namespace {

void select_binary(ur_device_handle_t /*device*/, const ur_device_binary_t* binaries,
                   std::uint32_t count, std::uint32_t* selected) {
  const std::span offered(binaries, count);
  const auto found = std::ranges::find_if(offered, [](const ur_device_binary_t& binary) {
    return std::string_view(binary.pDeviceTargetSpec) == UR_DEVICE_BINARY_TARGET_NVPTX64;
  });
  require(found != offered.end(), UR_RESULT_ERROR_INVALID_BINARY);
  *selected = found - offered.begin();
}

}  // namespace

void add_device_functions(Table& table) {
  PYNEEDLE_IMPLEMENT(table, urDeviceGetInfo, describe_device);
  PYNEEDLE_IMPLEMENT(table, urDeviceSelectBinary, select_binary);
  PYNEEDLE_IMPLEMENT(table, urDeviceRetain, keep<ur_device_handle_t_>);
  PYNEEDLE_IMPLEMENT(table, urDeviceRelease, keep<ur_device_handle_t_>);
}

}  // namespace pyneedle::cuda
