#include "plan/cost.hpp"

namespace pyneedle::plan {
namespace {

// CPUs and GPUs alike do between four and ten for each byte that they move.
constexpr double kMultiplyAddsPerByte = 5;

/// Only products count: the other kernels wait for memory.
double multiply_adds(const Launch& record) {
  const std::string_view kernel = record.kernel->name;
  const auto array = [&](int operand) -> const Array& { return record.operands[operand].array; };
  const auto each = [&](int operand, int64_t count) {
    return static_cast<double>(array(operand).size()) * static_cast<double>(count);
  };
  const auto patch = [&](int weight) { return array(weight).shape().first(3).product(); };
  if (kernel == "matmul") return each(0, array(1).extent(-1));
  if (kernel == "conv") return each(0, patch(2));
  if (kernel == "conv_input_gradient") return each(1, patch(2));
  if (kernel == "conv_weight_gradient") return each(2, patch(0));
  if (kernel == "attention") return each(0, 2 * array(1).extent(-2));
  if (kernel == "attention_backward") return each(0, 5 * array(1).extent(-2));
  if (kernel == "lstm" || kernel == "lstm_backward") return each(1, array(0).extent(0));
  return 0;
}

}  // namespace

double cost_of(const Launch& record) {
  double cost = kLaunchCost + (multiply_adds(record) / kMultiplyAddsPerByte);
  for (const auto& [array, access] : record.operands) {
    if (!array) continue;
    const auto bytes = static_cast<int64_t>(array.buffer()->bytes());
    cost += static_cast<double>(smaller(array.size() * item_size(array.dtype()), bytes));
  }
  return cost;
}

}  // namespace pyneedle::plan
