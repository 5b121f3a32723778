#include "kernels/gemm/cpu.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/conv/channelwise/cpu_in_place.hpp"
#include "kernels/conv/phases.hpp"

namespace pyneedle::channelwise::cpu {
namespace {

/// Takes the next digit off a number whose digits have different bases.
PYNEEDLE_INLINE int64_t peel(int64_t& number, int64_t base) {
  const int64_t digit = number % base;
  number /= base;
  return digit;
}

/// The forward pass and the input's gradient. A task has one tile, for a share of the channels.
template <typename T, int Lanes>
struct Slide {
  using Real = gemm::Sum<T>;
  using V = simd::Vec<Real, Lanes>;
  static constexpr int kSums = sums_for(sizeof(V), false);

  ConvGeometry g;
  Channels channels;
  Tiling tiling;
  Pair periods;
  Dense<T> source;
  Dense<T> weight;
  DType factors;
  gemm::Output<T> output;

  [[nodiscard]] PYNEEDLE_INLINE TileAxis along(const ConvAxis& axis, int64_t period, int64_t phase,
                                               int64_t first, int64_t count) const {
    if (!channels.is_backward) {
      return {part_of(patch_axis(axis), first, count), 0, 1, first, 1, axis.output};
    }
    const PhaseAxis part(axis, phase, period);
    return {part_of(part.patch, first, count), part.last_tap, -period,
            phase + (first * axis.stride),     axis.stride,   axis.input};
  }

  PYNEEDLE_INLINE void operator()(int64_t task, Real* copy) const {
    const int64_t first = peel(task, tiling.strip_tasks) * tiling.task_strips;
    const int64_t end = smaller(first + tiling.task_strips, tiling.strips);
    const int64_t phase_across = peel(task, tiling.phases_across);
    const int64_t phase_down = peel(task, tiling.phases_down);
    const int64_t left = peel(task, tiling.tiles_across) * tiling.columns;
    const int64_t top = peel(task, tiling.tiles_down) * tiling.rows;
    const TileAxis down = along(g.height, periods[0], phase_down, top, tiling.rows);
    const TileAxis across = along(g.width, periods[1], phase_across, left, tiling.columns);
    if (down.patch.positions <= 0 || across.patch.positions <= 0) return;
    const Dense<T> image =
        source.from(task * down.patch.extent * across.patch.extent * channels.all_sources());
    // A share of the channels must hold the strip that it shifts back, or two tasks would store it.
    const int64_t last = smaller(end * Lanes, channels.all_results());
    Real* const weights = copy + tiling.copy_elements;
    if (tiling.is_in_place && last - (first * Lanes) >= 2 * Lanes) {
#pragma nounroll
      for (int64_t index = first; index < end; ++index) {
        copy_weights(down, across, smaller(index * Lanes, last - Lanes), Lanes,
                     weights + ((index - first) * tiling.strip_elements));
      }
      return image.visit(
          [&]<typename Stored>(const Stored* pixels, const Stored* /*end*/) PYNEEDLE_INLINE_LAMBDA {
            const InPlaceWindow<T, Lanes, Stored> window{pixels, weights, tiling.strip_elements,
                                                         channels.all_results(), output};
            window.slide(down, across, task * down.results, first * Lanes, last);
          });
    }

    const Tile<Real, Lanes> tile(channels, tiling.shares_sources, down.patch, across.patch);
    std::int32_t windows[kMaxTilePixels + kSpareOffsets];
    std::int32_t terms[kMaxTerms + kSpareOffsets];
    int64_t places[kMaxTilePixels];
    tile.list_windows(windows);
    tile.list_terms(terms);
    list_places(task, down, across, places);

#pragma nounroll
    for (int64_t index = first; index < end; ++index) {
      const auto [channel, count] = tiling.strip(index);
      if (index == first || !tiling.keeps_copy(index)) tile.copy(image, {channel, count}, copy);
      copy_weights(down, across, channel, count, weights);
      const V bias =
          output.bias == nullptr ? V(0) : simd::load<Real, Lanes>(output.bias + channel, count);
#pragma nounroll
      for (int64_t pixel = 0; pixel < tile.pixels(); pixel += kSums) {
        V sums[kSums] = {};
        tile.accumulate(sums, copy, windows + pixel, terms, tile.terms(), weights);
        store(sums, bias, places + pixel, tile.pixels() - pixel, channel, count);
      }
    }
  }

  PYNEEDLE_INLINE void list_places(int64_t image, const TileAxis& down, const TileAxis& across,
                                   int64_t* places) const {
#pragma nounroll
    for (int64_t y = 0; y < down.patch.positions; ++y) {
      const int64_t line = (image * down.results) + down.result(y);
      const int64_t start = (line * across.results) + across.first_result;
#pragma nounroll
      for (int64_t x = 0; x < across.patch.positions; ++x) {
        *places++ = (start + (x * across.result_step)) * channels.all_results();
      }
    }
  }

