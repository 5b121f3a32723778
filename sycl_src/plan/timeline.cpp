#include "plan/timeline.hpp"

#include <cmath>

#include "plan/placement.hpp"

namespace pyneedle::plan {
namespace {

// A step that lies this share of the peak below it counts 1/e as much.
constexpr double kNearness = 0.15;

void add_once(std::vector<std::size_t>& steps, std::size_t step) {
  if (steps.empty() || steps.back() != step) steps.push_back(step);
}

}  // namespace

int64_t padded_bytes(std::size_t bytes) {
  return static_cast<int64_t>(round_up(bytes, kBlockAlignment));
}

int64_t scratch_bytes(const Launch& record) { return padded_bytes(record.scratch.most()); }

Timeline::Timeline(const Program& program) {
  for (std::size_t step = 0; step < program.launches.size(); ++step) {
    const Launch& record = program.launches[step];
    if (program.has_hidden_effects(record)) hidden_effects_.push_back(step);
    for (const Operand& operand : record.operands) {
      const Buffer* buffer = buffer_of(operand);
      if (buffer == nullptr) continue;
      const auto [entry, is_new] = index_.try_emplace(buffer, lives_.size());
      if (is_new) {
        lives_.push_back({operand.array.buffer(),
                          program.is_temporary(buffer) ? padded_bytes(buffer->bytes()) : 0});
      }
      add_once(lives_[entry->second].uses, step);
      if (is_written(operand)) add_once(lives_[entry->second].writes, step);
    }
  }
  add_up(program);
}

void Timeline::add_up(const Program& program) {
  // One step more, at which nothing is live, so that an empty program has a peak too.
  const std::size_t steps = program.launches.size();
  std::vector<int64_t> dying(steps + 1);
  live_.resize(steps + 1);
  carried_.resize(steps + 1);
  for (const Life& life : lives_) {
    live_[life.uses.front()] += life.bytes;
    dying[life.uses.back()] += life.bytes;
    largest_ = larger(largest_, life.bytes);
  }
  for (std::size_t step = 0; step < steps; ++step) {
    live_[step] += carried_[step];
    carried_[step + 1] = live_[step] - dying[step];
    live_[step] += scratch_bytes(program.launches[step]);
    if (live_[step] > live_[peak_]) peak_ = step;
  }
  const double scale = kNearness * static_cast<double>(larger(peak_bytes(), 1));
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

bool Timeline::any_in(const std::vector<std::size_t>& steps, std::size_t from, std::size_t to) {
  const auto first = std::ranges::lower_bound(steps, from);
  return first != steps.end() && *first < to;
}

}  // namespace pyneedle::plan
