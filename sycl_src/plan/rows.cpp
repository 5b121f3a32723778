#include "plan/rows.hpp"

#include <numeric>

#include "plan/loops.hpp"

namespace pyneedle::plan {
namespace {

/// An operand, as a cut parts it. All sizes are bytes.
struct Rows {
  int64_t offset;
  /// From one row to the next, and from a row's first byte to just past its last.
  int64_t step;
  int64_t span;

  Rows(const Array& array, const Cut& cut, int axis) {
    const int64_t item = item_size(array.dtype());
    Dims shape = array.shape();
    shape[axis] /= cut.rows();
    const Reach reach = reach_of(shape, array.strides());
    offset = (array.offset() + reach.first) * item;
    step = shape[axis] * array.stride(axis) * item;
    span = (reach.last + 1 - reach.first) * item;
  }

  [[nodiscard]] bool are_outermost() const { return span <= step; }
};

/// The axis along which the operand's slices differ, if they do.
std::optional<int> parted_axis(const Launch& record, const Cut& cut, std::size_t operand) {
  const Array& array = record.operands[operand].array;
  const int axis = array ? cut.axis_of(operand) : Cut::kWhole;
  return axis >= 0 && array.stride(axis) > 0 ? std::optional(axis) : std::nullopt;
}

bool can_be_sliced(const Program& program, const Launch& record) {
  const auto is_empty = [](const Operand& operand) {
    return operand.array && operand.array.size() == 0;
  };
  return record.kernel->slicing != nullptr && !record.epilogue.chain &&
         !program.writes_input(record) && !program.has_sliding_offset(record) &&
         std::ranges::none_of(record.operands, is_empty);
}

/// Whether slices give all that the launch writes.
bool covers_results(const Launch& record, const Cut& cut, bool may_widen_sums) {
  for (std::size_t i = 0; i < record.operands.size(); ++i) {
    const Operand& operand = record.operands[i];
    if (!is_written(operand) || parted_axis(record, cut, i)) continue;
    const DType dtype = operand.array.dtype();
    if (cut.axis_of(i) != Cut::kSummed || !is_floating(dtype)) return false;
    if (is_narrow(dtype) && (!may_widen_sums || !fills_buffer(operand.array))) return false;
    if (operand.access == Access::update && !is_slice(record)) return false;
  }
  return true;
}

}  // namespace

RowMap::RowMap(const Program& program, std::span<const Launch> launches, const Buffer* seed,
               bool may_widen_sums)
    : program_(program),
      launches_(launches),
      may_widen_sums_(may_widen_sums),
      members_(launches.size()) {
  number_buffers();
  if (!numbers_.contains(seed)) return;
  spread(numbers_.at(seed));
  align();
  for (const Link& link : links_) check(link.step);
}

const RowMap::Band* RowMap::band(const Buffer* buffer) const {
  const auto found = numbers_.find(buffer);
  return found == numbers_.end() ? nullptr : band(found->second);
}

void RowMap::number_buffers() {
  numbers_.reserve(2 * launches_.size());
  for (const Launch& record : launches_) {
    starts_.push_back(touches_.size());
    for (const Operand& operand : record.operands) {
      if (!operand.array) continue;
      const auto [entry, is_new] = numbers_.try_emplace(buffer_of(operand), buffers_.size());
      if (is_new) buffers_.push_back(buffer_of(operand));
      touches_.push_back({entry->second, is_written(operand)});
    }
  }
  starts_.push_back(touches_.size());
  bands_.resize(buffers_.size());
  is_written_.resize(buffers_.size());
  for (const Touch& touch : touches_) {
    if (touch.writes) is_written_[touch.buffer] = true;
  }
}

void RowMap::spread(std::size_t seed) {
  std::vector<std::vector<Link>> users(buffers_.size());
  for (std::size_t step = 0; step < launches_.size(); ++step) {
    const Launch& record = launches_[step];
    if (!can_be_sliced(program_, record)) continue;
    const Touch* touch = touches(step).data();
    for (std::size_t i = 0; i < record.operands.size(); ++i) {
      if (!record.operands[i].array) continue;
      if (is_written_[touch->buffer] || touch->buffer == seed) {
        users[touch->buffer].push_back({step, i});
      }
      ++touch;
    }
  }
  is_written_[seed] = true;
  reached_.push_back(seed);
  // NOLINTNEXTLINE(modernize-loop-convert): joining adds to the list
  for (std::size_t next = 0; next < reached_.size(); ++next) {
    const std::size_t buffer = reached_[next];
    for (const Link link : users[buffer]) {
      if (members_[link.step] || !try_to_join(link, buffer)) continue;
      links_.push_back(link);
      lay_bands(link.step);
    }
  }
}

bool RowMap::try_to_join(Link link, std::size_t buffer) {
  const Launch& record = launches_[link.step];
  const Array& array = record.operands[link.operand].array;
  std::unique_ptr<Band>& band = bands_[buffer];
  for (const Cut& cut : record.kernel->slicing->cuts(record)) {
    const auto axis = parted_axis(record, cut, link.operand);
    if (!axis || cut.rows() < 2 || !covers_results(record, cut, may_widen_sums_)) continue;
    const Rows rows(array, cut, *axis);
    const bool is_compact = !band || band->is_compact();
    if (is_compact ? !rows.are_outermost() : *axis != band->axis || !same_view(array, band->view)) {
      continue;
    }
    if (!band) band = std::make_unique<Band>(Band{rows.step});
    // A unit must hold whole rows of every member, and there must still be several units.
    const int64_t factor = rows.step / std::gcd(rows.step, band->pitch);
    if (factor >= cut.rows() * rows.step / band->pitch && factor > 1) continue;
    coarsen(factor);
    members_[link.step] = std::make_unique<Member>(Member{cut, band->pitch / rows.step});
    return true;
  }
  return false;
}

void RowMap::coarsen(int64_t factor) {
  if (factor == 1) return;
  for (const Link& link : links_) members_[link.step]->rows_per_unit *= factor;
  for (const std::size_t buffer : reached_) bands_[buffer]->pitch *= factor;
}

void RowMap::lay_bands(std::size_t step) {
  const Launch& record = launches_[step];
  const Member& member = *members_[step];
  for (std::size_t i = 0; i < record.operands.size(); ++i) {
    const auto axis = parted_axis(record, member.cut, i);
    if (!axis) continue;
    const Array& array = record.operands[i].array;
    const std::size_t buffer = numbers_.at(array.buffer().get());
    if (bands_[buffer] || !is_written_[buffer]) continue;
    const Rows rows(array, member.cut, *axis);
    bands_[buffer] = std::make_unique<Band>(Band{.pitch = rows.step * member.rows_per_unit,
                                                 .view = rows.are_outermost() ? Array() : array,
                                                 .axis = *axis});
    reached_.push_back(buffer);
  }
}

/// Gives each member and band its first unit, now that the units are final.
void RowMap::align() {
  std::vector<bool> is_aligned(buffers_.size());
  is_aligned[reached_.front()] = true;
  for (const Link& link : links_) {
    const Launch& record = launches_[link.step];
    Member& member = *members_[link.step];
    const auto shift_in = [&](const Band& band, std::size_t operand) {
      const Rows rows(record.operands[operand].array, member.cut, member.cut.axis_of(operand));
      return band.is_compact() ? rows.offset / band.pitch : 0;
    };
    const Band& through = *band(buffer_of(record.operands[link.operand]));
    member.first_unit = through.first_unit + shift_in(through, link.operand);
    for (std::size_t i = 0; i < record.operands.size(); ++i) {
      if (!parted_axis(record, member.cut, i)) continue;
      const std::size_t buffer = numbers_.at(buffer_of(record.operands[i]));
      if (!bands_[buffer] || is_aligned[buffer]) continue;
      bands_[buffer]->first_unit = member.first_unit - shift_in(*bands_[buffer], i);
      is_aligned[buffer] = true;
    }
  }
}

/// Finds the operands that follow their bands, and dismisses a member that would race with itself.
void RowMap::check(std::size_t step) {
  const Launch& record = launches_[step];
  const Member member = *members_[step];
  const std::span touched = std::span(touches_).subspan(starts_[step], touches(step).size());
  auto touch = touched.begin();
  std::vector<std::size_t> parted_results;
  for (std::size_t i = 0; i < record.operands.size(); ++i) {
    const Array& array = record.operands[i].array;
    if (!array) continue;
    Touch& own = *touch++;
    const auto axis = parted_axis(record, member.cut, i);
    const Band* its = band(own.buffer);
    if (!axis || its == nullptr) continue;
    if (own.writes) parted_results.push_back(own.buffer);
    const Rows rows(array, member.cut, *axis);
    if (rows.step * member.rows_per_unit != its->pitch) continue;
    if (its->is_compact()) {
      own.follows = (rows.offset % its->pitch) + rows.span <= rows.step &&
                    member.first_unit == its->first_unit + (rows.offset / its->pitch);
    } else {
      own.follows =
          *axis == its->axis && same_view(array, its->view) && member.first_unit == its->first_unit;
    }
  }
  const auto strays = [&](const Touch& other) {
    return !other.follows && std::ranges::count(parted_results, other.buffer) > 0;
  };
  if (std::ranges::any_of(touched, strays)) members_[step].reset();
}

std::vector<RowMap::Side> RowMap::sides(std::size_t from, std::size_t to) const {
  // What the launches so far do with a buffer. Those inside may stray from its bands.
  struct Claims {
    bool is_read_inside, is_written_inside, is_read_astray, is_written_astray;
    bool is_read_after, is_written_after;
  };
  std::vector<Claims> claims(buffers_.size());
  std::vector<Side> sides;
  sides.reserve(to - from);
  bool awaits_check = false;
  for (std::size_t step = from; step < to; ++step) {
    const Launch& record = launches_[step];
    const bool is_member = members_[step] != nullptr;
    const auto must_wait = [&](const Touch& touch) {
      const Claims& earlier = claims[touch.buffer];
      if (earlier.is_written_after || (touch.writes && earlier.is_read_after)) return true;
      if (is_member && touch.follows) {
        return earlier.is_written_astray || (touch.writes && earlier.is_read_astray);
      }
      return earlier.is_written_inside || (touch.writes && earlier.is_read_inside);
    };
    // State must not change before the labels that were checked ahead of it are known to be good.
    const bool waits = std::ranges::any_of(touches(step), must_wait) ||
                       (awaits_check && !is_member && program_.writes_input(record));
    if (!waits && !is_member) {
      sides.push_back(is_loop_mark(record) ? Side::nowhere : Side::before);
      continue;
    }
    sides.push_back(waits ? Side::after : Side::inside);
    awaits_check |= record.kernel->effects.checks_indices;
    for (const Touch& touch : touches(step)) {
      Claims& own = claims[touch.buffer];
      if (waits) {
        (touch.writes ? own.is_written_after : own.is_read_after) = true;
        continue;
      }
      (touch.writes ? own.is_written_inside : own.is_read_inside) = true;
      if (!touch.follows) (touch.writes ? own.is_written_astray : own.is_read_astray) = true;
    }
  }
  return sides;
}

}  // namespace pyneedle::plan