  /// In the order of the tile's terms, and rounded to the factors' dtype.
  PYNEEDLE_INLINE void copy_weights(const TileAxis& down, const TileAxis& across, int64_t channel,
                                    int64_t count, Real* to) const {
    weight.visit([&](const auto* data, const auto* end) PYNEEDLE_INLINE_LAMBDA {
      gather_weights(data, end, down, across, {channel, count}, to);
    });
    if constexpr (std::is_same_v<T, gemm::Mixed>) {
      if (weight.data.dtype == factors) return;
      const gemm::FactorsIn gathered{{gemm::address_of(to), DType::float32}, factors};
      const int64_t terms = down.patch.taps * across.patch.taps * channels.sources;
      gemm::copy_vectors<Lanes>(gathered, terms * Lanes, to);
    }
  }

  template <typename Stored>
  PYNEEDLE_INLINE void gather_weights(const Stored* data, const Stored* end, const TileAxis& down,
                                      const TileAxis& across, const Strip& strip, Real* to) const {
    const bool are_neighbours = !channels.is_backward || channels.is_depthwise();
    int64_t firsts[Lanes];
#pragma nounroll
    for (int64_t lane = 0; lane < Lanes && !are_neighbours; ++lane) {
      const int64_t own = strip.first + smaller(lane, strip.count - 1);
      firsts[lane] = channels.first_weight(own / channels.results, own % channels.results);
    }
#pragma nounroll
    for (int64_t y = 0; y < down.patch.taps; ++y) {
      const int64_t row = down.tap(y) * g.width.taps;
#pragma nounroll
      for (int64_t x = 0; x < across.patch.taps; ++x) {
        const Stored* from = data + ((row + across.tap(x)) * channels.tap_stride());
#pragma nounroll
        for (int64_t i = 0; i < channels.sources;
             ++i, from += channels.source_stride(), to += Lanes) {
          if (are_neighbours) {
            simd::store(to, load_before<Lanes>(from + strip.first, end));
            continue;
          }
#pragma unroll
          for (int lane = 0; lane < Lanes; ++lane) to[lane] = from[firsts[lane]];
        }
      }
    }
  }

  PYNEEDLE_INLINE void store(const V (&sums)[kSums], V bias, const int64_t* places, int64_t pixels,
                             int64_t channel, int64_t count) const {
    if (pixels >= kSums && count == Lanes && output.addend == nullptr && !output.relu) {
      return gemm::visit(output.data + channel, [&](auto* to) PYNEEDLE_INLINE_LAMBDA {
#pragma unroll
        for (int i = 0; i < kSums; ++i) simd::store(to + places[i], sums[i] + bias);
      });
    }
    alignas(64) Real values[kSums * Lanes];
#pragma unroll
    for (int i = 0; i < kSums; ++i) simd::store(values + (i * Lanes), sums[i] + bias);
    const gemm::Output<T> rest{output.data, {}, output.addend, output.relu};
#pragma nounroll
    for (int64_t i = 0; i < smaller(pixels, kSums); ++i) {
      rest.template store_row<Lanes>(values + (i * Lanes), places[i] + channel, 0, count);
    }
  }
};

/// A task sums a run of tiles, for a share of the filters.
template <typename T, int Lanes>
struct WeightGradient {
  using Real = gemm::Sum<T>;
  using V = simd::Vec<Real, Lanes>;
  static constexpr int kSums = sums_for(sizeof(V), true);

  ConvGeometry g;
  Channels channels;
  Tiling tiling;
  int64_t splits;
  Dense<T> x;
  Dense<T> grad;
  gemm::Output<Real> output;
  /// The results of every split but the first.
  Real* partials;

  PYNEEDLE_INLINE void operator()(int64_t task, Real* workspace) const {
    const int64_t first = peel(task, tiling.strip_tasks) * tiling.task_strips;
    const int64_t end = smaller(first + tiling.task_strips, tiling.strips);
    Real* const totals = workspace + tiling.copy_elements + (tiling.rows * tiling.columns * Lanes);
    gemm::fill_zeros<Lanes>(totals, tiling.task_strips * tiling.strip_elements);
#pragma nounroll
    for (int64_t i = task * tiling.tiles / splits; i < (task + 1) * tiling.tiles / splits; ++i) {
      add_tile(i, first, end, workspace, totals);
    }

    const int64_t filters = channels.all_results();
    const gemm::Output<Real> target =
        task == 0 ? output : gemm::Output<Real>{partials + ((task - 1) * tiling.terms * filters)};
#pragma nounroll
    for (int64_t index = first; index < end; ++index) {
      const auto [filter, count] = tiling.strip(index);
      const Real* total = totals + ((index - first) * tiling.strip_elements);
#pragma nounroll
      for (int64_t term = 0; term < tiling.terms; ++term, total += 2 * Lanes) {
        target.template store_row<Lanes>(total, (term * filters) + filter, filter, count);
      }
    }
  }

