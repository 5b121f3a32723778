#pragma once

// The one table of dtypes. It is for the host: a kernel's body only compares dtypes for equality.

#include <array>
#include <cstdint>
#include <ostream>

namespace pyneedle {

enum class DType : std::uint8_t {
  boolean,
  uint8,
  int32,
  int64,
  float32,
  float64,
  bfloat16,
  float16
};

/// Each kind can stand for the values of those before it.
enum class DTypeKind : std::uint8_t { boolean, integer, floating };

struct DTypeInfo {
  DType dtype;
  /// NumPy's name.
  const char* name;
  std::int64_t size;
  DTypeKind kind;
  bool is_signed;
  /// Of two dtypes, the one with the higher number is the result's.
  int promotion;
  /// What a kernel widens values to, for arithmetic.
  DType computed_in;
};

inline constexpr std::array kDTypes{
    DTypeInfo{DType::boolean, "bool", 1, DTypeKind::boolean, false, 0, DType::int64},
    DTypeInfo{DType::uint8, "uint8", 1, DTypeKind::integer, false, 1, DType::int64},
    DTypeInfo{DType::int32, "int32", 4, DTypeKind::integer, true, 2, DType::int64},
    DTypeInfo{DType::int64, "int64", 8, DTypeKind::integer, true, 3, DType::int64},
    DTypeInfo{DType::bfloat16, "bfloat16", 2, DTypeKind::floating, true, 4, DType::float32},
    DTypeInfo{DType::float16, "float16", 2, DTypeKind::floating, true, 4, DType::float32},
    DTypeInfo{DType::float32, "float32", 4, DTypeKind::floating, true, 5, DType::float32},
    DTypeInfo{DType::float64, "float64", 8, DTypeKind::floating, true, 6, DType::float64},
};

/// A value for each dtype, found in constant time whatever the order of the table's rows.
template <typename T>
struct PerDType {
  std::array<T, kDTypes.size()> values{};

  constexpr T& operator[](DType dtype) { return values[static_cast<std::size_t>(dtype)]; }
  constexpr const T& operator[](DType dtype) const {
    return values[static_cast<std::size_t>(dtype)];
  }
};

inline constexpr auto kDTypeInfo = [] {
  PerDType<DTypeInfo> rows;
  for (const DTypeInfo& row : kDTypes) rows[row.dtype] = row;
  return rows;
}();

constexpr const char* name_of(DType dtype) { return kDTypeInfo[dtype].name; }
constexpr std::int64_t item_size(DType dtype) { return kDTypeInfo[dtype].size; }
constexpr DTypeKind kind_of(DType dtype) { return kDTypeInfo[dtype].kind; }
constexpr bool is_floating(DType dtype) { return kind_of(dtype) == DTypeKind::floating; }
constexpr DType computed_in(DType dtype) { return kDTypeInfo[dtype].computed_in; }

/// Whether it is one of the 16-bit floats.
constexpr bool is_narrow(DType dtype) { return is_floating(dtype) && computed_in(dtype) != dtype; }

/// The dtype that `a` and `b` promote to. Two that tie, as the 16-bit floats do, meet in the dtype
/// that they are computed in.
constexpr DType wider(DType a, DType b) {
  const int lead = kDTypeInfo[a].promotion - kDTypeInfo[b].promotion;
  if (lead == 0 && a != b) return computed_in(a);
  return lead > 0 ? a : b;
}

inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

}  // namespace pyneedle
