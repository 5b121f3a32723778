// The code behind the steps of a program.
#pragma once

#include "ptx_program.hpp"

namespace mock_cuda::ptx {

// The rows are the result and the sources of the step's operation.
void compute(const Step& step, Warp& warp, Lanes lanes);
// Makes the step's immediate, an FE_ constant, the rounding mode of later steps.
void set_rounding(const Step& step, Warp& warp, Lanes lanes);
void trap(const Step& step, Warp& warp, Lanes lanes);

// The rows are the address and the values.
Handler find_load(Type type);
Handler find_store(Type type);
// The rows are the address, the old value, and the other sources of the step's operation.
Handler find_atomic(Type type);

}  // namespace mock_cuda::ptx
