#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "base/errors.hpp"
#include "cuda_adapter/answer.hpp"
#include "cuda_adapter/arguments.hpp"
#include "cuda_adapter/program.hpp"
#include "cuda_adapter/queue.hpp"

using pyneedle::cuda::driver;

struct ur_kernel_handle_t_ : pyneedle::cuda::CountedHandle {
  ur_kernel_handle_t_(ur_program_handle_t owner, const char* symbol)
      : program(pyneedle::cuda::reference_to(owner)), name(symbol) {
    const pyneedle::cuda::CurrentContext current(program->context->native());
    driver().cuModuleGetFunction(&function, program->module(), symbol);
    max_block_size = read(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    shared_limit = read(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    if (driver().cuFuncGetParamInfo.exists()) parameter_bytes = read_parameters();
  }

  pyneedle::cuda::Reference<ur_program_handle_t_> program;
  std::string name;
  CUfunction function = nullptr;
  std::size_t max_block_size = 0;
  std::optional<std::vector<std::size_t>> parameter_bytes;  ///< if the driver can tell

  std::mutex mutex;  ///< guards the two below
  pyneedle::cuda::Arguments arguments;
  std::size_t shared_limit = 0;

 private:
  [[nodiscard]] std::size_t read(CUfunction_attribute attribute) const {
    int value = 0;
    driver().cuFuncGetAttribute(&value, attribute, function);
    return value;
  }

  [[nodiscard]] std::vector<std::size_t> read_parameters() const {
    std::vector<std::size_t> sizes;
    std::size_t offset = 0;
    std::size_t size = 0;
    while (driver().cuFuncGetParamInfo.succeeds_unless(CUDA_ERROR_INVALID_VALUE, function,
                                                       sizes.size(), &offset, &size)) {
      sizes.push_back(size);
    }
    return sizes;
  }
};

namespace pyneedle::cuda {
namespace {

using Axes = std::array<std::size_t, 3>;

void create(ur_program_handle_t program, const char* name, ur_kernel_handle_t* out) {
  hand_over(out, program, name);
}

void describe(ur_kernel_handle_t kernel, ur_kernel_info_t query, std::size_t room, void* out,
              std::size_t* size) {
  const Answer answer{room, out, size};
  switch (query) {
    case UR_KERNEL_INFO_FUNCTION_NAME:
      return answer.text(kernel->name);
    case UR_KERNEL_INFO_CONTEXT:
      return answer.as<ur_context_handle_t>(kernel->program->context.get());
    case UR_KERNEL_INFO_PROGRAM:
      return answer.as<ur_program_handle_t>(kernel->program.get());
    default:
      Answer::unknown();
  }
}

void describe_groups(ur_kernel_handle_t kernel, ur_device_handle_t /*device*/,
                     ur_kernel_group_info_t query, std::size_t room, void* out, std::size_t* size) {
  const Answer answer{room, out, size};
  switch (query) {
    case UR_KERNEL_GROUP_INFO_WORK_GROUP_SIZE:
      return answer.as<std::size_t>(kernel->max_block_size);
    case UR_KERNEL_GROUP_INFO_PREFERRED_WORK_GROUP_SIZE_MULTIPLE:
      return answer.as<std::size_t>(kernel->program->context->device->warp_size);
    case UR_KERNEL_GROUP_INFO_COMPILE_WORK_GROUP_SIZE:  // zeros say that any will do
      if (kernel->program->has_attribute(kernel->name, "reqd_work_group_size")) Answer::unknown();
      return answer.as<Axes>({});
    default:
      Answer::unknown();
  }
}

/// A CUDA kernel may follow any pointer, so there is nothing to tell the driver.
void allow_usm(ur_kernel_handle_t /*kernel*/, ur_kernel_exec_info_t setting, std::size_t /*size*/,
               const ur_kernel_exec_info_properties_t* /*properties*/, const void* /*value*/) {
  require(setting == UR_KERNEL_EXEC_INFO_USM_INDIRECT_ACCESS,
          UR_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
}

void set_value(ur_kernel_handle_t kernel, std::uint32_t index, std::size_t bytes,
               const ur_kernel_arg_value_properties_t* /*properties*/, const void* value) {
  const std::scoped_lock lock(kernel->mutex);
  kernel->arguments.set_value(index, value, bytes);
}

void set_pointer(ur_kernel_handle_t kernel, std::uint32_t index,
                 const ur_kernel_arg_pointer_properties_t* /*properties*/, const void* pointer) {
  set_value(kernel, index, sizeof pointer, nullptr, static_cast<const void*>(&pointer));
}

void set_local(ur_kernel_handle_t kernel, std::uint32_t index, std::size_t bytes,
               const ur_kernel_arg_local_properties_t* /*properties*/) {
  const std::scoped_lock lock(kernel->mutex);
  kernel->arguments.set_local(index, bytes);
}

/// For a plain range: the largest block of up to 256 threads that divides it, widest along x.
Axes choose_block(const Axes& range, const ur_kernel_handle_t_& kernel) {
  std::size_t threads = std::min<std::size_t>(256, kernel.max_block_size);
  Axes block = kernel.program->context->device->max_block;
  for (std::size_t axis = 0; axis < block.size(); ++axis) {
    block[axis] = std::min(block[axis], threads);
    while (range[axis] % block[axis] != 0) --block[axis];
    threads /= block[axis];
  }
  return block;
}

Axes grid_of(const Axes& range, const Axes& block, const ur_device_handle_t_& device) {
  Axes grid{};
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    require(
        block[axis] > 0 && block[axis] <= device.max_block[axis] && range[axis] % block[axis] == 0,
        UR_RESULT_ERROR_INVALID_WORK_GROUP_SIZE);
    grid[axis] = range[axis] / block[axis];
    if (grid[axis] > device.max_grid[axis]) {
      fail<Failure>(grid[axis], " work-groups along one axis are more than the card's ",
                    device.max_grid[axis]);
    }
  }
  return grid;
}

void start(ur_kernel_handle_t_& kernel, const Axes& grid, const Axes& block, CUstream stream) {
  const std::scoped_lock lock(kernel.mutex);
  const auto [values, shared_bytes] = kernel.arguments.pack();
  if (kernel.parameter_bytes) {
    const std::string mismatch = kernel.arguments.mismatch(*kernel.parameter_bytes);
    if (!mismatch.empty()) fail<Failure>(mismatch, ": ", kernel.name);
  }
  if (shared_bytes > kernel.shared_limit) {
    const int most = kernel.program->context->device->max_shared_bytes;
    if (std::cmp_greater(shared_bytes, most)) {
      fail<Failure>(shared_bytes, " bytes of local memory are more than the card's ", most);
    }
    driver().cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                static_cast<int>(shared_bytes));
    kernel.shared_limit = shared_bytes;
  }
  driver().cuLaunchKernel(kernel.function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                          shared_bytes, stream, values, nullptr);
}

void launch(ur_queue_handle_t queue, ur_kernel_handle_t kernel, std::uint32_t dimensions,
            const std::size_t* offset, const std::size_t* global, const std::size_t* local,
            std::uint32_t property_count, const ur_kernel_launch_property_t* properties,
            std::uint32_t count, const ur_event_handle_t* after, ur_event_handle_t* done) {
  require(dimensions >= 1 && dimensions <= 3, UR_RESULT_ERROR_INVALID_WORK_DIMENSION);
  require(queue->context->device == kernel->program->context->device,
          UR_RESULT_ERROR_INVALID_KERNEL);
  const auto axes_of = [dimensions](const std::size_t* given, std::size_t elsewhere) {
    Axes axes{elsewhere, elsewhere, elsewhere};
    if (given != nullptr) std::copy_n(given, dimensions, axes.begin());
    return axes;
  };
  require(axes_of(offset, 0) == Axes{}, UR_RESULT_ERROR_UNSUPPORTED_FEATURE);
  for (const auto& property : std::span(properties, property_count)) {
    require(property.id == UR_KERNEL_LAUNCH_PROPERTY_ID_IGNORE,
            UR_RESULT_ERROR_UNSUPPORTED_FEATURE);
  }
  const Axes range = axes_of(global, 1);
  if (std::ranges::min(range) == 0) return enqueue(queue, {count, after, done}, [](CUstream) {});
  const Axes block = local == nullptr ? choose_block(range, *kernel) : axes_of(local, 1);
  const Axes grid = grid_of(range, block, *queue->context->device);
  require(block[0] * block[1] * block[2] <= kernel->max_block_size,
          UR_RESULT_ERROR_INVALID_WORK_GROUP_SIZE);
  enqueue(queue, {count, after, done},
          [&](CUstream stream) { start(*kernel, grid, block, stream); });
}

}  // namespace

void add_kernel_functions(Table& table) {
  PYNEEDLE_IMPLEMENT(table, urKernelCreate, create);
  PYNEEDLE_IMPLEMENT(table, urKernelGetInfo, describe);
  PYNEEDLE_IMPLEMENT(table, urKernelGetGroupInfo, describe_groups);
  PYNEEDLE_IMPLEMENT(table, urKernelSetExecInfo, allow_usm);
  PYNEEDLE_IMPLEMENT(table, urKernelSetArgValue, set_value);
  PYNEEDLE_IMPLEMENT(table, urKernelSetArgPointer, set_pointer);
  PYNEEDLE_IMPLEMENT(table, urKernelSetArgLocal, set_local);
  PYNEEDLE_IMPLEMENT(table, urKernelRetain, retain<ur_kernel_handle_t_>);
  PYNEEDLE_IMPLEMENT(table, urKernelRelease, release<ur_kernel_handle_t_>);
  PYNEEDLE_IMPLEMENT(table, urEnqueueKernelLaunch, launch);
}

}  // namespace pyneedle::cuda
