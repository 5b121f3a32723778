// Choosing a run of launches around the peak, to be run a slice of their rows at a time.

#include <numeric>

#include "launch/cost.hpp"
#include "launch/opcodes.hpp"
#include "plan/rows.hpp"
#include "plan/savings.hpp"

namespace pyneedle::plan {
namespace {

using Life = Timeline::Life;
using Side = RowMap::Side;

// How far from the peak a loop may reach, in launches. It bounds the time of one proposal.
constexpr std::size_t kReach = 512;
constexpr std::array<int64_t, 13> kSliceCounts{2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128};
// A finer split must free this share of the peak, or the last few bytes would take most launches.
constexpr double kLeastGain = 0.01;
// A loop may have so many slices, and more only while it unrolls to few launches.
constexpr int64_t kUsualSlices = 16;
constexpr int64_t kFewLaunches = 1024;

/// Steps [from, to). No loop is partly inside.
struct Range {
  std::size_t from;
  std::size_t to;

  [[nodiscard]] std::size_t size() const { return to - from; }
  [[nodiscard]] bool holds(const Range& other) const {
    return from <= other.from && other.to <= to;
  }
  [[nodiscard]] Range joined(const Range& other) const {
    return {std::min(from, other.from), std::max(to, other.to)};
  }
};

Range range_of(const Timeline& timeline, std::size_t first, std::size_t last) {
  return {timeline.start_of(first), timeline.end_of(last) + 1};
}

/// As much around the peak as a loop could hold.
Range window_at_peak(const Program& program, const Timeline& timeline) {
  const std::size_t peak = timeline.peak();
  Range window{peak, peak + 1};
  const auto is_open = [&](std::size_t step) {
    return !program.is_barrier(program.launches[step]);
  };
  while (window.from > 0 && peak - window.from < kReach && is_open(window.from - 1)) --window.from;
  while (window.to < program.launches.size() && window.to - peak < kReach && is_open(window.to)) {
    ++window.to;
  }
  return range_of(timeline, window.from, window.to - 1);
}

/// What a range would need as a loop: at each of its steps, `whole + sliced / slices` bytes.
struct Needs {
  std::vector<int64_t> whole;
  std::vector<int64_t> sliced;

  [[nodiscard]] int64_t most(int64_t slices) const {
    int64_t bytes = 0;
    for (std::size_t i = 0; i < whole.size(); ++i) {
      bytes = larger(bytes, whole[i] + (sliced[i] / slices));
    }
    return bytes;
  }
};

/// An operand that a loop would sum in 16 bits.
struct NarrowSum {
  std::size_t step;
  std::size_t operand;
};

/// Has the launch write float32 instead, and returns the launch that rounds that.
Launch widen(Launch& record, std::size_t operand) {
  Array& sum = record.operands[operand].array;
  const auto buffer = sum.buffer()->twin(sum.size() * sizeof(float), {});
  const Array narrow = std::exchange(sum, {buffer, DType::float32, sum.shape(), sum.strides(), 0});
  return on_sums(record, Opcode::copy, narrow, {sum});
}

void make_loop(Program& program, Range range, const std::vector<Side>& sides,
               const std::vector<NarrowSum>& narrow_sums, int64_t slices) {
  std::vector<Launch> roundings;
  roundings.reserve(narrow_sums.size());
  for (const auto [step, operand] : narrow_sums) {
    roundings.push_back(widen(program.launches[step], operand));
  }
  std::vector<Launch> ordered;
  const auto take = [&](Side side) {
    for (std::size_t i = 0; i < sides.size(); ++i) {
      if (sides[i] == side) ordered.push_back(std::move(program.launches[range.from + i]));
    }
  };
  take(Side::before);
  ordered.push_back(loop_begin(slices));
  take(Side::inside);
  ordered.push_back(loop_end());
  std::ranges::move(roundings, std::back_inserter(ordered));
  take(Side::after);
  const auto first = program.launches.begin() + static_cast<std::ptrdiff_t>(range.from);
  program.launches.insert(program.launches.erase(first, first + std::ssize(sides)),
                          std::make_move_iterator(ordered.begin()),
                          std::make_move_iterator(ordered.end()));
}

/// The loops along one axis of rows.
class Splitter {
 public:
  Splitter(const Program& program, const Timeline& timeline, Range window, const Buffer* seed)
      : program_(program),
        timeline_(timeline),
        window_(window),
        rows_(program, std::span(program.launches).subspan(window.from, window.size()), seed, true),
        slice_costs_(window.size(), -1) {
    for (const Buffer* buffer : rows_.buffers()) lives_.push_back(timeline.find(buffer));
  }

  [[nodiscard]] bool reaches(const Buffer* buffer) const { return rows_.band(buffer) != nullptr; }

