#pragma once

// The instructions of NVIDIA's sm_80 and later that tensor cores need, as inline PTX. In any other
// pass of the compiler they are only declared, and tensor_warp.hpp calls their twins instead.

#include "kernels/common/simd.hpp"

#if defined(__NVPTX__) && defined(__SYCL_CUDA_ARCH__) && __SYCL_CUDA_ARCH__ >= 800
#define PYNEEDLE_TENSOR_INSTRUCTIONS
#endif

namespace pyneedle::gemm::tensor {

/// A register's worth of factors: two 16-bit floats, the first in the low half, or one TF32.
using Word = std::uint32_t __attribute__((may_alias));

/// Whether this pass of the compiler makes code for tensor cores.
#ifdef PYNEEDLE_TENSOR_INSTRUCTIONS
inline constexpr bool kHasInstructions = true;
#else
inline constexpr bool kHasInstructions = false;
#endif

enum class Format : std::uint8_t { bfloat16, float16, tf32 };

/// `value`, which NVIDIA's compiler then takes for a new one. What follows from it is worked out
/// here, where it would otherwise be worked out early and take registers from a product's loop.
PYNEEDLE_INLINE int64_t afresh(int64_t value) {
#ifdef __NVPTX__
  asm volatile("mov.b64 %0, %0;" : "+l"(value));
#endif
  return value;
}

namespace ptx {

/// `mma`: sums (16 x 8) += a (16 x 16) * b (16 x 8), or with half that depth for TF32.
template <Format F>
void multiply(float (&sums)[4], const Word (&a)[4], Word b0, Word b1);

/// `ldmatrix`: four matrices of 8 lines of 16 bytes. Each lane names one line.
template <bool Transposed>
void load_matrices(Word (&words)[4], const Word* line);

/// `cvt`: rounds two values to 16 bits, or only the first to TF32.
template <Format F>
Word round_to(float first, float second = 0);

/// `shfl`: the value of the lane whose number differs from this one's in `Bits`.
template <int Bits>
float exchange(float value);

/// `cp.async`: starts to copy 16 bytes to local memory, or zeros unless `exists`.
void start_copy(Word* to, const void* from, bool exists);
void commit_copies();
template <int Pending>
void wait_for_copies();

#ifdef PYNEEDLE_TENSOR_INSTRUCTIONS

PYNEEDLE_INLINE std::uint32_t local_address(const Word* pointer) {
  return static_cast<std::uint32_t>(
      reinterpret_cast<std::uintptr_t>((const __attribute__((opencl_local)) Word*)pointer));
}

#define PYNEEDLE_MMA(form)                                                        \
  asm volatile("mma.sync.aligned." form                                           \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

template <Format F>
PYNEEDLE_INLINE void multiply(float (&sums)[4], const Word (&a)[4], Word b0, Word b1) {
  if constexpr (F == Format::bfloat16) PYNEEDLE_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  if constexpr (F == Format::float16) PYNEEDLE_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  if constexpr (F == Format::tf32) PYNEEDLE_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
}
#undef PYNEEDLE_MMA

#define PYNEEDLE_LDMATRIX(form)                                                    \
  asm volatile("ldmatrix.sync.aligned." form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])    \
               : "r"(local_address(line))                                          \
               : "memory")

template <bool Transposed>
PYNEEDLE_INLINE void load_matrices(Word (&words)[4], const Word* line) {
  if constexpr (Transposed) PYNEEDLE_LDMATRIX("m8n8.x4.trans");
  if constexpr (!Transposed) PYNEEDLE_LDMATRIX("m8n8.x4");
}
#undef PYNEEDLE_LDMATRIX

template <Format F>
PYNEEDLE_INLINE Word round_to(float first, float second) {
  Word word = 0;
  if constexpr (F == Format::bfloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else if constexpr (F == Format::float16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(first));
  }
  return word;
}

template <int Bits>
PYNEEDLE_INLINE float exchange(float value) {
  float other = 0;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "n"(Bits));
  return other;
}

PYNEEDLE_INLINE void start_copy(Word* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(local_address(to)), "l"(in_device_memory(from)), "r"(exists ? 16 : 0)
               : "memory");
}

PYNEEDLE_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending>
PYNEEDLE_INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

#endif

}  // namespace ptx
}  // namespace pyneedle::gemm::tensor
