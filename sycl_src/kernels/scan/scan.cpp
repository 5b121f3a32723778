#include "kernels/scan/scan.hpp"

#include "kernels/common/axis_split.hpp"
#include "kernels/common/dispatch.hpp"
#include "kernels/common/result_dtype.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/reduce/reduce.hpp"
#include "kernels/scan/cpu.hpp"
#include "kernels/scan/gpu.hpp"

namespace pyneedle {
namespace {

void submit_cumsum(const Submission& submission) {
  dispatch_number(submission.array(0).dtype(), [&]<typename T>() {
    if (submission.on_gpu_schedule()) return scan::gpu::submit<T>(submission);
    scan::cpu::submit<T>(submission);
  });
}

const Kernel kCumsum{"cumsum", submit_cumsum};

/// The running sum at the end of each part but the last. Absent if there is only one.
Array part_ends(const Array& lines, int64_t part_length) {
  const int64_t count = ceil_div(lines.extent(1), part_length) - 1;
  if (count == 0) return {};
  const Array parts = lines.as_strided(
      {lines.extent(0), count, part_length, lines.extent(2)},
      {lines.stride(0), part_length * lines.stride(1), lines.stride(1), lines.stride(2)},
      lines.offset());
  return contiguous(cumsum(reduce(Reduction::sum, parts, {2}, false), 1, false), lines.dtype());
}

/// In the dtype that `x` is computed in.
Array running_sums(const Array& x, int64_t axis, bool reversed) {
  const AxisSplit split(x, normalize_axis(axis, x.rank()));
  const DType dtype = computed_in(x.dtype());
  Array result = x.empty_like(dtype);
  if (result.size() == 0) return result;

  const Dims shape = split.fold(x.shape());
  const auto lines_of = [&](const Array& array) {
    const Array lines = split.view(array);
    return reversed ? lines.slice(1, shape[1] - 1, shape[1], -1) : lines;
  };
  const Array lines = lines_of(dense(x, dtype, split.order));
  const DeviceInfo& device = x.device().info();
  const int64_t part_length = device.schedule == Schedule::gpu
                                  ? scan::gpu::part_length(shape)
                                  : smaller(scan::cpu::part_length(shape, device), shape[1]);
  launch(
      {.kernel = &kCumsum,
       .params = Params(part_length),
       .operands = {writes(lines_of(result)), reads(lines), reads(part_ends(lines, part_length))}});
  return result;
}

}  // namespace

Array cumsum(const Array& x, int64_t axis, bool reversed, std::optional<DType> dtype) {
  const DType stored =
      result_dtype("cumsum", is_floating(x.dtype()) ? x.dtype() : DType::int64, dtype);
  return as_dtype(running_sums(x, axis, reversed), stored);
}

}  // namespace pyneedle
