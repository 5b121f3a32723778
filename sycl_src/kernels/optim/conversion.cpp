// Between Adam's moments as floats and in 8 bits. It is rare, so a work-item takes a whole block.

#include "kernels/common/dispatch.hpp"
#include "kernels/common/lanes.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/optim/int8_code.hpp"
#include "kernels/optim/optim.hpp"

namespace pyneedle {
namespace optim {

/// Both forms of the moments, in the order of the record's operands.
template <typename T>
struct BothForms {
  T* m;
  T* v;
  std::uint8_t* ratios;
  std::uint8_t* roots;
  BlockScales* scales;
  int64_t size;
};

template <typename T>
struct EncodeBlock {
  BothForms<T> forms;

  template <typename Access>
  PYNEEDLE_INLINE void operator()(Access access, int64_t begin, int64_t end) const {
    constexpr int kLanes = Access::kLanes;
    const auto read = [&](int64_t at) PYNEEDLE_INLINE_LAMBDA {
      return Unrounded<kLanes>::template of<T>(access.load(forms.m + at, end - at),
                                               simd::sqrt(access.load(forms.v + at, end - at)));
    };
    auto span = Span<Words<kLanes>>::none();
#pragma nounroll
    for (int64_t at = begin; at < end; at += kLanes) span.join(span_of(read(at)));
    const BlockCode code = BlockCode::covering(joined_lanes<kLanes>(span));
    forms.scales[begin / kMomentBlock] = code.scales();
    const auto dither = Dither<kLanes>::to_nearest();
#pragma nounroll
    for (int64_t at = begin; at < end; at += kLanes) {
      const auto moments = read(at);
      access.store(forms.ratios + at, code.ratio_codes(moments, dither), end - at);
      access.store(forms.roots + at, code.root_codes(moments, dither), end - at);
    }
  }
};

template <typename T>
struct DecodeBlock {
  BothForms<T> forms;

  template <typename Access>
  PYNEEDLE_INLINE void operator()(Access access, int64_t begin, int64_t end) const {
    const BlockCode code = BlockCode::of(forms.scales[begin / kMomentBlock]);
#pragma nounroll
    for (int64_t at = begin; at < end; at += Access::kLanes) {
      simd::Vec<T, Access::kLanes> m;
      simd::Vec<T, Access::kLanes> v;
      code.decode<T, Access::kLanes>(access.load(forms.ratios + at, end - at),
                                     access.load(forms.roots + at, end - at), m, v);
      access.store(forms.m + at, m, end - at);
      access.store(forms.v + at, v, end - at);
    }
  }
};

template <template <typename> class Convert>
void submit_conversion(const Submission& submission) {
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const int64_t size = submission.array(0).size();
    const Convert<T> convert{{submission.data<T>(0), submission.data<T>(1),
                              submission.data<std::uint8_t>(2), submission.data<std::uint8_t>(3),
                              submission.data<BlockScales>(4), size}};
    const auto block = [convert](int64_t index) PYNEEDLE_INLINE_LAMBDA {
      convert(simd::ChunkAccess<simd::kChunk<T>>{false}, index * kMomentBlock,
              smaller((index + 1) * kMomentBlock, convert.forms.size));
    };
    if (submission.on_gpu_schedule()) {
      submission.for_each_item(ceil_div(size, kMomentBlock), block);
    } else {
      submission.for_each_task(ceil_div(size, kMomentBlock), block);
    }
  });
}

}  // namespace optim

namespace {

const Kernel kEncode{.name = "encode_moments",
                     .submit = optim::submit_conversion<optim::EncodeBlock>,
                     .roles = {.result = 2}};
const Kernel kDecode{.name = "decode_moments",
                     .submit = optim::submit_conversion<optim::DecodeBlock>};

}  // namespace

void check_int8_moments(const Int8Moments& moments, const Dims& shape) {
  const auto& [ratios, roots, scales] = moments;
  if (!ratios || !roots || !scales || ratios.dtype() != DType::uint8 ||
      roots.dtype() != DType::uint8 || scales.dtype() != DType::float32) {
    fail<DTypeError>("8-bit moments are two arrays of uint8, and scales of float32");
  }
  require_shape("an 8-bit moment", ratios, shape);
  require_shape("an 8-bit moment", roots, shape);
  require_shape("the scales of 8-bit moments", scales,
                {ceil_div(shape.product(), kMomentBlock), kScalesPerBlock});
  if (!ratios.is_dense(ratios.order()) || !roots.is_dense(ratios.order()) ||
      !scales.is_contiguous()) {
    fail("8-bit moments must lie without gaps, both in one order");
  }
}

void encode_moments(const Array& m, const Array& v, const Int8Moments& into) {
  check_int8_moments(into, m.shape());
  require_shape("the second moment", v, m.shape());
  const DType dtype = float_dtype(kEncode.name, {&m, &v});
  const Dims order = into.ratios.order();
  launch({.kernel = &kEncode,
          .operands = {reads(dense(m, dtype, order)), reads(dense(v, dtype, order)),
                       writes(into.ratios), writes(into.roots), writes(into.scales)}});
}

std::pair<Array, Array> decode_moments(const Int8Moments& moments, DType dtype) {
  check_int8_moments(moments, moments.ratios.shape());
  if (dtype != DType::float32 && dtype != DType::float64) {
    fail<DTypeError>("8-bit moments are decoded to float32 or float64, not ", dtype);
  }
  const Array m = moments.ratios.empty_like(dtype);
  const Array v = moments.ratios.empty_like(dtype);
  launch({.kernel = &kDecode,
          .operands = {writes(m), writes(v), reads(moments.ratios), reads(moments.roots),
                       reads(moments.scales)}});
  return {m, v};
}

}  // namespace pyneedle
