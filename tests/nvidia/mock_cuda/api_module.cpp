// Entry points that load modules and launch their kernels.
#include <cstdio>
#include <cstring>
#include <utility>

#include "card.hpp"
#include "driver.hpp"
#include "fatbin.hpp"
#include "json.hpp"
#include "ptx_program.hpp"

namespace mock_cuda {

struct Module {
  Context& context;
  std::unique_ptr<ptx::Source> source;
  std::map<std::string, CUfunction> functions{};
};

struct Function {
  Module& module;
  std::string name;
  const ptx::Routine& kernel;
  std::optional<int> chosen_dynamic_shared_limit{};
  std::optional<ptx::Program> decoded{};

  const ptx::Program& program() {
    if (!decoded) decoded = ptx::decode(*module.source, kernel);
    return *decoded;
  }
  int static_shared_bytes() { return static_cast<int>(program().static_shared_bytes); }
  int dynamic_shared_limit() {
    return chosen_dynamic_shared_limit.value_or(kDefaultSharedBytes - static_shared_bytes());
  }
  int max_threads() const {
    const auto& block = kernel.required_block ? kernel.required_block : kernel.max_block;
    return block ? static_cast<int>(ptx::volume(*block)) : kMaxThreadsPerBlock;
  }
};

namespace {

// The first driver whose compiler reads this version of PTX.
int driver_version_for(int ptx_version) {
  const int major = ptx_version / 10, minor = ptx_version % 10;
  const bool after_skipped_release = major == 8 && minor > 5;  // CUDA 12.6 kept PTX 8.5.
  return (major + 4) * 1000 + (minor + after_skipped_release) * 10;
}

std::unique_ptr<ptx::Source> parse(std::string text) try {
  return std::make_unique<ptx::Source>(std::move(text));
} catch (const ptx::Unsupported& error) {
  throw Violation{CUDA_ERROR_INVALID_PTX, error.what};
}

// A card would run a cubin that fits it. The mock runs the PTX that lies beside it.
std::unique_ptr<ptx::Source> choose_source(const char* image, const Card& card) {
  require(image != nullptr, CUDA_ERROR_INVALID_VALUE, "the image is null");
  const Fatbin fatbin = is_fatbin(image) ? read_fatbin(image) : Fatbin{{image}, {}};
  std::unique_ptr<ptx::Source> best;
  for (const std::string& text : fatbin.ptx) {
    auto source = parse(text);
    const bool fits = source->target == card.capability ||
                      (source->target < card.capability && !source->target_is_exact);
    if (fits && (best == nullptr || source->target > best->target)) best = std::move(source);
  }
  require(best != nullptr, CUDA_ERROR_NO_BINARY_FOR_GPU, "the image has no PTX for sm_%d",
          card.capability);
  bool has_cubin = false;
  for (const int capability : fatbin.cubin_capabilities) {
    has_cubin |= capability / 10 == card.capability / 10 && capability <= card.capability;
  }
  require(has_cubin || driver_version() >= driver_version_for(best->version),
          CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX needs a driver of version %d",
          driver_version_for(best->version));
  return best;
}

// The compiler's logs are empty, except that the error log gets the reason for a refusal.
void write_log(std::span<CUjit_option> options, void** values, CUjit_option buffer_option,
               CUjit_option size_option, const std::string& text) {
  char* buffer = nullptr;
  size_t capacity = 0;
  for (size_t i = 0; i < options.size(); ++i) {
    if (options[i] == buffer_option) buffer = static_cast<char*>(values[i]);
    if (options[i] != size_option) continue;
    capacity = static_cast<unsigned>(reinterpret_cast<uintptr_t>(values[i]));
    values[i] = reinterpret_cast<void*>(std::min(capacity, text.size()));
  }
  if (buffer != nullptr) std::snprintf(buffer, capacity, "%s", text.c_str());
}

void check_shape(Function& function, const ptx::Launch& launch) {
  for (int axis = 0; axis < 3; ++axis) {
    require(launch.grid[axis] > 0 && launch.grid[axis] <= static_cast<unsigned>(kMaxGrid[axis]),
            CUDA_ERROR_INVALID_VALUE, "the grid's %c is %u", "xyz"[axis], launch.grid[axis]);
    require(launch.block[axis] > 0 && launch.block[axis] <= static_cast<unsigned>(kMaxBlock[axis]),
            CUDA_ERROR_INVALID_VALUE, "the block's %c is %u", "xyz"[axis], launch.block[axis]);
  }
  const char* name = function.name.c_str();
  const auto threads = static_cast<int>(ptx::volume(launch.block));
  require(threads <= std::min(function.max_threads(), kMaxThreadsPerBlock),
          CUDA_ERROR_INVALID_VALUE, "a block of %d threads is too large for %s", threads, name);
  require(function.kernel.required_block.value_or(launch.block) == launch.block,
          CUDA_ERROR_INVALID_VALUE, "the block is not the .reqntid of %s", name);
  require(int64_t{launch.dynamic_shared_bytes} <= function.dynamic_shared_limit(),
          CUDA_ERROR_INVALID_VALUE, "%u bytes of dynamic shared memory pass the limit of %d for %s",
          launch.dynamic_shared_bytes, function.dynamic_shared_limit(), name);
}

std::vector<std::byte> arguments_from_buffer(const Function& function, void** extra) {
  const std::byte* buffer = nullptr;
  const size_t* size = nullptr;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      buffer = static_cast<const std::byte*>(extra[1]);
    } else {
      require(extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE, CUDA_ERROR_INVALID_VALUE,
              "%p is no key of `extra`", extra[0]);
      size = static_cast<const size_t*>(extra[1]);
    }
  }
  const size_t given = size != nullptr ? *size : 0;
  require(given == function.kernel.parameter_bytes, CUDA_ERROR_INVALID_VALUE,
          "%zu bytes of arguments were given for the %zu of %s", given,
          function.kernel.parameter_bytes, function.name.c_str());
  require(buffer != nullptr || given == 0, CUDA_ERROR_INVALID_VALUE, "`extra` has no buffer");
  return {buffer, buffer + given};
}

