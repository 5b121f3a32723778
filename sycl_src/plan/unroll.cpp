// Turning a loop into launches on slices.

#include "launch/opcodes.hpp"
#include "plan/loops.hpp"
#include "plan/rows.hpp"

namespace pyneedle::plan {
namespace {

using Launches = std::vector<Launch>;
using Side = RowMap::Side;

// The largest temporaries of a body that are tried for the axis of its rows.
constexpr std::size_t kMostSeeds = 3;

struct Units {
  int64_t first;
  int64_t end;
};

/// One loop, with its rows known.
struct Body {
  const Launches& launches;
  RowMap rows;
  std::vector<Side> sides;
  /// By the map's numbers: the temporaries that only need room for a slice.
  std::vector<bool> is_local;
  Units units{INT64_MAX, INT64_MIN};
  /// By step: whether a slice has been issued, and so has written what is summed.
  std::vector<bool> has_started;
};

class Unroller {
 public:
  explicit Unroller(const Program& program) : program_(program) { count_uses(program.launches, 1); }

  /// Appends work that equals `launches`. Returns the slices that it came to.
  int64_t unroll(const Launches& launches, int64_t slices, Launches& out) {
    for (const Buffer* seed : slices > 1 ? seeds_of(launches) : std::vector<const Buffer*>()) {
      Body body = analyse(launches, seed);
      if (std::ranges::count(body.is_local, true) == 0 || body.units.end == body.units.first + 1) {
        continue;
      }
      // What lies outside may have rows of its own.
      unroll(on_side(body, Side::before), slices, out);
      const int64_t made = unroll_inside(body, slices, out);
      unroll(on_side(body, Side::after), slices, out);
      return made;
    }
    std::ranges::copy(launches, std::back_inserter(out));
    return 1;
  }

  std::unordered_map<const Buffer*, Piece> pieces;

 private:
  using Counts = std::unordered_map<const Buffer*, int64_t>;

  void count_uses(const Launches& launches, int64_t sign) {
    for (const Launch& record : launches) {
      for (const Operand& operand : record.operands) uses_[buffer_of(operand)] += sign;
    }
  }

  /// The temporaries that nothing else uses, the largest first.
  [[nodiscard]] std::vector<const Buffer*> seeds_of(const Launches& launches) const {
    Counts counts;
    std::vector<const Buffer*> seeds;
    for (const Launch& record : launches) {
      for (const Operand& operand : record.operands) {
        const Buffer* buffer = buffer_of(operand);
        if (buffer != nullptr && ++counts[buffer] == uses_.at(buffer) &&
            program_.is_temporary(buffer)) {
          seeds.push_back(buffer);
        }
      }
    }
    std::ranges::stable_sort(seeds, std::greater(), &Buffer::bytes);
    seeds.resize(std::min(seeds.size(), kMostSeeds));
    return seeds;
  }

  [[nodiscard]] Body analyse(const Launches& launches, const Buffer* seed) const {
    Body body{launches, RowMap(program_, launches, seed)};
    body.sides = body.rows.sides(0, launches.size());
    body.has_started.resize(launches.size());
    std::vector<int64_t> followed(body.rows.buffers().size());
    for (std::size_t step = 0; step < launches.size(); ++step) {
      if (body.sides[step] != Side::inside) continue;
      const RowMap::Member& member = *body.rows.member(step);
      body.units = {smaller(body.units.first, member.first_unit),
                    larger(body.units.end, member.end_unit())};
      for (const RowMap::Touch& touch : body.rows.touches(step)) {
        if (touch.follows) ++followed[touch.buffer];
      }
    }
    for (std::size_t number = 0; number < followed.size(); ++number) {
      const Buffer* buffer = body.rows.buffers()[number];
      body.is_local.push_back(followed[number] == uses_.at(buffer) &&
                              program_.is_temporary(buffer) &&
                              body.rows.band(number)->is_compact());
    }
    return body;
  }

  static Launches on_side(const Body& body, Side side) {
    Launches chosen;
    for (std::size_t step = 0; step < body.launches.size(); ++step) {
      if (body.sides[step] == side) chosen.push_back(body.launches[step]);
    }
    return chosen;
  }

  int64_t unroll_inside(Body& body, int64_t slices, Launches& out) {
    const int64_t units = body.units.end - body.units.first;
    const int64_t turns = ceil_div(units, larger(units / slices, 1));
    std::vector<Launches> bodies;
    for (int64_t turn = 0; turn < turns; ++turn) {
      const Units own{body.units.first + (turn * units / turns),
                      body.units.first + ((turn + 1) * units / turns)};
      count_uses(bodies.emplace_back(slice_body(body, own)), 1);
    }
    count_uses(on_side(body, Side::inside), -1);
    // With too few units, each is cut again: a sequence into its tokens.
    int64_t made = 0;
    for (const Launches& each : bodies) made += unroll(each, ceil_div(slices, units), out);
    return made;
  }

