#include "kernels/padding/pad.hpp"

#include <bit>
#include <cmath>

#include "kernels/common/fast_divisor.hpp"
#include "kernels/common/lanes.hpp"
#include "kernels/elementwise/cpu_blocks.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

struct PadParams {
  /// The axes from outermost to innermost, in which both operands are dense.
  Dims order;
  Dims before;
  PadMode mode;
  /// The bits of the number, in the array's dtype.
  std::uint64_t fill;
};

struct PaddedAxis {
  /// The output's extent.
  FastDivisor length;
  int64_t extent = 1;
  int64_t before = 0;
  int64_t stride = 0;

  /// The input's position for one of the output. It is negative in a constant margin.
  [[nodiscard]] PYNEEDLE_INLINE int64_t source(int64_t position, PadMode mode) const {
    const int64_t at = position - before;
    if (at >= 0 && at < extent) return at;
    if (mode == PadMode::reflect) return at < 0 ? -at : (2 * (extent - 1)) - at;
    if (mode == PadMode::replicate) return at < 0 ? 0 : extent - 1;
    if (mode == PadMode::circular) return at < 0 ? at + extent : at - extent;
    return -1;
  }
};

/// Sees the arrays as lines of cells. Lines run along the innermost padded axis, and a cell holds
/// the axes within that one, such as a pixel's channels. Only bits move, so Word is unsigned.
template <typename Word>
class Padder {
 public:
  static constexpr int64_t kTaskElements = 16384;

  explicit Padder(const Submission& submission)
      : out_(submission.data<Word>(0)), in_(submission.data<Word>(1)) {
    const auto& params = submission.params<PadParams>();
    mode_ = params.mode;
    fill_ = static_cast<Word>(params.fill);
    int64_t stride = 1;
    bool follows_plain = false;
    for (int i = params.order.size() - 1; i >= 0; --i) {
      const int64_t axis = params.order[i];
      const int64_t length = submission.array(0).shape()[axis];
      const int64_t extent = submission.array(1).shape()[axis];
      const bool is_plain = params.before[axis] == 0 && length == extent;
      if (is_plain && rank_ == 0 && stride * extent <= kTaskElements) {
        cell_ = FastDivisor(stride * extent);
      } else if (is_plain && follows_plain) {
        PaddedAxis& merged = axes_[rank_ - 1];
        merged.extent *= extent;
        merged.length = FastDivisor(merged.extent);
      } else {
        axes_[rank_++] = {FastDivisor(length), extent, params.before[axis], stride};
        follows_plain = is_plain;
      }
      stride *= extent;
    }
  }

  [[nodiscard]] int64_t cell_size() const { return cell_.value(); }

  /// GPU schedule: writes one element.
  PYNEEDLE_INLINE void write_element(int64_t element) const {
    int64_t cell = element;
    const int64_t within = cell_.peel(cell);
    const int64_t offset = source_offset<0>(cell);
    out_[element] = offset < 0 ? fill_ : in_[offset + within];
  }

  /// CPU schedule: writes the cells [first, end), a run at a time.
  PYNEEDLE_INLINE void write_cells(int64_t first, int64_t end) const {
    const int64_t length = axes_[0].length.value();
#pragma nounroll
    for (int64_t line = first / length; line * length < end;) {
      int64_t offset = source_offset<1>(line);
      const int64_t step = offset < 0 ? 0 : axes_[1].stride;
      const int64_t stop = smaller((line + even_lines(line)) * length, end);
#pragma nounroll
      for (int64_t start = line * length; start < stop; start += length, offset += step, ++line) {
        write_line(offset, out_ + (start * cell_.value()), larger(first - start, 0),
                   smaller(end - start, length));
      }
    }
  }

