#pragma once

// How batch norm and group norm see (N, C, ...) as matrices with a column for each channel.

#include "kernels/common/columns.hpp"
#include "kernels/elementwise/chained_rows.hpp"

namespace pyneedle {

/// Operands are channels-last in memory, except that the CPU schedule leaves a row-major input as
/// it is, unless each channel has only a few pixels.
struct ChannelLayout {
  static constexpr int64_t kLeastBatchPlane = 32;
  static constexpr int64_t kLeastImagePlane = 8;

  ColumnSplit split;
  /// The pixels of one channel that lie side by side: 1 for channels-last.
  int64_t plane;

  static ChannelLayout over_batch(const Array& x) {
    return {split_of(x, x.extent(0) * pixels_of(x), 1), plane_of(x, kLeastBatchPlane)};
  }

  static ChannelLayout over_each_image(const Array& x) {
    return {split_of(x, pixels_of(x), x.extent(0)), plane_of(x, kLeastImagePlane)};
  }

  [[nodiscard]] Dims order(int rank) const {
    Dims axes = Dims::iota(rank);
    if (plane == 1) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
    return axes;
  }

  [[nodiscard]] Scratch scratch(const Device& device, DType dtype) const {
    return plane == 1 ? split.scratch(device, dtype) : Scratch();
  }

 private:
  /// With 16 bits, arithmetic takes longer than reading, and tall blocks need less of it.
  static ColumnSplit split_of(const Array& x, int64_t rows, int64_t matrices) {
    ColumnSplit split(rows, x.extent(1), matrices);
    if (is_narrow(x.dtype())) split.block_rows = ColumnSplit::kBlockRows;
    return split;
  }

  static int64_t pixels_of(const Array& x) {
    Dims shape = x.shape();
    shape[0] = shape[1] = 1;
    return shape.product();
  }

  static int64_t plane_of(const Array& x, int64_t least) {
    const bool stays = x.device().info().schedule == Schedule::cpu && x.size() > 0 &&
                       pixels_of(x) >= least && x.is_contiguous();
    return stays ? pixels_of(x) : 1;
  }
};

/// Whether a norm over the channels of operand 0 can take a chain: only if they are innermost.
inline bool can_chain_channels(const Launch& record) {
  const Array& x = record.array(0);
  return x.extent(1) > 1 && x.stride(1) == 1 && can_chain(record, x.extent(1));
}

inline void require_channels(std::string_view op, const Array& x,
                             std::initializer_list<const Array*> per_channel) {
  if (x.rank() < 2) fail(op, " needs a shape (N, C, ...), but got ", x.shape());
  for (const Array* array : per_channel) {
    if (array->size() != x.extent(1)) {
      fail(op, " over ", array->size(), " channels got an input of shape ", x.shape(),
           ", which has ", x.extent(1));
    }
  }
}

}  // namespace pyneedle
