// A kernel as the interpreter runs it: steps that each work on the 32 lanes of a warp.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "ptx_arithmetic.hpp"
#include "ptx_registers.hpp"
#include "ptx_source.hpp"

namespace mock_cuda {
class Memory;
}

namespace mock_cuda::ptx {

// The rows that every program starts with. The special registers take three each, for x, y and z.
enum : RowIndex {
  kThreadRows = 0,
  kBlockSizeRows = 3,
  kBlockRows = 6,
  kGridSizeRows = 9,
  kLaneRow = 12,
  kCarryRow,
  kDynamicSharedRow,
  kScratchRow,
  kFixedRowCount,
  kNoRow = ~RowIndex{0},
};

// Where a state space appears among generic addresses. No host address is as high.
constexpr uint64_t window_of(Space space) {
  return space <= Space::global ? 0 : uint64_t{static_cast<uint8_t>(space)} << 56;
}

// The global address of a module's variables.
inline constexpr uint64_t kModuleWindow = uint64_t{1} << 56;
// As on a card, a block's shared memory does not start at 0.
inline constexpr uint64_t kSharedStart = 1024;

struct Step;
struct Warp;
using Handler = void (*)(const Step&, Warp&, Lanes);

// A `whole_warp` step waits until all lanes have reached it.
enum class Flow : uint8_t { next, whole_warp, branch, barrier, exit };

// Those of an mma.
inline constexpr unsigned kMaxStepRows = 14;

struct Step {
  Handler handler = nullptr;
  Flow flow = Flow::next;
  bool guard_negated = false;
  Space space = Space::generic;
  uint8_t vector_length = 1;
  RowIndex guard = kNoRow;
  std::array<RowIndex, kMaxStepRows> rows{};
  // A branch's target, an address's offset, or a rounding mode.
  int64_t immediate = 0;
  const Operation* operation = nullptr;
};

struct Constant {
  RowIndex row;
  uint64_t bits;
};

struct Program {
  std::vector<Step> steps;
  std::vector<Constant> constants;
  RowIndex row_count = kFixedRowCount;
  uint64_t static_shared_bytes = 0;
  uint64_t local_bytes = 0;
  std::string unsupported;  // If not empty, why it cannot run.
};

Program decode(const Source& source, const Routine& kernel);

struct Launch {
  Dimensions grid;
  Dimensions block;
  uint32_t dynamic_shared_bytes;
  std::vector<std::byte> arguments;
};

// What all threads of a launch can address.
struct GlobalMemory {
  const Memory& allocations;
  int device;
  std::span<std::byte> module_variables;
  bool miscomputes_mma;
};

// Throws a Fault where a card would raise one.
void execute(const Program& program, Launch& launch, const GlobalMemory& memory);

// Where each lane's values are in the host's memory.
using Places = std::array<std::byte*, kWarpSize>;

inline constexpr unsigned kCopyBytes = 16;

struct PendingCopy {
  std::byte* target;
  uint64_t group;
  std::array<std::byte, kCopyBytes> bytes{};
};

// Each lane's asynchronous copies that have not arrived, the oldest first.
struct Copies {
  std::array<std::deque<PendingCopy>, kWarpSize> pending;
  std::array<uint64_t, kWarpSize> open_group{};
  Places targets{};  // Of the instruction that is starting.
};

// What a step can reach.
struct Warp {
  Registers registers;
  const GlobalMemory& global;
  std::span<std::byte> arguments;
  std::span<std::byte> shared;
  std::span<std::byte> local;  // Of all lanes, one after another.
  Copies copies{};
};

}  // namespace mock_cuda::ptx
