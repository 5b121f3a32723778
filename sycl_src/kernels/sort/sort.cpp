#include "kernels/sort/sort.hpp"

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/sort/cpu.hpp"
#include "kernels/sort/gpu.hpp"

namespace pyneedle {
namespace {

template <typename Key>
void submit_with_keys(const Submission& submission) {
  if (submission.on_gpu_schedule()) return sorting::gpu::submit<Key>(submission);
  sorting::cpu::submit<Key>(submission);
}

void submit_sort(const Submission& submission) {
  if (item_size(submission.array(1).dtype()) == 8) {
    return submit_with_keys<std::uint64_t>(submission);
  }
  submit_with_keys<std::uint32_t>(submission);
}

const Kernel kSort{"sort", submit_sort};

/// A signed dtype that holds the values. An entry's position is as wide as its key.
DType key_dtype(DType dtype, int64_t length) {
  const bool is_wide = item_size(dtype) == 8 || length > std::numeric_limits<std::uint32_t>::max();
  if (is_floating(dtype)) return is_wide ? DType::float64 : DType::float32;
  return is_wide ? DType::int64 : DType::int32;
}

}  // namespace

Array sorted_positions(const Array& x, int64_t count, bool descending) {
  const int last = normalize_axis(-1, x.rank());
  const int64_t length = x.extent(last);
  if (count < 0 || count > length) fail("cannot take ", count, " of ", length, " sorted elements");
  Dims shape = x.shape();
  shape[last] = count;
  Array result = Array::empty(x.device(), shape, DType::int64);
  if (result.size() == 0) return result;

  const int64_t lines = result.size() / count;
  const DType dtype = key_dtype(x.dtype(), length);
  const DeviceInfo& device = x.device().info();
  const int64_t entries =
      device.schedule == Schedule::gpu
          ? sorting::gpu::scratch_entries(lines, length)
          : sorting::cpu::Shares(lines, length, count, device).scratch_entries();
  const auto bytes = static_cast<std::size_t>(entries * 2 * item_size(dtype));
  launch({.kernel = &kSort,
          .params = Params(descending),
          .operands = {writes(reshape(result, {lines, count})),
                       reads(reshape(contiguous(x, dtype), {lines, length}))},
          .scratch = {bytes, bytes}});
  return result;
}

}  // namespace pyneedle
