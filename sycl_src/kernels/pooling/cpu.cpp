// The CPU schedule of pooling. A task takes whole lines of the operand that it writes.

#include "kernels/common/row_lanes.hpp"
#include "kernels/pooling/formulas.hpp"

namespace pyneedle::pooling {
namespace {

/// Longer sums need the compensation that Pooler's own loops have.
constexpr int64_t kMostPlainTerms = 64;

/// TaskLanes, as the Access of a Pooler.
template <typename T>
struct TaskAccess {
  static constexpr int kLanes = simd::kLanes<T>;

  template <typename Pointer>
  PYNEEDLE_INLINE auto load(Pointer from, int64_t count) const {
    return TaskLanes<T>{0, count}.load(from);
  }

  template <typename Pointer, typename Vector>
  PYNEEDLE_INLINE void store(Pointer to, Vector value, int64_t count) const {
    TaskLanes<T>{0, count}.store(to, value);
  }
};

template <typename Storage>
using LinePooler = Pooler<Storage, TaskAccess<typename Storage::Real>>;

/// The usual case, in which sums are short and winners are bytes. It finds each window once for
/// all of its channels.
template <typename Storage, bool IsMax>
struct ShortWindows : LinePooler<Storage> {
  using Base = LinePooler<Storage>;
  using Base::from;
  using Base::g;
  using Base::to;
  using Base::winners;
  using typename Base::Index;
  using typename Base::T;
  using typename Base::V;

  PYNEEDLE_INLINE void forward_line(int64_t image, int64_t y) const {
    const Range rows = g.height.window(y);
    const Range inner_rows = rows.within(g.height.input);
#pragma nounroll
    for (int64_t x = 0; x < g.width.output; ++x) {
      const Range columns = g.width.window(x);
      const Range inner_columns = columns.within(g.width.input);
      const auto corner = from + this->input_offset(image, inner_rows.begin, inner_columns.begin);
      const Index first = this->place(rows, columns, inner_rows.begin, inner_columns.begin);
      const int64_t at = this->output_offset(image, y, x);
      const T count = simd::from_count<T>(rows.length() * columns.length());
      for_each_vector<T>(0, g.channels, [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA {
        typename Base::Pooled pooled{IsMax ? -std::numeric_limits<T>::infinity() : 0, first};
#pragma nounroll
        for (int64_t i = 0; i < inner_rows.length(); ++i) {
#pragma nounroll
          for (int64_t j = 0; j < inner_columns.length(); ++j) {
            const V value = lanes.load(corner + (((i * g.width.input) + j) * g.channels));
            if constexpr (IsMax) {
              Base::keep_larger(pooled,
                                {value, static_cast<Index>(first + (i * g.width.size) + j)});
            } else {
              pooled.value += value;
            }
          }
        }
        if constexpr (IsMax) lanes.store(winners + at, simd::convert<std::uint8_t>(pooled.winner));
        lanes.store(to + at, IsMax ? pooled.value : pooled.value / count);
      });
    }
  }

  /// Adds the share of each window that crosses the line.
  PYNEEDLE_INLINE void backward_line(int64_t image, int64_t y) const {
    const auto line = to + this->input_offset(image, y, 0);
    for_each_vector<T>(0, g.width.input * g.channels,
                       [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA { lanes.store(line, V(0)); });
    const Range readers = g.height.readers(y);
    for (int64_t i = readers.begin; i < readers.end; ++i) {
      const Range rows = g.height.window(i);
      const bool adds = i > readers.begin || g.width.most_readers() > 1;
#pragma nounroll
      for (int64_t j = 0; j < g.width.output; ++j) {
        const Range columns = g.width.window(j);
        const Range inner = columns.within(g.width.input);
        const int64_t at = this->output_offset(image, i, j);
        const T count = simd::from_count<T>(rows.length() * columns.length());
        for_each_vector<T>(0, g.channels, [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA {
          const V grad = IsMax ? lanes.load(from + at) : lanes.load(from + at) / count;
          typename Base::Indices winner = 0;
          if constexpr (IsMax) winner = simd::convert<Index>(lanes.load(winners + at));
#pragma nounroll
          for (int64_t x = inner.begin; x < inner.end; ++x) {
            V share = grad;
            if constexpr (IsMax) share = winner == this->place(rows, columns, y, x) ? grad : V(0);
            const auto pixel = line + (x * g.channels);
            lanes.store(pixel, adds ? lanes.load(pixel) + share : share);
          }
        });
      }
    }
  }
};

/// Queues `body(image, y)` for each line of the result.
template <typename Body>
void submit_lines(const Submission& submission, const Body& body) {
  constexpr int64_t kTaskElements = 16384;
  const Array& result = submission.array(0);
  const int64_t height = result.extent(2);
  const int64_t lines = result.extent(0) * height;
  const int64_t share =
      ceil_div(kTaskElements, larger(result.size(), submission.array(1).size()) / lines);
  submission.for_each_task(ceil_div(lines, share), [=](int64_t task) {
    for (int64_t line = task * share; line < smaller((task + 1) * share, lines); ++line) {
      body(line / height, line % height);
    }
  });
}

template <bool IsBackward, typename Storage, bool IsMax>
void submit_short_windows(const Submission& submission,
                          const ShortWindows<Storage, IsMax>& pooler) {
  submit_lines(submission, [=](int64_t image, int64_t y) PYNEEDLE_INLINE_LAMBDA {
    if constexpr (IsBackward) {
      pooler.backward_line(image, y);
    } else {
      pooler.forward_line(image, y);
    }
  });
}

template <bool IsBackward>
void submit_on_cpu(const Submission& submission) {
  const int64_t width = submission.array(0).extent(3);
  const DType dtype = submission.array(0).dtype();
  dispatch_storage(submission, dtype, [&]<typename Storage>() {
    const LinePooler<Storage> pooler(submission, {});
    const PoolGeometry& g = pooler.g;
    const int64_t terms = IsBackward ? g.height.most_readers() * g.width.most_readers()
                                     : g.height.size * g.width.size;
    // Short windows add their shares up in the result, which would round 16 bits more than once.
    const bool is_short = terms <= (IsBackward && is_narrow(dtype) ? 1 : kMostPlainTerms);
    if (is_short && pooler.winners == nullptr) {
      return submit_short_windows<IsBackward>(submission, ShortWindows<Storage, false>{pooler});
    }
    if (is_short && pooler.byte_winners) {
      return submit_short_windows<IsBackward>(submission, ShortWindows<Storage, true>{pooler});
    }
    submit_lines(submission, [=](int64_t image, int64_t y) PYNEEDLE_INLINE_LAMBDA {
      for (int64_t x = 0; x < width; ++x) {
        for (int64_t channel = 0; channel < pooler.g.channels;
             channel += LinePooler<Storage>::kLanes) {
          if constexpr (IsBackward) {
            pooler.backward({image, y, x, channel});
          } else {
            pooler.forward({image, y, x, channel});
          }
        }
      }
    });
  });
}

}  // namespace

void forward_on_cpu(const Submission& submission) { submit_on_cpu<false>(submission); }
void backward_on_cpu(const Submission& submission) { submit_on_cpu<true>(submission); }

}  // namespace pyneedle::pooling
