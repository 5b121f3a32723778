#pragma once

// While a program is being fitted, a loop is a run of whole launches between two marks. `unroll`
// then turns it into launches on slices of their rows.

#include <unordered_map>

#include "plan/program.hpp"

namespace pyneedle::plan {

struct Loop {
  /// The steps of its marks.
  std::size_t begin;
  std::size_t end;
  /// No slice has more than one part in so many of the rows.
  int64_t slices;

  [[nodiscard]] bool holds(std::size_t step) const { return begin <= step && step <= end; }
};

Launch loop_begin(int64_t slices);
Launch loop_end();
bool is_loop_mark(const Launch& record);
std::vector<Loop> loops_of(const Program& program);

/// `out = op(inputs...)`, for a launch's sums. They are float32, unless `out` is float64.
Launch on_sums(const Launch& summing, Opcode op, const Array& out,
               std::initializer_list<Array> inputs);

/// What each further slice adds to a launch's cost: it is launched again, and passes over its
/// weights again.
double cost_of_a_slice(const Launch& record);

/// Of all launches, with their slices.
double total_cost(const Program& program);

/// A buffer that holds one slice of a temporary.
struct Piece {
  std::shared_ptr<Buffer> buffer;
  std::shared_ptr<Buffer> whole;
};

struct Unrolled {
  std::unordered_map<const Buffer*, Piece> pieces;
  /// For each loop, the slices that it came to.
  std::vector<int64_t> slices;
};

Unrolled unroll(Program& program);

}  // namespace pyneedle::plan
