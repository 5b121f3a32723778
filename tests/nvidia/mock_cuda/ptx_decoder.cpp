// Reads a kernel's body: its scopes, names, labels and calls, which it inlines.
#include <charconv>
#include <utility>

#include "ptx_handlers.hpp"
#include "ptx_instruction.hpp"

namespace mock_cuda::ptx {
namespace {

constexpr int kMaxCallDepth = 16;

constexpr std::pair<std::string_view, RowIndex> kBuiltInNames[] = {
    {"%tid.x", kThreadRows},
    {"%tid.y", kThreadRows + 1},
    {"%tid.z", kThreadRows + 2},
    {"%ntid.x", kBlockSizeRows},
    {"%ntid.y", kBlockSizeRows + 1},
    {"%ntid.z", kBlockSizeRows + 2},
    {"%ctaid.x", kBlockRows},
    {"%ctaid.y", kBlockRows + 1},
    {"%ctaid.z", kBlockRows + 2},
    {"%nctaid.x", kGridSizeRows},
    {"%nctaid.y", kGridSizeRows + 1},
    {"%nctaid.z", kGridSizeRows + 2},
    {"%laneid", kLaneRow},
    {"_", kScratchRow},
};

struct Scope {
  std::map<std::string_view, Symbol> symbols;
  // Declarations such as %r<9>. Only the registers that are used get a row.
  std::map<std::string_view, uint64_t> register_counts;

  bool declares_register(std::string_view name) const {
    const std::string_view prefix = name.substr(0, name.find_last_not_of("0123456789") + 1);
    const auto found = register_counts.find(prefix);
    uint64_t number = ~uint64_t{0};
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    return found != register_counts.end() && number < found->second;
  }
};

// What a kernel and the functions that it calls have in common.
class KernelBuilder : public Builder {
 public:
  explicit KernelBuilder(const Source& module) : source(module) {}

  Symbol place(const Variable& variable) {
    if (variable.space == Space::shared && variable.size == 0) {
      dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
      return {kDynamicSharedRow, Space::shared};
    }
    if (variable.space == Space::global) unsupported("a global in a function", variable.name);
    const bool shared = variable.space == Space::shared;
    uint64_t& used = shared ? program.static_shared_bytes : program.local_bytes;
    const uint64_t offset = round_up(used, variable.alignment);
    used = offset + variable.size;
    if (shared) return {constant(kSharedStart + offset), Space::shared};
    return {constant(offset), Space::local};
  }

  Symbol module_symbol(std::string_view name) {
    for (const auto& [built_in, row] : kBuiltInNames) {
      if (built_in == name) return {row};
    }
    if (const auto known = symbols_.find(name); known != symbols_.end()) return known->second;
    const auto found = source.variables.find(name);
    if (found == source.variables.end()) unsupported("unknown name", name);
    const auto& [variable, offset] = found->second;
    if (variable.space == Space::global) return {constant(kModuleWindow + offset), Space::global};
    return symbols_[name] = place(variable);
  }

  void finish() {
    emit({.flow = Flow::exit});
    program.static_shared_bytes = round_up(program.static_shared_bytes, dynamic_alignment_);
    program.constants.push_back({kDynamicSharedRow, kSharedStart + program.static_shared_bytes});
  }

  const Source& source;

 private:
  std::map<std::string_view, Symbol> symbols_;
  uint64_t dynamic_alignment_ = 1;
};

class BodyDecoder {
 public:
  BodyDecoder(KernelBuilder& builder, const Routine& routine, Scope parameters, int depth)
      : builder_(builder), lexer_(routine.body), depth_(depth) {
    scopes_.push_back(std::move(parameters));
  }

  void run() {
    std::vector<Step>& steps = builder_.program.steps;
    while (!lexer_.done()) statement();
    labels_[kEnd] = steps.size();
    for (const auto& [step, label] : branches_) {
      const auto found = labels_.find(label);
      if (found == labels_.end()) unsupported("unknown label", label);
      steps[step].immediate = static_cast<int64_t>(found->second);
    }
  }

 private:
  static constexpr std::string_view kEnd = "the end";

  void statement() {
    if (lexer_.accept("{")) {
      scopes_.emplace_back();
    } else if (lexer_.accept("}")) {
      scopes_.pop_back();
    } else if (lexer_.peek() == ".loc") {
      lexer_.skip_line();
    } else if (lexer_.accept(".pragma")) {
      lexer_.skip_past(";");
    } else if (lexer_.accept(".reg")) {
      declare_registers();
    } else if (lexer_.peek().starts_with('.')) {
      const Variable variable = parse_variable(lexer_);
      scopes_.back().symbols[variable.name] = builder_.place(variable);
      lexer_.expect(";");
    } else if (lexer_.accept("@")) {
      builder_.guard_negated = lexer_.accept("!");
      builder_.guard = look_up(lexer_.next()).row;
      instruction(lexer_.next());
      builder_.guard = kNoRow;
    } else if (const std::string_view word = lexer_.next(); lexer_.accept(":")) {
      label(word);
    } else {
      instruction(word);
    }
  }

  void declare_registers() {
    lexer_.next();  // Each instruction says how it reads them, so their type is not needed.
    do {
      const std::string_view name = lexer_.next();
      if (lexer_.accept("<")) {
        scopes_.back().register_counts[name] = lexer_.number();
        lexer_.expect(">");
      } else {
        scopes_.back().symbols[name] = {builder_.new_row()};
      }
    } while (lexer_.accept(","));
    lexer_.expect(";");
  }

  void label(std::string_view name) {
    if (lexer_.accept(".branchtargets")) {
      target_lists_[name] = names_until(";");
    } else if (!labels_.emplace(name, builder_.program.steps.size()).second) {
      unsupported("repeated label", name);
    }
  }

