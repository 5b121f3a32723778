#include <unordered_map>

#include "kernels/elementwise/record.hpp"
#include "kernels/norm/batch_norm.hpp"
#include "plan/pairs.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::plan {
namespace {

// Operands of batch norm's records.
constexpr int kStatistics = 3;
constexpr int kGradient = 4;
constexpr int kOutput = 6;

/// By its statistics, the output of each batch norm, if nothing else writes to it.
using Outputs = std::unordered_map<const Buffer*, Array>;

Outputs batch_norm_outputs(const Program& program) {
  std::unordered_map<const Buffer*, int> writers;
  for (const Launch& record : program.launches) {
    for (const Operand& operand : record.operands) {
      writers[buffer_of(operand)] += is_written(operand);
    }
  }
  Outputs outputs;
  for (const Launch& record : program.launches) {
    if (record.kernel->name == "batch_norm" && writers[buffer_of(record.operands[kOutput])] == 1) {
      outputs[buffer_of(record.operands[kStatistics])] = record.operands[kOutput].array;
    }
  }
  return outputs;
}

std::optional<Launch> fold(const Outputs& outputs, const Launch& gate, const Launch& backward,
                           const Array& link) {
  if (gate.kernel != &kElementwise || backward.kernel->name != "batch_norm_backward" ||
      !same_view(backward.operands[kGradient].array, link)) {
    return std::nullopt;
  }
  const Expression& expression = gate.params.as<ElementwiseParams>().expression;
  const auto output = outputs.find(buffer_of(backward.operands[kStatistics]));
  if (expression.step_count != 1 || expression.steps[0].op != Opcode::relu_gate ||
      expression.constant_count != 0 || output == outputs.end()) {
    return std::nullopt;
  }
  const Array& gradient = gate.operands[1 + expression.steps[0].operands[0]].array;
  const Array& gated_by = gate.operands[1 + expression.steps[0].operands[1]].array;
  if (!same_view(gated_by, output->second) || !same_layout(gradient, link)) return std::nullopt;
  Launch folded = backward;
  folded.operands[kGradient].array = gradient;
  add_relu_to_batch_norm(folded);
  return folded;
}

}  // namespace

int64_t fold_relu_gates(Program& program) {
  const Outputs outputs = batch_norm_outputs(program);
  return join_pairs(program, std::bind_front(fold, std::cref(outputs)));
}

}  // namespace pyneedle::plan
