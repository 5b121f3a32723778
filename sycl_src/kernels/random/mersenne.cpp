#include "kernels/random/mersenne.hpp"

#include "kernels/common/simd.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

using std::uint32_t;

constexpr int kStateWords = 624;
constexpr int kLanes = 8;

using Words = simd::Vec<uint32_t, 2 * kLanes>;
using Pairs = simd::Vec<std::uint64_t, kLanes>;
using Reals = simd::Vec<double, kLanes>;

/// MT19937 (Matsumoto and Nishimura, 1998), which makes a whole state's words at a time.
class Twister {
 public:
  PYNEEDLE_INLINE explicit Twister(const int64_t* saved)
      : next_(kMostLeft + static_cast<int>(smaller(larger(saved[kStateWords], 0), kStateWords))) {
#pragma nounroll
    for (int i = 0; i < kStateWords; ++i) words_[kMostLeft + i] = static_cast<uint32_t>(saved[i]);
  }

  PYNEEDLE_INLINE void save(int64_t* saved) const {
#pragma nounroll
    for (int i = 0; i < kStateWords; ++i) saved[i] = words_[kMostLeft + i];
    saved[kStateWords] = next_ - kMostLeft;
  }

  /// The number of groups of `size` words that are ready, which is at least one.
  PYNEEDLE_INLINE int prepare(int size) {
    if (kEnd - next_ < size) twist();
    return (kEnd - next_) / size;
  }

  /// Numbers in [0, 1), of 53 bits, each from a pair of words. It starts `first` pairs ahead.
  [[nodiscard]] PYNEEDLE_INLINE Reals uniform(int64_t first) const {
    Words words = simd::load<uint32_t, 2 * kLanes>(words_ + next_ + (2 * first));
    words ^= words >> 11U;
    words ^= (words << 7U) & 0x9D2C5680U;
    words ^= (words << 15U) & 0xEFC60000U;
    const auto pairs = __builtin_bit_cast(Pairs, words ^ (words >> 18U));
    // Each word's leading bits go into the fraction of a power of two, which is then taken away.
    const auto fraction = [](Pairs bits, double power) {
      return __builtin_bit_cast(Reals, bits | __builtin_bit_cast(std::uint64_t, power)) - power;
    };
    return fraction(pairs & 0xFFFFFFE0U, 0x1p20) + fraction(pairs >> 38U, 0x1p-1);
  }

  PYNEEDLE_INLINE void consume(int count) { next_ += count; }

 private:
  /// The room for the last state's unused words, which come before the next state's.
  static constexpr int kMostLeft = 2 * kLanes;
  static constexpr int kEnd = kMostLeft + kStateWords;
  static constexpr int kMiddle = 397;

  /// The new words are appended to the old ones, so that no index wraps around.
  PYNEEDLE_INLINE void twist() {
    const auto at = [&](int64_t i) { return simd::load<uint32_t, 2 * kLanes>(words_ + i); };
#pragma nounroll
    for (int64_t i = kMostLeft; i < kEnd; i += 2 * kLanes) {
      const Words joined = (at(i) & 0x80000000U) | (at(i + 1) & 0x7FFFFFFFU);
      const Words word = at(i + kMiddle) ^ (joined >> 1U) ^ (-(joined & 1U) & 0x9908B0DFU);
      simd::store<uint32_t, 2 * kLanes>(words_ + kStateWords + i, word);
    }
#pragma nounroll
    for (int64_t i = 0; i < kEnd; i += 2 * kLanes) {
      simd::store<uint32_t, 2 * kLanes>(words_ + i, at(kStateWords + i));
    }
    next_ -= kStateWords;
  }

  alignas(64) uint32_t words_[kEnd + kStateWords] = {};
  int next_;
};

struct Draw {
  bool normal;
  double scale;
  double offset;

  [[nodiscard]] PYNEEDLE_INLINE simd::Vec<float, kLanes> placed(Reals x) const {
    return simd::convert<float>((x * scale) + offset);
  }