  std::vector<std::string_view> names_until(std::string_view end) {
    std::vector<std::string_view> names;
    while (!lexer_.accept(end)) {
      names.push_back(lexer_.next());
      lexer_.accept(",");
    }
    return names;
  }

  Symbol look_up(std::string_view name) {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->symbols.find(name); found != scope->symbols.end())
        return found->second;
      if (scope->declares_register(name)) return scope->symbols[name] = {builder_.new_row()};
    }
    return builder_.module_symbol(name);
  }

  Symbol value(Type type) {
    const std::string_view token = lexer_.next();
    const bool is_number = token[0] == '-' || (token[0] >= '0' && token[0] <= '9');
    return is_number ? Symbol{builder_.constant(literal_bits(token, type))} : look_up(token);
  }

  Operand operand(Type type) {
    Operand result;
    if (lexer_.accept("[")) {
      result.symbols.push_back(value(Type::u64));
      if (lexer_.accept("+")) result.offset = static_cast<int64_t>(lexer_.number());
      lexer_.expect("]");
    } else if (lexer_.accept("{")) {
      do result.symbols.push_back(value(type));
      while (lexer_.accept(","));
      lexer_.expect("}");
    } else {
      result.symbols.push_back(value(type));
    }
    return result;
  }

  void instruction(std::string_view opcode) {
    const std::string_view name = opcode.substr(0, opcode.find('.'));
    if (name == "bra") {
      branch(lexer_.next());
    } else if (name == "ret") {
      branch(kEnd);
    } else if (name == "brx" || name == "call") {
      branch_around([&] { name == "brx" ? indexed_branch() : call(); });
    } else {
      lower({opcode, operands_of(opcode)}, builder_);
    }
    lexer_.expect(";");
  }

  std::vector<Operand> operands_of(std::string_view opcode) try {
    const Type type = find_type(opcode.substr(opcode.rfind('.') + 1)).value_or(Type::u64);
    std::vector<Operand> operands;
    while (lexer_.peek() != ";") {
      if (!operands.empty()) lexer_.expect(",");
      operands.push_back(operand(type));
    }
    return operands;
  } catch (const Unsupported& error) {
    unsupported(std::string("unknown operand of ").append(opcode), error.what);
  }

  void branch(std::string_view target) {
    branches_.emplace_back(builder_.program.steps.size(), target);
    builder_.emit({.flow = Flow::branch});
  }

  // For steps that need guards of their own: the lanes that the present guard leaves out skip them.
  template <class Emit>
  void branch_around(const Emit& emit_steps) {
    if (builder_.guard == kNoRow) return emit_steps();
    std::vector<Step>& steps = builder_.program.steps;
    const size_t skip = steps.size();
    builder_.guard_negated = !builder_.guard_negated;
    builder_.emit({.flow = Flow::branch});
    builder_.guard = kNoRow;
    emit_steps();
    steps[skip].immediate = static_cast<int64_t>(steps.size());
  }

  void indexed_branch() {
    const RowIndex index = value(Type::u32).row;
    lexer_.expect(",");
    for (uint64_t i = 0; const std::string_view target : target_lists_[lexer_.next()]) {
      builder_.emit({.handler = compute,
                     .rows = {kScratchRow, index, builder_.constant(i++)},
                     .operation = find_operation("setp.eq", Type::u32)});
      builder_.guard = kScratchRow;
      builder_.guard_negated = false;
      branch(target);
      builder_.guard = kNoRow;
    }
    builder_.emit({.handler = trap});
  }

  std::vector<std::string_view> call_list() {
    std::vector<std::string_view> names;
    if (lexer_.accept("(")) names = names_until(")");
    lexer_.accept(",");
    return names;
  }

  // The callee's parameters and results are the caller's variables under other names.
  void call() {
    const auto results = call_list();
    const std::string_view name = lexer_.next();
    lexer_.accept(",");
    const auto arguments = call_list();
    const auto found = builder_.source.routines.find(name);
    if (found == builder_.source.routines.end()) unsupported("call of an unknown function", name);
    const Routine& callee = found->second;
    if (results.size() != callee.results.size() || arguments.size() != callee.parameters.size()) {
      unsupported("call with the wrong parameters", name);
    }
    if (depth_ == kMaxCallDepth) unsupported("recursive call", name);
    Scope scope;
    for (size_t i = 0; i < results.size(); ++i)
      scope.symbols[callee.results[i].name] = look_up(results[i]);
    for (size_t i = 0; i < arguments.size(); ++i) {
      scope.symbols[callee.parameters[i].variable.name] = look_up(arguments[i]);
    }
    BodyDecoder(builder_, callee, std::move(scope), depth_ + 1).run();
  }

  KernelBuilder& builder_;
  Lexer lexer_;
  int depth_;
  std::vector<Scope> scopes_;
  std::map<std::string_view, uint64_t> labels_;
  std::map<std::string_view, std::vector<std::string_view>> target_lists_;
  std::vector<std::pair<size_t, std::string_view>> branches_;
};

}  // namespace

Program decode(const Source& source, const Routine& kernel) {
  KernelBuilder builder(source);
  Scope parameters;
  for (const auto& [variable, offset] : kernel.parameters) {
    parameters.symbols[variable.name] = {builder.constant(offset), Space::param};
  }
  try {
    BodyDecoder(builder, kernel, std::move(parameters), 0).run();
    builder.finish();
  } catch (const Unsupported& error) {
    builder.program.unsupported = error.what;
  }
  return std::move(builder.program);
}

}  // namespace mock_cuda::ptx
