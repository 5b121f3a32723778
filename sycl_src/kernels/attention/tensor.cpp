// Attention on tensor cores, for 16-bit operands. Teams share the work as in gpu.hpp. Scores, their
// softmax and all sums are float32, and the weights are rounded to 16 bits for the next product.

#include "kernels/attention/tensor_softmax.hpp"
#include "kernels/gemm/tensor_path.hpp"

namespace pyneedle::attn {
namespace {

constexpr int kNarrowHead = 64;
constexpr int kWideHead = 128;
/// The sums are plain ones. Over more terms, they could drift by as much as a float16 is rounded.
constexpr int64_t kMostTerms = int64_t{1} << 17;

/// A backward team has four tiles and twice the scores, so its steps are half as long.
template <int Width>
using BackwardTiles = TensorTiles<Width, Width == kNarrowHead ? 32 : 16, 2>;

/// The output of a block of queries. Values travel while keys are multiplied, and the reverse.
template <int Width>
struct TensorOutput : TensorProblem {
  using Tiles = TensorTiles<Width, Width == kNarrowHead ? 64 : 32, 1>;
  using Block = ScoreBlock<Tiles, false>;

  /// A member's part of the online softmax of its two rows.
  struct Running {
    float largest[2] = {kHidden<float>, kHidden<float>};
    float totals[2] = {};
  };

  PYNEEDLE_INLINE void operator()(const Team<Tiles::kMembers>& team, int64_t number,
                                  float* local) const {
    const Tiles tiles(team, local + kTaskElements, is_float16);
    const Task& task = share_task<Tiles, true>(team, number, local);
    const auto queries = tiles.own(0);
    const auto keys = tiles.walked(0);
    const auto values = tiles.walked(1);
    const auto request_keys = [&](int64_t from) PYNEEDLE_INLINE_LAMBDA {
      const int64_t key = Block{*this, task, tiles, from}.first_seen();
      if (key < task.end) tiles.template request<Tiles::kWalk>(keys, task.matrices[kKeys], key);
      return key;
    };
    tiles.template request<Tiles::kBlock>(queries, task.matrices[kQueries], task.top);
    typename Tiles::Result sums;
    Running running;
#pragma nounroll
    for (int64_t key = request_keys(0); key < task.end;) {
      tiles.await();
      tiles.template request<Tiles::kWalk>(values, task.matrices[kValues], key);
      auto weights = tiles.score(queries, keys, shape.key_size);
      exponentiate(Block{*this, task, tiles, key}, weights, running, sums);
      tiles.await();
      key = request_keys(key + Tiles::kWalk);
      tiles.add_product(weights, values, shape.value_size, sums);
    }

    tiles.fold_rows(running.totals, [](float a, float b) { return a + b; });
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = running.totals[half];
      const int64_t query = task.top + tiles.row(half);
      factors[half] = total == 0 ? 0.0F : kept_factor / total;
      if (!tiles.leads_rows() || query >= shape.queries) continue;
      statistics.store((task.head * shape.queries) + query, running.largest[half], total);
    }
    Tiles::scale_rows(sums, factors);
    tiles.store(sums, queries, task.matrices[kOutput], task.top);
  }

  /// Turns a block's products into the weights that dropout keeps, and rescales the earlier sums.
  static PYNEEDLE_INLINE void exponentiate(const Block& block, typename Tiles::Scores& scores,
                                           Running& running, typename Tiles::Result& sums) {
    block.apply_masks(scores);
    float shifts[2] = {running.largest[0], running.largest[1]};
    Tiles::for_each([&](int half, int index) PYNEEDLE_INLINE_LAMBDA {
      shifts[half] = sycl::fmax(shifts[half], Tiles::at(scores, half, index));
    });
    block.tiles.fold_rows(shifts, [](float a, float b) { return sycl::fmax(a, b); });
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float before = running.largest[half];
      running.largest[half] = shifts[half];
      if (shifts[half] == kHidden<float>) shifts[half] = 0;
      factors[half] = weight_for(before - shifts[half]);
      running.totals[half] *= factors[half];
    }
    const auto dropped = block.dropped();
    Tiles::for_each([&](int half, int index) PYNEEDLE_INLINE_LAMBDA {
      float& score = Tiles::at(scores, half, index);
      const float weight = weight_for(score - shifts[half]);
      running.totals[half] += weight;
      score = dropped.has(half, index) ? 0.0F : weight;
    });
    Tiles::scale_rows(sums, factors);
  }
};