  PYNEEDLE_INLINE void fill_uniform(Twister& twister, float* out, int64_t size) const {
#pragma nounroll
    for (int64_t done = 0, count = 0; done < size; done += count) {
      count = smaller(twister.prepare(2), size - done);
#pragma nounroll
      for (int64_t i = 0; i < count; i += kLanes) {
        simd::store<float, kLanes>(out + done + i, placed(twister.uniform(i)), count - i);
      }
      twister.consume(2 * static_cast<int>(count));
    }
  }

  /// Marsaglia's polar method: each point that falls inside the unit circle gives two numbers.
  PYNEEDLE_INLINE void fill_normal(Twister& twister, float* out, int64_t size) const {
    constexpr int kMostPoints = (kStateWords / 4) + (2 * kLanes);
    double points[2 * kMostPoints] = {};
    double kept[2 * kMostPoints] = {};
    double squares[kMostPoints] = {};
#pragma nounroll
    for (int64_t done = 0; done < size;) {
      // No more points than would be needed if all fell inside, so that none is drawn in vain.
      const int count = static_cast<int>(smaller(twister.prepare(4), (size - done) / 2));
#pragma nounroll
      for (int i = 0; i < 2 * count; i += kLanes) {
        simd::store<double, kLanes>(points + i, (twister.uniform(i) * 2.0) - 1.0);
      }
      twister.consume(4 * count);
      int inside = 0;
#pragma unroll 2
      for (int i = 0; i < count; ++i) {
        const auto point = simd::load<double, 2>(points + (2 * i));
        const double square = (point.x * point.x) + (point.y * point.y);
        simd::store<double, 2>(kept + (2 * inside), point.yx);  // NumPy returns y first
        squares[inside] = square;
        inside += static_cast<int>(square < 1) & static_cast<int>(square > 0);
      }
#pragma nounroll
      for (int i = 0; i < inside; i += kLanes) {
        const Reals square = simd::load<double, kLanes>(squares + i);
        const Reals logarithm = simd::map([](auto v) { return sycl::log(v); }, square);
        const Reals factor = simd::sqrt(logarithm * -2.0 / square);
        const auto store = [&](int at, Reals factors) {
          const Reals x = simd::load<double, kLanes>(kept + at) * factors;
          simd::store<float, kLanes>(out + done + at, placed(x), (2 * inside) - at);
        };
        store(2 * i, __builtin_shufflevector(factor, factor, 0, 0, 1, 1, 2, 2, 3, 3));
        store((2 * i) + kLanes, __builtin_shufflevector(factor, factor, 4, 4, 5, 5, 6, 6, 7, 7));
      }
      done += 2 * inside;
    }
  }
};

void submit_mersenne(const Submission& submission) {
  const auto draw = submission.params<Draw>();
  auto* out = submission.data<float>(0);
  auto* state = submission.data<int64_t>(1);
  const int64_t size = submission.array(0).size();
  submission.for_each_task(1, [=](int64_t /*task*/) {
    Twister twister(state);
    if (draw.normal) {
      draw.fill_normal(twister, out, size);
    } else {
      draw.fill_uniform(twister, out, size);
    }
    twister.save(state);
  });
}

const Kernel kMersenne{"mersenne", submit_mersenne};

}  // namespace

void continue_mersenne(const Array& out, const Array& state, bool normal, double scale,
                       double offset) {
  if (state.shape() != Dims{kStateWords + 1} || state.dtype() != DType::int64 ||
      !state.is_contiguous()) {
    fail("MT19937's state is 625 contiguous int64, not ", state.dtype(), " of ", state.shape());
  }
  if (out.dtype() != DType::float32 || !out.is_contiguous() || (normal && out.size() % 2 != 0)) {
    fail("MT19937 fills contiguous float32, and normal numbers in pairs, not ", out.dtype(), " of ",
         out.shape());
  }
  launch({.kernel = &kMersenne,
          .params = Params(Draw{normal, scale, offset}),
          .operands = {writes(out), updates(state)},
          .repeatable = false});
}

}  // namespace pyneedle