  /// Grows a range from the peak, each time over the temporary that frees most for its length.
  void improve(Saving& best, const SplitLimits& limits) {
    std::vector<std::pair<Range, int64_t>> open;
    for (std::size_t number = 0; number < lives_.size(); ++number) {
      const Life& life = *lives_[number];
      const Range own = range_of(timeline_, life.uses.front(), life.uses.back());
      if (life.is_temporary && rows_.band(number) != nullptr && window_.holds(own)) {
        open.emplace_back(own, life.whole_bytes);
      }
    }
    Range range = range_of(timeline_, timeline_.peak(), timeline_.peak());
    for (std::size_t weighed = 0;;) {
      std::erase_if(open, [&](const auto& entry) { return range.holds(entry.first); });
      const auto pull = [&](const std::pair<Range, int64_t>& entry) {
        const auto& [own, bytes] = entry;
        if (own.to <= range.from || range.to <= own.from) return 0.0;
        return static_cast<double>(bytes) /
               static_cast<double>(range.joined(own).size() - range.size() + 4);
      };
      const auto next = std::ranges::max_element(open, {}, pull);
      const bool is_last = next == open.end() || pull(*next) == 0;
      // Of long ranges only some are weighed, so that all take a few times as long as the last.
      if (is_last || range.size() > weighed + (weighed / 16)) {
        if (!weigh(range, best, limits)) return;
        weighed = range.size();
      }
      if (is_last) return;
      range = range.joined(next->first);
    }
  }

 private:
  /// Returns whether a longer range could still keep to the limits.
  bool weigh(Range range, Saving& best, const SplitLimits& limits) {
    const std::vector<Side> sides = rows_.sides(range.from - window_.from, range.to - window_.from);
    double slice_cost = 0;
    double paid = 0;
    int64_t finest = INT64_MAX;
    int64_t products = 0;
    std::vector<NarrowSum> narrow_sums;
    for (std::size_t step = range.from; step < range.to; ++step) {
      if (const Loop* loop = timeline_.loop_at(step)) {
        paid += static_cast<double>(loop->slices - 1) * slice_cost_at(step);
      }
      if (sides[step - range.from] != Side::inside) continue;
      const Cut& cut = rows_.member(step - window_.from)->cut;
      slice_cost += slice_cost_at(step);
      finest = smaller(finest, cut.finest_rows());
      const Launch& record = program_.launches[step];
      if (cut.axis_of(0) == Cut::kSummed && record.kernel->multiply_adds != nullptr) ++products;
      for (std::size_t i = 0; i < record.operands.size(); ++i) {
        if (cut.axis_of(i) == Cut::kSummed && is_narrow(record.operands[i].array.dtype())) {
          narrow_sums.push_back({step, i});
        }
      }
    }
    if (products > limits.summed_products || slice_cost - paid > limits.cost) return false;
    if (slice_cost == 0) return true;

    finest = smaller(finest,
                     larger(kUsualSlices, kFewLaunches / std::ranges::count(sides, Side::inside)));
    const Needs needs = needs_of(range, sides);
    const auto peak = static_cast<double>(smaller(timeline_.peak_bytes(), limits.peak_bytes));
    // A wide sum takes the narrow one's bytes twice, and for a moment both exist.
    int64_t widened = 0;
    for (const auto [step, operand] : narrow_sums) {
      widened += 2 * padded_bytes(buffer_of(program_.launches[step].operands[operand])->bytes());
    }
    for (const int64_t wanted : kSliceCounts) {
      const int64_t slices = smaller(wanted, finest);
      const double own_cost =
          std::max((static_cast<double>(slices - 1) * slice_cost) - paid, kLaunchCost);
      if (own_cost > limits.cost) break;
      const double cost = limits.cost_so_far + own_cost;
      const double freed = peak - static_cast<double>(needs.most(slices) + widened);
      const double merit = freed * timeline_.worth(range.from, range.to) / cost;
      if (freed >= kLeastGain * peak && merit > best.merit) {
        best = {merit, cost,
                [=](Program& changed) { make_loop(changed, range, sides, narrow_sums, slices); },
                products};
      }
      if (slices == finest) break;
    }
    return true;
  }

  double slice_cost_at(std::size_t step) {
    double& cost = slice_costs_[step - window_.from];
    if (cost < 0) cost = cost_of_a_slice(program_.launches[step]);
    return cost;
  }

  /// Where a buffer is used, in the new order.
  struct Extent {
    std::size_t first = SIZE_MAX;
    std::size_t last = 0;
    bool is_used_inside = false;
    bool is_sliced = true;
  };

