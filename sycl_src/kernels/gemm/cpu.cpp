#include "kernels/gemm/cpu.hpp"

namespace pyneedle::gemm {
namespace {

constexpr int64_t kShare = 8192;

}  // namespace

template <typename T>
void submit_partial_sums(const Submission& submission, T* out, const T* partials, int64_t count,
                         int64_t size) {
  submission.for_each_task(ceil_div(size, kShare), [=](int64_t task) {
    for (int64_t i = task * kShare; i < smaller((task + 1) * kShare, size); i += simd::kLanes<T>) {
      simd::Vec<T> sum = simd::load(out + i, size - i);
      for (int64_t part = 0; part < count; ++part) {
        sum += simd::load(partials + (part * size) + i, size - i);
      }
      simd::store(out + i, sum, size - i);
    }
  });
}

template void submit_partial_sums(const Submission&, float*, const float*, int64_t, int64_t);
template void submit_partial_sums(const Submission&, double*, const double*, int64_t, int64_t);

void submit_partial_sums(const Submission& submission, const Output<Mixed>& output,
                         const float* partials, int64_t count, int64_t size) {
  submission.for_each_task(ceil_div(size, kShare), [=](int64_t task) {
    for (int64_t i = task * kShare; i < smaller((task + 1) * kShare, size);
         i += simd::kLanes<float>) {
      simd::Vec<float> sum = simd::load(partials + i, size - i);
      if (output.addend != nullptr) sum += simd::load(output.addend + i, size - i);
      for (int64_t part = 1; part < count; ++part) {
        sum += simd::load(partials + (part * size) + i, size - i);
      }
      simd::store(output.data + i, sum, size - i);
    }
  });
}

}  // namespace pyneedle::gemm
