#include "kernels/rnn/lstm.hpp"

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/rnn/cpu.hpp"
#include "launch/cost.hpp"

namespace pyneedle {
namespace {

using namespace rnn;

template <template <typename> typename Steps>
void submit_on_cpu(const Submission& submission) {
  gemm::dispatch_panel_tile(submission.record().device(), submission.params<LstmSettings>().factors,
                            [&]<typename Tile>() { Steps<Tile>(submission).submit(submission); });
}

void submit_forward(const Submission& submission) {
  if (submission.on_gpu_schedule()) return submit_lstm_on_gpu(submission);
  submit_on_cpu<Forward>(submission);
}

void submit_backward(const Submission& submission) {
  if (submission.on_gpu_schedule()) return submit_lstm_backward_on_gpu(submission);
  submit_on_cpu<Backward>(submission);
}

/// Each gate takes one multiply-add for each element of the hidden state.
double lstm_work(const Launch& record) {
  return for_each_element(record, kSavedGates, record.array(kWeight).extent(0));
}

const Kernel kLstm{.name = "lstm", .submit = submit_forward, .multiply_adds = lstm_work};
const Kernel kLstmBackward{
    .name = "lstm_backward", .submit = submit_backward, .multiply_adds = lstm_work};

/// The shape of a run, from an array of shape (T, B, parts * H).
LstmShape shape_of(const Array& sequence, int64_t parts, const Array& weight) {
  if (weight.rank() != 2 || weight.extent(1) != kGates * weight.extent(0)) {
    fail("an LSTM's recurrent weight must have shape (H, 4H), but has ", weight.shape());
  }
  const int64_t size = weight.extent(0);
  if (sequence.rank() != 3 || sequence.extent(2) != parts * size) {
    fail("an LSTM of size ", size, " needs gates of shape (T, B, ", parts * size, "), but got ",
         sequence.shape());
  }
  return {sequence.extent(0), sequence.extent(1), size};
}

/// The dtypes of a run, and of what its kernel is given.
class Dtypes {
 public:
  Dtypes(const Precision& precision, std::initializer_list<const Array*> operands)
      : factors(precision.factors.value_or(stored_float_dtype("LSTM", operands))),
        result(precision.result.value_or(factors)),
        device_((*operands.begin())->device()) {
    if (!is_floating(factors) || !is_floating(result)) {
      fail<DTypeError>("an LSTM's precision must name floats, not ", factors, " and ", result);
    }
    mixes_ = is_gpu() ? takes_tensor_cores(device_, factors) : factors != DType::float64;
  }

  /// What the kernel reads or writes in place of `dtype`.
  [[nodiscard]] DType taken_as(DType dtype) const {
    return mixes_ && dtype != DType::float64 ? dtype : computed_in(factors);
  }

  [[nodiscard]] Array empty(const Dims& shape, DType dtype) const {
    return Array::empty(device_, shape, taken_as(dtype));
  }
  [[nodiscard]] Operand input(const Array& array) const {
    return reads(contiguous(array, taken_as(array.dtype())));
  }
  [[nodiscard]] Operand weight(const Array& array) const {
    return reads(mixes_ ? gemm::as_factor(array, factors)
                        : as_dtype(as_dtype(array, factors), computed_in(factors)));
  }

  [[nodiscard]] Params settings(const LstmShape& shape) const {
    return Params(LstmSettings{shape, taken_as(factors)});
  }

  [[nodiscard]] Scratch scratch(const LstmShape& shape, bool is_backward) const {
    if (is_gpu() && !mixes_) return {};
    const std::size_t bytes = is_gpu() ? scratch_for_tensor_cores(shape, is_backward)
                                       : CpuScratch(device_, {shape, factors}, is_backward).bytes;
    return {bytes, bytes};
  }

  DType factors;
  DType result;

 private:
  [[nodiscard]] bool is_gpu() const { return device_.info().schedule == Schedule::gpu; }

  Device& device_;
  /// Whether the kernel takes any mix of float32 and 16-bit operands.
  bool mixes_ = false;
};

}  // namespace

LstmResult lstm(const Array& projected, const Array& weight, const Array& hidden, const Array& cell,
                const Precision& precision) {
  const Dtypes dtypes(precision, {&projected, &weight, &hidden, &cell});
  const LstmShape shape = shape_of(projected, kGates, weight);
  const auto [steps, batch, size] = shape;
  require_shape("the LSTM's hidden state", hidden, {batch, size});
  require_shape("the LSTM's cell state", cell, {batch, size});
  const Array states = dtypes.empty({steps + 2, batch, size}, dtypes.result);
  const Array gates = dtypes.empty({steps, batch, kSaved * size}, dtypes.result);
  launch({.kernel = &kLstm,
          .params = dtypes.settings(shape),
          .operands = {dtypes.weight(weight), writes(gates), writes(states),
                       dtypes.input(projected), dtypes.input(hidden), dtypes.input(cell)},
          .scratch = dtypes.scratch(shape, false)});
  return {as_dtype(states, dtypes.result), as_dtype(gates, dtypes.result)};
}

LstmGradients lstm_backward(const Array& grad, const Array& weight, const Array& gates,
                            const Precision& precision) {
  const Dtypes dtypes(precision, {&grad, &weight, &gates});
  const LstmShape shape = shape_of(gates, kSaved, weight);
  const auto [steps, batch, size] = shape;
  require_shape("the gradient of the LSTM's states", grad, {steps + 2, batch, size});
  const Array projected = dtypes.empty({steps, batch, kGates * size}, dtypes.factors);
  const Array hidden = dtypes.empty({batch, size}, dtypes.result);
  const Array cell = dtypes.empty({batch, size}, dtypes.result);
  launch({.kernel = &kLstmBackward,
          .params = dtypes.settings(shape),
          .operands = {dtypes.weight(weight), dtypes.input(gates), dtypes.input(grad),
                       writes(projected), writes(hidden), writes(cell)},
          .scratch = dtypes.scratch(shape, true)});
  return {as_dtype(projected, dtypes.factors), as_dtype(hidden, dtypes.result),
          as_dtype(cell, dtypes.result)};
}

}  // namespace pyneedle
