// Approximate instructions get the result of the exact ones.

// Intel's compiler would otherwise fuse, reorder and approximate.
#ifdef __clang__
#pragma float_control(precise, on)
#pragma clang fp contract(off)
#endif

#include "ptx_arithmetic.hpp"

#include <math.h>

#include <bit>
#include <limits>
#include <type_traits>
#include <utility>

#include "ptx_formats.hpp"
#include "ptx_registers.hpp"

namespace mock_cuda::ptx {
namespace {

using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;

template <class T>
constexpr unsigned kBits = 8 * sizeof(T);

template <class T>
constexpr Type type_of() {
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Type::f32 : Type::f64;
  const Type first = std::is_signed_v<T> ? Type::s8 : Type::u8;
  return static_cast<Type>(static_cast<int>(first) + std::countr_zero(sizeof(T)));
}

template <class T>
T from_bits(u64 bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<u32>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else if constexpr (std::is_same_v<T, bool>) {
    return (bits & 1) != 0;
  } else {
    return static_cast<T>(bits);
  }
}

// Integers are extended by their sign, and a card's float arithmetic has only one NaN.
template <class T>
u64 to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return value != value ? 0x7FFFFFFF : std::bit_cast<u32>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<u64>(value);
  } else {
    return static_cast<u64>(value);
  }
}

// A lambda's parameters say how to read the sources.
template <class Function, auto call, class... Sources, size_t... index>
constexpr Operation operation(std::index_sequence<index...>) {
  return {[](const u64* sources) {
            return to_bits((Function{}.*call)(from_bits<Sources>(sources[index])...));
          },
          [](const u64* const* sources, u64* __restrict results) {
            for (unsigned lane = 0; lane < kWarpSize; ++lane) {
              results[lane] =
                  to_bits((Function{}.*call)(from_bits<Sources>(sources[index][lane])...));
            }
          },
          sizeof...(Sources)};
}

template <auto call, class Function, class Result, class... Sources>
constexpr Operation operation(Result (Function::*)(Sources...) const) {
  return operation<Function, call, Sources...>(std::index_sequence_for<Sources...>{});
}

struct Family {
  std::string_view name;
  Operation by_type[kTypeCount] = {};
};

// One instance of a generic lambda for each type.
template <class... T>
struct ForTypes {
  template <class Function>
  constexpr Family operator()(std::string_view name, Function) const {
    Family family{name};
    ((family.by_type[static_cast<int>(type_of<T>())] =
          operation<&Function::template operator()<T>>(&Function::template operator()<T>)),
     ...);
    return family;
  }
};

// One lambda for all types up to `last`: the low bits of its result depend only on low bits.
struct ForAnyWidth {
  Type last;

  template <class Function>
  constexpr Family operator()(std::string_view name, Function) const {
    Family family{name};
    for (int type = 0; type <= static_cast<int>(last); ++type) {
      family.by_type[type] = operation<&Function::operator()>(&Function::operator());
    }
    return family;
  }
};

constexpr ForAnyWidth any_type{Type::f64};
constexpr ForAnyWidth modular{Type::s64};
constexpr ForTypes<float> single;
constexpr ForTypes<float, double> floats;
constexpr ForTypes<u32> word;
constexpr ForTypes<u32, u64> words;
constexpr ForTypes<u16, u32, int16_t, int32_t> narrow;
constexpr ForTypes<int16_t, int32_t, int64_t> signed_integers;
constexpr ForTypes<u16, u32, u64, int16_t, int32_t, int64_t> integers;
constexpr ForTypes<uint8_t, u16, u32, u64, int8_t, int16_t, int32_t, int64_t> all_integers;
constexpr ForTypes<u16, u32, u64, int16_t, int32_t, int64_t, float, double> numbers;

template <class T>
u64 high_product(T a, T b) {
  using Wide = std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>;
  return static_cast<u64>(Wide{a} * b >> kBits<T>);
}

// A zero divisor gives an unspecified value, and neither it nor an overflow traps.
template <class T>
u64 divide(T a, T b) {
  if (b == 0) return ~u64{0};
  return std::is_signed_v<T> && b == T(-1) ? -to_bits(a) : to_bits(a / b);
}

// A NaN loses against a number, and -0 is less than +0.
template <class T>
T least(T a, T b) {
  return b != b || a < b || (a == b && signbit(a)) ? a : b;
}

template <class T>
T greatest(T a, T b) {
  return b != b || a > b || (a == b && !signbit(a)) ? a : b;
}

// On the bits, as a compiler that expects the CPU to flush would drop a comparison of floats.
template <class T>
u64 flush(T value) {
  const u64 bits = to_bits(value);
  const u64 exponent = to_bits(std::numeric_limits<T>::infinity());
  return (bits & exponent) != 0 ? bits : bits & u64{1} << (kBits<T> - 1);
}

