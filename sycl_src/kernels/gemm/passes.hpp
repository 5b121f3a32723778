#pragma once

// A very deep product is queued in passes over its depth, each of which adds to the result. Between
// them the result is settled into totals in scratch, so that its rounding error does not grow.

#include "kernels/gemm/output.hpp"

namespace pyneedle::gemm {

/// The product's own scratch. The totals come before it, and are the record's least scratch.
template <typename T>
std::span<T> scratch_after_totals(const Submission& submission) {
  return submission.scratch<T>().subspan(submission.record().scratch.least / sizeof(T));
}

/// Whether the record asked for totals. If not, its depth is one pass, or it is a slice of a
/// product that went another way.
inline bool has_totals(const Submission& submission) {
  return submission.record().scratch.least > 0;
}

/// Leaves only a rounding error in the result, or with `restores` the whole sum so far.
template <typename T>
void submit_settle(const Submission& submission, bool is_first, bool restores);

/// Calls `queue(pass, output)` for each pass, which must store to the whole of `output`.
template <typename T, typename Queue>
void submit_passes(const Submission& submission, int64_t passes, const Queue& queue) {
  const auto output = Output<T>::of(submission);
  for (int64_t pass = 0; pass < passes; ++pass) {
    queue(pass, output.for_part(pass, passes));
    // The last pass adds to the whole sum, since it applies the ReLU.
    if (passes > 2 && pass + 1 < passes && has_totals(submission)) {
      submit_settle<T>(submission, pass == 0, pass + 2 == passes);
    }
  }
}

}  // namespace pyneedle::gemm