 private:
  /// `index` counts over the output's axes from `First` outwards. Negative for the fill.
  template <int First>
  [[nodiscard]] PYNEEDLE_INLINE int64_t source_offset(int64_t index) const {
    int64_t offset = 0;
    unrolled_while<kMaxRank - First>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
      if (First + i >= rank_) return false;
      const PaddedAxis& axis = axes_[First + i];
      const int64_t source = axis.source(axis.length.peel(index), mode_);
      offset = source < 0 ? -1 : offset + (source * axis.stride);
      return source >= 0;
    });
    return offset;
  }

  /// How many lines from `line` on have evenly spaced sources.
  [[nodiscard]] PYNEEDLE_INLINE int64_t even_lines(int64_t line) const {
    const PaddedAxis& axis = axes_[1];
    const int64_t position = axis.length.peel(line);
    const int64_t end = smaller(axis.before + axis.extent, axis.length.value());
    return position < axis.before ? 1 : larger(end - position, 1);
  }

  PYNEEDLE_INLINE void write_line(int64_t offset, Word* to, int64_t first, int64_t end) const {
    if (offset < 0) return copy_cells(nullptr, to, first, end);
    const PaddedAxis& axis = axes_[0];
    const Word* from = in_ + offset;
    const int64_t middle = smaller(larger(axis.before, first), end);
    const int64_t after = smaller(larger(axis.before + axis.extent, first), end);
    const int64_t cell = cell_.value();
    if (mode_ == PadMode::constant && (after - middle) * cell >= kBlockLanes &&
        larger(middle - first, end - after) * cell <= kBlockLanes) {
      // One vector fills each narrow margin, and the copy overwrites its excess.
      const simd::Vec<Word, kBlockLanes> fill = fill_;
      simd::store(to + (first * cell), fill);
      simd::store(to + (end * cell) - kBlockLanes, fill);
      return copy_cells(from + ((middle - axis.before) * cell), to, middle, after);
    }
    write_margin(from, to, first, middle);
    if (middle < after) copy_cells(from + ((middle - axis.before) * cell), to, middle, after);
    write_margin(from, to, after, end);
  }

  PYNEEDLE_INLINE void write_margin(const Word* from, Word* to, int64_t first, int64_t end) const {
    if (first == end) return;
    if (mode_ == PadMode::constant) return copy_cells(nullptr, to, first, end);
    const int64_t cell = cell_.value();
    const Word* source = from + (axes_[0].source(first, mode_) * cell);
    if (mode_ == PadMode::circular) return copy_cells(source, to, first, end);
    const int64_t step = mode_ == PadMode::reflect ? -cell : 0;
    if (cell == 1) {
#pragma nounroll
      for (int64_t at = first; at < end; ++at, source += step) to[at] = *source;
    } else {
#pragma nounroll
      for (int64_t at = first; at < end; ++at, source += step) copy_cells(source, to, at, at + 1);
    }
  }

  /// Writes the cells [first, end) of the line `to`. A null `from` stands for the fill.
  PYNEEDLE_INLINE void copy_cells(const Word* from, Word* to, int64_t first, int64_t end) const {
    const int64_t count = (end - first) * cell_.value();
    to += first * cell_.value();
    if (count >= kBlockLanes) {
      return for_each_piece(count, [&](int64_t at) PYNEEDLE_INLINE_LAMBDA {
        simd::store(to + at, from == nullptr ? simd::Vec<Word, kBlockLanes>(fill_)
                                             : simd::load<Word, kBlockLanes>(from + at));
      });
    }
    unrolled_while<kBlockLanes - 1>([&](auto at) PYNEEDLE_INLINE_LAMBDA {
      if (at < count) to[at] = from == nullptr ? fill_ : from[at];
      return at < count;
    });
  }

  Word* out_;
  const Word* in_;
  Word fill_;
  PadMode mode_;
  /// Innermost first.
  PaddedAxis axes_[kMaxRank];
  int rank_ = 0;
  FastDivisor cell_;
};

template <typename Word>
void submit_words(const Submission& submission) {
  const Padder<Word> padder(submission);
  const int64_t size = submission.array(0).size();
  if (submission.on_gpu_schedule()) {
    return submission.for_each_item(
        size, [padder](int64_t i) PYNEEDLE_INLINE_LAMBDA { padder.write_element(i); });
  }
  const int64_t cells = size / padder.cell_size();
  const int64_t share = Padder<Word>::kTaskElements / padder.cell_size();
  submission.for_each_task(ceil_div(cells, share), [padder, cells, share](int64_t task) {
    padder.write_cells(task * share, smaller((task + 1) * share, cells));
  });
}

void submit_pad(const Submission& submission) {
  const int64_t bytes = item_size(submission.array(0).dtype());
  if (bytes == 1) return submit_words<std::uint8_t>(submission);
  if (bytes == 2) return submit_words<std::uint16_t>(submission);
  if (bytes == 4) return submit_words<std::uint32_t>(submission);
  submit_words<std::uint64_t>(submission);
}

const Kernel kPad{.name = "pad", .submit = submit_pad};

std::uint64_t bits_of(const Scalar& number, DType dtype) {
  if (dtype == DType::float64) return std::bit_cast<std::uint64_t>(number.real);
  if (dtype == DType::float32) return std::bit_cast<std::uint32_t>(static_cast<float>(number.real));
  if (dtype == DType::bfloat16) return BFloat16(static_cast<float>(number.real)).bits;
  if (dtype == DType::float16) return Float16(static_cast<float>(number.real)).bits;
  if (dtype == DType::boolean) return number.real != 0 ? 1 : 0;
  if (number.is_whole) return static_cast<std::uint64_t>(number.whole);
  if (!(std::abs(number.real) < 0x1p63)) fail("cannot pad ", dtype, " with ", number.real);
  return static_cast<std::uint64_t>(static_cast<int64_t>(number.real));
}

/// The fewest elements that an axis needs for a margin of `width`.
int64_t least_extent(PadMode mode, int64_t width) {
  if (width == 0 || mode == PadMode::constant) return 0;
  if (mode == PadMode::replicate) return 1;
  return mode == PadMode::reflect ? width + 1 : width;
}

}  // namespace

Array pad(const Array& array, const Dims& before, const Dims& after, PadMode mode, Scalar fill) {
  constexpr int64_t kWidest = int64_t{1} << 56;
  if (before.size() != array.rank() || after.size() != array.rank()) {
    fail("margins ", before, " and ", after, " do not fit shape ", array.shape());
  }
  Dims shape = array.shape();
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int64_t width = larger(before[axis], after[axis]);
    if (before[axis] < 0 || after[axis] < -kWidest || width > kWidest) {
      fail("margins ", before, " and ", after, " are out of range");
    }
    if (shape[axis] < least_extent(mode, width)) {
      fail("this padding of ", width, " needs at least ", least_extent(mode, width),
           " elements, but axis ", axis, " has ", shape[axis]);
    }
    shape[axis] += before[axis] + after[axis];
  }
  const PadParams params{array.order(), before, mode, bits_of(fill, array.dtype())};
  Array result = Array::empty_in_order(array.device(), shape, array.dtype(), params.order);
  if (array.size() == 0 || result.size() == 0) {
    assign(result, fill);
  } else {
    launch({.kernel = &kPad,
            .params = Params(params),
            .operands = {writes(result), reads(dense(array, array.dtype(), params.order))}});
  }
  return result;
}

}  // namespace pyneedle
