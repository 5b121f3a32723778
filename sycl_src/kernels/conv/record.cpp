#include "kernels/conv/record.hpp"

namespace pyneedle {

ConvGeometry::ConvGeometry(const Dims& input_shape, const Dims& weight_shape,
                           const ConvOptions& options) {
  if (input_shape.size() != 4 || weight_shape.size() != 4) {
    fail("conv needs an input and a weight with 4 axes, but got shapes ", input_shape, " and ",
         weight_shape);
  }
  checked_size(input_shape);
  checked_size(weight_shape);
  const Pair taps{weight_shape[0], weight_shape[1]};
  require_range("conv's kernel size", taps, 1);
  require_range("conv's stride", options.stride, 1);
  require_range("conv's padding", options.padding, 0);
  require_range("conv's dilation", options.dilation, 1);

  images = input_shape[0];
  groups = options.groups;
  channels = weight_shape[2];
  if (groups < 1 || weight_shape[3] % groups != 0) {
    fail("conv cannot part ", weight_shape[3], " filters into ", groups, " groups");
  }
  if (input_shape[3] % groups != 0 || input_shape[3] / groups != channels) {
    fail("conv's input has ", input_shape[3], " channels, but its weight of shape ", weight_shape,
         " takes ", channels, groups == 1 ? "" : concat(" in each of ", groups, " groups"));
  }
  filters = weight_shape[3] / groups;

  const auto axis = [&](int i) {
    const int64_t room =
        input_shape[i + 1] + (2 * options.padding[i]) - (((taps[i] - 1) * options.dilation[i]) + 1);
    if (room < 0) {
      fail("conv's kernel of size ", as_dims(taps), " and dilation ", as_dims(options.dilation),
           " is larger than its image of size ", Dims{input_shape[1], input_shape[2]},
           " with padding ", as_dims(options.padding));
    }
    return ConvAxis{input_shape[i + 1],
                    (room / options.stride[i]) + 1,
                    taps[i],
                    options.stride[i],
                    options.padding[i],
                    options.dilation[i]};
  };
  height = axis(0);
  width = axis(1);
  checked_size(output_shape());
}

}  // namespace pyneedle
