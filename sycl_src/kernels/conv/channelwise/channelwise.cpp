#include "kernels/conv/channelwise/record.hpp"
#include "launch/submission.hpp"

namespace pyneedle::channelwise {
namespace {

constexpr int64_t kMaxScratchBytes = int64_t{4} << 20;

/// The bounds on a CPU are where the product overtook these kernels, with AVX2.
bool pays(const DeviceInfo& device, DType dtype, const ConvGeometry& g, ConvDirection direction) {
  const Channels channels(g, direction);
  const int64_t terms = g.height.taps * g.width.taps * channels.sources;
  if (terms == 0 || terms > kMaxTerms || channels.results == 0 ||
      g.images * g.height.input * g.width.input == 0)
    return false;
  if (device.schedule == Schedule::gpu) {
    return g.groups > 1 && larger(channels.sources, channels.results) <= 8;
  }
  const bool is_pointwise = terms == channels.sources;
  const bool is_narrow = g.groups > 1
                             ? channels.results <= 32
                             : !is_pointwise && (channels.sources <= 8 || channels.results <= 16);
  return is_narrow && cpu::fits(device, dtype, g, direction);
}

template <ConvDirection Which>
struct Method {
  static void submit(const Submission& submission) {
    (submission.on_gpu_schedule() ? gpu::submit : cpu::submit)(submission, Which);
  }
};

constexpr std::array kKernels = conv_kernels<Method>();

}  // namespace

void adopt(Launch& record, ConvDirection direction) {
  const DeviceInfo& device = record.device().info();
  const Array& result = record.array(0);
  const ConvGeometry& g = record.params.as<ConvParams>().geometry;
  const DType sums = computed_in(result.dtype());
  if (!pays(device, sums, g, direction)) return;
  record.kernel = &kKernels[static_cast<int>(direction)];
  record.scratch = {};
  if (direction == ConvDirection::weight_gradient) {
    const int64_t wanted = device.schedule == Schedule::gpu ? gpu::wanted_splits(device, g)
                                                            : cpu::wanted_splits(device, sums, g);
    const int64_t bytes = result.size() * item_size(sums);
    const int64_t splits = smaller(wanted, kMaxScratchBytes / bytes);
    if (splits > 1) record.scratch.preferred = splits * bytes;
  }
}

}  // namespace pyneedle::channelwise
