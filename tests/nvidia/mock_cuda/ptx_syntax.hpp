// PTX's tokens, types and declarations.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mock_cuda::ptx {

// Text that is not PTX, or PTX that the interpreter lacks.
struct Unsupported {
  std::string what;
};

[[noreturn]] void unsupported(std::string_view problem, std::string_view text);

enum class Type : uint8_t { pred, u8, u16, u32, u64, s8, s16, s32, s64, f32, f64 };
inline constexpr int kTypeCount = static_cast<int>(Type::f64) + 1;

// From a name without its dot. Untyped bits count as unsigned.
std::optional<Type> find_type(std::string_view name);
unsigned size_of(Type type);
inline bool is_float(Type type) { return type >= Type::f32; }
inline bool is_signed(Type type) { return type >= Type::s8 && type <= Type::s64; }

enum class Space : uint8_t { generic, global, shared, local, param };

// From a name without its dot. Constant memory counts as global.
std::optional<Space> find_space(std::string_view name);

// The bits of a number that is written where `type` is expected.
uint64_t literal_bits(std::string_view text, Type type);

inline uint64_t round_up(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// A token is a word with its dots, a negative number, a string, or one mark of punctuation.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { advance(); }

  bool done() const { return token_.empty(); }
  std::string_view peek() const { return token_; }
  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  uint64_t number() { return literal_bits(next(), Type::u64); }

  void skip_past(std::string_view token);
  void skip_line();
  // Passes over a block, and gives its text with the braces.
  std::string_view block();

 private:
  void advance();

  std::string_view rest_;
  std::string_view token_;
};

struct Variable {
  std::string_view name;
  Space space = Space::global;
  uint64_t alignment = 1;
  uint64_t size = 0;  // 0 for the array that stands for dynamic shared memory.
  std::vector<std::byte> initial;
};

// Reads from the state space to the end of the initialiser.
Variable parse_variable(Lexer& lexer);

}  // namespace mock_cuda::ptx