/// The gradient of a block of queries. It also leaves their levels for `TensorKeyGradient`.
template <int Width>
struct TensorQueryGradient : TensorProblem {
  using Tiles = BackwardTiles<Width>;
  using Block = ScoreBlock<Tiles, false>;

  PYNEEDLE_INLINE void operator()(const Team<Tiles::kMembers>& team, int64_t number,
                                  float* local) const {
    const Tiles tiles(team, local + kTaskElements, is_float16);
    const Task& task = share_task<Tiles, true>(team, number, local);
    const auto queries = tiles.own(0);
    const auto grad = tiles.own(1);
    const auto keys = tiles.walked(0);
    const auto values = tiles.walked(1);
    const auto request_values = [&](int64_t from) PYNEEDLE_INLINE_LAMBDA {
      const int64_t key = Block{*this, task, tiles, from}.first_seen();
      if (key < task.end) tiles.template request<Tiles::kWalk>(values, task.matrices[kValues], key);
      return key;
    };
    // The output borrows the queries' tile, until the levels are known.
    tiles.template request<Tiles::kBlock>(queries, task.matrices[kOutput], task.top);
    tiles.template request<Tiles::kBlock>(grad, task.matrices[kGrad], task.top);
    tiles.await();
    float own_levels[2];
    tiles.dot_rows(queries, grad, own_levels);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64_t query = task.top + tiles.row(half);
      if (!tiles.leads_rows() || query >= shape.queries) continue;
      levels[(task.head * shape.queries) + query] = own_levels[half];
    }
    team.barrier();
    tiles.template request<Tiles::kBlock>(queries, task.matrices[kQueries], task.top);

    typename Tiles::Result sums;
#pragma nounroll
    for (int64_t key = request_values(0); key < task.end;) {
      const Block block{*this, task, tiles, key};
      tiles.await();
      tiles.template request<Tiles::kWalk>(keys, task.matrices[kKeys], key);
      auto slopes = tiles.score(grad, values, shape.value_size);
      tiles.await();
      key = request_values(key + Tiles::kWalk);
      auto weights = tiles.score(queries, keys, shape.key_size);
      block.differentiate([&](int half, int64_t /*position*/) { return own_levels[half]; }, weights,
                          slopes);
      tiles.add_product(slopes, keys, shape.key_size, sums);
    }
    Tiles::scale_rows(sums, {scale, scale});
    tiles.store(sums, queries, task.matrices[kForQueries], task.top);
  }
};

/// The gradients of a block of keys and of their values. Scores are transposed here.
template <int Width>
struct TensorKeyGradient : TensorProblem {
  using Tiles = BackwardTiles<Width>;
  using Block = ScoreBlock<Tiles, true>;

  /// Where heads are grouped, each leaves its part of the two gradients here, unrounded.
  float* key_parts;
  float* value_parts;

