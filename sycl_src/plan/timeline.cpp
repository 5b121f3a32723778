#include "plan/timeline.hpp"

#include <cmath>

#include "launch/opcodes.hpp"
#include "plan/pause.hpp"
#include "plan/placement.hpp"

namespace pyneedle::plan {
namespace {

/// Whether the launch asks if two values are equal, neither of them a constant.
bool compares_values(const Launch& record) {
  const ElementwiseParams* params = elementwise_of(record);
  if (params == nullptr || !is_floating(params->compute)) return false;
  const Expression& expression = params->expression;
  const auto is_constant = [&](int value) {
    return value >= expression.inputs && value < expression.inputs + expression.constant_count;
  };
  return std::ranges::any_of(std::span(expression.steps).first(expression.step_count),
                             [&](const Expression::Step& step) {
                               return step.op == Opcode::equal && !is_constant(step.operands[0]) &&
                                      !is_constant(step.operands[1]);
                             });
}

}  // namespace

int64_t padded_bytes(std::size_t bytes) {
  return static_cast<int64_t>(round_up(bytes, kBlockAlignment));
}

int64_t scratch_bytes(const Launch& record) { return padded_bytes(record.scratch.most()); }

Timeline::Timeline(const Program& program, double nearness) : loops_(loops_of(program)) {
  // One step more, at which nothing is live, so that an empty program has a peak too.
  const std::size_t steps = program.launches.size() + 1;
  loop_at_.resize(steps);
  for (const Loop& loop : loops_) {
    for (std::size_t step = loop.begin; step <= loop.end; ++step) loop_at_[step] = &loop;
  }
  list_uses(program);
  const auto pause = std::ranges::find(program.launches, &kPause, &Launch::kernel);
  for (Life& life : lives_) find_extent(life, program, pause - program.launches.begin());
  donors_.resize(steps);
  reused_.resize(steps);
  for (const Life& life : lives_) {
    if (life.is_temporary) find_donor(program.launches[life.uses.front()], life.uses.front());
  }
  add_up(program, nearness);
}

void Timeline::list_uses(const Program& program) {
  // Lists 2 * life and 2 * life + 1 are its uses and its writes.
  struct Entry {
    std::size_t list;
    std::size_t step;
  };
  struct List {
    std::size_t size = 0;
    std::size_t last_step = SIZE_MAX;
  };
  std::vector<Entry> entries;
  std::vector<List> lists;
  index_.reserve(2 * program.launches.size());
  for (std::size_t step = 0; step < program.launches.size(); ++step) {
    const Launch& record = program.launches[step];
    if (program.has_hidden_effects(record)) hidden_effects_.push_back(step);
    const bool compares = compares_values(record);
    const auto add_once = [&](std::size_t list) {
      if (std::exchange(lists[list].last_step, step) == step) return;
      ++lists[list].size;
      entries.push_back({list, step});
    };
    for (const Operand& operand : record.operands) {
      if (!operand.array) continue;
      const auto [entry, is_new] = index_.try_emplace(buffer_of(operand), lives_.size());
      if (is_new) {
        lives_.push_back({operand.array.buffer()});
        lists.resize(2 * lives_.size());
      }
      add_once(2 * entry->second);
      if (is_written(operand)) add_once((2 * entry->second) + 1);
      if (compares && !is_written(operand)) lives_[entry->second].is_compared = true;
    }
  }
  steps_.resize(entries.size());
  std::vector<std::size_t> ends;
  ends.reserve(lists.size());
  for (std::size_t start = 0; const List& list : lists) {
    Life& life = lives_[ends.size() / 2];
    (ends.size() % 2 == 0 ? life.uses : life.writes) = Steps(steps_).subspan(start, list.size);
    ends.push_back(std::exchange(start, start + list.size));
  }
  for (const Entry& entry : entries) steps_[ends[entry.list]++] = entry.step;
}

void Timeline::find_extent(Life& life, const Program& program, std::size_t pause) const {
  const std::size_t first = life.uses.front();
  const std::size_t last = life.uses.back();
  const Role role = program.role_of(life.buffer.get());
  life.is_temporary = role == Role::temporary;
  const bool is_shared = role == Role::result && program.shares_results && first > pause;
  if (life.is_temporary || is_shared) life.whole_bytes = padded_bytes(life.buffer->bytes());
  if (life.is_temporary && loop_at_[first] == loop_at_[last]) life.loop = loop_at_[first];
  life.from = life.loop != nullptr ? first : start_of(first);
  life.to = life.loop != nullptr ? last : end_of(last);
  if (is_shared) life.to = program.launches.size() - 1;
}

void Timeline::find_donor(const Launch& record, std::size_t step) {
  const Operand& result = record.operands[record.kernel->roles.result];
  const Life* made = find(buffer_of(result));
  if (made == nullptr || !made->is_temporary || made->uses.front() != step) return;
  for (const Operand& input : record.operands) {
    if (!input.array || buffer_of(input)->bytes() != made->buffer->bytes()) continue;
    const Life& donor = life(input);
    if (!donor.is_temporary || donor.uses.back() != step || !can_overwrite(record, input)) continue;
    donors_[step] = &donor;
    if (donor.to == step && made->from == step) {
      reused_[step] = donor.bytes();
      return;
    }
  }
}

void Timeline::add_up(const Program& program, double nearness) {
  const std::size_t steps = program.launches.size();
  std::vector<int64_t> dying(steps + 1);
  live_.resize(steps + 1);
  carried_.resize(steps + 1);
  for (const Life& life : lives_) {
    live_[life.from] += life.bytes();
    dying[life.to] += life.bytes();
  }
  for (std::size_t step = 0; step < steps; ++step) {
    live_[step] += carried_[step];
    carried_[step + 1] = live_[step] - dying[step];
    live_[step] += scratch_bytes(program.launches[step]) - reused_[step];
    if (live_[step] > live_[peak_]) peak_ = step;
  }
  const double scale = nearness * static_cast<double>(larger(peak_bytes(), 1));
  worth_before_.push_back(0);
  for (const int64_t live : live_) {
    const double worth = std::exp(static_cast<double>(live - peak_bytes()) / scale);
    worth_before_.push_back(worth_before_.back() + worth);
  }
}

const Timeline::Life* Timeline::find(const Buffer* buffer) const {
  const auto found = index_.find(buffer);
  return found == index_.end() ? nullptr : &lives_[found->second];
}

bool Timeline::any_in(Steps steps, std::size_t from, std::size_t to) {
  const auto first = std::ranges::lower_bound(steps, from);
  return first != steps.end() && *first < to;
}

}  // namespace pyneedle::plan
