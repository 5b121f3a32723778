// Queues a plan's passes. The order of every sum follows from the plan, so a run repeats.

#include "base/environment.hpp"
#include "kernels/conv/winograd/blocks.hpp"

namespace pyneedle::winograd {
namespace {

constexpr int64_t kTilesPerTask = 4;
constexpr int64_t kPassChunks = 32;

template <typename Body>
void for_each_tile(const Submission& submission, int64_t tiles, const Body& body) {
  submission.for_each_task(ceil_div(tiles, kTilesPerTask), [=](int64_t task) {
    const int64_t end = smaller((task + 1) * kTilesPerTask, tiles);
#pragma nounroll
    for (int64_t tile = task * kTilesPerTask; tile < end; ++tile) body(tile);
  });
}

/// Queues the Product that `make.template operator()<Lanes>()` gives.
template <typename Make>
void submit_product(const Submission& submission, const Plan& plan, const Make& make) {
  const int64_t elements = plan.has_blocks() ? plan.block_elements : plan.workspace_elements;
  const auto run = [&](const auto& product) {
    submission.for_each_task_with_workspace<float>(product.tasks(), elements, product);
  };
  if (plan.lanes == 16) {
    run(make.template operator()<16>());
  } else {
    run(make.template operator()<8>());
  }
}

/// Moves the source's tiles of chunk `number` to their points. Then it calls `multiply(chunk,
/// source, scratch)` for each share of the columns, with the scratch for the tiled side's points.
template <typename T, typename Multiply>
void submit_chunk(const Submission& submission, const Plan& plan, int64_t number,
                  const Multiply& multiply) {
  float* const scratch = gemm::scratch_after_totals<float>(submission).data();
  const Points source = points_in(scratch, plan.chunk_tiles, plan.source.channels);
  const int64_t tile = number * plan.chunk_tiles;

  Chunk chunk{tile, smaller(plan.chunk_tiles, plan.tiles - tile), 0, 0};
  for_each_tile(submission, chunk.tiles,
                SourceToPoints<T>{plan, chunk, Dense<T>::of(submission, 1), source});
  for (; chunk.column < plan.tiled.channels; chunk.column += plan.chunk_columns) {
    chunk.columns = smaller(plan.chunk_columns, plan.tiled.channels - chunk.column);
    multiply(chunk, source, scratch + plan.source_elements);
  }
}

/// The output, or with a flipped weight, the input's gradient.
template <typename T>
void submit_images_in_chunks(const Submission& submission, const Plan& plan,
                             const WeightPanels<T>& weight) {
  const auto output = gemm::Output<T>::of(submission);
  for (int64_t i = 0; i < plan.chunks(); ++i) {
    submit_chunk<T>(submission, plan, i, [&](const Chunk& chunk, Points source, float* scratch) {
      const Points result = points_in(scratch, chunk.tiles, chunk.columns);
      submit_product(submission, plan, [&]<int Lanes>() {
        return TimesWeight<Lanes, T>{plan, chunk, source, weight, result};
      });
      for_each_tile(submission, chunk.tiles, PointsToResult<T>{plan, chunk, result, output});
    });
  }
}

template <typename T>
void submit_taps_in_chunks(const Submission& submission, const Plan& plan) {
  const auto add_chunk = [&](int64_t number, const gemm::Output<float>& output) {
    submit_chunk<T>(submission, plan, number,
                    [&](const Chunk& chunk, Points source, float* scratch) {
                      const PackedPoints grad{scratch, chunk, plan.panel};
                      for_each_tile(submission, chunk.tiles,
                                    GradientToPoints<T>{plan, Dense<T>::of(submission, 2), grad});
                      submit_product(submission, plan, [&]<int Lanes>() {
                        return TimesGradient<Lanes>{plan, source, grad, output};
                      });
                    });
  };
  // Each chunk adds to those before it.
  const int64_t share = gemm::has_totals(submission) ? kPassChunks : plan.chunks();
  gemm::submit_passes<float>(submission, ceil_div(plan.chunks(), share),
                             [&](int64_t pass, const auto& output) {
                               const int64_t count = smaller(share, plan.chunks() - (pass * share));
                               for (int64_t i = 0; i < count; ++i)
                                 add_chunk((pass * share) + i, output.for_part(i, count));
                             });
}

WeightPoints weight_points(const Submission& submission, const Plan& plan) {
  return {gemm::scratch_after_totals<float>(submission).data(), plan.source.channels,
          plan.tiled.channels};
}

template <typename T>
void submit_images_in_blocks(const Submission& submission, const Plan& plan,
                             const WeightPanels<T>& weight) {
  const WeightToPoints<T> transform{plan, weight, weight_points(submission, plan)};
  submission.for_each_task_with_workspace<float>(transform.tasks(), plan.workspace_elements,
                                                 transform);
  submit_product(submission, plan, [&]<int Lanes>() {
    return BlockTimesWeight<Lanes, T>{plan, Dense<T>::of(submission, 1), transform.points,
                                      gemm::Output<T>::of(submission)};
  });
}

template <typename T>
void submit_taps_in_blocks(const Submission& submission, const Plan& plan) {
  const WeightPoints sums = weight_points(submission, plan);
  submit_product(submission, plan, [&]<int Lanes>() {
    return BlocksTimesGradient<Lanes, T>{plan, Dense<T>::of(submission, 1),
                                         Dense<T>::of(submission, 2), sums.data};
  });
  submission.for_each_task(sums.channels,
                           SumsToTaps{plan, sums, gemm::Output<float>::of(submission)});
}

void submit_plan(const Submission& submission, const Plan& plan, ConvDirection direction) {
  const DType factors = submission.params<ConvParams>().product.factors;
  gemm::dispatch_product(submission, factors, [&]<typename T>() {
    if constexpr (!std::is_same_v<T, double>) {
      if (direction == ConvDirection::weight_gradient) {
        return (plan.has_blocks() ? submit_taps_in_blocks<T> : submit_taps_in_chunks<T>)(submission,
                                                                                         plan);
      }
      const WeightPanels<T> weight(plan, gemm::source<T>(submission, 2, factors),
                                   direction == ConvDirection::input_gradient);
      (plan.has_blocks() ? submit_images_in_blocks<T> : submit_images_in_chunks<T>)(submission,
                                                                                    plan, weight);
    }
  });
}

/// Without a plan, or the scratch for it, the direct kernel runs.
template <ConvDirection Which>
struct Method {
  static void submit(const Submission& submission) {
    const auto plan = plan_for(submission.info(), submission.params<ConvParams>().geometry, Which);
    const auto scratch = gemm::scratch_after_totals<float>(submission);
    if (plan && std::ssize(scratch) >= plan->scratch_elements) {
      submit_plan(submission, *plan, Which);
    } else {
      submit_conv_on_cpu(submission, Which);
    }
  }
};

constexpr std::array kKernels = conv_kernels<Method>();

}  // namespace

bool adopt(Launch& record, ConvDirection direction) {
  constexpr const char* kSwitch = "PYNEEDLE_WINOGRAD";
  const auto& params = record.params.as<ConvParams>();
  const DType factors = params.product.factors;
  if (!environment_switch(kSwitch, true) || factors == DType::float64) return false;
  const auto plan = plan_for(record.device().info(), params.geometry, direction);
  if (!plan) return false;
  const bool is_forced = environment_switch(kSwitch, false);
  if (!is_forced && gemm::uses_pairs(record.device(), factors) &&
      !beats_pairs(*plan, params.product))
    return false;
  record.kernel = &kKernels[static_cast<int>(direction)];
  record.scratch.preferred = record.scratch.least + (plan->scratch_elements * sizeof(float));
  return true;
}

}  // namespace pyneedle::winograd
