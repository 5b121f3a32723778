#pragma once

#include <cstdint>
#include <string>

namespace pyneedle {

/// How kernels share out their work: large tiles on single work-items, or small ones on teams.
enum class Schedule : std::uint8_t { cpu, gpu };

/// What a device reports about itself. Reading it opens no queue.
struct DeviceInfo {
  std::string kind;  ///< "cpu", "gpu" or "accelerator"
  int index = 0;     ///< among the devices of its kind
  int ordinal = 0;   ///< among all of SYCL's devices, as DLPack and dpctl count them
  std::string name;
  std::string backend;
  std::string platform;
  std::string driver;
  std::int64_t compute_units = 0;
  std::int64_t float_lanes = 0;
  std::int64_t cuda_capability = 0;  ///< 80 for sm_80, and 0 unless it is NVIDIA's
  /// A CPU's data caches: one core's own two, and the one that it shares.
  std::int64_t l1_bytes = 0;
  std::int64_t l2_bytes = 0;
  std::int64_t l3_bytes = 0;
  std::int64_t max_group_size = 0;
  std::int64_t max_argument_bytes = 0;  ///< of one kernel, on the GPU schedule
  std::size_t global_memory_bytes = 0;
  std::size_t local_memory_bytes = 0;
  std::size_t max_block_bytes = 0;
  bool has_float64 = false;
  bool reaches_host_memory = false;  ///< whether kernels may use any pointer of the host's
  Schedule schedule = Schedule::cpu;
  std::string missing_code;  ///< why this build cannot run on it; empty if it can

  /// "cpu:0", as `find_device` takes it.
  [[nodiscard]] std::string id() const { return kind + ":" + std::to_string(index); }
};

}  // namespace pyneedle
