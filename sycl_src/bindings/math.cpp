#include "array/promotion.hpp"
#include "bindings/bindings.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/gemm/matmul.hpp"
#include "kernels/gemm/pair_path.hpp"
#include "kernels/gemm/precision.hpp"
#include "kernels/gemm/tensor_path.hpp"
#include "kernels/padding/pad.hpp"
#include "kernels/resample/resample.hpp"
#include "launch/launch.hpp"
#include "launch/opcodes.hpp"

namespace pyneedle::bindings {
namespace {

void bind_elementwise(nb::module_& module) {
  nb::enum_<Opcode> opcodes(module, "Opcode");
  for (std::size_t i = 0; i < kOpcodeNames.size(); ++i) {
    opcodes.value(kOpcodeNames.at(i), static_cast<Opcode>(i));
  }
  module.def(
      "elementwise",
      [](Opcode op, const std::vector<Argument>& arguments, const MaybeArray& out) {
        return elementwise(op, arguments, or_absent(out));
      },
      "op"_a, "arguments"_a, "out"_a = nb::none());

  nb::class_<Step>(module, "Step",
                   "One op of `evaluate`. Operands number the arguments, then earlier results.")
      .def(
          "__init__",
          [](Step* self, Opcode op, std::uint8_t a, std::uint8_t b, std::uint8_t c) {
            std::construct_at(self, Step{op, {a, b, c}});
          },
          "op"_a, "a"_a, "b"_a = 0, "c"_a = 0);
  module.def(
      "evaluate",
      [](const std::vector<Step>& steps, const std::vector<Argument>& arguments,
         const MaybeArray& out) { return evaluate(steps, arguments, or_absent(out)); },
      "steps"_a, "arguments"_a, "out"_a = nb::none());
}

void bind_padding(nb::module_& module) {
  nb::enum_<PadMode>(module, "PadMode")
      .value("constant", PadMode::constant)
      .value("reflect", PadMode::reflect)
      .value("replicate", PadMode::replicate)
      .value("circular", PadMode::circular);
  module.def("pad", &pad, "array"_a, "before"_a, "after"_a, "mode"_a, "fill"_a);
}

void bind_resampling(nb::module_& module) {
  module.def(
      "resample",
      [](const Array& images, int64_t height, int64_t width, double row_step, double column_step,
         double centre, bool blends, bool is_adjoint) {
        return resample(images, height, width,
                        {{row_step, column_step}, centre, blends, is_adjoint});
      },
      "images"_a, "height"_a, "width"_a, "row_step"_a, "column_step"_a, "centre"_a, "blends"_a,
      "is_adjoint"_a);
}

}  // namespace

void bind_math(nb::module_& module) {
  bind_elementwise(module);
  bind_padding(module);
  bind_resampling(module);
  module.def("use_numpy_promotion", &use_numpy_promotion, "enabled"_a);
  module.def("promote", &promote, "a"_a, "b"_a, "device"_a);
  module.def("await_checks", &await_checks, "device"_a,
             "Wait for the kernels that check labels and indices, and raise what they found.");

  module.def("allow_tf32", gemm::tensor::allow_tf32, "allowed"_a,
             "Let float32 products on tensor cores round their factors to TF32.");
  module.def("tf32_allowed", gemm::tensor::tf32_allowed);
  module.def(
      "why_no_tensor_cores", [](Device& device) { return gemm::tensor::verdict(device).reason; },
      "device"_a, "Why products do not run on the device's tensor cores. Empty if they do.");
  module.def(
      "why_no_dot_pairs", [](Device& device) { return gemm::pair_choice(device).reason; },
      "device"_a, "Why a CPU's bfloat16 products do not use vdpbf16ps. Empty if they do.");

  nb::class_<Precision>(module, "Precision")
      .def(nb::init<std::optional<DType>, std::optional<DType>>(), "factors"_a = nb::none(),
           "result"_a = nb::none())
      .def_ro("factors", &Precision::factors)
      .def_ro("result", &Precision::result);
  module.def(
      "matmul",
      [](const Array& a, const Array& b, const MaybeArray& addend,
         const std::optional<Precision>& precision) {
        return matmul(a, b, {.addend = or_absent(addend)}, precision.value_or(Precision()));
      },
      "a"_a, "b"_a, "addend"_a = nb::none(), "precision"_a = nb::none());
}

}  // namespace pyneedle::bindings
