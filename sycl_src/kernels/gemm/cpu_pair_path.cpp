#include <cpuid.h>

#include <map>
#include <mutex>

#include "base/environment.hpp"
#include "base/errors.hpp"
#include "base/host_hooks.hpp"
#include "kernels/gemm/dot_pairs.hpp"
#include "runtime/queue.hpp"

namespace pyneedle::gemm {
namespace {

constexpr int kLanes = 16;
constexpr int kSteps = 4;

struct KnownPairs {
  BFloat16 a[kSteps][kLanes][2];
  BFloat16 b[kSteps][kLanes][2];
  float sums[kLanes];
};

template <bool Native>
bool gives_known_product(const sycl::queue& users_queue) {
  // Small whole numbers, so that every sum is exact.
  KnownPairs host{};
  float expected[kLanes] = {};
  for (int i = 0; i < kSteps * kLanes * 2; ++i) {
    const int step = i / (2 * kLanes);
    const int lane = i / 2 % kLanes;
    const auto a = static_cast<float>(1 + (i % 7));
    const auto b = static_cast<float>((i % 11) - 3);
    host.a[step][lane][i % 2] = BFloat16(a);
    host.b[step][lane][i % 2] = BFloat16(b);
    expected[lane] += a * b;
  }
  // A queue of its own, so that it waits for none of the user's work.
  sycl::queue queue(users_queue.get_context(), users_queue.get_device());
  const UsmPointer<KnownPairs> shared(sycl::malloc_shared<KnownPairs>(1, queue),
                                      {queue.get_context()});
  if (!shared) throw std::bad_alloc();
  *shared = host;
  queue.single_task([known = shared.get()] {
    const auto pairs = [](const BFloat16* from) {
      return simd::load(reinterpret_cast<const std::uint32_t*>(from));
    };
    PairSums sums = 0;
    for (int step = 0; step < kSteps; ++step) {
      sums = dot_pairs<Native>(sums, pairs(known->a[step][0]), pairs(known->b[step][0]));
    }
    simd::store(known->sums, sums);
  });
  queue.wait();
  return std::ranges::equal(shared->sums, expected);
}

/// Whether bit `bit` is set in register `word` (EAX to EDX) of CPUID's leaf 7.
bool has_feature(unsigned subleaf, int word, int bit) {
  unsigned words[4] = {};
  __get_cpuid_count(7, subleaf, &words[0], &words[1], &words[2], &words[3]);
  return ((words[word] >> bit) & 1U) != 0;
}

/// A driver that cannot compile the instruction ends the process, so no proof could catch that.
std::string obstacle_to_native(const DeviceInfo& device, bool is_asked_for) {
  if (!__builtin_cpu_supports("avx512f") || !has_feature(1, 0, 5)) {
    return "the CPU has no AVX-512 BF16";
  }
  if (!device.platform.starts_with("Intel") || device.driver < "2025") {
    return "vdpbf16ps needs Intel's CPU driver, of 2025 or later";
  }
  if (device.float_lanes < kLanes || !environment_value("CL_CONFIG_CPU_TARGET_ARCH").empty()) {
    return "PYNEEDLE_MAX_LANES or CL_CONFIG_CPU_TARGET_ARCH rules vdpbf16ps out";
  }
  if (!__builtin_cpu_is("intel")) return "";
  // The driver has no target for Cooper Lake, the one Xeon that has the instruction and no AMX.
  if (!has_feature(0, 3, 22)) return "the driver has no vdpbf16ps for this CPU";
  return is_asked_for ? "" : "on Intel's CPUs, vdpbf16ps is slower than float32";
}

PairChoice choose(Device& device) {
  const std::string_view wish = environment_value("PYNEEDLE_BF16");
  if (!wish.empty() && wish != "native" && wish != "twin" && wish != "widen") {
    fail("PYNEEDLE_BF16 must be native, twin or widen, not \"", wish, "\"");
  }
  if (device.info().schedule != Schedule::cpu) return {PairPath::none, "it has the GPU schedule"};
  if (wish == "widen") return {PairPath::none, "PYNEEDLE_BF16 is widen"};
  const bool is_twin = wish == "twin";
  const std::string obstacle = is_twin ? "" : obstacle_to_native(device.info(), wish == "native");
  if (!obstacle.empty()) return {PairPath::none, obstacle};
  const sycl::queue& queue = device.queue().native();
  try {
    if (is_twin ? gives_known_product<false>(queue) : gives_known_product<true>(queue)) {
      return is_twin ? PairChoice{PairPath::twin, "PYNEEDLE_BF16 is twin"}
                     : PairChoice{PairPath::native, ""};
    }
    return {PairPath::none, "vdpbf16ps gave a wrong result for a known product"};
  } catch (const sycl::exception& error) {
    return {PairPath::none, concat("the driver refused vdpbf16ps: ", error.what())};
  }
}

}  // namespace

const PairChoice& pair_choice(Device& device) {
  // Most calls are for the device of the call before, and need not let go of the GIL.
  thread_local const std::pair<const Device* const, PairChoice>* last = nullptr;
  if (last != nullptr && last->first == &device) return last->second;
  blocking([&] {
    static std::mutex mutex;
    static std::map<const Device*, PairChoice> choices;
    const std::lock_guard lock(mutex);
    auto known = choices.find(&device);
    if (known == choices.end()) known = choices.emplace(&device, choose(device)).first;
    last = &*known;
  });
  return last->second;
}

}  // namespace pyneedle::gemm
