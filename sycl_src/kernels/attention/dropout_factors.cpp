// The dropout that the fused kernels draw a block at a time, as a whole array.

#include "kernels/attention/attention.hpp"
#include "kernels/attention/record.hpp"
#include "kernels/attention/weight_hash.hpp"
#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

using namespace attn;

template <typename T>
struct DropoutFactors {
  T* factors;
  const int64_t* random_key;
  int64_t keys;
  T dropout;

  [[nodiscard]] PYNEEDLE_INLINE std::uint64_t seed_of(int64_t query) const {
    return weight_hash::seed(weight_hash::stream(random_key), query);
  }

  [[nodiscard]] PYNEEDLE_INLINE T factor(std::uint64_t seed, int64_t key) const {
    return weight_hash::drops(seed, key, dropout) ? T(0) : 1 / (1 - dropout);
  }
};

void submit_factors(const Submission& submission) {
  const Array& result = submission.array(0);
  if (result.size() == 0) return;
  dispatch_float(result.dtype(), [&]<typename T>() {
    const DropoutFactors<T> job{submission.data<T>(0), submission.data<int64_t>(1),
                                result.extent(-1), static_cast<T>(submission.params<double>())};
    if (submission.on_gpu_schedule()) {
      submission.for_each_item(result.size(), [job](int64_t i) {
        job.factors[i] = job.factor(job.seed_of(i / job.keys), i % job.keys);
      });
      return;
    }
    submission.for_each_task(result.size() / job.keys, [job](int64_t query) {
      const std::uint64_t seed = job.seed_of(query);
      T* const row = job.factors + (query * job.keys);
      for (int64_t key = 0; key < job.keys; ++key) row[key] = job.factor(seed, key);
    });
  });
}

const Kernel kDropoutFactors{.name = "attention_dropout_factors", .submit = submit_factors};

}  // namespace

Array attention_dropout_factors(const Array& random_key, const Dims& shape, DType dtype,
                                double dropout) {
  check_dropout(dropout, random_key);
  if (shape.size() < 2 || !is_floating(dtype)) {
    fail("attention's weights are floats of shape (..., Tq, Tk), not ", dtype, " ", shape);
  }
  Array result = Array::empty(random_key.device(), shape, computed_in(dtype));
  launch({.kernel = &kDropoutFactors,
          .params = Params(dropout),
          .operands = {writes(result), reads(contiguous(random_key, DType::int64))}});
  return as_dtype(result, dtype);
}

}  // namespace pyneedle
