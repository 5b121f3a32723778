#include "launch/opcodes.hpp"
#include "plan/pairs.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::plan {
namespace {

/// By the statistics that a forward kernel left, its result, if nothing else writes to that.
using Results = std::unordered_map<const Buffer*, Array>;

Results results_by_statistics(const Program& program) {
  std::unordered_map<const Buffer*, int> writers;
  for (const Launch& record : program.launches) {
    for (const Operand& operand : record.operands) {
      writers[buffer_of(operand)] += is_written(operand);
    }
  }
  Results results;
  for (const Launch& record : program.launches) {
    const Roles& roles = record.kernel->roles;
    if (roles.statistics != kNoOperand && is_written(record.operands[roles.statistics]) &&
        writers[buffer_of(record.operands[roles.result])] == 1) {
      results[buffer_of(record.operands[roles.statistics])] = record.array(roles.result);
    }
  }
  return results;
}

std::optional<Launch> fold(const Results& results, const Launch& gate, const Launch& backward,
                           const Array& link) {
  const Roles& roles = backward.kernel->roles;
  if (elementwise_of(gate) == nullptr || !fusion_of(backward).relu_gate ||
      !same_view(backward.array(roles.gradient), link)) {
    return std::nullopt;
  }
  const Expression& expression = gate.params.as<ElementwiseParams>().expression;
  const auto result = results.find(buffer_of(backward.operands[roles.statistics]));
  if (expression.step_count != 1 || expression.steps[0].op != Opcode::relu_gate ||
      expression.constant_count != 0 || result == results.end()) {
    return std::nullopt;
  }
  const Array& gradient = gate.array(1 + expression.steps[0].operands[0]);
  const Array& gated_by = gate.array(1 + expression.steps[0].operands[1]);
  if (!same_view(gated_by, result->second) || !same_layout(gradient, link)) return std::nullopt;
  Launch folded = backward;
  folded.operands[roles.gradient].array = gradient;
  folded.epilogue.relu = true;
  return folded;
}

}  // namespace

int64_t fold_relu_gates(Program& program) {
  const Results results = results_by_statistics(program);
  return join_pairs(program, std::bind_front(fold, std::cref(results)));
}

}  // namespace pyneedle::plan
