#include "plan/pairs.hpp"

#include <span>

namespace pyneedle::plan {
namespace {

/// Joins the launch at `position` to one writer of its inputs, if it can.
bool join_one(Program& program, std::size_t position, Users& users, const Join& join) {
  std::vector<Launch>& launches = program.launches;
  Launch& reader = launches[position];
  if (program.is_barrier(reader)) return false;
  for (const Operand& input : reader.operands) {
    const auto found = users.find(buffer_of(input));
    if (found == users.end() || found->second.size() != 2) continue;
    const std::size_t start = found->second.front();
    const auto overwrites = [&](const Operand& other) {
      return buffer_of(other) == buffer_of(input) && is_written(other);
    };
    if (start >= position || position - start > kMaxWait ||
        std::ranges::any_of(reader.operands, overwrites)) {
      continue;
    }
    Launch& writer = launches[start];
    const Array* link = stored_in(writer, buffer_of(input));
    const auto between = std::span(launches).subspan(start + 1, position - start - 1);
    const auto may_pass = [&](const Launch& other) {
      return !program.is_barrier(other) && commute(writer, other);
    };
    if (link == nullptr || program.is_barrier(writer) || !std::ranges::all_of(between, may_pass))
      continue;
    std::optional<Launch> joined = join(writer, reader, *link);
    if (!joined) continue;

    users.erase(found);
    for (const Operand& operand : writer.operands) {
      const auto moved = users.find(buffer_of(operand));
      if (moved == users.end()) continue;
      std::vector<std::size_t>& list = moved->second;
      std::erase(list, start);
      const auto place = std::ranges::lower_bound(list, position);
      if (place == list.end() || *place != position) list.insert(place, position);
    }
    writer = {};
    reader = std::move(*joined);
    return true;
  }
  return false;
}

}  // namespace

int64_t join_pairs(Program& program, const Join& join) {
  Users users = users_of_temporaries(program);
  for (std::size_t position = 0; position < program.launches.size(); ++position) {
    while (join_one(program, position, users, join)) {
    }
  }
  return program.drop_cleared();
}

}  // namespace pyneedle::plan
