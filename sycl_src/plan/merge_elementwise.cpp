#include <utility>

#include "launch/opcodes.hpp"
#include "plan/pairs.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::plan {
namespace {

/// `input` has one element for each of `link`. This gives it one for each of `view`, which is a
/// view of the link's buffer; or nothing, if no strides can do that.
std::optional<Array> seen_through(const Array& view, const Array& link, const Array& input) {
  // The runs in which both step evenly, outermost first.
  const Dims order = link.order();
  Dims runs = link.shape().at(order);
  std::array<Dims, 2> both{link.strides().at(order), input.strides().at(order)};
  collapse(runs, both);
  const auto& [link_steps, input_steps] = both;

  int64_t offset = input.offset();
  Dims reach = runs;  // the furthest position in each run that the view gets to
  for (int run = 0; run < runs.size(); ++run) {
    reach[run] = view.offset() / link_steps[run] % runs[run];
    offset += reach[run] * input_steps[run];
  }
  Dims strides = Dims::filled(view.rank(), 0);
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t stride = view.stride(axis);
    if (view.extent(axis) == 1 || stride == 0) continue;
    int run = 0;
    while (run < runs.size() && link_steps[run] > stride) ++run;
    if (run == runs.size() || stride % link_steps[run] != 0) return std::nullopt;
    const int64_t step = stride / link_steps[run];
    reach[run] += step * (view.extent(axis) - 1);
    if (reach[run] >= runs[run]) return std::nullopt;
    strides[axis] = step * input_steps[run];
  }
  return input.as_strided(view.shape(), strides, offset);
}

/// Gathers expressions into one. Equal arrays become one input.
class Merger {
 public:
  struct Value {
    enum class Kind : std::uint8_t { input, constant, step } kind = Kind::input;
    std::size_t position = 0;
  };

  Value add(const Array& array) {
    const auto found = std::ranges::find_if(inputs_, std::bind_front(same_view, std::cref(array)));
    const auto position = static_cast<std::size_t>(found - inputs_.begin());
    if (found == inputs_.end()) inputs_.push_back(array);
    return {Value::Kind::input, position};
  }

  /// Appends the steps of `expression`, given its inputs' values. Returns its result.
  Value add(const Expression& expression, std::vector<Value> values) {
    for (const Scalar& constant :
         std::span(expression.constants).first(expression.constant_count)) {
      values.push_back({Value::Kind::constant, constants_.size()});
      constants_.push_back(constant);
    }
    for (const auto& [op, operands, rounding] :
         std::span(expression.steps).first(expression.step_count)) {
      Pending& pending = steps_.emplace_back(Pending{op, {}});
      for (int k = 0; k < operand_count(op); ++k) pending.operands[k] = values[operands[k]];
      values.push_back({Value::Kind::step, steps_.size() - 1});
    }
    return values.back();
  }

  /// `reader` with the whole expression in place of its own, unless that is too much for one
  /// launch.
  [[nodiscard]] std::optional<Launch> in_place_of(Launch reader) const {
    const std::array first_value{std::size_t{0}, inputs_.size(),
                                 inputs_.size() + constants_.size()};
    if (inputs_.size() > Expression::kMaxInputs || constants_.size() > Expression::kMaxConstants ||
        first_value.back() + steps_.size() > Expression::kMaxValues) {
      return std::nullopt;
    }
    ElementwiseParams params{{.inputs = static_cast<int>(inputs_.size()),
                              .constant_count = static_cast<int>(constants_.size())},
                             reader.params.as<ElementwiseParams>().compute};
    Expression& expression = params.expression;
    std::ranges::copy(constants_, expression.constants.begin());
    for (const Pending& pending : steps_) {
      Expression::Step& step = expression.steps[expression.step_count++] = {pending.op, {}};
      std::ranges::transform(pending.operands, step.operands.begin(), [&](const Value& value) {
        return static_cast<std::uint8_t>(first_value[static_cast<int>(value.kind)] +
                                         value.position);
      });
    }
    reader.params = Params(params);
    reader.operands.resize(1);
    reader.repeatable = true;
    for (const Array& input : inputs_) {
      if (input.buffer() == reader.array(0).buffer()) {
        // Another view of the result's buffer could be overwritten before it is read.
        if (!same_view(input, reader.array(0))) return std::nullopt;
        reader.repeatable = false;
      }
      reader.operands.push_back(reads(input));
    }
    return reader;
  }

 private:
  struct Pending {
    Opcode op;
    std::array<Value, 3> operands;
  };

  std::vector<Array> inputs_;
  std::vector<Scalar> constants_;
  std::vector<Pending> steps_;
};

/// Whether storing the program's result as `dtype` and loading it again changes no value.
bool survives_store(const ElementwiseParams& params, DType dtype) {
  const Expression& expression = params.expression;
  return dtype == params.compute || is_comparison(expression.steps[expression.step_count - 1].op);
}

std::optional<Launch> merge(const Launch& writer, const Launch& reader, const Array& link) {
  if (elementwise_of(writer) == nullptr || elementwise_of(reader) == nullptr) return std::nullopt;
  const auto& first = writer.params.as<ElementwiseParams>();
  const auto& second = reader.params.as<ElementwiseParams>();
  const Array& out = reader.operands.front().array;
  // Under a broadcast, the writer's work would be repeated. Only a constant is worth that.
  const bool repeats_work = out.size() > link.size() && first.expression.inputs > 0;
  if (first.compute != second.compute || !survives_store(first, link.dtype()) || repeats_work ||
      out.size() == 0) {
    return std::nullopt;
  }

  const auto reader_inputs = std::span(reader.operands).subspan(1);
  const Array& view = std::ranges::find(reader_inputs, link.buffer().get(), buffer_of)->array;
  Merger merger;
  std::vector<Merger::Value> values;
  for (const Operand& input : std::span(writer.operands).subspan(1)) {
    const std::optional<Array> seen = seen_through(view, link, input.array);
    if (!seen) return std::nullopt;
    values.push_back(merger.add(*seen));
  }
  const Merger::Value linked = merger.add(first.expression, std::exchange(values, {}));
  for (const Operand& input : reader_inputs) {
    const bool is_link = input.array.buffer() == link.buffer();
    if (is_link && !same_view(input.array, view)) return std::nullopt;
    values.push_back(is_link ? linked : merger.add(input.array));
  }
  merger.add(second.expression, std::move(values));
  return merger.in_place_of(reader);
}

}  // namespace

int64_t merge_elementwise(Program& program) { return join_pairs(program, merge); }

}  // namespace pyneedle::plan
