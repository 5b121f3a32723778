// Turns instructions into steps. A modifier such as .ftz becomes steps of its own.
#include "ptx_instruction.hpp"

#include <cfenv>
#include <initializer_list>

#include "ptx_handlers.hpp"

namespace mock_cuda::ptx {
namespace {

// Each lowering takes the modifiers that it understands, and any that is left is an error.
class Lowering {
 public:
  Lowering(const Instruction& instruction, Builder& builder)
      : opcode_(instruction.opcode), operands_(instruction.operands), builder_(builder) {
    for (std::string_view rest = opcode_; !rest.empty();) {
      const std::string_view part = rest.substr(0, rest.find('.'));
      rest.remove_prefix(std::min(rest.size(), part.size() + 1));
      if (name_.empty()) {
        name_ = part;
      } else if (const auto type = find_type(part)) {
        types_.push_back(*type);
      } else {
        modifiers_.push_back(part);
      }
    }
  }

  void run() {
    static constexpr std::pair<std::string_view, void (Lowering::*)()> kSpecial[] = {
        {"ld", &Lowering::load_or_store},
        {"st", &Lowering::load_or_store},
        {"atom", &Lowering::atomic},
        {"red", &Lowering::atomic},
        {"mov", &Lowering::move},
        {"cvt", &Lowering::convert},
        {"cvta", &Lowering::convert_address},
        {"mma", &Lowering::multiply},
        {"ldmatrix", &Lowering::load_matrix},
        {"shfl", &Lowering::shuffle},
        {"cp", &Lowering::copy},
        {"bar", &Lowering::barrier},
        {"barrier", &Lowering::barrier},
        {"membar", &Lowering::fence},
        {"fence", &Lowering::fence},
        {"exit", &Lowering::stop},
        {"trap", &Lowering::stop},
    };
    auto method = &Lowering::arithmetic;
    for (const auto& [name, special] : kSpecial) {
      if (name == name_) method = special;
    }
    (this->*method)();
    expect(modifiers_.empty());
  }

 private:
  void expect(bool understood) const {
    if (!understood) unsupported("unknown instruction", opcode_);
  }

  // Removes the first of these modifiers that is there, and gives it. Empty if none is.
  std::string_view take_one(std::initializer_list<std::string_view> choices) {
    for (const std::string_view choice : choices) {
      if (std::erase(modifiers_, choice) > 0) return choice;
    }
    return {};
  }

  bool take(std::string_view modifier) { return !take_one({modifier}).empty(); }

  Space take_space() {
    for (const std::string_view modifier : modifiers_) {
      const auto space = find_space(modifier);
      if (space && take(modifier)) return *space;
    }
    return Space::generic;
  }

