// A seeded fuzzer for the pool, the trace and the arena planner: fuzz_memory FIRST_SEED SEEDS.
// Its device is the host's heap, so that the sanitizers see every byte of every block.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <map>
#include <random>
#include <thread>

#include "memory/pool.hpp"
#include "memory/trace.hpp"
#include "plan/placement.hpp"

namespace {

using namespace pyneedle;
using Random = std::mt19937_64;

constexpr int kThreads = 3;
constexpr int kActions = 300;
constexpr std::size_t kCapacity = 12 << 20;
constexpr std::size_t kMaxBlock = 3 << 20;

void require(bool holds, const char* promise) {
  if (holds) return;
  std::cerr << "broken: " << promise << '\n';
  std::abort();
}

class HeapDevice final : public Upstream, public ByteAccess {
 public:
  std::byte* allocate(std::size_t bytes, UsmKind /*kind*/) override {
    // The pool promises to call the driver from one thread at a time, so there is no lock here.
    if (++calls_ % 7 == 0 || granted + bytes > kCapacity) return nullptr;
    auto memory = std::make_unique_for_overwrite<std::byte[]>(bytes);
    std::byte* base = memory.get();
    segments_[base] = {std::move(memory), bytes};
    granted += bytes;
    has_waited_ = false;
    return base;
  }

  void release(std::byte* memory) override {
    require(has_waited_, "a release follows a wait");
    granted -= segments_.at(memory).second;
    segments_.erase(memory);
  }

  void wait() override { has_waited_ = true; }

  void fill(std::span<std::byte> memory, std::byte value) override {
    std::memset(memory.data(), static_cast<int>(value), memory.size());
  }

  void read(const std::byte* memory, std::span<std::byte> to) override {
    std::memcpy(to.data(), memory, to.size());
  }

  std::size_t granted = 0;

 private:
  std::map<std::byte*, std::pair<std::unique_ptr<std::byte[]>, std::size_t>> segments_;
  std::size_t calls_ = 0;
  bool has_waited_ = false;
};

/// A block with a mark at each end, which a block that overlapped it would disturb.
struct Marked {
  Allocation block;
  std::byte mark;

  void write() const {
    if (block.bytes() > 0) block.data()[0] = block.data()[block.bytes() - 1] = mark;
  }

  void check() const {
    if (block.bytes() == 0) return;
    require(block.data()[0] == mark && block.data()[block.bytes() - 1] == mark, "no overlap");
    require(!block.find_overrun(), "guards stay whole");
  }
};

std::size_t any_size(Random& random) {
  if (random() % 50 == 0) return SIZE_MAX - (random() % 512);
  return random() % (std::size_t{1} << (random() % 23));
}

void check_trace(const Trace::Snapshot& snapshot) {
  std::size_t at_peak = 0;
  for (const Lifetime& life : snapshot.lifetimes) {
    if (!life.is_segment && life.is_live_at(snapshot.totals.peak_event)) at_peak += life.bytes;
  }
  require(at_peak == snapshot.totals.peak_live_bytes, "a bounded trace keeps its peak exact");
  require(!summarise(snapshot).empty(), "a trace has a summary");
}

void use_pool(Pool& pool, std::uint64_t seed) {
  Random random(seed);
  std::vector<Marked> held;
  std::shared_ptr<Trace> trace;
  for (int action = 0; action < kActions; ++action) {
    const auto choice = random() % 100;
    if (choice < 50) {
      const auto kind = static_cast<UsmKind>(random() % 3);
      try {
        held.push_back({pool.allocate(any_size(random), kind), static_cast<std::byte>(random())});
        held.back().write();
        held.back().block.annotate({.kernel = "fuzz", .module = 1});
      } catch (const OutOfMemory& error) {
        require(error.facts().requested_bytes > 0, "zero bytes are never refused");
      }
    } else if (choice < 88 && !held.empty()) {
      std::swap(held[random() % held.size()], held.back());
      held.back().check();
      held.pop_back();
    } else if (choice < 91) {
      pool.empty_cache();
    } else if (choice < 94) {
      pool.set_limit(random() % (2 * kCapacity));
    } else if (choice < 96 && !trace) {
      pool.attach(trace = std::make_shared<Trace>(2 + (random() % 100)));
    } else if (choice < 97 && trace) {
      pool.detach(std::exchange(trace, nullptr));
    } else if (trace) {
      check_trace(trace->snapshot());
    }
    const MemoryStats stats = pool.stats();
    require(stats.requested_bytes <= stats.live_bytes && stats.live_bytes <= stats.reserved_bytes,
            "requested <= live <= reserved");
  }
  for (const Marked& each : held) each.check();
}

void fuzz_pool(std::uint64_t seed) {
  HeapDevice device;
  Pool pool(device, kCapacity, kMaxBlock, {seed % 4 == 1 ? &device : nullptr, seed % 4 == 2});
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < kThreads; ++i) {
      threads.emplace_back([&, i] { use_pool(pool, (seed * kThreads) + i); });
    }
  }
  const MemoryStats stats = pool.stats();
  require(stats.live_bytes == 0 && stats.live_blocks == 0, "every block comes back");
  require(stats.reserved_bytes == device.granted, "reserved bytes are the device's");
  pool.empty_cache();
  require(device.granted == 0, "the whole cache can be released");
}

void fuzz_planner(std::uint64_t seed) {
  Random random(seed);
  plan::Demand demand;
  demand.steps.resize(1 + (random() % 60));
  for (std::size_t block = 0, blocks = random() % 80; block < blocks; ++block) {
    demand.block_bytes.push_back(plan::kBlockAlignment * (1 + (random() % 4096)));
    for (std::size_t use = 0, uses = 1 + (random() % 3); use < uses; ++use) {
      auto& step = demand.steps[random() % demand.steps.size()];
      if (step.empty() || step.back() != block) step.push_back(block);
    }
  }
  const plan::Placement placement = plan::place(demand);
  require(plan::check_placement(demand, placement) <= placement.bytes, "the arena holds it");
}

}  // namespace

int main(int argc, char** argv) {
  require(argc == 3, "the arguments are FIRST_SEED and SEEDS");
  const std::uint64_t first = std::stoull(argv[1]);
  const std::uint64_t seeds = std::stoull(argv[2]);
  for (std::uint64_t seed = first; seed < first + seeds; ++seed) {
    fuzz_pool(seed);
    fuzz_planner(seed);
  }
  std::cout << seeds * kThreads * kActions << " actions, " << seeds << " plans\n";
}
