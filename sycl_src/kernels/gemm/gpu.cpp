#include "kernels/gemm/gpu.hpp"

#include "kernels/gemm/tensor.hpp"

namespace pyneedle::gemm {

template <typename T>
void gpu::submit_finish(const Submission& submission, const Output<T>& output, const T* partials,
                        int64_t count) {
  submit_sum_of_splits(submission, output, partials, count);
}

template void gpu::submit_finish(const Submission&, const Output<float>&, const float*, int64_t);
template void gpu::submit_finish(const Submission&, const Output<double>&, const double*, int64_t);

void tensor::submit_finish(const Submission& submission, const float* partials, int64_t count) {
  gpu::submit_sum_of_splits(submission, tensor::Output::of(submission), partials, count);
}

}  // namespace pyneedle::gemm
