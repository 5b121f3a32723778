#include "kernels/gemm/tensor_path.hpp"

#include <atomic>
#include <map>
#include <mutex>

#include "base/errors.hpp"
#include "kernels/gemm/tensor_warp.hpp"
#include "runtime/queue.hpp"

namespace pyneedle::gemm::tensor {
namespace {

constexpr int kFirstCapability = 80;
constexpr int kFormats = 3;
constexpr const char* kFormatNames[kFormats] = {"bfloat16", "float16", "TF32"};

constexpr int kLineWords = 16;
constexpr int kWords = kBlock * kLineWords;
/// The last chunk is not copied, and must arrive as zeros.
constexpr int kCopiedWords = kWords - kChunkWords;

/// In each format, one matrix serves as both factors, read along its lines and across them.
struct alignas(16) Proof {
  std::uint32_t factors[kFormats][kWords];
  float products[kFormats][kBlock][kBlock];
  bool is_twin;
};

template <bool Tf32>
PYNEEDLE_INLINE void multiply_known(const Team<kWarpSize>& team, Format format, Proof& proof,
                                    Word* local) {
  const auto index = static_cast<int>(format);
  const Warp<Tf32> warp(team.member(), format == Format::float16);
  const auto matrix = LocalMatrix::of(local, kLineWords);
  for (int word = warp.lane() * kChunkWords; word < kWords; word += kWarpSize * kChunkWords) {
    Copies<>::start(matrix.at(word / kLineWords, word % kLineWords), proof.factors[index] + word,
                    word < kCopiedWords);
  }
  Copies<>::commit();
  Copies<>::wait<0>();
  team.barrier();

  constexpr int kStep = Warp<Tf32>::kStep;
  Sums<1, 1> sums;
  warp.multiply(sums, warp.template left<1>(matrix, Lines::along_depth, 0, kStep),
                warp.template right<1>(matrix, Lines::along_side, 0, 0));
  warp.multiply(sums, warp.template left<1>(matrix, Lines::along_side, 0, 0),
                warp.template right<1>(matrix, Lines::along_depth, 0, 0));
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    proof.products[index][warp.row(i % 4)][(i / 4 * 8) + warp.column(i % 4)] =
        sums.values[0][i / 4][i % 4];
  }
  team.barrier();
}

void queue_proof(sycl::handler& handler, Proof* proof) {
  const sycl::local_accessor<simd::Aligned<std::uint32_t, kChunkWords>> local(kWords / kChunkWords,
                                                                              handler);
  handler.parallel_for(sycl::nd_range<1>(kWarpSize, kWarpSize),
                       [proof, local](sycl::nd_item<1> item) PYNEEDLE_INLINE_LAMBDA {
                         const Team<kWarpSize> team(item);
                         if (team.member() == 0) proof->is_twin = !kHasInstructions;
                         auto* const words = reinterpret_cast<Word*>(&local[0]);
                         if constexpr (kHasInstructions) {
                           multiply_known<false>(team, Format::bfloat16, *proof, words);
                           multiply_known<false>(team, Format::float16, *proof, words);
                           multiply_known<true>(team, Format::tf32, *proof, words);
                         }
                       });
}

/// Small whole numbers, so that every sum is exact, with no pattern that a wrong layout would keep.
float known_value(int word, int half) {
  return static_cast<float>(1 + (((word * word) + (5 * half)) % 13));
}

std::uint32_t known_word(Format format, int word) {
  const float first = known_value(word, 0);
  return format == Format::tf32
             ? simd::same_bits<std::uint32_t>(first)
             : pack<false>(first, known_value(word, 1), format == Format::float16);
}

float known_product(Format format, int row, int column) {
  const int word_values = format == Format::tf32 ? 1 : 2;
  const auto at = [&](int line, int position) {
    const int word = (line * kLineWords) + (position / word_values);
    return word < kCopiedWords ? known_value(word, position % word_values) : 0;
  };
  const int step = kStepWords * word_values;
  float sum = 0;
  for (int k = 0; k < step; ++k) {
    sum += (at(row, step + k) * at(k, column)) + (at(k, row) * at(column, k));
  }
  return sum;
}

Verdict judge(const Proof& proof) {
  if (proof.is_twin) return {Path::twin, "this build's NVIDIA code is for a card before sm_80"};
  for (int format = 0; format < kFormats; ++format) {
    for (int i = 0; i < kBlock * kBlock; ++i) {
      const float found = proof.products[format][i / kBlock][i % kBlock];
      const float expected = known_product(static_cast<Format>(format), i / kBlock, i % kBlock);
      if (found != expected) {
        return {Path::failed, concat("element ", i, " of a small known ", kFormatNames[format],
                                     " product is ", found, ", not ", expected)};
      }
    }
  }
  return {Path::native, ""};
}

Verdict prove(Device& device) {
  const int64_t capability = device.info().cuda_capability;
  if (capability == 0) return {Path::twin, "it is no NVIDIA card"};
  if (capability < kFirstCapability) return {Path::twin, "it is older than sm_80"};

  Proof proof{};
  for (int format = 0; format < kFormats; ++format) {
    for (int word = 0; word < kWords; ++word) {
      proof.factors[format][word] = known_word(static_cast<Format>(format), word);
    }
  }
  sycl::queue& queue = device.queue().native();
  const UsmPointer<Proof> copy(sycl::malloc_device<Proof>(1, queue), {queue.get_context()});
  if (!copy) fail<DeviceError>(device.info().id(), " has no memory left to test its tensor cores");
  // A fault belongs to the device and not to the proof, so it is thrown, and leaves no verdict.
  wait_for_device([&] {
    queue.memcpy(copy.get(), &proof, sizeof proof).wait();
    queue.submit([&](sycl::handler& handler) { queue_proof(handler, copy.get()); });
    queue.memcpy(&proof, copy.get(), sizeof proof).wait();
  });
  return judge(proof);
}

std::atomic<bool> is_tf32_allowed = false;

}  // namespace

const Verdict& verdict(Device& device) {
  static std::mutex mutex;
  static std::map<const Device*, Verdict> verdicts;
  {
    const std::scoped_lock lock(mutex);
    if (const auto known = verdicts.find(&device); known != verdicts.end()) return known->second;
  }
  // Not under the lock: the wait lets other threads run, and must be able to take the GIL back.
  Verdict found = prove(device);
  const std::scoped_lock lock(mutex);
  return verdicts.emplace(&device, std::move(found)).first->second;
}

void allow_tf32(bool allowed) { is_tf32_allowed = allowed; }

bool tf32_allowed() { return is_tf32_allowed; }

bool uses_tf32(Device& device) {
  const DeviceInfo& info = device.info();
  return is_tf32_allowed && info.schedule == Schedule::gpu &&
         (info.kind == "cpu" || path(device) == Path::native);
}

}  // namespace pyneedle::gemm::tensor
