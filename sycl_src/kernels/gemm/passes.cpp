#include "kernels/gemm/passes.hpp"

#include "kernels/common/long_sum.hpp"

namespace pyneedle::gemm {

template <typename T>
void submit_settle(const Submission& submission, bool is_first, bool restores) {
  constexpr int64_t kShare = 8192;
  T* const out = submission.data<T>(0);
  T* const totals = submission.scratch<T>().data();
  const int64_t size = submission.array(0).size();
  const auto settle_one = [=](int64_t i) {
    T total = is_first ? T(0) : totals[i];
    T recent = out[i];
    settle(total, recent);
    totals[i] = total;
    out[i] = restores ? total : recent;
  };
  if (submission.on_gpu_schedule()) return submission.for_each_item(size, settle_one);
  submission.for_each_task(ceil_div(size, kShare), [=](int64_t task) {
    for (int64_t i = task * kShare; i < smaller((task + 1) * kShare, size); ++i) settle_one(i);
  });
}

template void submit_settle<float>(const Submission&, bool, bool);
template void submit_settle<double>(const Submission&, bool, bool);

}  // namespace pyneedle::gemm
