#include "kernels/random/distributions.hpp"

#include <numbers>

#include "kernels/common/dispatch.hpp"
#include "kernels/common/fast_divisor.hpp"
#include "kernels/common/lanes.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/random/philox.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

using random::kLanes;
using random::Words;
using std::uint64_t;

constexpr int64_t kTaskElements = 16384;

struct Distribution {
  /// For floats.
  bool normal = false;
  /// For uniform float32: the most that is drawn, so that rounding to 16 bits cannot give 1.
  float ceiling = 1;
  /// For integers: the lowest, and how far the highest lies above it.
  int64_t lowest = 0;
  uint64_t span = 0;
};

/// The first `Bits` bits of each word.
template <typename T, int Bits, int N>
PYNEEDLE_INLINE simd::Vec<T, N> leading(Words<N> words) {
  return simd::convert<T>(simd::convert<std::int32_t>(words >> (32 - Bits)));
}

/// The upper half of the 128-bit product of 64 random bits and `span + 1`.
template <int N>
PYNEEDLE_INLINE simd::Vec<uint64_t, N> up_to(uint64_t span, Words<N> upper, Words<N> lower) {
  constexpr uint64_t kHalf = 0xFFFFFFFF;
  const auto high = simd::convert<uint64_t>(upper);
  const auto low = simd::convert<uint64_t>(lower);
  const auto middle = (high * (span & kHalf)) + high + (((low * (span & kHalf)) + low) >> 32);
  const auto carried = (low * (span >> 32)) + (middle & kHalf);
  return (high * (span >> 32)) + (middle >> 32) + (carried >> 32);
}

/// Turns two uniform numbers into two normal ones (Box and Muller, 1958).
template <typename T, int N>
PYNEEDLE_INLINE void make_normal(simd::Vec<T, N>& first, simd::Vec<T, N>& second) {
  using V = simd::Vec<T, N>;
  const V radius = simd::sqrt(simd::map([](auto v) { return sycl::log(v); }, V(1) - first) * T(-2));
  const V angle = (second - T(0.5)) * (T(2) * std::numbers::pi_v<T>);
  first = radius * simd::map([](auto v) { return sycl::cos(v); }, angle);
  second = radius * simd::map([](auto v) { return sycl::sin(v); }, angle);
}

/// A block takes kLanes counters, and value i of each goes to its i-th run of kLanes elements. So
/// both schedules give each element the same bits.
template <typename T>
struct Filler {
  static constexpr int kValues = 16 / sizeof(T);
  static constexpr int kBlock = kValues * kLanes;

  T* out;
  const uint64_t* key;
  int64_t size;
  Distribution distribution;

  template <int N>
  [[nodiscard]] PYNEEDLE_INLINE simd::Vec<T, N> uniform(const Words<N>* words) const {
    if constexpr (std::is_integral_v<T>) {
      return simd::convert<T>(up_to<N>(distribution.span, words[0], words[1]) +
                              static_cast<uint64_t>(distribution.lowest));
    } else if constexpr (sizeof(T) == 4) {
      const simd::Vec<T, N> drawn = leading<T, 24, N>(words[0]) * 0x1p-24F;
      return drawn < distribution.ceiling ? drawn : simd::Vec<T, N>(distribution.ceiling);
    } else {
      return (leading<T, 27, N>(words[0]) * 0x1p-27) + (leading<T, 26, N>(words[1]) * 0x1p-53);
    }
  }

  /// Draws for as many counters as `access` has lanes.
  template <typename Access>
  PYNEEDLE_INLINE void fill(const Access& access, int64_t counter) const {
    constexpr int N = Access::kLanes;
    Words<N> words[4];
    random::philox(key[0], key[1], counter, words);
    const int64_t first = (counter / kLanes * kBlock) + (counter % kLanes);
#pragma unroll
    for (int i = 0; i < kValues; i += 2) {
      auto even = uniform<N>(words + (i * 4 / kValues));
      auto odd = uniform<N>(words + ((i + 1) * 4 / kValues));
      if constexpr (std::is_floating_point_v<T>) {
        if (distribution.normal) make_normal<T, N>(even, odd);
      }
      const int64_t at = first + (i * kLanes);
      access.store(out + at, even, size - at);
      access.store(out + at + kLanes, odd, size - at - kLanes);
    }
  }
};

