#include "plan/bound_expression.hpp"

#include "launch/opcodes.hpp"

namespace pyneedle::plan {
namespace {

Rounding rounding_to(DType dtype) {
  if (!is_narrow(dtype)) return Rounding::none;
  return dtype == DType::bfloat16 ? Rounding::bfloat16 : Rounding::float16;
}

/// Gathers expressions into one. Equal arrays become one input.
class Merger {
 public:
  explicit Merger(DType compute) : compute_(compute) {}

  /// Appends the steps of `part`. False if it cannot take a result of an earlier part.
  bool add(const BoundExpression& part) {
    const Expression& expression = part.expression;
    std::vector<Value> values;
    for (const Array& input : part.inputs) {
      const std::optional<Value> value = read(input);
      if (!value) return false;
      values.push_back(*value);
    }
    for (const Scalar& constant :
         std::span(expression.constants).first(expression.constant_count)) {
      values.push_back({Kind::constant, constants_.size()});
      constants_.push_back(constant);
    }
    const std::size_t first_step = values.size();
    for (const auto& [op, from, rounding] :
         std::span(expression.steps).first(expression.step_count)) {
      const Pending step{op, {values[from[0]], values[from[1]], values[from[2]]}, rounding};
      values.push_back(op == Opcode::copy ? rounded(step.operands[0], rounding) : append(step));
    }
    if (expression.second_result) {
      write(part.second_result, values[first_step + *expression.second_result]);
    }
    write(part.result, values.back());
    return true;
  }

  std::optional<BoundExpression> finish(const IsNeeded& is_needed) {
    const Result result = results_.back();
    results_.pop_back();
    std::erase_if(results_,
                  [&](const Result& each) { return !is_needed(each.array.buffer().get()); });
    if (results_.size() > 1) return std::nullopt;
    BoundExpression merged{.inputs = inputs_, .result = result.array};
    std::optional<std::size_t> second;
    if (!results_.empty()) {
      const auto& [array, value] = results_.front();
      if (!is_floating(array.dtype()) || !same_strides(array, result.array)) return std::nullopt;
      merged.second_result = array;
      second = (value.kind == Kind::step ? value : append(copy_of(value))).position;
    }
    // The result is that of the last step, which gives no other.
    if (result.value != Value{Kind::step, steps_.size() - 1} || second == steps_.size() - 1) {
      append(copy_of(result.value));
    }
    fold_roundings(second);
    if (inputs_.size() > Expression::kMaxInputs || constants_.size() > Expression::kMaxConstants ||
        inputs_.size() + constants_.size() + steps_.size() > Expression::kMaxValues) {
      return std::nullopt;
    }
    merged.expression = numbered();
    if (second) merged.expression.second_result = static_cast<std::uint8_t>(*second);
    return merged;
  }

 private:
  enum class Kind : std::uint8_t { input, constant, step };

  struct Value {
    Kind kind = Kind::input;
    std::size_t position = 0;

    bool operator==(const Value&) const = default;
  };

  struct Pending {
    Opcode op;
    std::array<Value, 3> operands;
    Rounding rounding;

    [[nodiscard]] std::span<Value> used() { return std::span(operands).first(operand_count(op)); }
  };

  /// The value is the one before it is converted to the array's dtype.
  struct Result {
    Array array;
    Value value;
  };

  static Pending copy_of(Value value, Rounding rounding = Rounding::none) {
    return {Opcode::copy, {value}, rounding};
  }

  Value append(const Pending& step) {
    steps_.push_back(step);
    return {Kind::step, steps_.size() - 1};
  }

  [[nodiscard]] bool is_flag(Value value) const {
    return value.kind == Kind::step && is_comparison(steps_[value.position].op);
  }

  Value rounded(Value value, Rounding rounding) {
    if (rounding == Rounding::none || is_flag(value)) return value;
    if (value.kind == Kind::step && steps_[value.position].rounding == rounding) return value;
    if (value.kind == Kind::input && inputs_[value.position] &&
        rounding_to(inputs_[value.position].dtype()) == rounding) {
      return value;
    }
    const auto earlier = std::ranges::find_if(steps_, [&](const Pending& step) {
      return step.op == Opcode::copy && step.operands[0] == value && step.rounding == rounding;
    });
    if (earlier == steps_.end()) return append(copy_of(value, rounding));
    return {Kind::step, static_cast<std::size_t>(earlier - steps_.begin())};
  }

