#include "runtime/device.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <vector>

#include "base/environment.hpp"
#include "base/errors.hpp"
#include "memory/host_memory.hpp"
#include "runtime/device_code.hpp"
#include "runtime/known_product.hpp"
#include "runtime/queue.hpp"

namespace pyneedle {

struct Device::Native {
  sycl::device device;
};

namespace {

std::string kind_of(const sycl::device& device) {
  if (device.is_cpu()) return "cpu";
  return device.is_gpu() ? "gpu" : "accelerator";
}

Schedule schedule_of(const sycl::device& device) {
  const std::string_view value = environment_value("PYNEEDLE_SCHEDULE");
  if (!value.empty() && value != "cpu" && value != "gpu") {
    fail("PYNEEDLE_SCHEDULE must be cpu or gpu, not \"", value, "\"");
  }
  return device.is_cpu() && value != "gpu" ? Schedule::cpu : Schedule::gpu;
}

/// A CPU runs the GPU schedules only to test them, so it takes the least of any GPU: Intel's.
int64_t argument_limit(const sycl::device& device) {
  if (device.is_cpu()) return 2048;
  return static_cast<int64_t>(device.get_info<sycl::info::device::max_parameter_size>());
}

/// The variables let any CPU run, and test, the tiles that a CPU of another width gets.
int64_t float_lanes(const sycl::device& device) {
  if (environment_value("PYNEEDLE_MAX_LANES") == "8") return 8;
  if (environment_value("PYNEEDLE_LANES") == "16") return 16;
  return device.get_info<sycl::info::device::native_vector_width_float>();
}

/// SYCL reports only one level of cache, so the C library is asked. It gives 0 if it does not know.
/// Of a core's own caches, this is one hardware thread's share.
int64_t cache_bytes(const sycl::device& device, int level, int64_t usual) {
  if (!device.is_cpu()) return 0;
  const int64_t bytes = sysconf(level);
  int has_two_threads = 0;
  std::ifstream("/sys/devices/system/cpu/smt/active") >> has_two_threads;
  return (bytes > 0 ? bytes : usual) / (level == _SC_LEVEL3_CACHE_SIZE ? 1 : 1 + has_two_threads);
}

#ifdef SYCL_IMPLEMENTATION_ONEAPI
bool loads_spirv(const sycl::device& device) {
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations"  // no aspect says this
  return device.has_extension("cl_khr_il_program");
#pragma clang diagnostic pop
}
#endif

DeviceInfo describe(const sycl::device& device, int index, int ordinal) {
  namespace info = sycl::info::device;
#ifdef SYCL_IMPLEMENTATION_ONEAPI
  std::string backend = concat(device.get_backend());
  if (backend.starts_with("ext_oneapi_")) backend.erase(0, std::size("ext_oneapi_") - 1);
  const std::string missing =
      backend == "opencl" && !loads_spirv(device)
          ? "its OpenCL driver cannot load SPIR-V. Use Intel's driver, or PoCL 7 from conda-forge."
          : missing_code(backend, device.get_info<info::version>(), nvidia_architecture());
#else
  const std::string backend = device.get_platform().get_info<sycl::info::platform::name>();
  const std::string missing;  // AdaptiveCpp compiles for the device at first use
#endif
  return {.kind = kind_of(device),
          .index = index,
          .ordinal = ordinal,
          .name = device.get_info<info::name>(),
          .backend = backend,
          .platform = device.get_platform().get_info<sycl::info::platform::name>(),
          .driver = device.get_info<info::driver_version>(),
          .compute_units = device.get_info<info::max_compute_units>(),
          .float_lanes = float_lanes(device),
          .cuda_capability = backend == "cuda" ? capability(device.get_info<info::version>()) : 0,
          .l1_bytes = cache_bytes(device, _SC_LEVEL1_DCACHE_SIZE, 32 << 10),
          .l2_bytes = cache_bytes(device, _SC_LEVEL2_CACHE_SIZE, 512 << 10),
          .l3_bytes = cache_bytes(device, _SC_LEVEL3_CACHE_SIZE, 8 << 20),
          .max_group_size = static_cast<int64_t>(device.get_info<info::max_work_group_size>()),
          .max_argument_bytes = argument_limit(device),
          .global_memory_bytes = device.get_info<info::global_mem_size>(),
          .local_memory_bytes = device.get_info<info::local_mem_size>(),
          .max_block_bytes = device.get_info<info::max_mem_alloc_size>(),
          .has_float64 = device.has(sycl::aspect::fp64),
          .reaches_host_memory = device.has(sycl::aspect::usm_system_allocations),
          .schedule = schedule_of(device),
          .missing_code = missing};
}

/// Any driver but the one that we install must prove itself before it gets the user's work. PoCL,
/// for one, skips a kernel that it cannot link, and reports no error.
std::unique_ptr<Queue> start_queue(const DeviceInfo& info, const sycl::device& device) try {
  auto queue = std::make_unique<Queue>(device);
  if (info.schedule == Schedule::cpu && info.platform.starts_with("Intel")) return queue;
  if (const auto error = error_in_known_product(queue->native())) {
    fail<DeviceError>(info.id(), " (", info.name, ") cannot be used: ", *error, ".");
  }
  return queue;
} catch (const sycl::exception& error) {
  fail<DeviceError>("the driver of ", info.id(), " could not start (", error.what(), ").",
                    info.kind == "cpu" ? " `pyneedle devices` may say why." : "");
}

}  // namespace

/// The process's devices, and what becomes of them in a forked child.
class Registry {
 public:
  static inline std::atomic<Registry*> discovered = nullptr;
  static inline std::atomic<bool> forked = false;

