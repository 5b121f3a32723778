#pragma once

// The SYCL 2020 functions that the kernels use and AdaptiveCpp 24.06 lacks. CMake includes this
// in every SYCL source of such a build. Being no templates, they cannot clash with a later
// release's.

#include <bit>
#include <cstdint>

namespace hipsycl::sycl {

inline int ctz(int value) { return std::countr_zero(static_cast<unsigned>(value)); }

inline std::uint64_t mul_hi(std::uint64_t a, std::uint64_t b) {
  return static_cast<std::uint64_t>((static_cast<unsigned __int128>(a) * b) >> 64);
}

}  // namespace hipsycl::sycl
