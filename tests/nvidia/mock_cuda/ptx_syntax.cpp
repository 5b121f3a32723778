#include "ptx_syntax.hpp"

#include <bit>
#include <charconv>
#include <cstdlib>
#include <utility>

namespace mock_cuda::ptx {
namespace {

constexpr std::pair<std::string_view, Type> kTypes[] = {
    {"pred", Type::pred}, {"b8", Type::u8},   {"b16", Type::u16}, {"b32", Type::u32},
    {"b64", Type::u64},   {"u8", Type::u8},   {"u16", Type::u16}, {"u32", Type::u32},
    {"u64", Type::u64},   {"s8", Type::s8},   {"s16", Type::s16}, {"s32", Type::s32},
    {"s64", Type::s64},   {"f32", Type::f32}, {"f64", Type::f64},
};

constexpr std::pair<std::string_view, Space> kSpaces[] = {
    {"global", Space::global},      {"const", Space::global}, {"shared", Space::shared},
    {"shared::cta", Space::shared}, {"local", Space::local},  {"param", Space::param},
};

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '$' || c == '%' || c == '.';
}

size_t token_length(std::string_view text) {
  if (text.empty()) return 0;
  if (text[0] == '"') return std::min(text.find('"', 1), text.size() - 1) + 1;
  size_t length = text[0] == '-' ? 1 : 0;
  while (length < text.size()) {
    if (is_word_character(text[length])) {
      ++length;
    } else if (text.substr(length, 2) == "::") {
      length += 2;
    } else {
      break;
    }
  }
  return std::max<size_t>(length, 1);
}

void drop_through(std::string_view& text, std::string_view end) {
  const size_t found = text.find(end);
  text.remove_prefix(found == std::string_view::npos ? text.size() : found + end.size());
}

uint64_t digits(std::string_view text, int base) {
  uint64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size()) {
    unsupported("not a number", text);
  }
  return value;
}

uint64_t float_bits(double value, Type type) {
  if (type == Type::f32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::bit_cast<uint64_t>(value);
}

void parse_initialiser(Lexer& lexer, Type type, std::vector<std::byte>& bytes) {
  if (lexer.accept("{")) {
    do parse_initialiser(lexer, type, bytes);
    while (lexer.accept(","));
    return lexer.expect("}");
  }
  const uint64_t bits = literal_bits(lexer.next(), type);
  for (unsigned i = 0; i < size_of(type); ++i)
    bytes.push_back(static_cast<std::byte>(bits >> 8 * i));
}

}  // namespace

void unsupported(std::string_view problem, std::string_view text) {
  throw Unsupported{std::string(problem).append(": ").append(text)};
}

std::optional<Type> find_type(std::string_view name) {
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

unsigned size_of(Type type) {
  constexpr unsigned kSizes[kTypeCount] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 4, 8};
  return kSizes[static_cast<int>(type)];
}

std::optional<Space> find_space(std::string_view name) {
  for (const auto& [spelling, space] : kSpaces) {
    if (spelling == name) return space;
  }
  return std::nullopt;
}

uint64_t literal_bits(std::string_view text, Type type) {
  if (text.starts_with("0f") || text.starts_with("0F")) {
    const auto bits = static_cast<uint32_t>(digits(text.substr(2), 16));
    return type == Type::f64 ? float_bits(std::bit_cast<float>(bits), type) : bits;
  }
  if (text.starts_with("0d") || text.starts_with("0D")) {
    return float_bits(std::bit_cast<double>(digits(text.substr(2), 16)), type);
  }
  if (is_float(type)) return float_bits(std::strtod(std::string(text).c_str(), nullptr), type);
  if (text.starts_with('-')) return -literal_bits(text.substr(1), type);
  if (text.ends_with('U')) text.remove_suffix(1);
  if (text.starts_with("0x") || text.starts_with("0X")) return digits(text.substr(2), 16);
  return digits(text, text.starts_with('0') ? 8 : 10);
}

std::string_view Lexer::next() {
  if (done()) throw Unsupported{"the text ends early"};
  const std::string_view token = token_;
  advance();
  return token;
}

bool Lexer::accept(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token)) unsupported("unexpected token", token_);
}

void Lexer::skip_past(std::string_view token) {
  while (next() != token) {
  }
}

void Lexer::skip_line() {
  drop_through(rest_, "\n");
  advance();
}

std::string_view Lexer::block() {
  const char* start = token_.data();
  expect("{");
  for (int depth = 1;;) {
    const std::string_view token = next();
    depth += (token == "{") - (token == "}");
    if (depth == 0) return {start, token.data() + 1};
  }
}

void Lexer::advance() {
  while (!rest_.empty()) {
    if (static_cast<unsigned char>(rest_[0]) <= ' ') {
      rest_.remove_prefix(1);
    } else if (rest_.starts_with("//")) {
      drop_through(rest_, "\n");
    } else if (rest_.starts_with("/*")) {
      drop_through(rest_, "*/");
    } else {
      break;
    }
  }
  token_ = rest_.substr(0, token_length(rest_));
  rest_.remove_prefix(token_.size());
}

Variable parse_variable(Lexer& lexer) {
  Variable variable;
  const std::string_view space_name = lexer.next();
  const auto space = find_space(space_name.substr(1));
  if (!space) unsupported("unknown directive", space_name);
  variable.space = *space;
  if (lexer.accept(".align")) variable.alignment = lexer.number();
  const std::string_view type_name = lexer.next();
  const auto type = find_type(type_name.substr(1));
  if (!type) unsupported("unknown type", type_name);
  variable.size = size_of(*type);
  variable.alignment = std::max(variable.alignment, variable.size);
  while (lexer.peek().starts_with('.')) {  // What a pointer points to has no bearing on its layout.
    if (lexer.next().ends_with(".align")) lexer.number();
  }
  variable.name = lexer.next();
  while (lexer.accept("[")) {
    variable.size *= lexer.peek() == "]" ? 0 : lexer.number();
    lexer.expect("]");
  }
  if (lexer.accept("=")) parse_initialiser(lexer, *type, variable.initial);
  variable.size = std::max<uint64_t>(variable.size, variable.initial.size());
  return variable;
}

}  // namespace mock_cuda::ptx