std::vector<std::byte> arguments_from_pointers(const Driver& driver, const Function& function,
                                               void** pointers) {
  std::vector<std::byte> arguments(function.kernel.parameter_bytes);
  for (size_t index = 0; const auto& [variable, offset] : function.kernel.parameters) {
    require(pointers != nullptr && pointers[index] != nullptr, CUDA_ERROR_INVALID_VALUE,
            "argument %zu of %s is missing", index, function.name.c_str());
    const Allocation* home = driver.memory->find(reinterpret_cast<uint64_t>(pointers[index]));
    require(home == nullptr || home->kind != MemoryKind::device, CUDA_ERROR_INVALID_VALUE,
            "argument %zu is a device pointer, and not the address of one", index);
    std::memcpy(arguments.data() + offset, pointers[index++], variable.size);
  }
  return arguments;
}

void log_launch(const std::string& path, const Function& function, const ptx::Launch& launch) {
  std::vector<std::string> arguments;
  for (const auto& [variable, offset] : function.kernel.parameters) {
    std::string& hex = arguments.emplace_back();
    for (const std::byte byte : std::span(launch.arguments).subspan(offset, variable.size)) {
      for (const int shift : {4, 0})
        hex += "0123456789abcdef"[std::to_integer<int>(byte >> shift) & 15];
    }
  }
  const std::string line =
      format(R"({"kernel": %s, "grid": [%u, %u, %u], "block": [%u, %u, %u], "shared_bytes": %u, )"
             R"("arguments": %s})"
             "\n",
             json_string(function.name).c_str(), launch.grid[0], launch.grid[1], launch.grid[2],
             launch.block[0], launch.block[1], launch.block[2], launch.dynamic_shared_bytes,
             json_list(arguments).c_str());
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "ae"), std::fclose);
  require(file != nullptr, CUDA_ERROR_OPERATING_SYSTEM, "cannot write to %s", path.c_str());
  std::setvbuf(file.get(), nullptr, _IONBF,
               0);  // One write a line, as processes may share the log.
  std::fputs(line.c_str(), file.get());
}

void run(Driver& driver, Function& function, ptx::Launch& launch) try {
  if (const CUresult code = std::exchange(driver.injected_fault, CUDA_SUCCESS)) {
    throw Fault{code, "an injected fault"};
  }
  if (!driver.settings.execute) return;
  const Module& module = function.module;
  ptx::execute(function.program(), launch,
               {*driver.memory, module.context.device, module.source->globals,
                driver.settings.miscomputes_mma});
} catch (Fault& fault) {
  fault.what += ", in kernel " + function.name;
  throw;
}

}  // namespace
}  // namespace mock_cuda

using namespace mock_cuda;