  [[nodiscard]] Needs needs_of(Range range, const std::vector<Side>& sides) const {
    const auto count = [&](Side side) -> std::size_t { return std::ranges::count(sides, side); };
    const Range loop{count(Side::before), count(Side::before) + count(Side::inside)};
    const std::size_t steps = loop.to + count(Side::after);
    std::array<std::size_t, 3> next{0, loop.from, loop.to};
    std::vector<std::size_t> order(steps);
    std::vector<Extent> extents(lives_.size());
    for (std::size_t step = range.from; step < range.to; ++step) {
      const Side side = sides[step - range.from];
      if (side == Side::nowhere) continue;
      const std::size_t position = next.at(static_cast<std::size_t>(side))++;
      order[position] = step;
      for (const RowMap::Touch& touch : rows_.touches(step - window_.from)) {
        Extent& own = extents[touch.buffer];
        own = {std::min(own.first, position), std::max(own.last, position),
               own.is_used_inside || side == Side::inside,
               own.is_sliced && side == Side::inside && touch.follows};
      }
    }

    // First as the changes from one step to the next.
    Needs needs{std::vector<int64_t>(steps + 1), std::vector<int64_t>(steps + 1)};
    needs.whole[0] = timeline_.carried_into(range.from);
    for (std::size_t number = 0; number < lives_.size(); ++number) {
      const Life& life = *lives_[number];
      Extent& own = extents[number];
      if (own.first == SIZE_MAX) continue;
      own.is_sliced &= life.is_temporary && range.holds({life.from, life.to + 1});
      if (own.is_used_inside && !own.is_sliced) {
        own.first = std::min(own.first, loop.from);
        own.last = std::max(own.last, loop.to - 1);
      }
      std::vector<int64_t>& changes = own.is_sliced ? needs.sliced : needs.whole;
      if (life.from >= range.from) changes[own.first] += life.whole_bytes;
      if (life.to < range.to) changes[own.last + 1] -= life.whole_bytes;
    }
    std::partial_sum(needs.whole.begin(), needs.whole.end(), needs.whole.begin());
    std::partial_sum(needs.sliced.begin(), needs.sliced.end(), needs.sliced.begin());
    for (std::size_t position = 0; position < steps; ++position) {
      const std::size_t step = order[position];
      needs.whole[position] += scratch_bytes(program_.launches[step]);
      const Life* donor = timeline_.donor_at(step);
      if (donor == nullptr) continue;
      if (position < loop.from || position >= loop.to) {
        needs.whole[position] -= donor->whole_bytes;
      } else if (shares_a_slice(step, *donor, extents)) {
        needs.sliced[position] -= donor->whole_bytes;
      }
    }
    return needs;
  }

  /// Whether both the donor and what the step stores over it are sliced.
  [[nodiscard]] bool shares_a_slice(std::size_t step, const Life& donor,
                                    const std::vector<Extent>& extents) const {
    const Launch& record = program_.launches[step];
    const Buffer* result = buffer_of(record.operands[record.kernel->roles.result]);
    return std::ranges::all_of(rows_.touches(step - window_.from), [&](const RowMap::Touch& touch) {
      const Life* life = lives_[touch.buffer];
      return (life != &donor && life->buffer.get() != result) || extents[touch.buffer].is_sliced;
    });
  }

  const Program& program_;
  const Timeline& timeline_;
  Range window_;
  RowMap rows_;
  /// By the map's numbers.
  std::vector<const Life*> lives_;
  /// Negative until it is needed.
  std::vector<double> slice_costs_;
};

/// The largest temporary that is live at the peak, and the largest that the peak's launch uses.
std::array<const Life*, 2> seeds_at_peak(const Timeline& timeline, Range window) {
  const std::size_t peak = timeline.peak();
  std::array<const Life*, 2> seeds{};
  const auto offer = [](const Life*& seed, const Life& life) {
    if (seed == nullptr || life.whole_bytes > seed->whole_bytes) seed = &life;
  };
  for (const Life& life : timeline.lives()) {
    if (!life.is_temporary || life.from > peak || life.to < peak) continue;
    if (window.holds({life.from, life.to + 1}) && life.uses.size() > 1) offer(seeds[0], life);
    if (life.loop != nullptr || Timeline::any_in(life.uses, peak, peak + 1)) offer(seeds[1], life);
  }
  return seeds;
}

}  // namespace

Saving propose_split(const Program& program, const Timeline& timeline, const SplitLimits& limits) {
  Saving best;
  if (limits.summed_products < 0 || program.is_barrier(program.launches[timeline.peak()])) {
    return best;
  }
  const Range window = window_at_peak(program, timeline);
  std::optional<Splitter> splitter;
  for (const Life* seed : seeds_at_peak(timeline, window)) {
    if (seed == nullptr || (splitter && splitter->reaches(seed->buffer.get()))) continue;
    splitter.emplace(program, timeline, window, seed->buffer.get()).improve(best, limits);
  }
  return best;
}

}  // namespace pyneedle::plan
