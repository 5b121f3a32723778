#include "kernels/conv/cpu_chained.hpp"

#include "kernels/conv/problems.hpp"
#include "kernels/gemm/cpu_chained.hpp"

namespace pyneedle {

void submit_chained_conv(const Submission& submission) {
  gemm::submit_chained(submission, submission.params<ConvParams>().product,
                       PatchProduct<gemm::Mixed>::of(submission));
}

}  // namespace pyneedle
