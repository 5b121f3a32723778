#pragma once

// Reads and writes runs of a strided array of any dtype, in the type that a kernel computes in.

#include "array/array.hpp"
#include "kernels/common/simd.hpp"

namespace pyneedle {

/// Maps a row-major element number to an offset in memory. It has at least one axis.
struct Indexer {
  int rank = 0;
  int64_t shape[kMaxRank] = {};
  int64_t strides[kMaxRank] = {};

  Indexer() = default;
  Indexer(Dims extents, Dims steps) {
    collapse(extents, {&steps, 1});
    rank = extents.size();
    std::ranges::copy(extents, shape);
    std::ranges::copy(steps, strides);
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t offset(int64_t index) const {
    int64_t result = 0;
#pragma nounroll
    for (int axis = rank - 1; axis > 0; --axis) {
      result += index % shape[axis] * strides[axis];
      index /= shape[axis];
    }
    return result + (index * strides[0]);
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t inner_stride() const { return strides[rank - 1]; }
  [[nodiscard]] PYNEEDLE_INLINE bool is_flat() const { return rank == 1 && strides[0] == 1; }

  /// Calls `body(offset, done, length)` for each evenly strided run of [first, first + count).
  template <typename Body>
  PYNEEDLE_INLINE void for_each_run(int64_t first, int64_t count, const Body& body) const {
    const int64_t inner = shape[rank - 1];
    int64_t column = rank == 1 ? first : first % inner;
#pragma nounroll
    for (int64_t done = 0; done < count; column = 0) {
      const int64_t length = smaller(inner - column, count - done);
      body(offset(first + done), done, length);
      done += length;
    }
  }

  /// Whether runs are longer along the axis before the last, as in an image with three channels.
  [[nodiscard]] PYNEEDLE_INLINE bool has_short_rows() const {
    return rank > 1 && shape[rank - 1] < 8 && shape[rank - 2] >= 16;
  }

  /// As `for_each_run`, along that axis, so a run's elements are a row apart.
  template <typename Body>
  PYNEEDLE_INLINE void for_each_run_down(int64_t first, int64_t count, const Body& body) const {
    const int64_t width = shape[rank - 1];
    const int64_t height = shape[rank - 2];
#pragma nounroll
    for (int64_t start = 0; start < smaller(width, count); ++start) {
      int64_t row = (first + start) / width % height;
#pragma nounroll
      for (int64_t at = start; at < count; row = 0) {
        const int64_t length = smaller(height - row, ceil_div(count - at, width));
        body(offset(first + at), at, length);
        at += length * width;
      }
    }
  }
};

template <typename T>
inline constexpr DType kDTypeOf = std::is_same_v<T, double>  ? DType::float64
                                  : std::is_same_v<T, float> ? DType::float32
                                                             : DType::int64;

/// Calls `body(Stored*)`. A kernel has no branch for a dtype above its own T, so a float32 kernel
/// holds no double.
template <typename T, typename Body>
PYNEEDLE_INLINE void with_stored_type(std::byte* data, DType dtype, const Body& body) {
  if (dtype == kDTypeOf<T>) return body(reinterpret_cast<T*>(data));
  const bool is_byte = dtype == DType::boolean || dtype == DType::uint8;
  if (is_byte) return body(reinterpret_cast<std::uint8_t*>(data));
  if (dtype == DType::int32) return body(reinterpret_cast<std::int32_t*>(data));
  if constexpr (std::is_same_v<T, double>) {
    if (dtype == DType::float32) return body(reinterpret_cast<float*>(data));
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (dtype == DType::bfloat16) return body(reinterpret_cast<BFloat16*>(data));
    if (dtype == DType::float16) return body(reinterpret_cast<Float16*>(data));
    body(reinterpret_cast<int64_t*>(data));
  }
}

/// A float goes to a byte through an integer, so that it wraps as in NumPy.
template <typename To>
using Via = std::conditional_t<sizeof(To) == 1, std::int32_t, Widened<To>>;

template <typename From, typename To>
PYNEEDLE_INLINE void convert_values(const From* from, int64_t from_step, To* to, int64_t to_step,
                                    int64_t count) {
#pragma nounroll
  for (int64_t i = 0; i < count; ++i) {
    to[i * to_step] = static_cast<To>(static_cast<Via<To>>(from[i * from_step]));
  }
}

template <int Lanes, typename From, typename To>
PYNEEDLE_INLINE void convert_run(const From* from, int64_t from_step, To* to, int64_t to_step,
                                 int64_t count) {
  int64_t i = 0;
  if (to_step == 1 && (from_step == 1 || from_step == 0)) {
#pragma nounroll
    for (; i + Lanes <= count; i += Lanes) {
      using Read = Widened<From>;
      const simd::Vec<Read, Lanes> values =
          from_step == 1 ? simd::load<Read, Lanes>(from + i) : simd::Vec<Read, Lanes>(Read(*from));
      simd::store(to + i, simd::convert<Widened<To>>(simd::convert<Via<To>>(values)));
    }
  }
  convert_values(from + (i * from_step), from_step, to + (i * to_step), to_step, count - i);
}

/// An operand as a kernel sees it.
struct StridedRef {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  Indexer indexer;

  /// Reads elements [first, first + count), shifted by `base` in memory.
  template <typename T>
  PYNEEDLE_INLINE void gather(int64_t base, int64_t first, int64_t count, T* to) const {
    if (indexer.has_short_rows()) {
      const int last = indexer.rank - 1;
      indexer.for_each_run_down(first, count, [&](int64_t offset, int64_t at, int64_t length) {
        with_stored_type<T>(data, dtype, [&](const auto* stored) {
          convert_values(stored + base + offset, indexer.strides[last - 1], to + at,
                         indexer.shape[last], length);
        });
      });
      return;
    }
    indexer.for_each_run(first, count, [&](int64_t offset, int64_t done, int64_t length) {
      with_stored_type<T>(data, dtype, [&](const auto* stored) {
        convert_run<simd::kLanes<T>>(stored + base + offset, indexer.inner_stride(), to + done, 1,
                                     length);
      });
    });
  }

  /// Writes elements [first, first + count). For a bool array, `from` must hold 0 or 1.
  template <typename T>
  PYNEEDLE_INLINE void scatter(int64_t first, int64_t count, const T* from) const {
    indexer.for_each_run(first, count, [&](int64_t offset, int64_t done, int64_t length) {
      with_stored_type<T>(data, dtype, [&](auto* stored) {
        convert_run<simd::kLanes<T>>(from + done, 1, stored + offset, indexer.inner_stride(),
                                     length);
      });
    });
  }
};

}  // namespace pyneedle
