#pragma once

// AVX-512's vdpbf16ps, which does twice the multiply-adds of a float32 instruction, and its twin.

#include "kernels/common/simd.hpp"
#include "kernels/gemm/pair_path.hpp"

namespace pyneedle::gemm {

using PairSums = simd::Vec<float, 16>;
/// Two bfloat16 in each lane. The low half is the earlier one along the depth.
using Pairs = simd::Vec<std::uint32_t, 16>;

#if defined(__SYCL_DEVICE_ONLY__) && defined(__SPIR__)
/// Under its real name, the compiler would give this LLVM intrinsic types that no driver reads.
/// cmake/llvm-spirv.in restores the name once the code is SPIR-V.
extern "C" SYCL_EXTERNAL PairSums vdpbf16ps(PairSums, Pairs,
                                            Pairs) asm("__vm.x86.avx512bf16.dpbf16ps.512");
#endif

/// Adds both products of each lane's pairs to its sum. A driver ends the process if it compiles the
/// `Native` form for a CPU that lacks it, so launch a kernel that has it only on PairPath::native.
template <bool Native>
PYNEEDLE_INLINE PairSums dot_pairs(PairSums sums, Pairs a, Pairs b) {
#if defined(__SYCL_DEVICE_ONLY__) && defined(__SPIR__)
  if constexpr (Native) return vdpbf16ps(sums, a, b);
#endif
  const auto high = [](Pairs pairs) { return simd::same_bits<PairSums>(pairs & 0xFFFF0000U); };
  const auto low = [](Pairs pairs) { return simd::same_bits<PairSums>(pairs << 16); };
  return (sums + (high(a) * high(b))) + (low(a) * low(b));
}

}  // namespace pyneedle::gemm
