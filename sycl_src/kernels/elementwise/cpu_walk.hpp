#pragma once

// How the CPU schedule of elementwise shares out its operands: in tiles of planes, rows and
// columns, each of which fills one strip. Columns run along the output's innermost axis. If an
// input is transposed, rows run along that input's innermost axis, so that both move whole cache
// lines.

#include <numeric>

#include "kernels/elementwise/cpu_blocks.hpp"
#include "launch/expression.hpp"
#include "launch/submission.hpp"

namespace pyneedle {

struct TileShape {
  static constexpr int kRank = 3;

  int64_t columns = 0;
  int64_t rows = 0;
  int64_t planes = 0;

  [[nodiscard]] PYNEEDLE_INLINE int64_t size() const { return columns * rows * planes; }
  bool operator==(const TileShape&) const = default;
};

/// Where a tile lies: in an operand, or in a strip.
template <typename T>
struct TileRef {
  Block<T> first_plane;
  int64_t plane_stride;

  static PYNEEDLE_INLINE TileRef in_strip(T* strip, const TileShape& tile) {
    return {{strip, tile.columns, 1}, tile.rows * tile.columns};
  }

  [[nodiscard]] PYNEEDLE_INLINE Block<T> plane(int64_t at) const {
    return {first_plane.data + (at * plane_stride), first_plane.row_stride,
            first_plane.column_stride};
  }

  /// Whether the tile's elements, in row-major order, are `step` apart.
  [[nodiscard]] PYNEEDLE_INLINE bool steps_by(int64_t step, const TileShape& tile) const {
    return first_plane.column_stride == step &&
           (tile.rows == 1 || first_plane.row_stride == step * tile.columns) &&
           (tile.planes == 1 || plane_stride == step * tile.columns * tile.rows);
  }
};

template <typename From, typename To>
PYNEEDLE_INLINE void copy_tile(TileRef<const From> from, TileRef<To> to, TileShape tile) {
  if (from.steps_by(1, tile) && to.steps_by(1, tile)) tile = {tile.size(), 1, 1};
#pragma nounroll
  for (int64_t plane = 0; plane < tile.planes; ++plane) {
    copy_block(from.plane(plane), to.plane(plane), tile.rows, tile.columns);
  }
}

template <typename T>
struct TiledOperand {
  std::byte* data;
  /// Innermost axis first.
  int64_t strides[kMaxRank];
  DType dtype;

  [[nodiscard]] PYNEEDLE_INLINE bool needs_conversion() const { return dtype != kDTypeOf<T>; }

  template <typename Stored = T>
  [[nodiscard]] PYNEEDLE_INLINE TileRef<Stored> at(int64_t offset) const {
    return {{reinterpret_cast<Stored*>(data) + offset, strides[1], strides[0]}, strides[2]};
  }

  PYNEEDLE_INLINE void load(int64_t offset, const TileShape& tile, TileRef<T> to) const {
    with_stored_type<T>(data, dtype, [&]<typename Stored>(Stored*) PYNEEDLE_INLINE_LAMBDA {
      copy_tile(at<const Stored>(offset), to, tile);
    });
  }

  /// The rows of `values` are `pitch` apart. For a bool array, they must hold 0 or 1.
  PYNEEDLE_INLINE void store(int64_t offset, const TileShape& tile, const T* values,
                             int64_t pitch) const {
    with_stored_type<T>(data, dtype, [&]<typename Stored>(Stored*) PYNEEDLE_INLINE_LAMBDA {
      copy_tile(TileRef<const T>{{values, pitch, 1}, tile.rows * pitch}, at<Stored>(offset), tile);
    });
  }
};

template <typename T>
struct TileWalk {
  static constexpr int kMaxOperands = Expression::kMaxInputs + 1;

  /// A tile's first element along each axis.
  struct Position {
    int64_t along[kMaxRank];
  };

  /// The output, then the inputs.
  TiledOperand<T> operands[kMaxOperands] = {};
  /// Innermost axis first. There are at least as many as a tile has.
  int64_t extents[kMaxRank] = {};
  /// A whole tile's extents, which are 1 beyond its own axes.
  int64_t steps[kMaxRank] = {};
  int64_t tiles = 1;
  int64_t tiles_per_task;
  int rank;