  std::optional<Value> read(const Array& array) {
    for (const auto& [stored, value] : results_) {
      if (stored.buffer() != array.buffer()) continue;
      const DType dtype = stored.dtype();
      const bool is_rounded = is_narrow(dtype) && computed_in(dtype) == compute_;
      if (!same_view(stored, array) || (dtype != compute_ && !is_rounded && !is_flag(value))) {
        return std::nullopt;
      }
      return rounded(value, rounding_to(dtype));
    }
    const auto found = std::ranges::find_if(inputs_, std::bind_front(same_view, std::cref(array)));
    const auto position = static_cast<std::size_t>(found - inputs_.begin());
    if (found == inputs_.end()) inputs_.push_back(array);
    return Value{Kind::input, position};
  }

  void write(const Array& array, Value value) {
    std::erase_if(results_, [&](const Result& each) { return same_view(each.array, array); });
    results_.push_back({array, value});
  }

  /// Lets a step round its own result, where a rounded copy is all that reads it.
  void fold_roundings(std::optional<std::size_t>& second) {
    for (std::size_t at = steps_.size() - 1; at > 0; --at) {
      const Pending copy = steps_[at];
      const Value source = copy.operands[0];
      if (copy.op != Opcode::copy || copy.rounding == Rounding::none || source.kind != Kind::step ||
          steps_[source.position].rounding != Rounding::none || second == source.position ||
          readers_of(source) > 1 || (at + 1 == steps_.size() && source.position + 1 != at)) {
        continue;
      }
      steps_[source.position].rounding = copy.rounding;
      const auto renumber = [&](std::size_t& position) {
        position = position == at ? source.position : position - (position > at ? 1 : 0);
      };
      steps_.erase(steps_.begin() + at);
      for (Pending& step : steps_) {
        for (Value& value : step.used()) {
          if (value.kind == Kind::step) renumber(value.position);
        }
      }
      if (second) renumber(*second);
    }
  }

  int64_t readers_of(Value value) {
    int64_t count = 0;
    for (Pending& step : steps_) count += std::ranges::count(step.used(), value);
    return count;
  }

  Expression numbered() {
    const std::array first_value{std::size_t{0}, inputs_.size(),
                                 inputs_.size() + constants_.size()};
    Expression expression{.inputs = static_cast<int>(inputs_.size()),
                          .constant_count = static_cast<int>(constants_.size())};
    std::ranges::copy(constants_, expression.constants.begin());
    for (Pending& pending : steps_) {
      Expression::Step& step = expression.steps[expression.step_count++];
      step = {pending.op, {}, pending.rounding};
      std::ranges::transform(pending.used(), step.operands.begin(), [&](const Value& value) {
        return static_cast<std::uint8_t>(first_value[static_cast<int>(value.kind)] +
                                         value.position);
      });
    }
    return expression;
  }

  DType compute_;
  std::vector<Array> inputs_;
  std::vector<Scalar> constants_;
  std::vector<Pending> steps_;
  std::vector<Result> results_;
};

}  // namespace

BoundExpression BoundExpression::of(const Launch& record) {
  BoundExpression bound{.expression = record.params.as<ElementwiseParams>().expression,
                        .result = record.array(0)};
  for (int i = 1; i <= bound.expression.inputs; ++i) bound.inputs.push_back(record.array(i));
  if (bound.expression.second_result) bound.second_result = record.operands.back().array;
  return bound;
}

std::optional<BoundExpression> BoundExpression::seen_as(const Array& view) const {
  BoundExpression seen{.expression = expression, .result = view};
  for (const Array& input : inputs) {
    const std::optional<Array> array = input ? seen_through(view, result, input) : input;
    if (!array) return std::nullopt;
    seen.inputs.push_back(*array);
  }
  if (second_result) {
    seen.second_result = second_result.as_strided(view.shape(), view.strides(), view.offset());
  }
  return seen;
}

Launch BoundExpression::as_launch(const Kernel* kernel, DType compute) const {
  Launch record{.kernel = kernel,
                .params = Params(ElementwiseParams{expression, compute}),
                .operands = {writes(result)},
                .repeatable = !reads_from(result)};
  std::ranges::transform(inputs, std::back_inserter(record.operands), reads);
  if (second_result) record.operands.push_back(writes(second_result));
  return record;
}

bool BoundExpression::reads_from(const Array& array) const {
  return array && std::ranges::count(inputs, array.buffer(), &Array::buffer) > 0;
}

std::optional<BoundExpression> fuse(const BoundExpression& first, const BoundExpression& second,
                                    DType compute, const IsNeeded& is_needed) {
  Merger merger(compute);
  if (!merger.add(first) || !merger.add(second)) return std::nullopt;
  return merger.finish(is_needed);
}

}  // namespace pyneedle::plan
