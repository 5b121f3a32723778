#include "kernels/scan/sequence.hpp"

#include "array/promotion.hpp"
#include "kernels/common/dispatch.hpp"
#include "kernels/common/lanes.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

constexpr int64_t kTaskElements = 65536;

struct Progression {
  Scalar start;
  Scalar step;
  int64_t anchor;
};

/// A number as a T, and what rounding took from it. So a float32 sequence does not drift, and
/// needs no float64.
template <typename T>
struct Split {
  T value;
  T rest = 0;

  explicit Split(const Scalar& number) {
    if constexpr (std::is_integral_v<T>) {
      value = number.whole;
    } else {
      value = static_cast<T>(number.real);
      rest = static_cast<T>(number.real - value);
    }
  }
};

template <typename T>
struct Sequence {
  T* out;
  int64_t size;
  Split<T> start;
  Split<T> step;
  int64_t anchor;

  template <int N>
  [[nodiscard]] PYNEEDLE_INLINE simd::Vec<T, N> terms(int64_t first) const {
    const int64_t steps = first - anchor;
    if constexpr (std::is_integral_v<T>) {
      return (simd::lane_numbers<T, N>() * step.value) + (start.value + (steps * step.value));
    } else {
      // In two parts that a float32 holds exactly.
      constexpr int kPart = 1 << 23;
      const T many = T(static_cast<std::int32_t>(steps / kPart)) * T(kPart);
      const auto few = simd::lane_numbers<T, N>() + T(static_cast<std::int32_t>(steps % kPart));
      return ((few * step.value) + ((many * step.value) + start.value)) +
             (((few + many) * step.rest) + start.rest);
    }
  }

  template <typename Access>
  PYNEEDLE_INLINE void write(const Access& access, int64_t at) const {
    access.store(out + at, terms<Access::kLanes>(at), size - at);
  }
};

void submit_sequence(const Submission& submission) {
  const auto progression = submission.params<Progression>();
  const int64_t size = submission.array(0).size();
  dispatch_number(submission.array(0).dtype(), [&]<typename T>() {
    const Sequence<T> kernel{submission.data<T>(0), size, Split<T>(progression.start),
                             Split<T>(progression.step), progression.anchor};
    if (submission.on_gpu_schedule()) {
      const simd::ChunkAccess<simd::kChunk<T>> access{simd::is_aligned(kernel.out)};
      return submission.for_each_item(ceil_div(size, simd::kChunk<T>), [=](int64_t chunk) {
        kernel.write(access, chunk * simd::kChunk<T>);
      });
    }
    submission.for_each_task(ceil_div(size, kTaskElements), [=](int64_t task) {
      const Sequence<T> own = kernel;
      const int64_t end = smaller((task + 1) * kTaskElements, size);
#pragma nounroll
      for (int64_t at = task * kTaskElements; at < end; at += simd::kLanes<T>) {
        own.write(simd::LineAccess<simd::kLanes<T>>(), at);
      }
    });
  });
}

const Kernel kSequence{"sequence", submit_sequence};

}  // namespace

void fill_sequence(const Array& out, Scalar start, Scalar step, int64_t anchor) {
  if (out.rank() != 1) fail("a sequence has one axis, and not shape ", out.shape());
  const bool truncates = !is_floating(out.dtype()) && !(start.is_whole && step.is_whole);
  const DType dtype = truncates ? widest_float(out.device()) : computed_in(out.dtype());
  const bool fits = out.dtype() == dtype && out.is_contiguous();
  const Array terms = fits ? out : Array::empty(out.device(), out.shape(), dtype);
  launch({.kernel = &kSequence,
          .params = Params(Progression{start, step, anchor}),
          .operands = {writes(terms)}});
  write_back(out, terms);
}

}  // namespace pyneedle
