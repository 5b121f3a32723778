#include "kernels/random/random.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/lanes.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/random/philox.hpp"
#include "launch/slicing.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

using random::kLanes;
using random::philox;
using random::require_key;
using random::Words;
using std::uint32_t;
using std::uint64_t;

/// A block of 4 * kLanes elements takes kLanes counters. Word i of each goes to its i-th quarter.
constexpr int kBlock = 4 * kLanes;
constexpr int64_t kTaskElements = 16384;

struct DropoutSettings {
  double probability;
  /// For a slice: the elements before it, in whole blocks.
  int64_t before = 0;
};

template <typename Storage>
struct Dropout {
  using T = typename Storage::Real;

  typename Storage::Out out;
  typename Storage::In x;
  const uint64_t* key;
  int64_t size;
  int64_t first_counter;
  uint32_t threshold;
  T scale;

  template <int N>
  [[nodiscard]] PYNEEDLE_INLINE simd::Vec<T, N> factors(Words<N> words) const {
    return simd::convert<T>(words >= threshold ? Words<N>(1) : Words<N>(0)) * scale;
  }

  PYNEEDLE_INLINE void run_task(int64_t task) const {
    const int64_t end = smaller((task + 1) * kTaskElements, size);
    for (int64_t at = task * kTaskElements; at < end;) {
      Words<kLanes> words[4];
      philox(key[0], key[1], first_counter + (at / 4), words);
#pragma nounroll
      for (int i = 0; i < 4 && at < end; ++i, at += kLanes) {
        simd::store(out + at, simd::load<T, kLanes>(x + at, end - at) * factors(words[i]),
                    end - at);
      }
    }
  }

  /// The GPU schedule: a few counters, and so one chunk in each quarter of a block.
  template <int N>
  PYNEEDLE_INLINE void run_item(int64_t item, simd::ChunkAccess<N> access) const {
    const int64_t counter = item * N;
    const int64_t first = (counter / kLanes * kBlock) + (counter % kLanes);
    simd::Vec<T, N> values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int64_t at = first + (i * kLanes);
      values[i] = access.load(x + at, size - at);
    }
    Words<N> words[4];
    philox(key[0], key[1], first_counter + counter, words);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int64_t at = first + (i * kLanes);
      access.store(out + at, values[i] * factors(words[i]), size - at);
    }
  }
};

void submit_dropout(const Submission& submission) {
  const double p = submission.params<DropoutSettings>().probability;
  const int64_t size = submission.array(0).size();
  dispatch_storage(submission, submission.array(0).dtype(), [&]<typename Storage>() {
    using T = typename Storage::Real;
    const Dropout<Storage> kernel{
        .out = Storage::at(submission, 0),
        .x = Storage::at(submission, 1),
        .key = submission.data<uint64_t>(2),
        .size = size,
        .first_counter = submission.params<DropoutSettings>().before / 4,
        .threshold = static_cast<uint32_t>(std::min(p * 0x1p32, 0x1p32 - 1)),
        .scale = p < 1 ? T(1 / (1 - p)) : T(0)};
    if (submission.on_gpu_schedule()) {
      const simd::ChunkAccess<simd::kChunk<T>> access{
          simd::is_aligned(submission.array(0).data()) &&
          simd::is_aligned(submission.array(1).data())};
      submission.for_each_item(ceil_div(size, kBlock) * (kLanes / simd::kChunk<T>),
                               [=](int64_t item) { kernel.run_item(item, access); });
    } else {
      submission.for_each_task(ceil_div(size, kTaskElements),
                               [=](int64_t task) { kernel.run_task(task); });
    }
  });
}

void submit_draw_key(const Submission& submission) {
  auto* key = submission.data<uint64_t>(0);
  auto* state = submission.data<uint64_t>(1);
  submission.once([=] {
    key[0] = state[0];
    key[1] = state[1]++;
  });
}

Cuts dropout_cuts(const Launch& record) {
  const Array& out = record.array(0);
  const auto axis = first_long_axis(out, out.rank());
  if (!axis) return {};
  Cut cut(record, {{0, *axis}, {1, *axis}}, out.size() / kBlock);
  cut.coarsen(out.size() % kBlock == 0 ? out.size() / kBlock : 1);
  return {cut};
}

constexpr Slicing kDropoutSlicing{dropout_cuts, [](Launch& slice, int64_t before) {
                                    slice.params = Params(DropoutSettings{
                                        slice.params.as<DropoutSettings>().probability, before});
                                  }};

const Kernel kDropout{.name = "dropout",
                      .submit = submit_dropout,
                      .fuses =
                          [](const Launch&) {
                            return Fusion{.narrows_result = true,
                                          .widens_operands = 1U << 1,
                                          .overwrites_operands = 1U << 1};
                          },
                      .slicing = &kDropoutSlicing};
const Kernel kDrawKey{"draw_key", submit_draw_key};

}  // namespace

Array random_state(Device& device) {
  // The queue owns the memory and is never destroyed, so the pointer needs no owner.
  const std::shared_ptr<std::byte> memory(std::shared_ptr<void>(), device.queue().state());
  return {std::make_shared<Buffer>(device, memory, Queue::kStateBytes, UsmKind::device),
          DType::int64,
          {2},
          {1},
          0};
}

Array draw_key(const Array& state) {
  require_key(state);
  Array key = state.empty_like(DType::int64);
  launch({.kernel = &kDrawKey, .operands = {writes(key), updates(state)}, .repeatable = false});
  return key;
}

Array dropout(const Array& x, const Array& key, double p, const Dims& order) {
  if (!(p >= 0) || p > 1) fail("dropout's probability must be between 0 and 1, but is ", p);
  require_key(key);
  const DType dtype = stored_float_dtype("dropout", {&x});
  const Array input = contiguous(x.permute(order), dtype);
  const Array result = Array::empty(x.device(), input.shape(), dtype);
  launch({.kernel = &kDropout,
          .params = Params(DropoutSettings{p}),
          .operands = {writes(result), reads(input), reads(key)}});
  return result.permute(inverse(normalize_axes(order, x.rank())));
}

}  // namespace pyneedle