CUresult cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned option_count,
                            CUjit_option* option_names, void** values) {
  return serve(__func__, [&](Driver& driver) {
    Context& context = driver.current();
    CUmodule& result = output(handle);
    require(option_count == 0 || (option_names != nullptr && values != nullptr),
            CUDA_ERROR_INVALID_VALUE, "the options are null");
    const std::span options(option_names, option_count);
    const auto write_logs = [&](const std::string& error) {
      write_log(options, values, CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, "");
      write_log(options, values, CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                error);
    };
    try {
      auto source = choose_source(static_cast<const char*>(image), context.card);
      result =
          driver.modules.add(context, std::make_shared<Module>(Module{context, std::move(source)}));
      write_logs("");
    } catch (const Violation& violation) {
      write_logs(violation.rule);
      throw;
    }
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return serve(__func__, [&](Driver& driver) {
    Context& context = driver.current();
    const Module& module = driver.modules[handle];
    require(&module.context == &context, CUDA_ERROR_INVALID_CONTEXT,
            "the module is not of the current context");
    context.finish();
    for (const auto& [name, function] : module.functions) driver.functions.destroy(function);
    driver.modules.destroy(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module_handle, const char* name) {
  return serve(__func__, [&](Driver& driver) {
    driver.current();
    Module& module = driver.modules[module_handle];
    require(name != nullptr, CUDA_ERROR_INVALID_VALUE, "the name is null");
    const auto found = module.source->routines.find(name);
    if (found == module.source->routines.end() || !found->second.is_kernel) {
      throw Failure{CUDA_ERROR_NOT_FOUND};
    }
    CUfunction& function = module.functions[name];
    if (function == nullptr) {
      function = driver.functions.add(
          module.context, std::make_shared<Function>(Function{module, name, found->second}));
    }
    output(handle) = function;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  return serve(__func__, [&](Driver& driver) {
    Function& function = driver.functions[handle];
    require(attribute < CU_FUNC_ATTRIBUTE_MAX, CUDA_ERROR_INVALID_VALUE, "there is no attribute %d",
            attribute);
    int values[CU_FUNC_ATTRIBUTE_MAX] = {};
    values[CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = function.max_threads();
    values[CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES] = function.static_shared_bytes();
    values[CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES] = static_cast<int>(function.program().local_bytes);
    values[CU_FUNC_ATTRIBUTE_NUM_REGS] = 32;
    values[CU_FUNC_ATTRIBUTE_PTX_VERSION] = function.module.source->target;
    values[CU_FUNC_ATTRIBUTE_BINARY_VERSION] = function.module.context.card.capability;
    values[CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = function.dynamic_shared_limit();
    values[CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT] = CU_SHAREDMEM_CARVEOUT_DEFAULT;
    output(value) = values[attribute];
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return serve(__func__, [&](Driver& driver) {
    Function& function = driver.functions[handle];
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
      return require(value >= -1 && value <= 100, CUDA_ERROR_INVALID_VALUE, "%d is no percentage",
                     value);
    }
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE,
            "attribute %d cannot be set", attribute);
    const int most = attribute_of(function.module.context.card,
                                  CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) -
                     function.static_shared_bytes();
    require(value >= 0 && value <= most, CUDA_ERROR_INVALID_VALUE,
            "%d bytes of dynamic shared memory were asked for, and the card has %d", value, most);
    function.chosen_dynamic_shared_limit = value;
  });
}

CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t* offset, size_t* size) {
  return serve(__func__, [&](Driver& driver) {
    const auto& parameters = driver.functions[handle].kernel.parameters;
    if (index >= parameters.size()) throw Failure{CUDA_ERROR_INVALID_VALUE};
    output(offset) = parameters[index].offset;
    if (size != nullptr) *size = parameters[index].variable.size;
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream_handle, void** pointers, void** extra) {
  return serve(__func__, [&](Driver& driver) {
    Stream& stream = driver.stream(stream_handle);
    Function& function = driver.functions[handle];
    require(&stream.context == &driver.current(), CUDA_ERROR_INVALID_HANDLE,
            "the stream is not of the current context");
    require(&function.module.context == &stream.context, CUDA_ERROR_INVALID_HANDLE,
            "the function is not of the current context");
    require(pointers == nullptr || extra == nullptr, CUDA_ERROR_INVALID_VALUE,
            "both forms of arguments were given");
    require(function.kernel.parameter_bytes <= kMaxParameterBytes, CUDA_ERROR_INVALID_VALUE,
            "%s takes %zu bytes of parameters", function.name.c_str(),
            function.kernel.parameter_bytes);
    ptx::Launch launch{{grid_x, grid_y, grid_z},
                       {block_x, block_y, block_z},
                       shared_bytes,
                       extra != nullptr ? arguments_from_buffer(function, extra)
                                        : arguments_from_pointers(driver, function, pointers)};
    check_shape(function, launch);
    if (driver.settings.execute && !function.program().unsupported.empty()) {
      const std::string reason = function.program().unsupported + ", in kernel " + function.name;
      complain(reason);
      throw Violation{CUDA_ERROR_NOT_SUPPORTED, reason};
    }
    if (!driver.settings.log_path.empty()) log_launch(driver.settings.log_path, function, launch);
    // The function outlives the work: unloading a module finishes its context's work first.
    stream.submit([&driver, &function, launch = std::move(launch)]() mutable {
      run(driver, function, launch);
    });
  });
}
