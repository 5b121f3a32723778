#include "kernels/reduce/gpu.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/strided.hpp"
#include "kernels/common/team_fold.hpp"
#include "kernels/reduce/formulas.hpp"
#include "kernels/reduce/slicing.hpp"

namespace pyneedle {
namespace {

/// `Indexer::offset` with constant subscripts, which keep a kernel's arguments off its stack.
PYNEEDLE_INLINE int64_t offset_in(const Indexer& indexer, int64_t index) {
  int64_t result = 0;
#pragma unroll
  for (int axis = kMaxRank - 1; axis > 0; --axis) {
    if (axis >= indexer.rank) continue;
    const int64_t outer = index / indexer.shape[axis];
    result += (index - (outer * indexer.shape[axis])) * indexer.strides[axis];
    index = outer;
  }
  return result + (index * indexer.strides[0]);
}

struct Settings {
  TeamPlan plan;
  Reduction op;
  int64_t divisor;
  Dims axes;
};

/// The Rule of sums, means, maxima and minima.
template <typename T>
struct Totals {
  using Value = T;

  Reduction op;
  T identity;
  T divisor;
  std::byte* out;
  DType out_dtype;

  explicit Totals(const Submission& submission)
      : op(submission.params<Settings>().op),
        identity(identity_of<T>(op)),
        divisor(T(submission.params<Settings>().divisor)),
        out(submission.data<std::byte>(0)),
        out_dtype(submission.array(0).dtype()) {}

  [[nodiscard]] PYNEEDLE_INLINE T value_of(T element, int64_t /*position*/) const {
    return term_of(op, element);
  }
  [[nodiscard]] PYNEEDLE_INLINE T combine(T a, T b) const { return combine_by(op, a, b); }

  PYNEEDLE_INLINE void store(int64_t at, int64_t /*outputs*/, T total) const {
    if constexpr (std::is_floating_point_v<T>) total /= divisor;
    with_stored_type<T>(out, out_dtype,
                        [&]<typename Stored>(Stored* to) { to[at] = static_cast<Stored>(total); });
  }
};

/// The Rule of arg-extremes. A later pass picks a part, and looks up the position that it found.
template <typename T>
struct Positions {
  struct Value {
    T element;
    int64_t position;
  };

  bool largest;
  T identity;
  int64_t* positions;
  T* extremes;
  const int64_t* part_positions;

  explicit Positions(const Submission& submission)
      : largest(submission.params<Settings>().op == Reduction::max),
        identity(identity_of<T>(submission.params<Settings>().op)),
        positions(submission.data<int64_t>(0)),
        extremes(submission.data<T>(2)),
        part_positions(submission.data<int64_t>(3)) {}

  [[nodiscard]] PYNEEDLE_INLINE Value value_of(T element, int64_t position) const {
    return {element, position};
  }

  [[nodiscard]] PYNEEDLE_INLINE Value combine(Value a, Value b) const {
    const bool takes_b = a.position < b.position ? displaces(b.element, a.element, largest)
                                                 : !displaces(a.element, b.element, largest);
    return {takes_b ? b.element : a.element, takes_b ? b.position : a.position};
  }

  PYNEEDLE_INLINE void store(int64_t at, int64_t outputs, Value best) const {
    if (extremes != nullptr) extremes[at] = best.element;
    positions[at] = part_positions == nullptr
                        ? best.position
                        : part_positions[(best.position * outputs) + (at % outputs)];
  }
};

/// How a member reads: whole chunks of T, T's or 16-bit floats at one stride, or any dtype in any
/// layout.
enum class Reading : std::uint8_t { chunks, strided, narrow, general };

template <typename T, typename Rule>
struct ReduceTeam {
  using Value = typename Rule::Value;

  TeamPlan plan;
  Rule rule;
  std::byte* data;
  DType dtype;
  Reading reading;

  /// Folds `member`'s share of [begin, end), which `read(position)` gives `Run` elements at a time.
  /// What lies past the end counts as the identity, whose later position loses every tie.
  template <int Run, int Reads, typename Read>
  PYNEEDLE_INLINE Value accumulate(Value total, int64_t begin, int64_t end, int member,
                                   const Read& read) const {
    const int step = plan.along * Run;
#pragma nounroll
    for (int64_t start = begin + (member * Run); start < end; start += Reads * step) {
      Value values[Reads * Run];
#pragma unroll
      for (int i = 0; i < Reads; ++i) {
        const int64_t at = start + (i * step);
        decltype(read(at)) run = rule.identity;
        if (at < end) run = read(at);
        if constexpr (Run == 1) {
          values[i] = rule.value_of(run, at);
        } else {
#pragma unroll
          for (int j = 0; j < Run; ++j) values[(i * Run) + j] = rule.value_of(run[j], at + j);
        }
      }
      total = rule.combine(total, tree<0, Reads * Run>(values));
    }
    return total;
  }

