#include "plan/pairs.hpp"

#include <span>
#include <unordered_map>

namespace pyneedle::plan {
namespace {

// A writer that waits keeps its inputs alive, and one in the forward pass must not wait for
// backward.
constexpr std::size_t kMaxWait = 32;

/// The launches that touch a buffer, in order.
using Users = std::unordered_map<const Buffer*, std::vector<std::size_t>>;

Users users_of_temporaries(const Program& program) {
  Users users;
  for (std::size_t i = 0; i < program.launches.size(); ++i) {
    for (const Operand& operand : program.launches[i].operands) {
      if (!operand.array || !program.is_temporary(buffer_of(operand))) continue;
      std::vector<std::size_t>& list = users[buffer_of(operand)];
      if (list.empty() || list.back() != i) list.push_back(i);
    }
  }
  return users;
}

bool commute(const Launch& a, const Launch& b) {
  for (const Operand& first : a.operands) {
    for (const Operand& second : b.operands) {
      if (buffer_of(first) == buffer_of(second) && (is_written(first) || is_written(second))) {
        return false;
      }
    }
  }
  return true;
}

/// What `writer` stores in `buffer`, if that is all of it, and all that it does with it.
const Array* stored_in(const Launch& writer, const Buffer* buffer) {
  if (std::ranges::count(writer.operands, buffer, buffer_of) != 1) return nullptr;
  const Operand& operand = *std::ranges::find(writer.operands, buffer, buffer_of);
  return operand.access == Access::write && fills_buffer(operand.array) ? &operand.array : nullptr;
}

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