  PYNEEDLE_INLINE void operator()(const Team<Tiles::kMembers>& team, int64_t number,
                                  float* local) const {
    const Tiles tiles(team, local + kTaskElements, is_float16);
    const Task& task = share_task<Tiles, false>(team, number, local);
    const auto keys = tiles.own(0);
    const auto values = tiles.own(1);
    const auto queries = tiles.walked(0);
    const auto grad = tiles.walked(1);
    tiles.template request<Tiles::kBlock>(keys, task.matrices[kKeys], task.top);
    tiles.template request<Tiles::kBlock>(values, task.matrices[kValues], task.top);
    typename Tiles::Result for_keys;
    typename Tiles::Result for_values;
    Block block{*this, task, tiles, larger(task.top + 1 - shape.visible_keys(0, causal), 0)};
#pragma nounroll
    for (;; block.first += Tiles::kWalk) {
      block.first = block.first_seen();
      if (block.first >= task.end) break;
      tiles.template request<Tiles::kWalk>(queries, task.matrices[kQueries], block.first);
      tiles.template request<Tiles::kWalk>(grad, task.matrices[kGrad], block.first);
      tiles.await();
      auto weights = tiles.score(keys, queries, shape.key_size);
      auto slopes = tiles.score(values, grad, shape.value_size);
      block.differentiate([&](int /*half*/, int64_t position) { return levels[position]; }, weights,
                          slopes);
      tiles.add_product(weights, grad, shape.value_size, for_values);
      tiles.add_product(slopes, queries, shape.key_size, for_keys);
      team.barrier();  // the next block takes the same tiles
    }
    Tiles::scale_rows(for_keys, {scale, scale});
    Tiles::scale_rows(for_values, {kept_factor, kept_factor});
    if (shape.group == 1) {
      tiles.store(for_keys, keys, task.matrices[kForKeys], task.top);
      tiles.store(for_values, values, task.matrices[kForValues], task.top);
      return;
    }
    tiles.await();  // no copy may outlive its task
    const int64_t row = (task.head * shape.keys) + task.top;
    const int64_t rows = shape.keys - task.top;
    tiles.store(for_keys, key_parts + (row * shape.key_size), rows,
                static_cast<int>(shape.key_size));
    tiles.store(for_values, value_parts + (row * shape.value_size), rows,
                static_cast<int>(shape.value_size));
  }
};

/// Queues a team for each block of `rows` in each head, with the narrowest tiles that hold a head.
template <template <int> typename Body, typename... Members>
void submit_warps(const Submission& submission, int64_t rows, Members... members) {
  const TensorProblem problem{team_problem<float, Bits16>(submission),
                              submission.array(kQueries).dtype() == DType::float16};
  const auto submit = [&]<int Width>() {
    using Tiles = typename Body<Width>::Tiles;
    constexpr int kElements = TensorProblem::kTaskElements + Tiles::kLocalWords;
    static_assert(kElements * sizeof(float) <= kMaxTeamBytes);
    submission.for_each_team<float, Tiles::kMembers, 2>(
        problem.shape.heads * ceil_div(rows, Tiles::kBlock), kElements,
        Body<Width>{problem, members...});
  };
  if (larger(problem.shape.key_size, problem.shape.value_size) > kNarrowHead) {
    submit.template operator()<kWideHead>();
  } else {
    submit.template operator()<kNarrowHead>();
  }
}

}  // namespace

bool takes_tensor_cores(Device& device, const AttentionShape& shape) {
  if (larger(shape.key_size, shape.value_size) > kWideHead) return false;
  if (larger(shape.queries, shape.keys) > kMostTerms) return false;
  // The twin is there to be tested on a CPU. It reads local memory far more than gpu.hpp does.
  const tensor::Path path = tensor::path(device);
  return path == tensor::Path::native ||
         (path == tensor::Path::twin && device.info().kind == "cpu");
}

void submit_attention_on_tensor_cores(const Submission& submission) {
  submit_warps<TensorOutput>(submission, submission.array(kQueries).extent(-2));
}

void submit_attention_backward_on_tensor_cores(const Submission& submission) {
  submit_warps<TensorQueryGradient>(submission, submission.array(kQueries).extent(-2));
  submit_warps<TensorKeyGradient>(submission, submission.array(kKeys).extent(-2),
                                  submission.data<float>(kForKeys),
                                  submission.data<float>(kForValues));
}

}  // namespace pyneedle::attn
