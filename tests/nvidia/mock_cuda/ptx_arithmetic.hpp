// PTX's operations on values, by name and type.
#pragma once

#include <cstdint>
#include <string_view>

#include "ptx_syntax.hpp"

namespace mock_cuda::ptx {

inline constexpr unsigned kMaxSources = 4;

// It traps on no input, so it may run in idle lanes too. The results overlap no source.
struct Operation {
  uint64_t (*once)(const uint64_t* sources) = nullptr;
  void (*in_all_lanes)(const uint64_t* const* sources, uint64_t* results) = nullptr;
  unsigned source_count = 0;
};

// `name` is an opcode without its type, its rounding, .ftz and .sat. Null if there is none.
const Operation* find_operation(std::string_view name, Type type);

}  // namespace mock_cuda::ptx
