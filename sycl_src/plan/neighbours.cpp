#include "plan/neighbours.hpp"

#include <utility>

#include "plan/timeline.hpp"

namespace pyneedle::plan {
namespace {

/// The bytes that each step needs, kept up to date as launches are replaced.
class Footprint {
 public:
  explicit Footprint(Program& program)
      : launches_(program.launches), users_(users_of_temporaries(program)) {
    const Timeline timeline(program);
    for (std::size_t step = 0; step < launches_.size(); ++step) {
      live_.push_back(timeline.live()[step] + timeline.reused_at(step) -
                      scratch_bytes(launches_[step]));
    }
    limit_ = peak({0, launches_.size()});
  }

  /// Whether any launch but these two, or anything but a launch, uses the buffer.
  [[nodiscard]] bool is_used_beside(const Buffer* buffer, std::size_t a, std::size_t b) const {
    const auto found = users_.find(buffer);
    return found == users_.end() ||
           std::ranges::any_of(found->second, [&](std::size_t at) { return at != a && at != b; });
  }

  /// Puts `joined` at `place` and clears `vacated`, unless the peak would rise.
  bool try_to_place(const Launch& joined, std::size_t place, std::size_t vacated) {
    const Window window{std::min(place, vacated), std::max(place, vacated) + 1};
    Launch replaced = exchange(place, joined, window);
    Launch removed = exchange(vacated, {}, window);
    if (peak(window) <= limit_) return true;
    exchange(vacated, std::move(removed), window);
    exchange(place, std::move(replaced), window);
    return false;
  }

 private:
  /// Steps [from, to). A join changes no life outside the launches that it spans.
  struct Window {
    std::size_t from;
    std::size_t to;
  };

  [[nodiscard]] int64_t peak(Window window) const {
    int64_t most = 0;
    for (std::size_t step = window.from; step < window.to; ++step) {
      most = larger(most, live_[step] + scratch_bytes(launches_[step]) - reusable(step));
    }
    return most;
  }

  /// What the step will save by writing over an input.
  [[nodiscard]] int64_t reusable(std::size_t step) const {
    const Launch& record = launches_[step];
    if (record.kernel == nullptr) return 0;
    const auto out = users_.find(buffer_of(record.operands[record.kernel->roles.result]));
    const auto is_donor = [&](const Operand& input) {
      const auto found = users_.find(buffer_of(input));
      return found != users_.end() && found->second.back() == step && can_overwrite(record, input);
    };
    const bool reuses = out != users_.end() && out->second.front() == step &&
                        std::ranges::any_of(record.operands, is_donor);
    return reuses ? padded_bytes(out->first->bytes()) : 0;
  }

  /// Returns the launch that was there.
  Launch exchange(std::size_t step, Launch record, Window window) {
    note_uses(step, false, window);
    std::swap(launches_[step], record);
    note_uses(step, true, window);
    return record;
  }

  void note_uses(std::size_t step, bool is_user, Window window) {
    for (const Operand& operand : launches_[step].operands) {
      const auto found = users_.find(buffer_of(operand));
      if (found == users_.end()) continue;
      std::vector<std::size_t>& steps = found->second;
      const auto add_to_life = [&](int64_t bytes) {
        if (steps.empty()) return;
        const std::size_t end = std::min(steps.back() + 1, window.to);
        for (auto at = std::max(steps.front(), window.from); at < end; ++at) live_[at] += bytes;
      };
      add_to_life(-padded_bytes(found->first->bytes()));
      std::erase(steps, step);
      if (is_user) steps.insert(std::ranges::lower_bound(steps, step), step);
      add_to_life(padded_bytes(found->first->bytes()));
    }
  }

  std::vector<Launch>& launches_;
  Users users_;
  /// The bytes of the temporaries that are live at each step.
  std::vector<int64_t> live_;
  int64_t limit_;
};

bool share_a_buffer(const Launch& a, const Launch& b) {
  return std::ranges::any_of(b.operands, [&](const Operand& operand) {
    return std::ranges::count(a.operands, buffer_of(operand), buffer_of) > 0;
  });
}

/// Returns where the joined launch went.
std::optional<std::size_t> try_to_join(const Program& program, std::size_t earlier,
                                       std::size_t later, const JoinNeighbours& join,
                                       Footprint& footprint) {
  const std::span launches(program.launches);
  const auto joined = join(launches[earlier], launches[later], [&](const Buffer* buffer) {
    return footprint.is_used_beside(buffer, earlier, later);
  });
  if (!joined) return std::nullopt;
  for (const auto& [moved, place] : {std::pair(earlier, later), std::pair(later, earlier)}) {
    // A change of state keeps its place among the checks of indices.
    if (!program.writes_input(launches[moved]) &&
        std::ranges::all_of(launches.subspan(earlier + 1, later - earlier - 1),
                            std::bind_front(commute, std::cref(launches[moved]))) &&
        footprint.try_to_place(*joined, place, moved)) {
      return place;
    }
  }
  return std::nullopt;
}

/// Tries the launches before `later`, the nearest first.
std::optional<std::size_t> join_to_earlier(const Program& program, std::size_t later,
                                           const JoinNeighbours& join, Footprint& footprint) {
  const Launch& reader = program.launches[later];
  if (elementwise_of(reader) == nullptr || program.writes_input(reader)) return std::nullopt;
  for (std::size_t distance = 1; distance <= std::min(later, kMaxWait); ++distance) {
    const Launch& earlier = program.launches[later - distance];
    if (program.is_barrier(earlier)) break;
    if (!share_a_buffer(earlier, reader)) continue;
    if (const auto place = try_to_join(program, later - distance, later, join, footprint)) {
      return place;
    }
  }
  return std::nullopt;
}

}  // namespace

int64_t join_neighbours(Program& program, const JoinNeighbours& join) {
  Footprint footprint(program);
  for (std::size_t position = 0; position < program.launches.size(); ++position) {
    for (std::optional at = position; at;) at = join_to_earlier(program, *at, join, footprint);
  }
  return program.drop_cleared();
}

}  // namespace pyneedle::plan
