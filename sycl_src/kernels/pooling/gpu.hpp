#pragma once

#include "launch/launch.hpp"

namespace pyneedle::pooling {

void forward_on_gpu(const Submission& submission);
void backward_on_gpu(const Submission& submission);

}  // namespace pyneedle::pooling
