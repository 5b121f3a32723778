#include <bit>
#include <utility>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/elementwise/record.hpp"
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

/// Gathers programs into one. Equal arrays and equal constants become one argument.
class Merger {
 public:
  /// An argument's position, or -1 minus a step's.
  using Value = int;

  Value add(const Array& array) {
    return find_or_add(array, [&](const Array& other) { return same_view(array, other); });
  }

  /// Appends the steps of `expression`, given its inputs' values. Returns its result.
  Value add(const Expression& expression, std::vector<Value> values) {
    for (int i = 0; i < expression.constant_count; ++i) {
      const Scalar& constant = expression.constants[i];
      values.push_back(find_or_add(constant, [&](const Scalar& other) {
        return constant.is_whole == other.is_whole && constant.whole == other.whole &&
               std::bit_cast<int64_t>(constant.real) == std::bit_cast<int64_t>(other.real);
      }));
    }
    for (int i = 0; i < expression.step_count; ++i) {
      const Step& step = expression.steps[i];
      Pending& pending = steps_.emplace_back(Pending{step.op, {}});
      for (int k = 0; k < operand_count(step.op); ++k) {
        pending.operands[k] = values[step.operands[k]];
      }
      values.push_back(-static_cast<Value>(steps_.size()));
    }
    return values.back();
  }

  /// The launch that stores the last result in `out`, unless that is too much for one launch.
  [[nodiscard]] std::optional<Launch> launch_into(const Array& out) const {
    const auto arrays = std::ranges::count_if(
        arguments_, [](const Argument& one) { return std::holds_alternative<Array>(one); });
    if (arrays > Expression::kMaxInputs ||
        std::ssize(arguments_) - arrays > Expression::kMaxConstants ||
        arguments_.size() + steps_.size() > Expression::kMaxValues) {
      return std::nullopt;
    }
    std::vector<Step> steps;
    for (const Pending& pending : steps_) {
      Step& step = steps.emplace_back(Step{pending.op, {}});
      std::ranges::transform(pending.operands, step.operands.begin(), [&](Value value) {
        return static_cast<std::uint8_t>(value < 0 ? std::ssize(arguments_) - 1 - value : value);
      });
    }
    // An input that overlaps the output would be copied first, in a launch of its own.
    Recording recording;
    evaluate(steps, arguments_, out);
    if (recording.launches.size() != 1) return std::nullopt;
    return std::move(recording.launches.front());
  }

 private:
  struct Pending {
    Opcode op;
    std::array<Value, 3> operands;
  };

  template <typename T, typename Equals>
  Value find_or_add(const T& argument, const Equals& equals) {
    for (Value i = 0; i < std::ssize(arguments_); ++i) {
      const T* other = std::get_if<T>(&arguments_[i]);
      if (other != nullptr && equals(*other)) return i;
    }
    arguments_.emplace_back(argument);
    return static_cast<Value>(arguments_.size()) - 1;
  }

  std::vector<Argument> arguments_;
  std::vector<Pending> steps_;
};

/// Whether storing the program's result as `dtype` and loading it again changes no value.
bool survives_store(const ElementwiseParams& params, DType dtype) {
  const Expression& expression = params.expression;
  return dtype == params.compute || is_comparison(expression.steps[expression.step_count - 1].op);
}

std::optional<Launch> merge(const Launch& writer, const Launch& reader, const Array& link) {
  if (writer.kernel != &kElementwise || reader.kernel != &kElementwise) return std::nullopt;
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

  std::optional<Launch> merged = merger.launch_into(out);
  if (merged && merged->params.as<ElementwiseParams>().compute != second.compute) merged.reset();
  return merged;
}

}  // namespace

int64_t merge_elementwise(Program& program) { return join_pairs(program, merge); }

}  // namespace pyneedle::plan
