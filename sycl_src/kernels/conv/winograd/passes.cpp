// Queues a plan's passes. The order of every sum follows from the plan, so a run repeats.

#include "base/environment.hpp"
#include "kernels/conv/winograd/products.hpp"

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

template <template <int> typename Product, typename... Members>
void submit_product(const Submission& submission, const Plan& plan, const Members&... members) {
  const auto run = [&](const auto& product) {
    submission.for_each_task_with_workspace<float>(product.tasks(), plan.workspace_elements,
                                                   product);
  };
  if (plan.lanes == 16) {
    run(Product<16>{plan, members...});
  } else {
    run(Product<8>{plan, members...});
  }
}

/// Both steps are odd numbers of lines, which spreads tiles and points over the cache's sets.
Points points_in(float* data, int64_t tiles, int64_t channels) {
  const int64_t tile_step = channels | kLine;
  return {data, tile_step, (tiles * tile_step) | kLine};
}

void submit_chunk(const Submission& submission, const Plan& plan, ConvDirection direction,
                  int64_t number, const gemm::Output<float>& output) {
  float* const scratch = gemm::scratch_after_totals<float>(submission).data();
  float* const tiled_scratch = scratch + plan.source_elements;
  const float* const second = submission.data<float>(2);
  const Points source = points_in(scratch, plan.chunk_tiles, plan.source.channels);
  const int64_t tile = number * plan.chunk_tiles;

  Chunk chunk{tile, smaller(plan.chunk_tiles, plan.tiles - tile), 0, 0};
  for_each_tile(submission, chunk.tiles,
                SourceToPoints{plan, chunk, submission.data<float>(1), source});
  for (; chunk.column < plan.tiled.channels; chunk.column += plan.chunk_columns) {
    chunk.columns = smaller(plan.chunk_columns, plan.tiled.channels - chunk.column);
    if (direction == ConvDirection::weight_gradient) {
      const PackedPoints grad{tiled_scratch, chunk, plan.panel};
      for_each_tile(submission, chunk.tiles, GradientToPoints{plan, second, grad});
      submit_product<TimesGradient>(submission, plan, source, grad, output);
    } else {
      const Points result = points_in(tiled_scratch, chunk.tiles, chunk.columns);
      submit_product<TimesWeight>(submission, plan, chunk, source, second,
                                  direction == ConvDirection::input_gradient, result);
      for_each_tile(submission, chunk.tiles, PointsToResult{plan, chunk, result, output});
    }
  }
}

void submit_chunks(const Submission& submission, const Plan& plan, ConvDirection direction) {
  const int64_t chunks = ceil_div(plan.tiles, plan.chunk_tiles);
  if (direction != ConvDirection::weight_gradient) {
    const auto output = gemm::Output<float>::of(submission);
    for (int64_t i = 0; i < chunks; ++i) submit_chunk(submission, plan, direction, i, output);
    return;
  }
  // Each chunk adds to those before it.
  const int64_t share = gemm::has_totals(submission) ? kPassChunks : chunks;
  gemm::submit_passes<float>(
      submission, ceil_div(chunks, share), [&](int64_t pass, const auto& output) {
        const int64_t count = smaller(share, chunks - (pass * share));
        for (int64_t i = 0; i < count; ++i) {
          submit_chunk(submission, plan, direction, (pass * share) + i, output.for_part(i, count));
        }
      });
}

template <ConvDirection Which, const Kernel& Direct>
void submit_or_fall_back(const Submission& submission) {
  const auto plan = plan_for(submission.info(), submission.params<ConvParams>().geometry, Which);
  if (plan && std::ssize(gemm::scratch_after_totals<float>(submission)) >= plan->scratch_elements) {
    submit_chunks(submission, *plan, Which);
  } else {
    Direct.submit(submission);
  }
}

// In the order of ConvDirection.
const Kernel kKernels[] = {
    {"conv", submit_or_fall_back<ConvDirection::forward, kConv>, conv_work<0, 2>, whole_fusion},
    {"conv_input_gradient", submit_or_fall_back<ConvDirection::input_gradient, kConvInputGradient>,
     conv_work<1, 2>, addend_fusion},
    {"conv_weight_gradient",
     submit_or_fall_back<ConvDirection::weight_gradient, kConvWeightGradient>, conv_work<2, 0>,
     addend_fusion}};

}  // namespace

bool adopt(Launch& record, ConvDirection direction) {
  if (!environment_switch("PYNEEDLE_WINOGRAD", true)) return false;
  if (record.operands.front().array.dtype() != DType::float32) return false;
  const auto plan =
      plan_for(record.device().info(), record.params.as<ConvParams>().geometry, direction);
  if (!plan) return false;
  record.kernel = &kKernels[static_cast<int>(direction)];
  record.scratch.preferred = record.scratch.least + (plan->scratch_elements * sizeof(float));
  return true;
}

}  // namespace pyneedle::winograd
