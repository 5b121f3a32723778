// The CPU schedule of conv as a matrix product.

#include "kernels/gemm/cpu.hpp"

#include "kernels/conv/problems.hpp"

namespace pyneedle {

void submit_conv_on_cpu(const Submission& submission, ConvDirection direction) {
  const gemm::Shape& shape = submission.params<ConvParams>().product;
  gemm::dispatch_product(submission, shape.factors, [&]<typename T>() {
    if (direction == ConvDirection::input_gradient) {
      gemm::submit<T>(submission, shape, PhaseProduct<T>::of(submission));
    } else {
      gemm::submit<T>(submission, shape, PatchProduct<T>::of(submission));
    }
  });
}

}  // namespace pyneedle
