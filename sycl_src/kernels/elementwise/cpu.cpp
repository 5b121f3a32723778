#include "kernels/elementwise/record.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/strided.hpp"
#include "kernels/elementwise/formulas.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

// Long enough to hide the cost of interpreting a step, short enough for every value to stay in L1.
constexpr int64_t kStrip = 256;
constexpr int64_t kTaskElements = 64 * kStrip;

/// One step over `count` elements, a multiple of the vector width.
template <typename T>
PYNEEDLE_INLINE void run_step(Opcode op, const T* first, const T* second, const T* third, T* to,
                              int64_t count) {
  using V = simd::Vec<T>;
  with_operation<T, simd::kLanes<T>>(op, [&](auto function) {
#pragma nounroll
    for (int64_t i = 0; i < count; i += simd::kLanes<T>) {
      if constexpr (std::is_invocable_v<decltype(function), V>) {
        simd::store(to + i, V(function(simd::load(first + i))));
      } else if constexpr (std::is_invocable_v<decltype(function), V, V>) {
        simd::store(to + i, V(function(simd::load(first + i), simd::load(second + i))));
      } else {
        simd::store(to + i, V(function(simd::load(first + i), simd::load(second + i),
                                       simd::load(third + i))));
      }
    }
  });
}

template <typename T>
struct Interpreter {
  static constexpr int kLanes = simd::kLanes<T>;

  StridedRef out;
  StridedRef inputs[Expression::kMaxInputs];
  T constants[Expression::kMaxConstants];
  Expression::Step steps[Expression::kMaxValues];
  int input_count;
  int constant_count;
  int step_count;
  int64_t size;

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    const int64_t begin = task * kTaskElements;
    const int64_t end = smaller(begin + kTaskElements, size);
    alignas(64) T strips[Expression::kMaxValues][kStrip];
    // A value is read where it lies: in its array if that is plain, else in its strip.
    const T* values[Expression::kMaxValues];

#pragma nounroll
    for (int i = 0; i < constant_count; ++i) {
      convert_run<kLanes>(&constants[i], 0, strips[input_count + i], 1,
                          round_up(smaller(kStrip, end - begin), kLanes));
      values[input_count + i] = strips[input_count + i];
    }
    for (int64_t first = begin; first < end; first += kStrip) {
      const int64_t count = smaller(kStrip, end - first);
      const int64_t padded = round_up(count, kLanes);
#pragma nounroll
      for (int i = 0; i < input_count; ++i) {
        if (count == padded && inputs[i].template is_plain<T>()) {
          values[i] = reinterpret_cast<const T*>(inputs[i].data) + first;
        } else {
          simd::store(strips[i] + padded - kLanes, simd::Vec<T>(1));
          inputs[i].gather(0, first, count, strips[i]);
          values[i] = strips[i];
        }
      }
      const bool direct = count == padded && out.is_plain<T>();
      T* result = nullptr;
#pragma nounroll
      for (int i = 0; i < step_count; ++i) {
        const int value = input_count + constant_count + i;
        const auto& operands = steps[i].operands;
        result =
            direct && i + 1 == step_count ? reinterpret_cast<T*>(out.data) + first : strips[value];
        run_step(steps[i].op, values[operands[0]], values[operands[1]], values[operands[2]], result,
                 padded);
        values[value] = result;
      }
      if (!direct) write(first, count, result);
    }
  }

  PYNEEDLE_INLINE void write(int64_t first, int64_t count, T* result) const {
    using V = simd::Vec<T>;
    if (out.dtype == DType::boolean) {
#pragma nounroll
      for (int64_t i = 0; i < count; i += kLanes) {
        simd::store(result + i, simd::load(result + i) != 0 ? V(1) : V(0));
      }
    }
    out.scatter(first, count, result);
  }
};

void submit_elementwise(const Submission& submission) {
  if (submission.on_gpu_schedule()) return submit_elementwise_on_gpu(submission);
  const auto& params = submission.params<ElementwiseParams>();
  const Expression& expression = params.expression;
  // Every operand is walked in the output's memory order.
  const Dims order = submission.array(0).order();
  const auto reference = [&](int operand) {
    const Array& array = submission.array(operand);
    return StridedRef{array.data(), array.dtype(),
                      Indexer(array.shape().at(order), array.strides().at(order))};
  };
  dispatch_number(params.compute, [&]<typename T>() {
    Interpreter<T> kernel{.out = reference(0),
                          .input_count = expression.inputs,
                          .constant_count = expression.constant_count,
                          .step_count = expression.step_count,
                          .size = submission.array(0).size()};
    for (int i = 0; i < expression.inputs; ++i) kernel.inputs[i] = reference(i + 1);
    for (int i = 0; i < expression.constant_count; ++i) {
      kernel.constants[i] = value_of<T>(expression.constants[i]);
    }
    std::ranges::copy(expression.steps, kernel.steps);
    submission.for_each_task(ceil_div(kernel.size, kTaskElements), kernel);
  });
}

}  // namespace

const Kernel kElementwise{
    .name = "elementwise", .submit = submit_elementwise, .is_elementwise = true};

}  // namespace pyneedle
