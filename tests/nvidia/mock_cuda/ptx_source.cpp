#include "ptx_source.hpp"

#include <cstdio>

namespace mock_cuda::ptx {
namespace {

std::vector<Variable> parse_parameters(Lexer& lexer) {
  std::vector<Variable> parameters;
  if (!lexer.accept("(")) return parameters;
  while (!lexer.accept(")")) {
    parameters.push_back(parse_variable(lexer));
    lexer.accept(",");
  }
  return parameters;
}

Dimensions parse_dimensions(Lexer& lexer) {
  Dimensions size = {1, 1, 1};
  for (uint32_t& extent : size) {
    extent = static_cast<uint32_t>(lexer.number());
    if (!lexer.accept(",")) break;
  }
  return size;
}

}  // namespace

Source::Source(std::string text) : text_(std::move(text)) {
  for (Lexer lexer(text_); !lexer.done();) parse_directive(lexer);
  if (version == 0 || target == 0) throw Unsupported{".version or .target is missing"};
}

void Source::parse_directive(Lexer& lexer) {
  const std::string_view directive = lexer.peek();
  if (lexer.accept(".version")) {
    int major = 0, minor = 0;
    std::sscanf(std::string(lexer.next()).c_str(), "%d.%d", &major, &minor);
    version = major * 10 + minor;
  } else if (lexer.accept(".target")) {
    std::sscanf(std::string(lexer.peek()).c_str(), "sm_%d", &target);
    target_is_exact = lexer.next().ends_with('a');
    while (lexer.accept(",")) lexer.next();
  } else if (lexer.accept(".address_size")) {
    lexer.expect("64");
  } else if (directive == ".file") {
    lexer.skip_line();
  } else if (lexer.accept(".section")) {
    lexer.next();
    lexer.block();
  } else if (directive == ".visible" || directive == ".weak" || directive == ".extern") {
    lexer.next();
  } else if (directive == ".entry" || directive == ".func") {
    parse_routine(lexer);
  } else {
    add_variable(parse_variable(lexer));
    lexer.expect(";");
  }
}

void Source::parse_routine(Lexer& lexer) {
  Routine routine;
  routine.is_kernel = lexer.next() == ".entry";
  routine.results = parse_parameters(lexer);
  const std::string_view name = lexer.next();
  for (const Variable& parameter : parse_parameters(lexer)) {
    const uint64_t offset = round_up(routine.parameter_bytes, parameter.alignment);
    routine.parameters.push_back({parameter, offset});
    routine.parameter_bytes = offset + parameter.size;
  }
  while (lexer.peek() != "{") {
    const std::string_view token = lexer.next();
    if (token == ";") return;  // Only a declaration.
    if (token == ".pragma") lexer.skip_past(";");
    if (token == ".maxntid") routine.max_block = parse_dimensions(lexer);
    if (token == ".reqntid") routine.required_block = parse_dimensions(lexer);
  }
  routine.body = lexer.block();
  routines[name] = std::move(routine);
}

void Source::add_variable(Variable variable) {
  uint64_t offset = 0;
  if (variable.space == Space::global) {
    offset = round_up(globals.size(), variable.alignment);
    globals.resize(offset + variable.size);
    std::copy(variable.initial.begin(), variable.initial.end(), globals.data() + offset);
  }
  const std::string_view name = variable.name;
  variables[name] = {std::move(variable), offset};
}

}  // namespace mock_cuda::ptx
