#include "kernels/gather/along.hpp"

#include "kernels/common/axis_split.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/gather/along_kernels.hpp"
#include "kernels/gather/gather.hpp"
#include "kernels/gather/sorted_scatter.hpp"
#include "kernels/reduce/reduce.hpp"
#include "kernels/scan/sequence.hpp"
#include "launch/opcodes.hpp"
#include "launch/slicing.hpp"

namespace pyneedle {
namespace {

using lookup::along::kPlainTerms;
using lookup::along::ScatterParams;
using lookup::along::Update;

Cuts outer_cut(const Launch& record) { return {Cut(record, {{0, 0}, {1, 0}, {2, 0}, {3, 0}})}; }

void adapt_scatter(Launch& slice, int64_t before) {
  ScatterParams params = slice.params.as<ScatterParams>();
  params.first_pick =
      before / slice.array(0).slice(0, 0, 1).size() * slice.array(1).slice(0, 0, 1).size();
  slice.params = Params(params);
}

constexpr Slicing kGatherSlicing{
    outer_cut, [](Launch& slice, int64_t before) { slice.params = Params(before); }};
constexpr Slicing kScatterSlicing{outer_cut, adapt_scatter};

const Kernel kGatherAlong{.name = "gather_along",
                          .submit = lookup::along::submit_gather,
                          .effects = {.checks_indices = true},
                          .slicing = &kGatherSlicing};
const Kernel kScatterAlong{.name = "scatter_along",
                           .submit = lookup::along::submit_scatter,
                           .effects = {.checks_indices = true},
                           .slicing = &kScatterSlicing};

/// The part of `table` that `index` spans on the other axes.
Array reached_part(const Array& table, int axis, const Array& index) {
  Dims shape = table.shape();
  bool fits = index.rank() == table.rank();
  for (int other = 0; fits && other < table.rank(); ++other) {
    if (other != axis) shape[other] = index.extent(other);
    fits = shape[other] <= table.extent(other);
  }
  if (!fits) {
    fail("an index of shape ", index.shape(), " does not fit shape ", table.shape(),
         " beside axis ", axis);
  }
  return table.as_strided(shape, table.strides(), table.offset());
}

/// Floats must hold whole numbers, which `row_positions` checks.
Array as_int64(const Array& index, int64_t bound) {
  if (is_floating(index.dtype())) return row_positions(index, bound, false);
  return as_dtype(index, DType::int64);
}

Array folded(const Array& array, const AxisSplit& split) {
  return reshape(array.permute(split.order), split.fold(array.shape()));
}

void scatter_runs(const Array& tables, const Array& picks, const Array& values,
                  const ScatterParams& params) {
  const Array errors = params.update == Update::add_carrying
                           ? full(tables.device(), tables.shape(), tables.dtype(), Scalar())
                           : Array();
  launch({.kernel = &kScatterAlong,
          .params = Params(params),
          .operands = {updates(tables), reads(picks), reads(values), updates(errors)},
          .repeatable = false});
}

Array multiples(Device& device, const Dims& shape, int64_t step) {
  const Array values = Array::empty(device, {shape.product()}, DType::int64);
  fill_sequence(values, Scalar(), Scalar::of(step));
  return reshape(values, shape);
}

/// Each pick's position among all elements of `lines`.
Array flat_positions(const Array& lines, const Array& picks) {
  Array positions = row_positions(picks, lines.extent(1), false);
  if (lines.size() == lines.extent(1)) return positions;
  const int64_t inner = lines.extent(2);
  const std::array<Argument, 4> terms{
      positions, Scalar::of(inner),
      multiples(lines.device(), {lines.extent(0), 1, 1}, lines.extent(1) * inner),
      multiples(lines.device(), {inner}, 1)};
  const std::array<Step, 3> steps{
      {{Opcode::multiply, {0, 1}}, {Opcode::add, {4, 2}}, {Opcode::add, {5, 3}}}};
  return evaluate(steps, terms);
}

/// Each run of picks is added to a table of its own, in parallel, and the tables are then reduced.
void add_in_runs(const Array& lines, const Array& picks, const Array& values) {
  const Dims shape{lines.extent(0), ceil_div(picks.extent(1), kPlainTerms), lines.extent(1),
                   lines.extent(2)};
  const Array tables = full(lines.device(), shape, lines.dtype(), Scalar());
  scatter_runs(tables, picks, values, {Update::add, kPlainTerms});
  const std::array<Argument, 2> terms{lines, reduce(Reduction::sum, tables, {1}, false)};
  elementwise(Opcode::add, terms, lines);
}

/// A long line of picks is never summed plainly, nor left to one work-item of a GPU.
void scatter_lines(const Array& lines, const Array& picks, const Array& values, bool add) {
  const int64_t bound = lines.extent(1);
  const int64_t inner = lines.extent(2);
  if (lines.extent(0) == 1 && inner > 1 && picks.stride(2) == 0) {
    // An index that is broadcast across the columns picks whole rows.
    const Array rows = row_positions(reshape(picks.slice(2, 0, 1), {-1}), bound, false);
    return scatter(lines, 2, rows, reshape(values, {-1, inner}), add);
  }
  if (is_narrow(lines.dtype())) return scatter(lines, 3, flat_positions(lines, picks), values, add);
  const int64_t length = picks.extent(1);
  const bool is_long = length > kPlainTerms;
  if (is_long && add && bound <= kPlainTerms) return add_in_runs(lines, picks, values);

  const bool carries = is_long && add && is_floating(lines.dtype());
  const bool errors_outweigh_picks = carries && bound > 4 * length;
  if (is_long && (errors_outweigh_picks || lines.device().info().schedule == Schedule::gpu)) {
    return scatter(lines, 3, flat_positions(lines, picks), values, add);
  }
  const Update plain = add ? Update::add : Update::write;
  scatter_runs(reshape(lines, {lines.extent(0), 1, bound, inner}), picks, values,
               {carries ? Update::add_carrying : plain, length});
}

}  // namespace

Array gather_along(const Array& table, int64_t axis, const Array& index) {
  const int along = normalize_axis(axis, table.rank());
  const Array source = reached_part(table, along, index);
  const AxisSplit split(source, along);
  Array out = Array::empty_in_order(table.device(), index.shape(), table.dtype(), split.order);
  if (out.size() == 0) return out;
  launch({.kernel = &kGatherAlong,
          .params = Params(int64_t{0}),
          .operands = {writes(split.view(out)), reads(folded(source, split)),
                       reads(folded(as_int64(index, table.extent(along)), split))}});
  return out;
}

void scatter_along(const Array& table, int64_t axis, const Array& index, const Array& values,
                   bool add) {
  const int along = normalize_axis(axis, table.rank());
  const Array target = reached_part(table, along, index);
  // A few picks are not worth widening a 16-bit table for.
  const bool stays_narrow = lookup::scatters_sorted(target, values, index.size());
  const DType dtype = stays_narrow ? table.dtype() : computed_in(table.dtype());
  const Array spread = as_dtype(as_dtype(values, table.dtype()), dtype).broadcast_to(index.shape());
  if (index.size() == 0) return;
  const AxisSplit split(target, along);
  const Array stand_in = dense(target, dtype, split.order);
  const auto input = [&](const Array& array) {
    const bool is_overwritten = array.buffer()->overlaps(*stand_in.buffer());
    return folded(is_overwritten ? copy(array, array.dtype()) : array, split);
  };
  scatter_lines(split.view(stand_in), input(as_int64(index, table.extent(along))), input(spread),
                add);
  write_back(target, stand_in);
}

}  // namespace pyneedle