  template <int First, int Count>
  PYNEEDLE_INLINE Value tree(const Value* values) const {
    if constexpr (Count == 1) {
      return values[First];
    } else {
      return rule.combine(tree<First, Count / 2>(values),
                          tree<First + (Count / 2), Count / 2>(values));
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE Value share_of(int64_t output, int64_t part, int member) const {
    constexpr int kChunk = simd::kChunk<T>;
    const int64_t begin = part * plan.part_length;
    const int64_t end = smaller(begin + plan.part_length, plan.length);
    Value total = rule.value_of(rule.identity, plan.length);
    if (output >= plan.outputs) return total;
    const int64_t base = offset_in(plan.kept, output);
    const T* plain = reinterpret_cast<const T*>(data);
    if (reading == Reading::chunks) {
      return accumulate<kChunk, kBatch / kChunk>(total, begin, end, member, [&](int64_t at) {
        return simd::load_aligned(plain + base + at);
      });
    }
    if (reading == Reading::strided) {
      return accumulate<1, kBatch>(total, begin, end, member, [&](int64_t at) {
        return plain[base + (at * plan.reduced.strides[0])];
      });
    }
    if constexpr (std::is_same_v<T, float>) {
      if (reading == Reading::narrow) {
        return accumulate<1, kBatch>(total, begin, end, member, [&](int64_t at) -> float {
          const auto stored =
              reinterpret_cast<const BFloat16*>(data)[base + (at * plan.reduced.strides[0])];
          return dtype == DType::bfloat16 ? float(stored)
                                          : float(__builtin_bit_cast(Float16, stored));
        });
      }
    }
    // Too long to unroll, so it is summed in groups to stay as accurate.
    const int group = 2 * kBatch * plan.along;
    const Value nothing = total;
#pragma nounroll
    for (int64_t start = begin; start < end; start += group) {
      const int64_t stop = smaller(start + group, end);
      total = rule.combine(total, accumulate<1, 2>(nothing, start, stop, member, [&](int64_t at) {
                             return converted(base + offset_in(plan.reduced, at));
                           }));
    }
    return total;
  }

  [[nodiscard]] PYNEEDLE_INLINE T converted(int64_t offset) const {
    T element = 0;
    with_stored_type<T>(data, dtype,
                        [&](const auto* stored) { element = static_cast<T>(stored[offset]); });
    return element;
  }

  PYNEEDLE_INLINE void operator()(const Team<kTeamSize>& team, int64_t task, T* local) const {
    const int inner_count = plan.outputs_are_inner ? plan.across : plan.along;
    const int inner = team.member() & (inner_count - 1);
    const int outer = shift_down(team.member(), inner_count);
    const int member = plan.outputs_are_inner ? outer : inner;
    const int64_t part = task / plan.blocks;
    const int64_t output =
        ((task - (part * plan.blocks)) * plan.across) + (plan.outputs_are_inner ? inner : outer);
    const Value total = team_fold(team, local, share_of(output, part, member), plan.along,
                                  plan.outputs_are_inner ? plan.across : 1,
                                  [&](Value a, Value b) { return rule.combine(a, b); });
    if (member == 0 && output < plan.outputs) {
      rule.store((part * plan.outputs) + offset_in(plan.placed, output), plan.outputs, total);
    }
  }
};

/// Operand 1 is the input. The Rule computes in the type of operand `Typed`.
template <template <typename> class Rule, int Typed>
void submit_teams(const Submission& submission) {
  const TeamPlan& plan = submission.params<Settings>().plan;
  const Array& input = submission.array(1);
  dispatch_number(submission.array(Typed).dtype(), [&]<typename T>() {
    Reading reading = Reading::general;
    if (input.dtype() == kDTypeOf<T> && plan.reduced.rank == 1) {
      const bool has_chunks = plan.has_chunks(simd::kChunk<T>) && simd::is_aligned(input.data());
      reading = has_chunks ? Reading::chunks : Reading::strided;
    } else if (is_narrow(input.dtype()) && plan.reduced.rank == 1) {
      reading = Reading::narrow;
    }
    using Value = typename Rule<T>::Value;
    submission.for_each_team<T, kTeamSize, sizeof(Value) == 4 ? 4 : 2>(
        plan.parts * plan.blocks, kFoldElements<T, Value>,
        ReduceTeam<T, Rule<T>>{plan, Rule<T>(submission), input.data(), input.dtype(), reading});
  });
}

/// A slice has as many parts as the whole, of which some may be empty.
void adapt(Launch& slice, int64_t /*before*/) {
  Settings settings = slice.params.as<Settings>();
  TeamPlan& plan = settings.plan;
  plan = {slice.array(1), settings.axes};
  plan.parts = slice.array(0).extent(0);
  plan.part_length = round_up(ceil_div(plan.length, plan.parts), int64_t{plan.along} * kBatch);
  slice.params = Params(settings);
}

using Kernels = ReduceKernels<submit_teams<Totals, 0>, adapt>;
const Kernel kArgExtreme{"arg_extreme", submit_teams<Positions, 1>};

Array find_in_passes(Reduction op, const Array& array, const Dims& axes,
                     const Array& part_positions) {
  const TeamPlan plan(array, axes);
  const Dims shape{plan.parts, plan.outputs};
  const DType dtype = computed_in(array.dtype());
  Array positions = Array::empty(array.device(), shape, DType::int64);
  const Array extremes = plan.parts == 1 ? Array() : Array::empty(array.device(), shape, dtype);
  launch({.kernel = &kArgExtreme,
          .params = Params(Settings{plan, op, 1}),
          .operands = {writes(positions), reads(array), writes(extremes), reads(part_positions)}});
  return plan.parts == 1 ? positions : find_in_passes(op, extremes, {0}, positions);
}

}  // namespace

Array reduce_on_teams(Reduction op, const Array& array, const Dims& axes, DType dtype,
                      int64_t divisor) {
  const TeamPlan plan(array, axes);
  Array out = Array::empty(array.device(), {plan.parts, plan.outputs},
                           plan.parts == 1 ? dtype : for_parts(dtype));
  launch({.kernel = Kernels::choose(op, array, axes, plan.parts),
          .params = Params(Settings{plan, op, plan.parts == 1 ? divisor : 1, axes}),
          .operands = {writes(out), reads(array)}});
  return plan.parts == 1 ? out : reduce_on_teams(for_parts(op), out, {0}, dtype, divisor);
}

Array arg_extreme_on_teams(const Array& array, const Dims& axes, bool largest) {
  return find_in_passes(largest ? Reduction::max : Reduction::min, array, axes, {});
}

}  // namespace pyneedle