  Registry() {
    std::map<std::string, int> counts;
    int ordinal = -1;
    for (const sycl::device& device : sycl::device::get_devices()) {
      ++ordinal;
      if (!device.has(sycl::aspect::usm_device_allocations)) continue;
      owned_.push_back(
          std::make_unique<Device>(describe(device, counts[kind_of(device)]++, ordinal),
                                   std::make_unique<Device::Native>(device)));
      all.push_back(owned_.back().get());
    }
    discovered = this;
    // A driver's library, as it is unloaded, waits for queued work with threads that a child lacks.
    on_exit(
        [](int status, void* /*argument*/) {
          if (!forked) return;
          static_cast<void>(std::fflush(nullptr));
          std::_Exit(status);
        },
        nullptr);
    pthread_atfork(nullptr, nullptr, [] {
      forked = true;
      for (Device* device : discovered.load()->all) {
        if (device->is_open_) device->pool_->abandon();
      }
    });
  }

  std::vector<Device*> all;

 private:
  std::vector<std::unique_ptr<Device>> owned_;
};

Device::Device(DeviceInfo info, std::unique_ptr<Native> native)
    : info_(std::move(info)), native_(std::move(native)) {}

Device::~Device() = default;

void Device::open() {
  refuse_if_forked();
  if (is_open_) return;
  if (!info_.missing_code.empty()) {
    fail<DeviceError>(info_.id(), " (", info_.name, ") cannot be used: ", info_.missing_code);
  }
  const bool debug = environment_switch("PYNEEDLE_DEBUG", false);
  const bool bypass = environment_switch("PYNEEDLE_NO_POOL", false);
  std::call_once(opening_, [&] {
    queue_ = start_queue(info_, native_->device);
    pool_ = std::make_unique<Pool>(*queue_, default_limit(), info_.max_block_bytes,
                                   AllocatorMode{debug ? queue_.get() : nullptr, bypass});
    is_open_ = true;
  });
}

Queue& Device::queue() {
  open();
  return *queue_;
}

Pool& Device::pool() {
  open();
  return *pool_;
}

void Device::synchronize() { queue().synchronize(); }

std::size_t Device::default_limit() const {
  if (info_.kind != "cpu") return info_.global_memory_bytes;
  // CPU drivers overcommit, so only this limit stands before the kernel's OOM killer.
  // A tenth is left for the rest of the process.
  return usable_host_memory() / 10 * 9;
}

std::span<Device* const> devices() {
  refuse_if_forked();
  [[clang::no_destroy]] static const Registry registry;
  return registry.all;
}

Device& find_device(std::string_view id) {
  std::string known;
  Device* unusable = nullptr;
  for (Device* device : devices()) {
    const DeviceInfo& info = device->info();
    if (id == info.id() || (id == info.kind && info.missing_code.empty())) return *device;
    if (id == info.kind && info.index == 0) unusable = device;
    known += concat(known.empty() ? "" : ", ", info.id(), " (", info.name, ")");
  }
  if (unusable != nullptr) return *unusable;  // using it says what is wrong
  fail("there is no device \"", id, "\". The devices are: ", known.empty() ? "none" : known);
}

bool is_forked_child() { return Registry::forked; }

void refuse_if_forked() {
  if (!Registry::forked) return;
  fail<DeviceError>(
      "this process was forked after its parent had used SYCL, whose threads do not survive a "
      "fork. Start workers with multiprocessing's \"spawn\" or \"forkserver\" method.");
}

void drain_devices() {
  const Registry* registry = Registry::discovered;
  if (registry == nullptr || Registry::forked) return;
  std::exception_ptr failure;
  for (Device* device : registry->all) {
    if (!device->is_open_) continue;
    device->pool_->stop_poisoning();
    try {
      device->queue_->wait();
    } catch (const DeviceError&) {
      failure = std::current_exception();  // the other devices still need their wait
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace pyneedle
