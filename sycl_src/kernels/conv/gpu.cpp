// The GPU schedule of conv as a matrix product of float32 or float64. Only a general tile has the
// code for runs that cross taps.

#include "kernels/gemm/gpu.hpp"

#include "kernels/conv/gpu_walks.hpp"
#include "kernels/conv/problems.hpp"
#include "kernels/gemm/tensor_tiling.hpp"

namespace pyneedle {
namespace {

using gemm::gpu::kRun;
using gemm::gpu::Run;
using gemm::gpu::SliceOrigin;

template <typename Walk>
class PatchLoader : public Walk {
  using S = typename Walk::Slice;
  using T = typename S::Value;

 public:
  PYNEEDLE_INLINE PatchLoader(const Patches<T>& patches, const SliceOrigin& origin, int member)
      : Walk(patches, origin, member),
        data_(patches.images.data),
        aligned_(!S::kGeneral || gemm::gpu::holds_aligned_runs(data_, patches.channels)) {}

  PYNEEDLE_INLINE void fetch(Run<T> (&runs)[S::kRuns], int depth) {
    this->next(depth,
               [&](int i, const PatchFinder::Corner& corner, const Odometer& column, int count)
                   PYNEEDLE_INLINE_LAMBDA { runs[i] = read(corner, column, count); });
  }

 private:
  [[nodiscard]] PYNEEDLE_INLINE Run<T> read(const PatchFinder::Corner& corner, Odometer column,
                                            int count) const {
    const PatchFinder& finder = this->finder;
    Run<T> run = 0;
    if (aligned_) {
      const PatchFinder::Place place = finder.find(corner, column);
      if (place.inside && count > 0) run = gemm::gpu::load_run(data_ + place.offset);
      return run;
    }
    const Odometer one(1, finder.column_radices());
#pragma unroll
    for (int i = 0; i < kRun; ++i, column.advance(one, finder.column_radices())) {
      const PatchFinder::Place place = finder.find(corner, column);
      if (place.inside && i < count) run[i] = *in_device_memory(data_ + place.offset);
    }
    return run;
  }

  const T* data_;
  bool aligned_;
};

template <typename S>
struct PatchReader : PatchLoader<PatchWalk<S>> {
  using PatchLoader<PatchWalk<S>>::PatchLoader;
};

template <typename S>
struct TransposedPatchReader : PatchLoader<TransposedPatchWalk<S>> {
  using PatchLoader<TransposedPatchWalk<S>>::PatchLoader;
};

template <typename S>
class PhaseWeightReader : public PhaseWeightWalk<S, typename S::Value> {
  using T = typename S::Value;

 public:
  PYNEEDLE_INLINE PhaseWeightReader(const PhaseWeight<T>& whole, const SliceOrigin& origin,
                                    int member)
      : PhaseWeightWalk<S, T>(whole, origin, member),
        aligned_(!S::kGeneral || gemm::gpu::holds_aligned_runs(whole.first_tap, whole.filters)) {}

  PYNEEDLE_INLINE void fetch(Run<T> (&runs)[S::kRuns], int depth) {
    this->next(depth, [&](int i, const Odometer& row, int64_t shift, int count)
                          PYNEEDLE_INLINE_LAMBDA { runs[i] = read(row, shift, count); });
  }

 private:
  [[nodiscard]] PYNEEDLE_INLINE Run<T> read(Odometer row, int64_t shift, int count) const {
    Run<T> run = 0;
    const auto at = [&] { return this->weight.first_tap + this->offset(row) + shift; };
    if (aligned_) {
      if (count > 0) run = gemm::gpu::load_run(at());
      return run;
    }
    const Odometer one(1, this->radices);
#pragma unroll
    for (int i = 0; i < kRun; ++i, row.advance(one, this->radices)) {
      if (i < count) run[i] = *in_device_memory(at());
    }
    return run;
  }

  bool aligned_;
};

}  // namespace

void submit_conv_on_gpu(const Submission& submission, ConvDirection direction) {
  gemm::Shape shape = submission.params<ConvParams>().product;
  for (const int operand : {1, 2})
    shape.ragged |= !simd::is_aligned(submission.array(operand).data());
  if (is_narrow(shape.factors) || gemm::tensor::takes_tf32(shape)) {
    return submit_conv_on_tensor_cores(submission, direction, shape);
  }
  dispatch_float(shape.factors, [&]<typename T>() {
    using gemm::gpu::MatrixReader;
    using gemm::gpu::submit;
    if (direction == ConvDirection::forward) {
      submit<T, PatchReader, MatrixReader>(submission, shape, PatchProduct<T>::of(submission));
    } else if (direction == ConvDirection::input_gradient) {
      submit<T, PatchReader, PhaseWeightReader>(submission, shape, PhaseProduct<T>::of(submission));
    } else {
      submit<T, TransposedPatchReader, MatrixReader>(submission, shape,
                                                     PatchProduct<T>::of(submission));
    }
  });
}

}  // namespace pyneedle
