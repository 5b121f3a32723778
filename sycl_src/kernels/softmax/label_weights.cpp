#include "kernels/softmax/label_weights.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/indices.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/reduce/reduce.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

struct Settings {
  int64_t classes;
  int64_t ignored;
  bool ignores;
};

/// Operands: the sum of each run of the labels, the labels, and any weight.
void submit_runs(const Submission& submission) {
  const Settings settings = submission.params<Settings>();
  const int64_t runs = submission.array(0).size();
  const int64_t count = submission.array(1).size();
  const int64_t length = ceil_div(count, runs);
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    T* const sums = submission.data<T>(0);
    const IndexList<T> labels{submission.data<std::byte>(1), submission.array(1).dtype()};
    const T* const weight = submission.data<T>(2);
    const auto add_run = [=](int64_t run) {
      LongSum<T> total;
#pragma nounroll
      for (int64_t at = run * length; at < smaller((run + 1) * length, count); ++at) {
        const int64_t label = labels[at];
        if (settings.ignores && label == settings.ignored) continue;
        total.add(weight != nullptr && label >= 0 && label < settings.classes ? weight[label] : 1);
      }
      sums[run] = total.value();
    };
    if (submission.on_gpu_schedule()) return submission.for_each_item(runs, add_run);
    submission.for_each_task(runs, add_run);
  });
}

const Kernel kLabelWeights{"label_weights", submit_runs};

}  // namespace

Array total_label_weight(const Array& labels, const Array& weight, int64_t classes,
                         std::optional<int64_t> ignored, DType dtype) {
  const int64_t run = labels.device().info().schedule == Schedule::gpu ? 16 : 16384;
  const Array sums =
      Array::empty(labels.device(), {larger(ceil_div(labels.size(), run), 1)}, dtype);
  launch({.kernel = &kLabelWeights,
          .params = Params(Settings{classes, ignored.value_or(0), ignored.has_value()}),
          .operands = {writes(sums), reads(labels), reads(weight)}});
  return sums.size() == 1 ? sums.as_strided({}, {}, 0) : reduce(Reduction::sum, sums, {0}, false);
}

}  // namespace pyneedle
