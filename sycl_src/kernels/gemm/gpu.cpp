#include "kernels/gemm/gpu_part.hpp"

namespace pyneedle::gemm::gpu {

template <typename T>
void submit_finish(const Submission& submission, const Output<T>& output, const Sum<T>* partials,
                   int64_t count) {
  // Loads in flight for each work-item. A small result with many splits has few work-items.
  constexpr int kAhead = 8;
  const int64_t size = submission.array(0).size();
  const int64_t features = submission.array(0).extent(-1);
  submission.for_each_item(size, [=](int64_t i) {
    Sum<T> sum = 0;
#pragma nounroll
    for (int64_t first = 0; first < count; first += kAhead) {
      Sum<T> parts[kAhead];
#pragma unroll
      for (int j = 0; j < kAhead; ++j) {
        parts[j] = first + j < count ? partials[((first + j) * size) + i] : 0;
      }
      sum += ((parts[0] + parts[1]) + (parts[2] + parts[3])) +
             ((parts[4] + parts[5]) + (parts[6] + parts[7]));
    }
    output.store_one(sum, i, output.bias != nullptr ? i % features : 0);
  });
}

template void submit_finish(const Submission&, const Output<float>&, const float*, int64_t);
template void submit_finish(const Submission&, const Output<double>&, const double*, int64_t);
template void submit_finish(const Submission&, const Output<Mixed>&, const float*, int64_t);

}  // namespace pyneedle::gemm::gpu
