// Loads, stores and atomics, with every address checked.
#include <cstring>

#include "errors.hpp"
#include "memory.hpp"
#include "ptx_handlers.hpp"

namespace mock_cuda::ptx {
namespace {

// Addresses that lie together in the host's memory, and that a thread may use.
struct Region {
  uint64_t start = 0;
  uint64_t size = 0;
  std::byte* bytes = nullptr;
  uint64_t lane_stride = 0;

  bool holds(uint64_t address, uint64_t count) const {
    return address - start < size && count <= size - (address - start);
  }
};

enum class Access { read, write };

Region global_region(const GlobalMemory& memory, uint64_t address) {
  if (address >= kModuleWindow) {
    return {kModuleWindow, memory.module_variables.size(), memory.module_variables.data()};
  }
  const Allocation* allocation = memory.allocations.find(address);
  if (allocation == nullptr || !allocation->reachable_from(memory.device)) return {};
  return {allocation->address, allocation->size, allocation->bytes};
}

// The only region that could hold the address.
Region region_for(const Warp& warp, Space space, uint64_t address, Access access) {
  switch (space) {
    case Space::global:
      return global_region(warp.global, address);
    case Space::shared:
      return {kSharedStart, warp.shared.size(), warp.shared.data()};
    case Space::local:
      return {0, warp.local.size() / kWarpSize, warp.local.data(), warp.local.size() / kWarpSize};
    case Space::param:
      return {0, access == Access::read ? warp.arguments.size() : 0, warp.arguments.data()};
    case Space::generic:
      break;
  }
  for (const Space windowed : {Space::shared, Space::local, Space::param}) {
    if (address >> 56 != window_of(windowed) >> 56) continue;
    Region region = region_for(warp, windowed, address, access);
    region.start += window_of(windowed);
    return region;
  }
  return global_region(warp.global, address);
}

[[noreturn]] void fault(CUresult code, const Step& step, const Warp& warp, unsigned lane,
                        uint64_t address, uint64_t size, Access access) {
  constexpr const char* kSpaceNames[] = {"generic", "global", "shared", "local", "param"};
  const auto index = [&](RowIndex x) {
    return format("(%lu, %lu, %lu)", warp.rows[x][lane], warp.rows[x + 1][lane],
                  warp.rows[x + 2][lane]);
  };
  throw Fault{code, format("%s %s of %lu bytes at %s address %#lx, by thread %s of block %s",
                           code == CUDA_ERROR_MISALIGNED_ADDRESS ? "misaligned" : "illegal",
                           access == Access::read ? "read" : "write", size,
                           kSpaceNames[static_cast<int>(step.space)], address,
                           index(kThreadRows).c_str(), index(kBlockRows).c_str())};
}

using Places = std::array<std::byte*, kWarpSize>;

// Where each lane's values are. Not inlined, as all handlers share it.
[[gnu::noinline]] Places locate(const Step& step, const Warp& warp, Lanes lanes,
                                uint64_t value_size, Access access) {
  const uint64_t size = value_size * step.vector_length;
  // The small spaces have 32-bit addresses, which may come from 32-bit registers.
  const uint64_t address_mask = step.space <= Space::global ? ~uint64_t{0} : ~uint32_t{0};
  const Row& bases = warp.rows[step.rows[0]];
  Places places;
  Region region;
  for (const unsigned lane : EachLane{lanes}) {
    const uint64_t address = (bases[lane] + step.immediate) & address_mask;
    if ((address & (size - 1)) != 0) {
      fault(CUDA_ERROR_MISALIGNED_ADDRESS, step, warp, lane, address, size, access);
    }
    if (!region.holds(address, size)) {
      region = region_for(warp, step.space, address, access);
      if (!region.holds(address, size)) {
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, step, warp, lane, address, size, access);
      }
    }
    places[lane] = region.bytes + (address - region.start) + lane * region.lane_stride;
  }
  return places;
}

template <class T>
T read(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

template <class T>
void write(std::byte* place, uint64_t bits) {
  const auto value = static_cast<T>(bits);
  std::memcpy(place, &value, sizeof value);
}

template <class T>
void load(const Step& step, Warp& warp, Lanes lanes) {
  const Places places = locate(step, warp, lanes, sizeof(T), Access::read);
  for (unsigned i = 0; i < step.vector_length; ++i) {
    Row& values = warp.rows[step.rows[i + 1]];
    for (const unsigned lane : EachLane{lanes})
      values[lane] = to_bits(read<T>(places[lane] + i * sizeof(T)));
  }
}

template <class T>
void store(const Step& step, Warp& warp, Lanes lanes) {
  const Places places = locate(step, warp, lanes, sizeof(T), Access::write);
  for (unsigned i = 0; i < step.vector_length; ++i) {
    const Row& values = warp.rows[step.rows[i + 1]];
    for (const unsigned lane : EachLane{lanes})
      write<T>(places[lane] + i * sizeof(T), values[lane]);
  }
}

// One lane at a time, as several may have the same address.
template <class T>
void atomic(const Step& step, Warp& warp, Lanes lanes) {
  const Places places = locate(step, warp, lanes, sizeof(T), Access::write);
  const Step update{.rows = {kScratchRow, kScratchRow, step.rows[2], step.rows[3]}};
  for (const unsigned lane : EachLane{lanes}) {
    const uint64_t old = warp.rows[kScratchRow][lane] = read<T>(places[lane]);
    step.atomic_update(update, warp, Lanes{1} << lane);
    write<T>(places[lane], warp.rows[kScratchRow][lane]);
    warp.rows[step.rows[1]][lane] = old;
  }
}

}  // namespace

Handler find_load(Type type) {
  constexpr Handler kUnsigned[] = {load<uint8_t>, load<uint16_t>, load<uint32_t>, load<uint64_t>};
  constexpr Handler kSigned[] = {load<int8_t>, load<int16_t>, load<int32_t>, load<uint64_t>};
  return (is_signed(type) ? kSigned : kUnsigned)[std::countr_zero(size_of(type))];
}

Handler find_store(Type type) {
  constexpr Handler kStores[] = {store<uint8_t>, store<uint16_t>, store<uint32_t>, store<uint64_t>};
  return kStores[std::countr_zero(size_of(type))];
}

Handler find_atomic(Type type) {
  constexpr Handler kAtomics[] = {nullptr, nullptr, atomic<uint32_t>, atomic<uint64_t>};
  return kAtomics[std::countr_zero(size_of(type))];
}

}  // namespace mock_cuda::ptx
