#include "cuda_adapter/platform.hpp"

#include <list>

#include "base/errors.hpp"
#include "cuda_adapter/answer.hpp"
#include "cuda_adapter/device.hpp"

/// Each card is a platform of its own. SYCL's default context spans a platform, and so a process
/// takes memory only on the cards that it uses.
struct ur_platform_handle_t_ : pyneedle::cuda::Handle {
  ur_platform_handle_t_(int ordinal, const std::string& driver_version)
      : device(this, ordinal, driver_version) {}

  ur_device_handle_t_ device;
};

struct ur_adapter_handle_t_ : pyneedle::cuda::Handle {
  std::list<ur_platform_handle_t_> platforms;
  std::string problem;
};

namespace pyneedle::cuda {
namespace {

constexpr int kLeastCuda = 12000;

std::string start_driver() {
  int version = 0;
  driver().cuDriverGetVersion(&version);
  std::string name = concat("CUDA ", version / 1000, ".", version % 1000 / 10);
  if (version < kLeastCuda) {
    fail<Failure>("the driver is for ", name, ", and CUDA ", kLeastCuda / 1000, " is the least");
  }
  driver().cuInit(0);
  return name;
}

void find_cards(ur_adapter_handle_t_& adapter) try {
  const std::string driver_version = start_driver();
  int count = 0;
  driver().cuDeviceGetCount(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    try {
      adapter.platforms.emplace_back(ordinal, driver_version);
    } catch (const Failure& failure) {
      adapter.problem = concat("card ", ordinal, " does not answer: ", failure.what());
    }
  }
} catch (const Failure& failure) {
  adapter.problem = failure.what();
}

ur_adapter_handle_t_& the_adapter() {
  // SYCL releases its objects after static destructors have run.
  [[clang::no_destroy]] static ur_adapter_handle_t_ adapter;
  [[maybe_unused]] static const bool searched = (find_cards(adapter), true);
  return adapter;
}

void list_adapters(std::uint32_t room, ur_adapter_handle_t* out, std::uint32_t* count) {
  list_one(&the_adapter(), room, out, count);
}

void describe_adapter(ur_adapter_handle_t /*adapter*/, ur_adapter_info_t query, std::size_t room,
                      void* out, std::size_t* size) {
  if (query != UR_ADAPTER_INFO_BACKEND) Answer::unknown();
  const Answer answer{room, out, size};
  answer.as<ur_backend_t>(UR_BACKEND_CUDA);
}

/// SYCL insists on this call. The adapter has no log: each error goes to its caller.
void accept_logger(ur_adapter_handle_t /*adapter*/, ur_logger_callback_t /*logger*/, void* /*data*/,
                   ur_logger_level_t /*level*/) {}

void list_platforms(ur_adapter_handle_t adapter, std::uint32_t room, ur_platform_handle_t* out,
                    std::uint32_t* count) {
  if (count != nullptr) *count = adapter->platforms.size();
  std::uint32_t listed = 0;
  for (ur_platform_handle_t_& platform : adapter->platforms) {
    if (out != nullptr && listed < room) out[listed++] = &platform;
  }
}

void describe_platform(ur_platform_handle_t platform, ur_platform_info_t query, std::size_t room,
                       void* out, std::size_t* size) {
  const Answer answer{room, out, size};
  switch (query) {
    case UR_PLATFORM_INFO_NAME:
      return answer.text("pyneedle's CUDA adapter");
    case UR_PLATFORM_INFO_VENDOR_NAME:
      return answer.text("NVIDIA Corporation");
    case UR_PLATFORM_INFO_VERSION:
      return answer.text(platform->device.driver_version);
    case UR_PLATFORM_INFO_PROFILE:
      return answer.text("FULL_PROFILE");
    case UR_PLATFORM_INFO_EXTENSIONS:
      return answer.text("");
    case UR_PLATFORM_INFO_BACKEND:
      return answer.as<ur_backend_t>(UR_BACKEND_CUDA);
    case UR_PLATFORM_INFO_ADAPTER:
      return answer.as<ur_adapter_handle_t>(&the_adapter());
    default:
      Answer::unknown();
  }
}

/// An option such as -O2 has had its effect by the time that a kernel is PTX.
void translate_option(ur_platform_handle_t /*platform*/, const char* option, const char** ours) {
  const std::string_view given = option;
  require(given.empty() || given.starts_with("-O"), UR_RESULT_ERROR_INVALID_VALUE);
  *ours = "";
}

void list_devices(ur_platform_handle_t platform, ur_device_type_t type, std::uint32_t room,
                  ur_device_handle_t* out, std::uint32_t* count) {
  const bool is_wanted =
      type == UR_DEVICE_TYPE_GPU || type == UR_DEVICE_TYPE_ALL || type == UR_DEVICE_TYPE_DEFAULT;
  list_one(is_wanted ? &platform->device : nullptr, room, out, count);
}

}  // namespace

const std::string& missing_cards() { return the_adapter().problem; }

void add_platform_functions(Table& table) {
  PYNEEDLE_IMPLEMENT(table, urAdapterGet, list_adapters);
  PYNEEDLE_IMPLEMENT(table, urAdapterGetInfo, describe_adapter);
  PYNEEDLE_IMPLEMENT(table, urAdapterRetain, keep<ur_adapter_handle_t_>);
  PYNEEDLE_IMPLEMENT(table, urAdapterRelease, keep<ur_adapter_handle_t_>);
  PYNEEDLE_IMPLEMENT(table, urAdapterSetLoggerCallback, accept_logger);
  table.set<decltype(urAdapterGetLastError)>(Slot::urAdapterGetLastError, last_failure);
  PYNEEDLE_IMPLEMENT(table, urPlatformGet, list_platforms);
  PYNEEDLE_IMPLEMENT(table, urPlatformGetInfo, describe_platform);
  PYNEEDLE_IMPLEMENT(table, urPlatformGetBackendOption, translate_option);
  PYNEEDLE_IMPLEMENT(table, urDeviceGet, list_devices);
}

}  // namespace pyneedle::cuda
