#include "testing/fixtures.hpp"

#include "kernels/common/simd.hpp"
#include "kernels/gemm/cpu_tiling.hpp"
#include "launch/submission.hpp"

namespace pyneedle::testing {
namespace {

// Enough independent sums to hide the latency of two units, and few enough for AVX2's registers.
constexpr int kChains = 12;
constexpr int kWidestLanes = 16;

struct Settings {
  float factor;
  int rounds;
};

template <int Lanes>
struct Chains {
  static constexpr int64_t kValues = int64_t{kChains} * Lanes;

  float* data;
  Settings settings;

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    simd::Vec<float, Lanes> chains[kChains];
    float* const mine = data + (task * kValues);
#pragma unroll
    for (int i = 0; i < kChains; ++i) chains[i] = simd::load<float, Lanes>(mine + (i * Lanes));
#pragma unroll 4
    for (int round = 0; round < settings.rounds; ++round) {
#pragma unroll
      for (auto& chain : chains) chain = (chain * settings.factor) + 1.0F;
    }
#pragma unroll
    for (int i = 0; i < kChains; ++i) simd::store(mine + (i * Lanes), chains[i]);
  }
};

void submit_multiply_add(const Submission& submission) {
  auto* data = submission.data<float>(0);
  const auto& settings = submission.params<Settings>();
  const int64_t size = submission.array(0).size();
  if (submission.on_gpu_schedule()) {
    submission.for_each_item(size / Chains<2>::kValues, Chains<2>{data, settings});
  } else if (gemm::lanes_for(submission.info(), DType::float32) == kWidestLanes) {
    using Wide = Chains<kWidestLanes>;
    submission.for_each_task(size / Wide::kValues, Wide{data, settings});
  } else {
    submission.for_each_task(size / Chains<8>::kValues, Chains<8>{data, settings});
  }
}

const Kernel kMultiplyAdd{"multiply_add", submit_multiply_add};

}  // namespace

void multiply_add(const Array& values, float factor, int rounds) {
  constexpr int64_t kUnit = Chains<kWidestLanes>::kValues;
  if (values.dtype() != DType::float32 || !values.is_contiguous() || values.size() % kUnit != 0) {
    fail("multiply_add needs contiguous float32 values, a multiple of ", kUnit, " of them");
  }
  launch({.kernel = &kMultiplyAdd,
          .params = Params(Settings{factor, rounds}),
          .operands = {updates(values)},
          .repeatable = false});
}

}  // namespace pyneedle::testing
