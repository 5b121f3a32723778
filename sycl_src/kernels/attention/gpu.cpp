// Launches attention's GPU schedule.

#include "kernels/attention/gpu.hpp"
#include "kernels/attention/gpu_bias.hpp"
#include "kernels/common/dispatch.hpp"
#include "launch/submission.hpp"

namespace pyneedle::attn {
namespace {

/// Queues the teams for a result of this size in each head, with the narrowest sums that hold it.
/// Each sum has `terms` terms.
template <template <typename, int, bool> typename Body, typename T>
void submit_teams(const Submission& submission, TeamAttention<T> problem, int64_t rows,
                  int64_t columns, int64_t terms) {
  const auto submit_variant = [&]<int Width, bool IsLong>() {
    using Tiles = TeamTiles<T, Width>;
    using Task = Body<T, Width, IsLong>;
    constexpr int kSpareValues = IsLong ? 4 * Tiles::kMembers : 0;
    constexpr int kElements = Task::kTaskElements + Tiles::kLocalElements + kSpareValues;
    static_assert(kElements * sizeof(T) <= kMaxTeamBytes);
    // Even with no columns there are statistics or levels to write.
    problem.slices = larger(ceil_div(columns, Width), 1);
    submission.for_each_team<T, Tiles::kMembers, Task::kResident>(
        problem.shape.heads * problem.slices * ceil_div(rows, Tiles::kBlock), kElements,
        Task{problem});
  };
  if constexpr (std::is_same_v<T, float>) {
    const auto submit = [&]<int Width>() {
      if (terms > kLongSequence) return submit_variant.template operator()<Width, true>();
      submit_variant.template operator()<Width, false>();
    };
    if (columns > 64) return submit.template operator()<128>();
    if (columns > 32) return submit.template operator()<64>();
    submit.template operator()<32>();
  } else {
    // float64 has digits to spare, and is not worth more kernels.
    submit_variant.template operator()<32, false>();
  }
}

}  // namespace

void submit_attention_on_gpu(const Submission& submission) {
  dispatch_float(submission.array(kQueries).dtype(), [&]<typename T>() {
    const TeamAttention<T> problem{team_problem<T>(submission)};
    submit_teams<OutputTeam>(submission, problem, problem.shape.queries, problem.shape.value_size,
                             problem.shape.keys);
  });
}

void submit_attention_backward_on_gpu(const Submission& submission) {
  dispatch_float(submission.array(kQueries).dtype(), [&]<typename T>() {
    const TeamAttention<T> problem{team_problem<T>(submission)};
    const AttentionShape& shape = problem.shape;
    submit_teams<QueryGradientTeam>(submission, problem, shape.queries, shape.key_size, shape.keys);
    submit_teams<KeyGradientTeam>(submission, problem, shape.keys,
                                  larger(shape.key_size, shape.value_size), shape.queries);
    if (!submission.array(kForMask)) return;
    using Bias = BiasGradientTeam<T>;
    const Bias bias{problem, bias_sharing(submission), submission.data<T>(kForMask)};
    submission.for_each_team<T, Bias::Tiles::kMembers>(bias.tasks(), Bias::kElements, bias);
  });
}

}  // namespace pyneedle::attn
