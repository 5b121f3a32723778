#include "cuda_adapter/program.hpp"

#include <array>
#include <cstring>
#include <span>

#include "base/errors.hpp"
#include "cuda_adapter/answer.hpp"

using pyneedle::cuda::driver;

ur_program_handle_t_::ur_program_handle_t_(ur_context_handle_t owner, std::string binary,
                                           const ur_program_properties_t* properties)
    : context(pyneedle::cuda::reference_to(owner)),
      image(std::move(binary)),
      module_(nullptr, {owner->native()}) {
  if (properties == nullptr) return;
  for (const auto& each : std::span(properties->pMetadatas, properties->count)) {
    attributes_.emplace(each.pName);
  }
}

void ur_program_handle_t_::build() {
  const std::scoped_lock lock(building_);
  if (module_) return;
  std::array<char, 4096> errors{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a size in place of a pointer
  std::array<void*, 2> values{errors.data(), reinterpret_cast<void*>(errors.size() - 1)};
  try {
    const pyneedle::cuda::CurrentContext current(context->native());
    CUmodule loaded = nullptr;
    driver().cuModuleLoadDataEx(&loaded, image.c_str(), options.size(), options.data(),
                                values.data());
    module_.reset(loaded);
  } catch (const pyneedle::cuda::Failure& failure) {
    log_ = pyneedle::concat(failure.what(), "\n", errors.data());
    if (failure.code == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
      std::string architecture = context->device->capability;
      std::erase(architecture, '.');
      log_ += "\nUpdate NVIDIA's driver, or build for this card with PYNEEDLE_NVIDIA=sm_" +
              architecture;
    }
    if (failure.code == CUDA_ERROR_OUT_OF_MEMORY) throw;
    throw pyneedle::cuda::Refusal(UR_RESULT_ERROR_PROGRAM_BUILD_FAILURE);
  }
}

CUmodule ur_program_handle_t_::module() {
  const std::scoped_lock lock(building_);
  pyneedle::cuda::require(module_ != nullptr, UR_RESULT_ERROR_INVALID_PROGRAM_EXECUTABLE);
  return module_.get();
}

std::string ur_program_handle_t_::build_log() {
  const std::scoped_lock lock(building_);
  return log_;
}

bool ur_program_handle_t_::has_attribute(const std::string& kernel, const char* attribute) const {
  return attributes_.contains(kernel + "@" + attribute);
}

namespace pyneedle::cuda {
namespace {

// NOLINTBEGIN(readability-non-const-parameter): ur_api.h's signature
void create(ur_context_handle_t context, std::uint32_t count, ur_device_handle_t* devices,
            std::size_t* sizes, const std::uint8_t** binaries,
            const ur_program_properties_t* properties, ur_program_handle_t* out) {
  require(count == 1 && devices[0] == context->device, UR_RESULT_ERROR_INVALID_DEVICE);
  hand_over(out, context, std::string(reinterpret_cast<const char*>(binaries[0]), sizes[0]),
            properties);
}
// NOLINTEND(readability-non-const-parameter)

/// The options are for SPIR-V's compilers. They had their effect when the image was made.
void build(ur_context_handle_t /*context*/, ur_program_handle_t program, const char* /*options*/) {
  program->build();
}

void describe(ur_program_handle_t program, ur_program_info_t query, std::size_t room, void* out,
              std::size_t* size) {
  const Answer answer{room, out, size};
  switch (query) {
    case UR_PROGRAM_INFO_CONTEXT:
      return answer.as<ur_context_handle_t>(program->context.get());
    case UR_PROGRAM_INFO_NUM_DEVICES:
      return answer.as<std::uint32_t>(1);
    case UR_PROGRAM_INFO_DEVICES:
      return answer.as<ur_device_handle_t>(program->context->device);
    case UR_PROGRAM_INFO_BINARY_SIZES:
      return answer.as<std::size_t>(program->image.size());
    case UR_PROGRAM_INFO_BINARIES:  // for SYCL's disk cache: `out` lists a buffer for each device
      if (size != nullptr) *size = sizeof(void*);
      if (out == nullptr) return;
      require(room >= sizeof(void*), UR_RESULT_ERROR_INVALID_SIZE);
      std::memcpy(*static_cast<void**>(out), program->image.data(), program->image.size());
      return;
    default:
      Answer::unknown();
  }
}

void describe_build(ur_program_handle_t program, ur_device_handle_t /*device*/,
                    ur_program_build_info_t query, std::size_t room, void* out, std::size_t* size) {
  if (query != UR_PROGRAM_BUILD_INFO_LOG) Answer::unknown();
  const Answer answer{room, out, size};
  answer.text(program->build_log());
}

}  // namespace

void add_program_functions(Table& table) {
  PYNEEDLE_IMPLEMENT(table, urProgramCreateWithBinary, create);
  PYNEEDLE_IMPLEMENT(table, urProgramBuild, build);
  PYNEEDLE_IMPLEMENT(table, urProgramGetInfo, describe);
  PYNEEDLE_IMPLEMENT(table, urProgramGetBuildInfo, describe_build);
  PYNEEDLE_IMPLEMENT(table, urProgramRetain, retain<ur_program_handle_t_>);
  PYNEEDLE_IMPLEMENT(table, urProgramRelease, release<ur_program_handle_t_>);
}

}  // namespace pyneedle::cuda
