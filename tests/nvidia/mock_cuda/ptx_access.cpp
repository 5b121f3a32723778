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

[[noreturn]] void fault(CUresult code, const Step& step, Warp& warp, unsigned lane,
                        uint64_t address, uint64_t size, Access access) {
  constexpr const char* kSpaceNames[] = {"generic", "global", "shared", "local", "param"};
  const auto index = [&](RowIndex x) {
    return format("(%lu, %lu, %lu)", warp.registers.row(x)[lane], warp.registers.row(x + 1)[lane],
                  warp.registers.row(x + 2)[lane]);
  };
  throw Fault{code, format("%s %s of %lu bytes at %s address %#lx, by thread %s of block %s",
                           code == CUDA_ERROR_MISALIGNED_ADDRESS ? "misaligned" : "illegal",
                           access == Access::read ? "read" : "write", size,
                           kSpaceNames[static_cast<int>(step.space)], address,
                           index(kThreadRows).c_str(), index(kBlockRows).c_str())};
}

// The small spaces have 32-bit addresses, which may come from 32-bit registers.
uint64_t address_from(const Step& step, uint64_t base) {
  return (base + step.immediate) & (step.space <= Space::global ? ~uint64_t{0} : ~uint32_t{0});
}

// Where one lane's values are in the host's memory. `region` is a guess, which this corrects.
std::byte* locate_one(const Step& step, Warp& warp, unsigned lane, uint64_t address, uint64_t size,
                      Access access, Region& region) {
  if ((address & (size - 1)) != 0) {
    fault(CUDA_ERROR_MISALIGNED_ADDRESS, step, warp, lane, address, size, access);
  }
  if (!region.holds(address, size)) region = region_for(warp, step.space, address, access);
  if (!region.holds(address, size)) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, step, warp, lane, address, size, access);
  }
  return region.bytes + (address - region.start) + lane * region.lane_stride;
}

// Null unless all lanes read the same bytes.
const std::byte* locate_uniform(const Step& step, Warp& warp, Lanes lanes, uint64_t size) {
  if (!warp.registers.is_uniform(step.rows[0], lanes)) return nullptr;
  const uint64_t address = address_from(step, warp.registers.uniform(step.rows[0]));
  Region region;
  const std::byte* place =
      locate_one(step, warp, *EachLane{lanes}, address, size, Access::read, region);
  return region.lane_stride == 0 ? place : nullptr;
}

// A signed value is extended by its sign.
template <class T>
uint64_t read(const std::byte* place, unsigned element = 0) {
  T value;
  std::memcpy(&value, place + element * sizeof value, sizeof value);
  return static_cast<uint64_t>(value);
}

template <class T>
void write(uint64_t bits, std::byte* place, unsigned element = 0) {
  const auto value = static_cast<T>(bits);
  std::memcpy(place + element * sizeof value, &value, sizeof value);
}

template <class T>
void load(const Step& step, Warp& warp, Lanes lanes) {
  const uint64_t size = sizeof(T) * step.vector_length;
  if (const std::byte* place = locate_uniform(step, warp, lanes, size)) {
    for (unsigned i = 0; i < step.vector_length; ++i) {
      warp.registers.set_uniform(step.rows[i + 1], read<T>(place, i), lanes);
    }
    return;
  }
  const Places places = locate(step, warp, lanes, size, Access::read);
  for (unsigned i = 0; i < step.vector_length; ++i) {
    Row& values = warp.registers.overwrite(step.rows[i + 1], lanes);
    for_each_lane(lanes, [&](unsigned lane) { values[lane] = read<T>(places[lane], i); });
  }
}

template <class T>
void store(const Step& step, Warp& warp, Lanes lanes) {
  const Places places = locate(step, warp, lanes, sizeof(T) * step.vector_length, Access::write);
  for (unsigned i = 0; i < step.vector_length; ++i) {
    const Row& values = warp.registers.row(step.rows[i + 1]);
    for_each_lane(lanes, [&](unsigned lane) { write<T>(values[lane], places[lane], i); });
  }
}

// One lane at a time, as several may have the same address.
template <class T>
void atomic(const Step& step, Warp& warp, Lanes lanes) {
  const Places places = locate(step, warp, lanes, sizeof(T), Access::write);
  for (const unsigned lane : EachLane{lanes}) {
    uint64_t sources[kMaxSources] = {read<T>(places[lane])};
    for (unsigned i = 1; i < step.operation->source_count; ++i) {
      sources[i] = warp.registers.row(step.rows[i + 1])[lane];
    }
    write<T>(step.operation->once(sources), places[lane]);
    warp.registers.overwrite(step.rows[1], Lanes{1} << lane)[lane] = sources[0];
  }
}

}  // namespace

// Not inlined, as all handlers share it.
[[gnu::noinline]] Places locate(const Step& step, Warp& warp, Lanes lanes, uint64_t size,
                                Access access) {
  const Row& bases = warp.registers.row(step.rows[0]);
  Region region = region_for(warp, step.space, address_from(step, bases[*EachLane{lanes}]), access);
  Places places;
  // The usual case, without a branch: all 32 addresses are aligned, and in the first one's region.
  if (region.size >= size && region.lane_stride == 0) {
    const uint64_t start = region.start, last = region.size - size;
    const auto bytes = reinterpret_cast<uintptr_t>(region.bytes);
    uint64_t signs = 0, low_bits = 0;
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      const uint64_t offset = address_from(step, bases[lane]) - start;
      signs |= offset | (last - offset);
      low_bits |= offset;  // Every region starts aligned.
      places[lane] = reinterpret_cast<std::byte*>(bytes + offset);
    }
    if (signs >> 63 == 0 && (low_bits & (size - 1)) == 0) return places;
  }
  for (const unsigned lane : EachLane{lanes}) {
    places[lane] =
        locate_one(step, warp, lane, address_from(step, bases[lane]), size, access, region);
  }
  return places;
}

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
