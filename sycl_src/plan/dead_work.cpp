#include <memory_resource>

#include "plan/loops.hpp"
#include "plan/pause.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::plan {

int64_t drop_dead_work(Program& program) {
  // A write may be to a part of a buffer, so it never makes an earlier write dead.
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_set<const Buffer*> needed(2 * program.launches.size(), &memory);
  const auto matters = [&](const Operand& operand) {
    return is_written(operand) &&
           (!program.is_temporary(buffer_of(operand)) || needed.contains(buffer_of(operand)));
  };
  for (int64_t i = std::ssize(program.launches) - 1; i >= 0; --i) {
    Launch& record = program.launches[i];
    const Effects& effects = record.kernel->effects;
    if (effects.runs_on_host || effects.checks_indices || record.kernel == &kPause ||
        is_loop_mark(record) || std::ranges::any_of(record.operands, matters)) {
      for (const Operand& operand : record.operands) {
        if (operand.access != Access::write) needed.insert(buffer_of(operand));
      }
    } else {
      record = {};
    }
  }
  return program.drop_cleared();
}

}  // namespace pyneedle::plan
