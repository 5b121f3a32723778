#pragma once

#include <array>
#include <string>

#include "cuda_adapter/driver.hpp"
#include "cuda_adapter/handles.hpp"

/// A card. All is read from the driver at once, so that listing the devices cannot fail later, and
/// take the other back ends' devices with it.
struct ur_device_handle_t_ : pyneedle::cuda::Handle {
  ur_device_handle_t_(ur_platform_handle_t owner, int number, std::string driver_name);

  ur_platform_handle_t platform;
  int ordinal;
  CUdevice native = 0;
  std::string driver_version;
  std::string name;
  std::string capability;  ///< such as "9.0"
  std::size_t memory_bytes = 0;
  int multiprocessors;
  int megahertz;
  int warp_size;
  int cache_bytes;
  int max_block_size;
  int max_shared_bytes;  ///< of a block, once its kernel has asked for more than the usual 48 KB
  std::array<std::size_t, 3> max_block;
  std::array<std::size_t, 3> max_grid;
  int constant_bytes;
  bool corrects_errors;
  bool has_managed_memory;
};

namespace pyneedle::cuda {

/// `urDeviceGetInfo`. It answers every query that is neither optional nor experimental, since dpctl
/// ends the process when one fails.
void describe_device(ur_device_handle_t device, ur_device_info_t query, std::size_t room, void* out,
                     std::size_t* size);

}  // namespace pyneedle::cuda
