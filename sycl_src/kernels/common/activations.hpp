#pragma once

// How a row or column kernel sees its *activations*: the operands that are as large as its input.
// They keep their dtypes. Weights and statistics are small, and always of the computed type.

#include "kernels/common/mixed.hpp"
#include "kernels/common/result_dtype.hpp"

namespace pyneedle {

/// Activations that are all bfloat16. A CPU's inner loops are a few instructions long, so a test
/// of the dtype at each load would cost more than the halved traffic saves.
struct BrainStorage {
  using Real = float;
  using In = const BFloat16*;
  using Out = BFloat16*;

  static Out at(const Submission& submission, int operand) {
    return submission.data<BFloat16>(operand);
  }
};

/// Whether kernels on this storage are compiled for the GPU schedule too.
template <typename Storage>
inline constexpr bool kOnTeams = !std::is_same_v<Storage, BrainStorage>;

/// Whether those of `operands` that are present all have `dtype`.
inline bool all_have(const Submission& submission, std::initializer_list<int> operands,
                     DType dtype) {
  return std::ranges::all_of(operands, [&](int operand) {
    return !submission.array(operand) || submission.array(operand).dtype() == dtype;
  });
}

/// Calls `body.template operator()<Storage>()`. Operand 0 must be a float.
template <typename Body>
void dispatch_activations(const Submission& submission, std::initializer_list<int> activations,
                          const Body& body) {
  if (!submission.on_gpu_schedule() && all_have(submission, activations, DType::bfloat16)) {
    return body.template operator()<BrainStorage>();
  }
  dispatch_storage(submission, submission.array(0).dtype(), body);
}

}  // namespace pyneedle
