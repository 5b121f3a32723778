// The GPU schedule of conv as a matrix product of 16-bit or TF32 factors. Padding is a run that
// does not exist, which the asynchronous copy fills with zeros.

#include "kernels/gemm/tensor.hpp"

#include "kernels/conv/gpu_walks.hpp"
#include "kernels/conv/problems.hpp"

namespace pyneedle {
namespace {

using gemm::Mixed;
using gemm::gpu::SliceOrigin;
using gemm::tensor::Place;

template <typename Walk>
struct AnyPatchLocator : Walk {
  MixedIn data;

  PYNEEDLE_INLINE AnyPatchLocator(const Patches<Mixed>& patches, const SliceOrigin& origin,
                                  int member)
      : Walk(patches, origin, member), data(patches.images.data) {}

  PYNEEDLE_INLINE void locate(Place (&places)[Walk::Slice::kRuns], int depth) {
    this->next(depth, [&](int i, const PatchFinder::Corner& corner, const Odometer& column,
                          int count) PYNEEDLE_INLINE_LAMBDA {
      const PatchFinder::Place place = this->finder.find(corner, column);
      places[i] = {place.offset, place.inside && count > 0};
    });
  }
};

template <typename S>
struct PatchLocator : AnyPatchLocator<PatchWalk<S>> {
  using AnyPatchLocator<PatchWalk<S>>::AnyPatchLocator;
};

template <typename S>
struct TransposedPatchLocator : AnyPatchLocator<TransposedPatchWalk<S>> {
  using AnyPatchLocator<TransposedPatchWalk<S>>::AnyPatchLocator;
};

template <typename S>
struct PhaseWeightLocator : PhaseWeightWalk<S, Mixed> {
  MixedIn data;

  PYNEEDLE_INLINE PhaseWeightLocator(const PhaseWeight<Mixed>& whole, const SliceOrigin& origin,
                                     int member)
      : PhaseWeightWalk<S, Mixed>(whole, origin, member), data(this->weight.first_tap.values) {}

  PYNEEDLE_INLINE void locate(Place (&places)[S::kRuns], int depth) {
    this->next(depth,
               [&](int i, const Odometer& row, int64_t shift, int count)
                   PYNEEDLE_INLINE_LAMBDA { places[i] = {this->offset(row) + shift, count > 0}; });
  }
};

}  // namespace

void submit_conv_on_tensor_cores(const Submission& submission, ConvDirection direction,
                                 const gemm::Shape& shape) {
  using gemm::tensor::submit;
  if (direction == ConvDirection::input_gradient) {
    return submit<PatchLocator, PhaseWeightLocator>(
        submission, shape, PhaseProduct<Mixed>::of(submission), shape.factors);
  }
  const auto problem = PatchProduct<Mixed>::of(submission);
  if (direction == ConvDirection::forward) {
    submit<PatchLocator, gemm::tensor::MatrixReader>(submission, shape, problem, shape.factors);
  } else {
    submit<TransposedPatchLocator, gemm::tensor::MatrixReader>(submission, shape, problem,
                                                               shape.factors);
  }
}

}  // namespace pyneedle
