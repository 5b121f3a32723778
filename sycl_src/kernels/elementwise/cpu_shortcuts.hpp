#pragma once

// One-step programs that the CPU schedule runs without its interpreter. Each returns whether the
// launch was one of its kind, and has been queued.

#include "launch/submission.hpp"

namespace pyneedle {

/// A copy or a cast, which can go straight to its destination.
bool submit_copy(const Submission& submission);

/// And, or, xor or not of masks with contiguous rows, which the interpreter would widen to 64 bits.
bool submit_mask_logic(const Submission& submission);

/// One op on rows of floats, some of which have 16 bits.
bool submit_narrow_step(const Submission& submission);

/// A large sum or product of float32 rows and one number for each row, as in an outer product.
bool submit_rows_and_numbers(const Submission& submission);

}  // namespace pyneedle