  Launches slice_body(Body& body, Units units) {
    Launches launches;
    std::vector<std::shared_ptr<Buffer>> locals(body.is_local.size());
    for (std::size_t step = 0; step < body.launches.size(); ++step) {
      if (body.sides[step] == Side::inside) add_slice(body, step, units, locals, launches);
    }
    return launches;
  }

  void add_slice(Body& body, std::size_t step, Units units,
                 std::vector<std::shared_ptr<Buffer>>& locals, Launches& out) {
    const RowMap::Member& member = *body.rows.member(step);
    const Cut& cut = member.cut;
    const auto row_at = [&](int64_t unit) {
      return std::clamp<int64_t>((unit - member.first_unit) * member.rows_per_unit, 0, cut.rows());
    };
    const int64_t first = row_at(units.first);
    const int64_t count = row_at(units.end) - first;
    if (count == 0) return;

    Launch slice = body.launches[step];
    const Slicing& slicing = *slice.kernel->slicing;
    mark_as_slice(slice, cut.axis_of(0) < 0 ? 0 : first * (slice.array(0).size() / cut.rows()));
    Launches additions;
    auto touch = body.rows.touches(step).begin();
    for (std::size_t i = 0; i < slice.operands.size(); ++i) {
      Operand& operand = slice.operands[i];
      if (!operand.array) continue;
      const std::size_t number = touch++->buffer;
      if (const int axis = cut.axis_of(i); axis >= 0) {
        const int64_t each = operand.array.extent(axis) / cut.rows();
        operand.array = operand.array.slice(axis, first * each, count * each);
        if (body.is_local[number]) {
          operand.array = in_piece(operand.array, *body.rows.band(number), units, locals[number]);
        }
      } else if (axis == Cut::kSummed && body.has_started[step] && !slicing.updates_sums) {
        const Array part = moved_to(operand.array, piece_of(operand.array.buffer(), SIZE_MAX));
        const Array total = std::exchange(operand.array, part);
        additions.push_back(on_sums(slice, Opcode::add, total, {total, part}));
      } else if (axis == Cut::kSummed && body.has_started[step]) {
        operand.access = Access::update;
      }
    }
    if (slicing.scratch != nullptr) {
      const Scratch own = slicing.scratch(slice);
      slice.scratch = {own.least, std::min(own.preferred, slice.scratch.preferred)};
    }
    body.has_started[step] = true;
    out.push_back(std::move(slice));
    std::ranges::move(additions, std::back_inserter(out));
  }

  /// The view, in a buffer that has only the bands of `units`.
  Array in_piece(const Array& view, const RowMap::Band& band, Units units,
                 std::shared_ptr<Buffer>& piece) {
    const int64_t start = larger(units.first - band.first_unit, 0) * band.pitch;
    const int64_t end = smaller((units.end - band.first_unit) * band.pitch,
                                static_cast<int64_t>(view.buffer()->bytes()));
    if (!piece) piece = piece_of(view.buffer(), end - start);
    return {piece, view.dtype(), view.shape(), view.strides(),
            view.offset() - (start / item_size(view.dtype()))};
  }

  std::shared_ptr<Buffer> piece_of(const std::shared_ptr<Buffer>& whole, std::size_t most_bytes) {
    auto piece = whole->twin(std::min(whole->bytes(), most_bytes), {});
    const auto outer = pieces.find(whole.get());
    pieces[piece.get()] = {piece, outer == pieces.end() ? whole : outer->second.whole};
    return piece;
  }

  const Program& program_;
  /// How many operands name each buffer, in the program as far as it has been unrolled.
  Counts uses_;
};

}  // namespace

Unrolled unroll(Program& program) {
  const std::vector<Loop> loops = loops_of(program);
  if (loops.empty()) return {};
  Unroller unroller(program);
  Unrolled unrolled;
  Launches launches;
  const auto at = [&](std::size_t step) {
    return std::make_move_iterator(program.launches.begin() + static_cast<std::ptrdiff_t>(step));
  };
  std::size_t done = 0;
  for (const Loop& loop : loops) {
    launches.insert(launches.end(), at(done), at(loop.begin));
    const int64_t slices =
        unroller.unroll({at(loop.begin + 1), at(loop.end)}, loop.slices, launches);
    if (slices > 1) unrolled.slices.push_back(slices);
    done = loop.end + 1;
  }
  launches.insert(launches.end(), at(done), at(program.launches.size()));
  program.launches = std::move(launches);
  unrolled.pieces = std::move(unroller.pieces);
  return unrolled;
}

}  // namespace pyneedle::plan
