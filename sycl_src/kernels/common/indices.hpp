#pragma once

#include "kernels/common/strided.hpp"
#include "runtime/index_fault.hpp"

namespace pyneedle {

/// Refuses 16-bit floats, in which most indices would have been rounded to others.
inline void require_exact_indices(std::string_view what, const Array& indices) {
  if (is_narrow(indices.dtype())) {
    fail<DTypeError>(what, " cannot be ", indices.dtype(),
                     ", which holds only a few whole numbers exactly: pass integers");
  }
}

/// Contiguous labels or indices, stored as integers or, as needle does, as floats.
/// T is the kernel's float type; the array's dtype must not be wider.
template <typename T>
struct IndexList {
  /// Stands for a float that is no whole number, or so large that it may have lost digits. No bound
  /// or ignored index matches it.
  static constexpr int64_t kNotWhole = std::numeric_limits<int64_t>::min();

  std::byte* data;
  DType dtype;

  template <typename Body>
  PYNEEDLE_INLINE void visit(const Body& body) const {
    with_stored_type<T>(data, dtype, [&]<typename Stored>(const Stored* stored) {
      if constexpr (!Narrow<Stored>) body(stored);
    });
  }

  PYNEEDLE_INLINE int64_t operator[](int64_t position) const {
    int64_t index = kNotWhole;
    visit([&]<typename Stored>(const Stored* stored) {
      const Stored value = stored[position];
      if constexpr (std::is_floating_point_v<Stored>) {
        constexpr Stored kInexact = sizeof(Stored) == 4 ? kFloat32Integers : 0x1p53F;
        if (value != sycl::floor(value) || sycl::fabs(value) >= kInexact) return;
      }
      index = static_cast<int64_t>(value);
    });
    return index;
  }

  /// Keeps the first fault. Only one work-item of a launch may call it.
  PYNEEDLE_INLINE void report(IndexFault* fault, IndexFault::Kind kind, int64_t position,
                              int64_t bound) const {
    if (fault->kind != IndexFault::Kind::none) return;
    fault->value = (*this)[position];
    visit([&]<typename Stored>(const Stored* stored) {
      fault->is_whole = fault->value != kNotWhole || std::is_integral_v<Stored>;
      fault->inexact_value = static_cast<float>(stored[position]);
    });
    fault->position = position;
    fault->bound = bound;
    fault->kind = kind;
  }
};

/// For a work-item that has met a bad index at `position`: whether it is the one to report. Each
/// looks back only as far as the bad index before its own, so together they read the list once.
template <typename IsBad>
PYNEEDLE_INLINE bool is_first_bad(int64_t position, const IsBad& is_bad) {
#pragma nounroll
  while (position > 0 && !is_bad(position - 1)) --position;
  return position == 0;
}

}  // namespace pyneedle