template <class T, class Float>
T saturate_to(Float value) {
  using Limits = std::numeric_limits<T>;
  if (value != value) {
    return sizeof(T) == 8 || sizeof(Float) == 8 ? static_cast<T>(u64{1} << (kBits<T> - 1)) : 0;
  }
  if (value <= static_cast<Float>(Limits::min())) return Limits::min();
  return value >= static_cast<Float>(Limits::max()) ? Limits::max() : static_cast<T>(value);
}

u64 low_mask(unsigned count) { return count < 64 ? (u64{1} << count) - 1 : ~u64{0}; }

template <class T>
u64 extract_field(T value, uint8_t start, uint8_t length) {
  if (length == 0) return 0;
  const u64 field = start < kBits<T> ? to_bits(value >> start) : -to_bits(std::cmp_less(value, 0));
  const bool negative = std::is_signed_v<T> && (field >> std::min(length - 1, 63) & 1) != 0;
  return negative ? field | ~low_mask(length) : field & low_mask(length);
}

u64 insert_field(u64 field, u64 base, uint8_t start, uint8_t length) {
  if (start >= 64) return base;
  const u64 mask = low_mask(length) << start;
  return (base & ~mask) | (field << start & mask);
}

u64 join(u32 low, u32 high) { return u64{high} << 32 | low; }

u32 permute(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (unsigned place = 0; place < 4; ++place, selectors >>= 4) {
    auto byte = static_cast<uint8_t>(join(low, high) >> 8 * (selectors & 7));
    if ((selectors & 8) != 0) byte = byte < 0x80 ? 0 : 0xFF;
    result |= u32{byte} << 8 * place;
  }
  return result;
}