  PYNEEDLE_INLINE void add_tile(int64_t index, int64_t first, int64_t end, Real* copy,
                                Real* totals) const {
    const int64_t left = peel(index, tiling.tiles_across) * tiling.columns;
    const int64_t top = peel(index, tiling.tiles_down) * tiling.rows;
    const PatchAxis down = part_of(patch_axis(g.height), top, tiling.rows);
    const PatchAxis across = part_of(patch_axis(g.width), left, tiling.columns);
    const Tile<Real, Lanes> tile(channels, tiling.shares_sources, down, across);
    std::int32_t windows[kMaxTilePixels + kSpareOffsets];
    std::int32_t terms[kMaxTerms + kSpareOffsets];
    tile.list_windows(windows);
    tile.list_terms(terms);

    const int64_t filters = channels.all_results();
    const Dense<T> image = x.from(index * down.extent * across.extent * channels.all_sources());
    const Dense<T> corner =
        grad.from(((((index * g.height.output) + top) * g.width.output) + left) * filters);
    Real* const grads = copy + tiling.copy_elements;
#pragma nounroll
    for (int64_t number = first; number < end; ++number) {
      const Strip strip = tiling.strip(number);
      if (number == first || !tiling.keeps_copy(number)) tile.copy(image, strip, copy);
      copy_grads(corner.from(strip.first), down.positions, across.positions, grads);
#pragma nounroll
      for (int64_t term = 0; term < tiling.terms; term += kSums) {
        V sums[kSums] = {};
        tile.accumulate(sums, copy, terms + term, windows, tile.pixels(), grads);
#pragma unroll
        for (int i = 0; i < kSums; ++i, totals += 2 * Lanes) {
          V total = simd::load<Real, Lanes>(totals);
          V recent = simd::load<Real, Lanes>(totals + Lanes) + sums[i];
          settle(total, recent);
          simd::store(totals, total);
          simd::store(totals + Lanes, recent);
        }
      }
    }
  }

  /// Copies one strip of a tile of the output's gradient.
  PYNEEDLE_INLINE void copy_grads(const Dense<T>& corner, int64_t rows, int64_t columns,
                                  Real* to) const {
    const int64_t filters = channels.all_results();
    corner.visit([&](const auto* data, const auto* end) PYNEEDLE_INLINE_LAMBDA {
#pragma nounroll
      for (int64_t y = 0; y < rows; ++y) {
        const auto* from = data + (y * g.width.output * filters);
#pragma nounroll
        for (int64_t i = 0; i < columns; ++i, from += filters, to += Lanes) {
          simd::store(to, load_before<Lanes>(from, end));
        }
      }
    });
  }
};

template <typename T, int Lanes>
void submit_in(const Submission& submission, ConvDirection direction, const Tiling& tiling) {
  using Real = gemm::Sum<T>;
  const auto& params = submission.params<ConvParams>();
  const ConvGeometry& g = params.geometry;
  const Channels channels(g, direction);
  const auto first = Dense<T>::of(submission, 1);
  const auto second = Dense<T>::of(submission, 2);
  if (direction != ConvDirection::weight_gradient) {
    const Pair periods{g.height.tap_period(), g.width.tap_period()};
    return submission.for_each_task_with_workspace<Real>(
        tiling.tiles * tiling.strip_tasks, tiling.workspace_elements,
        Slide<T, Lanes>{g, channels, tiling, periods, first, second, params.product.factors,
                        gemm::Output<T>::of(submission)});
  }
  const int64_t size = submission.array(0).size();
  const DType dtype = submission.array(0).dtype();
  const auto output = gemm::Output<Real>::of(submission);
  const std::span<Real> partials = submission.scratch<Real>();
  const int64_t splits =
      smaller(wanted_splits(submission.info(), dtype, g), 1 + (std::ssize(partials) / size));
  submission.for_each_task_with_workspace<Real>(
      splits * tiling.strip_tasks, tiling.workspace_elements,
      WeightGradient<T, Lanes>{g, channels, tiling, splits, first, second, output,
                               partials.data()});
  if (splits > 1) {
    gemm::submit_partial_sums(submission, output.data, partials.data(), splits - 1, size);
  }
}

}  // namespace

void submit(const Submission& submission, ConvDirection direction) {
  const auto& params = submission.params<ConvParams>();
  const DType factors = params.product.factors;
  const Tiling tiling(submission.info(), computed_in(factors), params.geometry, direction);
  gemm::dispatch_product(submission, factors, [&]<typename T>() {
    if constexpr (!std::is_same_v<T, double>) {
      if (tiling.lanes == 16) return submit_in<T, 16>(submission, direction, tiling);
    }
    submit_in<T, 8>(submission, direction, tiling);
  });
}

}  // namespace pyneedle::channelwise::cpu