  // Threads run one at a time, so every ordering and caching hint holds already.
  void take_ordering() {
    take_one({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
    take_one({"cta", "gpu", "gl", "sys"});
    take_one({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
    take("nc");
  }

  int take_rounding() {
    const std::string_view mode = take_one({"rn", "rz", "rm", "rp", "approx", "full"});
    if (mode == "rz") return FE_TOWARDZERO;
    if (mode == "rm") return FE_DOWNWARD;
    return mode == "rp" ? FE_UPWARD : FE_TONEAREST;
  }

  Type only_type() const {
    expect(types_.size() == 1);
    return types_[0];
  }

  RowIndex row(size_t operand) const {
    expect(operand < operands_.size() && operands_[operand].symbols.size() == 1);
    return operands_[operand].symbols[0].row;
  }

  RowIndex emit(std::string_view name, Type type, RowIndex result,
                const std::vector<RowIndex>& sources) {
    const Operation* operation = find_operation(name, type);
    expect(operation != nullptr && operation->source_count == sources.size());
    Step step{.handler = compute, .rows = {result}, .operation = operation};
    std::copy(sources.begin(), sources.end(), step.rows.begin() + 1);
    builder_.emit(step);
    return result;
  }

  RowIndex temporary(std::string_view name, Type type, const std::vector<RowIndex>& sources) {
    return emit(name, type, builder_.new_row(), sources);
  }

  void emit_rounded(std::string_view name, Type type, int rounding,
                    const std::vector<RowIndex>& sources) {
    if (rounding != FE_TONEAREST) builder_.emit({.handler = set_rounding, .immediate = rounding});
    emit(name, type, row(0), sources);
    if (rounding != FE_TONEAREST)
      builder_.emit({.handler = set_rounding, .immediate = FE_TONEAREST});
  }

  void finish_float(Type type, bool flush, bool saturate) {
    if (flush) emit("flush subnormal", type, row(0), {row(0)});
    if (saturate) emit("clamp to unit", type, row(0), {row(0)});
  }

  void arithmetic() {
    if (name_ == "addc" || name_ == "subc" || name_ == "madc" ||
        opcode_.find(".cc.") != opcode_.npos) {
      return carry_chain();
    }
    const Type type = only_type();
    const int rounding = take_rounding();
    const bool flush = take("ftz");
    const bool saturate = take("sat");
    std::string name(name_);
    for (const std::string_view modifier : modifiers_) name.append(".").append(modifier);
    modifiers_.clear();
    std::vector<RowIndex> sources;
    for (size_t i = 1; i < operands_.size(); ++i) {
      sources.push_back(flush ? temporary("flush subnormal", type, {row(i)}) : row(i));
    }
    emit_rounded(name, type, rounding, sources);
    finish_float(type, flush && name_ != "setp", saturate);
  }

  void carry_chain() {
    const Type type = only_type();
    RowIndex a = row(1), b = row(2);
    if (name_.starts_with("mad")) {
      a = temporary(std::string("mul.").append(take_one({"lo", "hi"})), type, {a, b});
      b = row(3);
    }
    const std::string name(name_.starts_with("mad") ? "add" : name_.substr(0, 3));
    const RowIndex carry = name_.ends_with('c') ? RowIndex{kCarryRow} : builder_.constant(0);
    const RowIndex sum = temporary(name + " with carry", type, {a, b, carry});
    if (take("cc")) {
      emit(name + " carry out", size_of(type) == 8 ? Type::u64 : Type::u32, kCarryRow,
           {a, b, carry});
    }
    emit("mov", type, row(0), {sum});
  }

  // Either side may be a vector, whose elements are the other's bits from the lowest up.
  void move() {
    expect(operands_.size() == 2);
    const Type type = only_type();
    const std::vector<Symbol>& results = operands_[0].symbols;
    const std::vector<Symbol>& sources = operands_[1].symbols;
    const unsigned width = 8 * size_of(type) / std::max(results.size(), sources.size());
    if (results.size() > 1) {
      for (size_t i = 0; i < results.size(); ++i) {
        emit("shr", type, results[i].row, {row(1), builder_.constant(i * width)});
      }
      return;
    }
    emit("mov", type, row(0), {sources[0].row});
    for (size_t i = 1; i < sources.size(); ++i) {
      emit("bfi", type, row(0),
           {sources[i].row, row(0), builder_.constant(i * width), builder_.constant(width)});
    }
  }

  void convert() {
    if (types_.size() == 1) return convert_narrow();
    expect(types_.size() == 2 && operands_.size() == 2);
    const Type to = types_[0], from = types_[1];
    if (!is_float(to) && !is_float(from)) return convert_integer(to, from);
    const bool flush = take("ftz");
    const bool saturate = take("sat");
    RowIndex source = row(1);
    if (flush && from == Type::f32) source = temporary("flush subnormal", from, {source});
    if (const auto mode = take_one({"rni", "rzi", "rmi", "rpi"}); !mode.empty()) {
      source = temporary(std::string("round ").append(mode), from, {source});
    }
    if (!is_float(to)) {
      emit(from == Type::f32 ? "from f32" : "from f64", to, row(0), {source});
      return;
    }
    emit_rounded(to == Type::f32 ? "to f32" : "to f64", from, take_rounding(), {source});
    finish_float(to, flush && to == Type::f32, saturate);
  }

  // Between f32 and a narrower float, which is no Type.
  void convert_narrow() {
    expect(only_type() == Type::f32);
    const std::string_view type = take_one({"bf16", "f16", "tf32", "bf16x2", "f16x2"});
    const std::string format(type.substr(0, type.find('x')));
    if (!opcode_.ends_with(".f32")) {
      expect(operands_.size() == 2 && format == type);
      emit("from " + format, Type::f32, row(0), {row(1)});
      return;
    }
    expect(take(type == "tf32" ? "rna" : "rn") && operands_.size() == (format == type ? 2 : 3));
    RowIndex bits = temporary("to " + format, Type::f32, {row(operands_.size() - 1)});
    if (format != type) {  // The first source goes to the upper half.
      const RowIndex upper = temporary("to " + format, Type::f32, {row(1)});
      bits =
          temporary("bfi", Type::u32, {upper, bits, builder_.constant(16), builder_.constant(16)});
    }
    emit("mov", Type::u32, row(0), {bits});
  }

  // The result's register may be wider than its type, and is then extended too.
  void convert_integer(Type to, Type from) {
    const bool widens = size_of(to) > size_of(from);
    emit("extend integer", widens ? from : to, row(0), {row(1)});
    if (widens && is_signed(from) && !is_signed(to)) emit("extend integer", to, row(0), {row(0)});
  }

  void convert_address() {
    expect(only_type() == Type::u64);
    emit(take("to") ? "sub" : "add", Type::u64, row(0),
         {row(1), builder_.constant(window_of(take_space()))});
  }

  // A variable's own space counts, since a call's parameters are kept in local memory.
  Step access(Handler handler, size_t address_operand) {
    expect(handler != nullptr);
    take_ordering();
    const RowIndex base = row(address_operand);
    const Operand& address = operands_[address_operand];
    const Space named = take_space(), own = address.symbols[0].space;
    return {.handler = handler,
            .space = own == Space::generic ? named : own,
            .rows = {base},
            .immediate = address.offset};
  }

  void load_or_store() {
    expect(operands_.size() == 2);
    const bool loads = name_ == "ld";
    Step step = loads ? access(find_load(only_type()), 1) : access(find_store(only_type()), 0);
    const std::vector<Symbol>& values = operands_[loads ? 0 : 1].symbols;
    step.vector_length = take("v4") ? 4 : take("v2") ? 2 : 1;
    expect(values.size() == step.vector_length);
    for (size_t i = 0; i < values.size(); ++i) step.rows[i + 1] = values[i].row;
    builder_.emit(step);
  }

  void atomic() {
    const size_t address = name_ == "atom" ? 1 : 0;
    Step step = access(find_atomic(only_type()), address);
    const std::string_view name =
        take_one({"add", "min", "max", "and", "or", "xor", "exch", "cas"});
    step.operation = find_operation(name, only_type());
    expect(step.operation != nullptr && operands_.size() == address + step.operation->source_count);
    step.rows[1] = name_ == "atom" ? row(0) : RowIndex{kScratchRow};
    for (size_t i = address + 1; i < operands_.size(); ++i) step.rows[i + 1 - address] = row(i);
    builder_.emit(step);
  }

  // Only with sums of f32.
  void multiply() {
    const std::string type(take_one({"bf16", "f16", "tf32"}));
    const std::string shape = type == "tf32" ? "m16n8k8" : "m16n8k16";
    expect(opcode_ == "mma.sync.aligned." + shape + ".row.col.f32." + type + "." + type + ".f32");
    modifiers_.clear();
    Step step{.handler = find_multiply(type), .flow = Flow::whole_warp};
    expect(step.handler != nullptr && operands_.size() == 4);
    auto next = step.rows.begin();
    for (size_t i = 0; i < 4; ++i) {
      expect(operands_[i].symbols.size() == (i == 2 ? 2 : 4));
      for (const Symbol& symbol : operands_[i].symbols) *next++ = symbol.row;
    }
    builder_.emit(step);
  }

  void load_matrix() {
    expect(take("sync") && take("aligned") && take("m8n8") && only_type() == Type::u16);
    Step step = access(take("trans") ? load_matrices<true> : load_matrices<false>, 1);
    step.flow = Flow::whole_warp;
    const std::vector<Symbol>& results = operands_[0].symbols;
    step.vector_length = take("x4") ? 4 : take("x2") ? 2 : take("x1") ? 1 : 0;
    expect(step.space == Space::shared && results.size() == step.vector_length);
    for (size_t i = 0; i < results.size(); ++i) step.rows[i + 1] = results[i].row;
    builder_.emit(step);
  }

  // Only the butterfly over a whole warp.
  void shuffle() {
    expect(take("sync") && take("bfly") && only_type() == Type::u32 && operands_.size() == 5);
    expect(row(3) == builder_.constant(31) &&
           (row(4) == builder_.constant(~uint64_t{0}) || row(4) == builder_.constant(kAllLanes)));
    builder_.emit(
        {.handler = shuffle_butterfly, .flow = Flow::whole_warp, .rows = {row(0), row(1), row(2)}});
  }

  // Only copies of 16 bytes.
  void copy() {
    expect(take("async"));
    if (take("commit_group")) return builder_.emit({.handler = commit_copies});
    if (take("wait_group")) return builder_.emit({.handler = wait_for_copies, .rows = {row(0)}});
    expect(!take_one({"ca", "cg"}).empty() && take("shared") && take("global"));
    expect(row(2) == builder_.constant(16) && operands_.size() <= 4);
    builder_.emit({.handler = locate_copy_targets,
                   .space = Space::shared,
                   .rows = {row(0)},
                   .immediate = operands_[0].offset});
    builder_.emit({.handler = start_copy,
                   .space = Space::global,
                   .rows = {row(1), row(operands_.size() - 1)},
                   .immediate = operands_[1].offset});
  }

  // Only the barrier of the whole block.
  void barrier() {
    take("cta");
    take("aligned");
    expect(take("sync") && operands_.size() == 1 && row(0) == builder_.constant(0));
    builder_.emit({.flow = Flow::barrier});
  }

  void fence() { take_ordering(); }

  void stop() { builder_.emit(name_ == "trap" ? Step{.handler = trap} : Step{.flow = Flow::exit}); }

  std::string_view opcode_;
  const std::vector<Operand>& operands_;
  Builder& builder_;
  std::string_view name_;
  std::vector<Type> types_;
  std::vector<std::string_view> modifiers_;
};

}  // namespace

void lower(const Instruction& instruction, Builder& builder) {
  Lowering(instruction, builder).run();
}

}  // namespace mock_cuda::ptx
