#include "launch/slots.hpp"

#include <algorithm>
#include <numeric>

#include "launch/opcodes.hpp"

namespace pyneedle {

Slots::Slots(const Expression& expression) : count(expression.inputs) {
  std::array<int, Expression::kMaxValues> last_reader{};
  for (int i = 0; i < expression.step_count; ++i) {
    const Expression::Step& step = expression.steps[i];
    for (int j = 0; j < operand_count(step.op); ++j) last_reader[step.operands[j]] = i;
  }
  std::array<int, Expression::kMaxValues> busy_until = last_reader;
  std::iota(of_value.begin(), of_value.begin() + expression.inputs, 0);
  const int arguments = expression.inputs + expression.constant_count;
  for (int i = 0; i < expression.step_count; ++i) {
    int slot = 0;
    while (slot < count && busy_until[slot] > i) ++slot;
    count = std::max(count, slot + 1);
    of_value[arguments + i] = slot;
    busy_until[slot] = last_reader[arguments + i];
  }
  std::iota(of_value.begin() + expression.inputs, of_value.begin() + arguments, count);
}

}  // namespace pyneedle
