#include "card.hpp"

#include <utility>

namespace mock_cuda {
namespace {

struct Generation {
  int capability;
  int shared_kib_per_multiprocessor;
  int threads_per_multiprocessor;
  int blocks_per_multiprocessor;
};

constexpr Generation kGenerations[] = {
    {0, 48, 2048, 32},   {70, 96, 2048, 32},  {75, 64, 1024, 16},
    {80, 164, 2048, 32}, {86, 100, 1536, 16}, {87, 164, 1536, 16},
    {89, 100, 1536, 24}, {90, 228, 2048, 32}, {120, 100, 1536, 24},
};

Generation generation_of(const Card& card) {
  Generation found = kGenerations[0];
  for (const Generation& generation : kGenerations) {
    if (generation.capability <= card.capability) found = generation;
  }
  return found;
}

}  // namespace

int attribute_of(const Card& card, CUdevice_attribute attribute) {
  const Generation generation = generation_of(card);
  const int shared_bytes = generation.shared_kib_per_multiprocessor * 1024;
  const int reserved_shared_bytes = card.capability >= 80 ? 1024 : 0;
#define ATTRIBUTE(name, value)        \
  {                                   \
    CU_DEVICE_ATTRIBUTE_##name, value \
  }
  const std::pair<CUdevice_attribute, int> values[] = {
      ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR, card.capability / 10),
      ATTRIBUTE(COMPUTE_CAPABILITY_MINOR, card.capability % 10),
      ATTRIBUTE(PCI_BUS_ID, 0x18 + card.index),
      ATTRIBUTE(MULTIPROCESSOR_COUNT, 132),
      ATTRIBUTE(WARP_SIZE, 32),
      ATTRIBUTE(MAX_THREADS_PER_BLOCK, kMaxThreadsPerBlock),
      ATTRIBUTE(MAX_BLOCK_DIM_X, kMaxBlock[0]),
      ATTRIBUTE(MAX_BLOCK_DIM_Y, kMaxBlock[1]),
      ATTRIBUTE(MAX_BLOCK_DIM_Z, kMaxBlock[2]),
      ATTRIBUTE(MAX_GRID_DIM_X, kMaxGrid[0]),
      ATTRIBUTE(MAX_GRID_DIM_Y, kMaxGrid[1]),
      ATTRIBUTE(MAX_GRID_DIM_Z, kMaxGrid[2]),
      ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR, generation.threads_per_multiprocessor),
      ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR, generation.blocks_per_multiprocessor),
      ATTRIBUTE(MAX_REGISTERS_PER_BLOCK, 65536),
      ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR, 65536),
      ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK, kDefaultSharedBytes),
      ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, shared_bytes - reserved_shared_bytes),
      ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, shared_bytes),
      ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK, reserved_shared_bytes),
      ATTRIBUTE(TOTAL_CONSTANT_MEMORY, 65536),
      ATTRIBUTE(L2_CACHE_SIZE, 50 << 20),
      ATTRIBUTE(CLOCK_RATE, 1980000),
      ATTRIBUTE(MEMORY_CLOCK_RATE, 2619000),
      ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH, 5120),
      ATTRIBUTE(MAX_PITCH, 2147483647),
      ATTRIBUTE(TEXTURE_ALIGNMENT, 512),
      ATTRIBUTE(TEXTURE_PITCH_ALIGNMENT, 32),
      ATTRIBUTE(SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO, 2),
      ATTRIBUTE(ASYNC_ENGINE_COUNT, 3),
      ATTRIBUTE(GPU_OVERLAP, 1),
      ATTRIBUTE(CONCURRENT_KERNELS, 1),
      ATTRIBUTE(ECC_ENABLED, 1),
      ATTRIBUTE(CAN_MAP_HOST_MEMORY, 1),
      ATTRIBUTE(UNIFIED_ADDRESSING, 1),
      ATTRIBUTE(MANAGED_MEMORY, 1),
      ATTRIBUTE(CONCURRENT_MANAGED_ACCESS, 1),
      ATTRIBUTE(GLOBAL_L1_CACHE_SUPPORTED, 1),
      ATTRIBUTE(LOCAL_L1_CACHE_SUPPORTED, 1),
      ATTRIBUTE(COMPUTE_PREEMPTION_SUPPORTED, 1),
  };
#undef ATTRIBUTE
  for (const auto& [name, value] : values) {
    if (name == attribute) return value;
  }
  return 0;
}

}  // namespace mock_cuda
