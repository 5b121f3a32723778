#include <unordered_map>

#include "plan/rewrites.hpp"

namespace pyneedle::plan {
namespace {

struct Life {
  std::size_t first;
  std::size_t last;
};

}  // namespace

int64_t reuse_inputs(Program& program) {
  std::unordered_map<const Buffer*, Life> lives;
  for (std::size_t i = 0; i < program.launches.size(); ++i) {
    for (const Operand& operand : program.launches[i].operands) {
      lives.try_emplace(buffer_of(operand), Life{i, i}).first->second.last = i;
    }
  }

  std::unordered_map<const Buffer*, std::shared_ptr<Buffer>> successors;
  for (std::size_t i = 0; i < program.launches.size(); ++i) {
    Launch& record = program.launches[i];
    for (Operand& operand : record.operands) {
      const auto found = successors.find(buffer_of(operand));
      if (found != successors.end()) operand.array = moved_to(operand.array, found->second);
    }
    Operand& out = record.operands[record.kernel->roles.result];
    if (!is_written(out) || !program.is_temporary(buffer_of(out)) ||
        lives.at(buffer_of(out)).first != i) {
      continue;
    }
    const auto donor = std::ranges::find_if(record.operands, [&](const Operand& input) {
      return program.is_temporary(buffer_of(input)) && lives.at(buffer_of(input)).last == i &&
             can_overwrite(record, input);
    });
    if (donor == record.operands.end()) continue;
    lives.at(buffer_of(*donor)).last = lives.at(buffer_of(out)).last;
    successors[buffer_of(out)] = donor->array.buffer();
    for (Operand& operand : record.operands) {
      if (successors.contains(buffer_of(operand))) {
        operand.array = moved_to(operand.array, donor->array.buffer());
      }
    }
    record.repeatable = false;
  }
  return std::ssize(successors);
}

}  // namespace pyneedle::plan
