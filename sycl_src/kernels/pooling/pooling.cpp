#include "kernels/pooling/pooling.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/pooling/record.hpp"
#include "launch/slicing.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

using pooling::PoolGeometry;

template <bool IsBackward>
void submit_pooling(const Submission& submission) {
  if (submission.array(0).size() == 0) return;
  if (submission.on_gpu_schedule()) {
    return IsBackward ? pooling::backward_on_gpu(submission) : pooling::forward_on_gpu(submission);
  }
  IsBackward ? pooling::backward_on_cpu(submission) : pooling::forward_on_cpu(submission);
}

constexpr Slicing kSlicing{
    [](const Launch& record) { return Cuts{Cut(record, {{0, 0}, {1, 0}, {2, 0}})}; },
    [](Launch& slice, int64_t /*before*/) {
      PoolGeometry geometry = slice.params.as<PoolGeometry>();
      geometry.images = slice.array(0).extent(0);
      slice.params = Params(geometry);
    }};

const Kernel kPool{.name = "pool", .submit = submit_pooling<false>, .slicing = &kSlicing};
const Kernel kPoolBackward{
    .name = "pool_backward", .submit = submit_pooling<true>, .slicing = &kSlicing};

Dims channels_last() { return {0, 2, 3, 1}; }

/// A winner is a place in its window, and is stored in at most 32 bits.
void require_short_window(const PoolGeometry& g) {
  if (g.height.size * g.width.size > (int64_t{1} << 31)) {
    fail("max pooling takes windows of at most 2**31 pixels, but got ",
         Dims{g.height.size, g.width.size});
  }
}

Array launch_pooling(const Kernel& kernel, const PoolGeometry& geometry, const Array& from,
                     const Dims& result_shape, Operand winners) {
  const DType dtype = stored_float_dtype("pooling", {&from});
  Array result = Array::empty_in_order(from.device(), result_shape, dtype, channels_last());
  launch({.kernel = &kernel,
          .params = Params(geometry),
          .operands = {writes(result), reads(dense(from, dtype, channels_last())),
                       std::move(winners)}});
  return result;
}

}  // namespace

MaxPoolResult max_pool(const Array& x, const PoolOptions& options) {
  const PoolGeometry g(x.shape(), options);
  require_short_window(g);
  const Array winners =
      Array::empty_in_order(x.device(), g.output_shape(), g.winner_dtype(), channels_last());
  return {launch_pooling(kPool, g, x, g.output_shape(), writes(winners)), winners};
}

Array average_pool(const Array& x, const PoolOptions& options) {
  const PoolGeometry g(x.shape(), options);
  return launch_pooling(kPool, g, x, g.output_shape(), reads({}));
}

Array pool_backward(const Array& grad, const Array& winners, const Dims& input_shape,
                    const PoolOptions& options) {
  const PoolGeometry g(input_shape, options);
  if (winners) require_short_window(g);
  require_shape("the gradient of pooling's output", grad, g.output_shape());
  require_shape("max pooling's winners", winners, g.output_shape());
  return launch_pooling(kPoolBackward, g, grad, input_shape,
                        reads(dense(winners, g.winner_dtype(), channels_last())));
}

}  // namespace pyneedle