  /// A tile has at most `strip` elements, which is a multiple of the vector width.
  TileWalk(const Submission& submission, int count, int64_t strip) {
    const Dims order = submission.array(0).order();
    Dims shape = submission.array(0).shape().at(order);
    std::array<Dims, kMaxOperands> all_strides;
    const std::span strides = std::span(all_strides).first(count);
    for (int i = 0; i < count; ++i) strides[i] = submission.array(i).strides().at(order);
    collapse(shape, strides);

    Dims axes = Dims::iota(shape.size());
    std::ranges::reverse(axes);
    const std::optional<int> across = transposed_axis(strides);
    if (across) {
      auto* found = std::ranges::find(axes, *across);
      std::rotate(axes.begin() + 1, found, found + 1);
    }
    rank = std::max(shape.size(), TileShape::kRank);
    std::ranges::fill(extents, 1);
    std::ranges::copy(shape.at(axes), extents);
    for (int i = 0; i < count; ++i) {
      operands[i] = {.data = submission.array(i).data(), .dtype = submission.array(i).dtype()};
      std::ranges::copy(strides[i].at(axes), operands[i].strides);
    }
    choose_steps(strip, across.has_value());
    for (int axis = 0; axis < rank; ++axis) tiles *= ceil_div(extents[axis], steps[axis]);
    const int64_t share =
        submission.array(0).size() / (kTasksPerCore * submission.info().compute_units);
    tiles_per_task = ceil_div(std::clamp(share, kShortestTask, kLongestTask), shape_at({}).size());
  }

  [[nodiscard]] int64_t tasks() const { return ceil_div(tiles, tiles_per_task); }

  /// Whether the output's rows are contiguous, and each input's are too, or hold a single value.
  [[nodiscard]] bool has_plain_rows(int count) const {
    return operands[0].strides[0] == 1 &&
           std::all_of(operands + 1, operands + count, [](const TiledOperand<T>& input) {
             return input.strides[0] == 0 || input.strides[0] == 1;
           });
  }

  /// Calls `body(position, shape)` for each tile of a task.
  template <typename Body>
  PYNEEDLE_INLINE void for_each_tile(int64_t task, const Body& body) const {
    const int64_t first = task * tiles_per_task;
    Position position = locate(first);
    for (int64_t left = smaller(tiles_per_task, tiles - first); left > 0; --left) {
      body(position, shape_at(position));
      advance(position);
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t offset_at(const Position& position, int operand) const {
    const int64_t* strides = operands[operand].strides;
    int64_t offset = (position.along[0] * strides[0]) + (position.along[1] * strides[1]) +
                     (position.along[2] * strides[2]);
#pragma nounroll
    for (int axis = TileShape::kRank; axis < rank; ++axis) {
      offset += position.along[axis] * strides[axis];
    }
    return offset;
  }

 private:
  static constexpr int64_t kTasksPerCore = 16;
  static constexpr int64_t kShortestTask = 16384;
  static constexpr int64_t kLongestTask = 65536;
  /// Planes this large are worth a tile each, since their rows can then be read where they lie.
  static constexpr int64_t kLargePlane = 256;
  /// Two cache lines of float32.
  static constexpr int64_t kTransposedRows = 32;

  [[nodiscard]] PYNEEDLE_INLINE Position locate(int64_t tile) const {
    Position position{};
#pragma nounroll
    for (int axis = 0; axis < rank && tile > 0; ++axis) {
      const int64_t count = ceil_div(extents[axis], steps[axis]);
      position.along[axis] = tile % count * steps[axis];
      tile /= count;
    }
    return position;
  }

  PYNEEDLE_INLINE void advance(Position& position) const {
#pragma nounroll
    for (int axis = 0; axis < rank; ++axis) {
      position.along[axis] += steps[axis];
      if (position.along[axis] < extents[axis]) return;
      position.along[axis] = 0;
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE TileShape shape_at(const Position& position) const {
    const auto left = [&](int axis) {
      return smaller(steps[axis], extents[axis] - position.along[axis]);
    };
    return {left(0), left(1), left(2)};
  }

  void choose_steps(int64_t strip, bool transposes) {
    constexpr int64_t kLanes = simd::kLanes<T>;
    std::ranges::fill(steps, 1);
    const int64_t least_rows = transposes ? std::min({extents[1], kTransposedRows, strip / 16}) : 1;
    const int64_t widest = strip / least_rows / kLanes * kLanes;
    // Equal parts, so that no sliver is left at the end of each row.
    const int64_t parts = ceil_div(extents[0], widest);
    steps[0] = parts == 1 ? extents[0] : round_up(ceil_div(extents[0], parts), kLanes);

    int64_t size = steps[0];
    for (int axis = 1; axis < TileShape::kRank; ++axis) {
      // A tile of whole vectors can be used in place.
      const int64_t multiple = kLanes / std::gcd(size, kLanes);
      const int64_t room = strip / size;
      steps[axis] = std::min(extents[axis], room < multiple ? room : room / multiple * multiple);
      size *= steps[axis];
      if (size >= kLargePlane && steps[0] % kLanes == 0) return;
    }
  }

  /// The axis along which an input is contiguous, if it is strided along the output's innermost.
  static std::optional<int> transposed_axis(std::span<const Dims> strides) {
    for (const Dims& of_input : strides.subspan(1)) {
      const auto* unit = std::ranges::find(of_input, 1);
      if (std::abs(of_input.back()) > 1 && unit != of_input.end()) {
        return static_cast<int>(unit - of_input.begin());
      }
    }
    return std::nullopt;
  }
};

}  // namespace pyneedle
