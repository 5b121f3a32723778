#include "plan/loops.hpp"

#include <cmath>

#include "launch/cost.hpp"
#include "launch/slicing.hpp"

namespace pyneedle::plan {
namespace {

const Kernel kLoopBegin{.name = "loop", .submit = nullptr};
const Kernel kLoopEnd{.name = "end of loop", .submit = nullptr};

// Measured: packing a weight again takes as long as moving it this many times.
constexpr double kPackingCost = 2;
// A GPU moves this many bytes in the time of a launch, and needs far more rows to be busy.
constexpr double kGpuLaunchCost = 16 << 20;

}  // namespace

Launch loop_begin(int64_t slices) { return {.kernel = &kLoopBegin, .params = Params(slices)}; }
Launch loop_end() { return {.kernel = &kLoopEnd}; }

bool is_loop_mark(const Launch& record) {
  return record.kernel == &kLoopBegin || record.kernel == &kLoopEnd;
}

std::vector<Loop> loops_of(const Program& program) {
  std::vector<Loop> loops;
  for (std::size_t step = 0; step < program.launches.size(); ++step) {
    const Launch& record = program.launches[step];
    if (record.kernel == &kLoopBegin) loops.push_back({step, step, record.params.as<int64_t>()});
    if (record.kernel == &kLoopEnd) loops.back().end = step;
  }
  return loops;
}

Launch on_sums(const Launch& summing, Opcode op, const Array& out,
               std::initializer_list<Array> inputs) {
  const Expression expression{.inputs = static_cast<int>(inputs.size()),
                              .step_count = 1,
                              .steps = {Expression::Step{op, {0, 1}}}};
  Launch record{.kernel = summing.kernel->slicing->elementwise,
                .params = Params(ElementwiseParams{expression, computed_in(out.dtype())}),
                .operands = {writes(out)},
                .repeatable = inputs.begin()->buffer() != out.buffer()};
  std::ranges::transform(inputs, std::back_inserter(record.operands), reads);
  return record;
}

double cost_of_a_slice(const Launch& record) {
  if (is_loop_mark(record) || record.kernel->slicing == nullptr) return 0;
  const double launch = record.device().info().kind != "cpu" ? kGpuLaunchCost : kLaunchCost;
  if (record.kernel->multiply_adds == nullptr) return launch;
  double least = INFINITY;
  for (const Cut& cut : record.kernel->slicing->cuts(record)) {
    int64_t bytes = 0;
    for (std::size_t i = 0; i < record.operands.size(); ++i) {
      const Array& array = record.operands[i].array;
      const int passes = cut.axis_of(i) == Cut::kSummed ? 2 : int{cut.axis_of(i) == Cut::kWhole};
      if (array) bytes += passes * array.size() * item_size(array.dtype());
    }
    least = std::min(least, static_cast<double>(bytes));
  }
  return launch + (std::isfinite(least) ? kPackingCost * least : 0);
}

double total_cost(const Program& program) {
  double cost = 0;
  for (const Launch& record : program.launches) cost += is_loop_mark(record) ? 0 : cost_of(record);
  for (const Loop& loop : loops_of(program)) {
    for (std::size_t step = loop.begin; step < loop.end; ++step) {
      cost += static_cast<double>(loop.slices - 1) * cost_of_a_slice(program.launches[step]);
    }
  }
  return cost;
}

}  // namespace pyneedle::plan
