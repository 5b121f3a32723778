// The outline of a PTX module. Bodies stay text until a kernel is needed.
#pragma once

#include <array>
#include <map>
#include <string>

#include "ptx_syntax.hpp"

namespace mock_cuda::ptx {

using Dimensions = std::array<uint32_t, 3>;

inline uint64_t volume(const Dimensions& size) { return uint64_t{size[0]} * size[1] * size[2]; }

struct PlacedVariable {
  Variable variable;
  uint64_t offset;
};

// A kernel or a device function.
struct Routine {
  bool is_kernel = false;
  std::vector<Variable> results;
  std::vector<PlacedVariable> parameters;
  uint64_t parameter_bytes = 0;  // To the end of the last one.
  std::optional<Dimensions> max_block;
  std::optional<Dimensions> required_block;
  std::string_view body;
};

// Its members point into its text, so it stays where it was made.
class Source {
 public:
  explicit Source(std::string text);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  int version = 0;               // 87 for 8.7.
  int target = 0;                // 80 for sm_80.
  bool target_is_exact = false;  // As sm_90a is.
  std::map<std::string_view, Routine> routines;
  std::map<std::string_view, PlacedVariable> variables;  // Only the global ones have an offset.
  std::vector<std::byte> globals;

 private:
  void parse_directive(Lexer& lexer);
  void parse_routine(Lexer& lexer);
  void add_variable(Variable variable);

  std::string text_;
};

}  // namespace mock_cuda::ptx