// Names with a space are no opcodes: the decoder builds instructions from them.
constexpr Family kFamilies[] = {
    any_type("mov", [](u64 a) { return a; }),
    any_type("selp", [](u64 a, u64 b, bool first) { return first ? a : b; }),
    modular("exch", [](u64, u64 a) { return a; }),
    words("cas", []<class T>(T old, T expected, T a) { return old == expected ? a : old; }),

    modular("add", [](u64 a, u64 b) { return a + b; }),
    modular("sub", [](u64 a, u64 b) { return a - b; }),
    modular("neg", [](u64 a) { return -a; }),
    modular("mul.lo", [](u64 a, u64 b) { return a * b; }),
    modular("mad.lo", [](u64 a, u64 b, u64 c) { return a * b + c; }),
    narrow("mul.wide", []<class T>(T a, T b) { return to_bits(a) * to_bits(b); }),
    narrow("mad.wide", []<class T>(T a, T b, u64 c) { return to_bits(a) * to_bits(b) + c; }),
    integers("mul.hi", []<class T>(T a, T b) { return high_product(a, b); }),
    integers("div", []<class T>(T a, T b) { return divide(a, b); }),
    integers("rem", []<class T>(T a, T b) { return to_bits(a) - divide(a, b) * to_bits(b); }),
    integers("min", []<class T>(T a, T b) { return a < b ? a : b; }),
    integers("max", []<class T>(T a, T b) { return a > b ? a : b; }),
    signed_integers("abs", []<class T>(T a) { return a < 0 ? -to_bits(a) : to_bits(a); }),
    modular("add with carry", [](u64 a, u64 b, bool carry) { return a + b + carry; }),
    modular("sub with carry", [](u64 a, u64 b, bool borrow) { return a - b - borrow; }),
    words("add carry out", []<class T>(T a, T b, bool carry) { return carry ? a >= ~b : a > ~b; }),
    words("sub carry out", []<class T>(T a, T b, bool borrow) { return borrow ? a <= b : a < b; }),

    modular("and", [](u64 a, u64 b) { return a & b; }),
    modular("or", [](u64 a, u64 b) { return a | b; }),
    modular("xor", [](u64 a, u64 b) { return a ^ b; }),
    modular("not", [](u64 a) { return ~a; }),
    modular("shl", [](u64 a, u32 count) { return count < 64 ? a << count : 0; }),
    integers("shr",
             []<class T>(T a, u32 count) {
               return count < kBits<T> ? to_bits(a >> count) : -to_bits(std::cmp_less(a, 0));
             }),
    word("shf.l.wrap", []<class T>(T a, T b, T n) { return join(a, b) << (n & 31) >> 32; }),
    word("shf.r.wrap", []<class T>(T a, T b, T n) { return join(a, b) >> (n & 31); }),
    word("shf.l.clamp",
         []<class T>(T a, T b, T n) { return join(a, b) << std::min(n, 32u) >> 32; }),
    word("shf.r.clamp", []<class T>(T a, T b, T n) { return join(a, b) >> std::min(n, 32u); }),
    word("prmt", []<class T>(T a, T b, T selectors) { return permute(a, b, selectors); }),
    words("popc", []<class T>(T a) { return std::popcount(a); }),
    words("clz", []<class T>(T a) { return std::countl_zero(a); }),
    integers("bfe",
             []<class T>(T a, uint8_t start, uint8_t n) { return extract_field(a, start, n); }),
    modular("bfi",
            [](u64 a, u64 b, uint8_t start, uint8_t n) { return insert_field(a, b, start, n); }),

    floats("add", []<class T>(T a, T b) { return a + b; }),
    floats("sub", []<class T>(T a, T b) { return a - b; }),
    floats("mul", []<class T>(T a, T b) { return a * b; }),
    floats("div", []<class T>(T a, T b) { return a / b; }),
    floats("fma", []<class T>(T a, T b, T c) { return fma(a, b, c); }),
    floats("rcp", []<class T>(T a) { return 1 / a; }),
    floats("sqrt", []<class T>(T a) { return sqrt(a); }),
    floats("neg", []<class T>(T a) { return -a; }),
    floats("abs", []<class T>(T a) { return fabs(a); }),
    floats("copysign", []<class T>(T sign, T a) { return copysign(a, sign); }),
    floats("min", []<class T>(T a, T b) { return least(a, b); }),
    floats("max", []<class T>(T a, T b) { return greatest(a, b); }),
    floats("rsqrt", []<class T>(T a) { return static_cast<T>(1 / sqrt(double{a})); }),
    single("ex2", []<class T>(T a) { return exp2(a); }),
    single("lg2", []<class T>(T a) { return log2(a); }),
    single("sin", []<class T>(T a) { return sin(a); }),
    single("cos", []<class T>(T a) { return cos(a); }),
    single("tanh", []<class T>(T a) { return tanh(a); }),

    numbers("setp.eq", []<class T>(T a, T b) { return a == b; }),
    numbers("setp.ne", []<class T>(T a, T b) { return a < b || a > b; }),
    numbers("setp.lt", []<class T>(T a, T b) { return a < b; }),
    numbers("setp.le", []<class T>(T a, T b) { return a <= b; }),
    numbers("setp.gt", []<class T>(T a, T b) { return a > b; }),
    numbers("setp.ge", []<class T>(T a, T b) { return a >= b; }),
    floats("setp.equ", []<class T>(T a, T b) { return !(a < b || a > b); }),
    floats("setp.neu", []<class T>(T a, T b) { return a != b; }),
    floats("setp.ltu", []<class T>(T a, T b) { return !(a >= b); }),
    floats("setp.leu", []<class T>(T a, T b) { return !(a > b); }),
    floats("setp.gtu", []<class T>(T a, T b) { return !(a <= b); }),
    floats("setp.geu", []<class T>(T a, T b) { return !(a < b); }),
    floats("setp.num", []<class T>(T a, T b) { return a == a && b == b; }),
    floats("setp.nan", []<class T>(T a, T b) { return a != a || b != b; }),

    all_integers("extend integer", []<class T>(T a) { return a; }),
    all_integers("from f32", []<class T>(float a) { return saturate_to<T>(a); }),
    all_integers("from f64", []<class T>(double a) { return saturate_to<T>(a); }),
    numbers("to f32", []<class T>(T a) { return static_cast<float>(a); }),
    numbers("to f64", []<class T>(T a) { return static_cast<double>(a); }),
    single("to bf16", []<class T>(T a) { return kBf16.encode(a, false); }),
    single("to f16", []<class T>(T a) { return kF16.encode(a, false); }),
    single("to tf32", []<class T>(T a) { return kTf32.encode(a, true); }),
    single("from bf16", []<class T>(u16 a) { return kBf16.decode(a); }),
    single("from f16", []<class T>(u16 a) { return kF16.decode(a); }),
    floats("round rni", []<class T>(T a) { return nearbyint(a); }),
    floats("round rzi", []<class T>(T a) { return trunc(a); }),
    floats("round rmi", []<class T>(T a) { return floor(a); }),
    floats("round rpi", []<class T>(T a) { return ceil(a); }),
    floats("clamp to unit", []<class T>(T a) { return a > 0 ? least(a, T{1}) : T{0}; }),
    floats("flush subnormal", []<class T>(T a) { return flush(a); }),
};

#ifdef __x86_64__
// Products spend their time here, and without the instruction each lane is a call into libm.
template <class T>
[[gnu::target("avx2,fma")]] void hardware_fma(const u64* const* sources, u64* __restrict results) {
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    results[lane] = to_bits(fma(from_bits<T>(sources[0][lane]), from_bits<T>(sources[1][lane]),
                                from_bits<T>(sources[2][lane])));
  }
}

template <class T>
const Operation* accelerate_fma(const Operation& portable) {
  static const Operation fast{portable.once, hardware_fma<T>, portable.source_count};
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &fast : &portable;
}
#else
template <class T>
const Operation* accelerate_fma(const Operation& portable) {
  return &portable;
}
#endif

}  // namespace

const Operation* find_operation(std::string_view name, Type type) {
  for (const Family& family : kFamilies) {
    const Operation& found = family.by_type[static_cast<int>(type)];
    if (found.once == nullptr || family.name != name) continue;
    if (name != "fma") return &found;
    return type == Type::f32 ? accelerate_fma<float>(found) : accelerate_fma<double>(found);
  }
  return nullptr;
}

}  // namespace mock_cuda::ptx