void submit_fill(const Submission& submission) {
  const int64_t size = submission.array(0).size();
  dispatch_number(submission.array(0).dtype(), [&]<typename T>() {
    const Filler<T> kernel{submission.data<T>(0), submission.data<uint64_t>(1), size,
                           submission.params<Distribution>()};
    const int64_t counters = ceil_div(size, Filler<T>::kBlock) * kLanes;
    if (submission.on_gpu_schedule()) {
      const simd::ChunkAccess<simd::kChunk<T>> access{simd::is_aligned(kernel.out)};
      return submission.for_each_item(counters / simd::kChunk<T>, [=](int64_t item) {
        kernel.fill(access, item * simd::kChunk<T>);
      });
    }
    constexpr int64_t kTaskCounters = kTaskElements / Filler<T>::kValues;
    submission.for_each_task(ceil_div(counters, kTaskCounters), [=](int64_t task) {
      const int64_t end = smaller((task + 1) * kTaskCounters, counters);
#pragma nounroll
      for (int64_t counter = task * kTaskCounters; counter < end; counter += kLanes) {
        kernel.fill(simd::LineAccess<kLanes>(), counter);
      }
    });
  });
}

/// Scales 64 random bits to a row's total, and finds the first running sum above that.
struct CategoryFinder {
  int64_t* out;
  const int64_t* totals;
  const uint64_t* bits;
  int64_t categories;
  FastDivisor row_draws;

  PYNEEDLE_INLINE void operator()(int64_t draw) const {
    const int64_t* const row = totals + (row_draws.quotient(draw) * categories);
    const auto target =
        static_cast<int64_t>(sycl::mul_hi(bits[draw], static_cast<uint64_t>(row[categories - 1])));
    int64_t found = 0;
#pragma nounroll
    for (int64_t left = categories; left > 1; left -= left / 2) {
      found += row[found + (left / 2) - 1] <= target ? left / 2 : 0;
    }
    out[draw] = found;
  }
};

void submit_categories(const Submission& submission) {
  const int64_t size = submission.array(0).size();
  const CategoryFinder kernel{submission.data<int64_t>(0), submission.data<int64_t>(1),
                              submission.data<uint64_t>(2), submission.array(1).extent(1),
                              FastDivisor(submission.array(0).extent(1))};
  if (submission.on_gpu_schedule()) return submission.for_each_item(size, kernel);
  constexpr int64_t kTaskDraws = 1024;
  submission.for_each_task(ceil_div(size, kTaskDraws), [=](int64_t task) {
#pragma nounroll
    for (int64_t i = task * kTaskDraws; i < smaller((task + 1) * kTaskDraws, size); ++i) kernel(i);
  });
}

const Kernel kFill{"random", submit_fill};
const Kernel kCategories{"draw_categories", submit_categories};

void fill(const Array& out, DType dtype, const Array& key, const Distribution& distribution) {
  random::require_key(key);
  if (!out.is_dense(out.order())) fail("random numbers need a dense array, not ", out.strides());
  const Array drawn = out.dtype() == dtype ? out : out.empty_like(dtype);
  launch(
      {.kernel = &kFill, .params = Params(distribution), .operands = {writes(drawn), reads(key)}});
  write_back(out, drawn);
}

/// The largest number below 1 that a 16-bit float holds.
float below_one(DType dtype) { return dtype == DType::bfloat16 ? 1 - 0x1p-8F : 1 - 0x1p-11F; }

}  // namespace

void fill_random_floats(const Array& out, const Array& key, bool normal) {
  const float ceiling = !normal && is_narrow(out.dtype()) ? below_one(out.dtype()) : 1;
  fill(out, float_dtype("a draw of floats", {&out}), key, {.normal = normal, .ceiling = ceiling});
}

void fill_random_integers(const Array& out, const Array& key, int64_t lowest, int64_t highest) {
  if (highest < lowest) fail("there is no integer from ", lowest, " to ", highest);
  const uint64_t span = static_cast<uint64_t>(highest) - static_cast<uint64_t>(lowest);
  fill(out, DType::int64, key, {.lowest = lowest, .span = span});
}

Array draw_categories(const Array& totals, const Array& key, int64_t count) {
  if (totals.rank() != 2 || totals.extent(1) == 0) {
    fail("drawing needs rows with at least one category, not shape ", totals.shape());
  }
  const Array bits = Array::empty(totals.device(), {totals.extent(0), count}, DType::int64);
  fill(bits, DType::int64, key, {.span = ~uint64_t{0}});
  Array out = bits.empty_like(DType::int64);
  launch({.kernel = &kCategories,
          .operands = {writes(out), reads(contiguous(totals, DType::int64)), reads(bits)}});
  return out;
}

}  // namespace pyneedle
