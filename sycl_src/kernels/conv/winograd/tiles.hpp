#pragma once

// The tasks that move tiles between images and their points in scratch.

#include "kernels/conv/dense.hpp"
#include "kernels/conv/winograd/formulas.hpp"

namespace pyneedle::winograd {

/// The tiles and columns of one pass.
struct Chunk {
  int64_t tile;
  int64_t tiles;
  int64_t column;
  int64_t columns;
};

/// A line of channels for each tile of a chunk and each point.
struct Points {
  float* data;
  int64_t tile_step;
  int64_t point_step;

  [[nodiscard]] PYNEEDLE_INLINE float* at(int64_t tile, int64_t point) const {
    return data + (tile * tile_step) + (point * point_step);
  }
};

/// Both steps are odd numbers of lines, which spreads tiles and points over the cache's sets.
PYNEEDLE_INLINE Points points_in(float* data, int64_t tiles, int64_t channels) {
  const int64_t tile_step = channels | kLine;
  return {data, tile_step, (tiles * tile_step) | kLine};
}

/// Points, packed as the register tile reads B: a panel of columns, then a point, then a tile.
struct PackedPoints {
  float* data;
  Chunk chunk;
  int64_t panel;

  /// The panel that starts at the chunk's `column`.
  [[nodiscard]] PYNEEDLE_INLINE Points panel_at(int64_t column) const {
    return {data + (column * kPoints * (chunk.tiles + 1)), smaller(panel, chunk.columns - column),
            (chunk.tiles * panel) + kLine};
  }
};

/// A square of pixels, which may hang over its image's edges.
class Square {
 public:
  PYNEEDLE_INLINE Square(const Plan& plan, int64_t tile, const ImageShape& image,
                         int64_t top_padding, int64_t left_padding)
      : image_(image) {
    const int64_t row = tile / plan.tiles_across;
    top_ = (row % plan.tiles_down * kTile) - top_padding;
    left_ = (tile % plan.tiles_across * kTile) - left_padding;
    corner_ =
        ((((row / plan.tiles_down * image.height) + top_) * image.width) + left_) * image.channels;
  }

  [[nodiscard]] PYNEEDLE_INLINE bool has(int y, int x) const {
    return static_cast<std::uint64_t>(top_ + y) < static_cast<std::uint64_t>(image_.height) &&
           static_cast<std::uint64_t>(left_ + x) < static_cast<std::uint64_t>(image_.width);
  }
  [[nodiscard]] PYNEEDLE_INLINE int64_t offset(int y, int x) const {
    return corner_ + (((y * image_.width) + x) * image_.channels);
  }
  /// Zero outside the image.
  template <typename Stored>
  [[nodiscard]] PYNEEDLE_INLINE Line read(const Stored* data, int y, int x) const {
    return has(y, x) ? simd::load<float>(data + offset(y, x)) : Line(0);
  }

 private:
  ImageShape image_;
  int64_t top_;
  int64_t left_;
  int64_t corner_;
};

template <typename T>
struct SourceToPoints {
  Plan plan;
  Chunk chunk;
  Dense<T> images;
  Points points;

  PYNEEDLE_INLINE void operator()(int64_t tile) const {
    gemm::visit(images.data,
                [&](const auto* source) PYNEEDLE_INLINE_LAMBDA { transform(source, tile); });
  }

  template <typename Stored>
  PYNEEDLE_INLINE void transform(const Stored* source, int64_t tile) const {
    const Square square(plan, chunk.tile + tile, plan.source, plan.padding[0], plan.padding[1]);
#pragma nounroll
    for (int64_t c = 0; c < plan.source.channels; c += kLine) {
      transform_square<kSide, kSide, inputs_to_points>(
          [&](int y, int x) PYNEEDLE_INLINE_LAMBDA { return square.read(source + c, y, x); },
          [&](int y, int x, Line value) {
            simd::store(points.at(tile, (y * kSide) + x) + c, value);
          });
    }
  }
};

template <typename T>
struct GradientToPoints {
  Plan plan;
  Dense<T> images;
  PackedPoints packed;

  PYNEEDLE_INLINE void operator()(int64_t tile) const {
    gemm::visit(images.data,
                [&](const auto* grad) PYNEEDLE_INLINE_LAMBDA { transform(grad, tile); });
  }

  template <typename Stored>
  PYNEEDLE_INLINE void transform(const Stored* grad, int64_t tile) const {
    const Chunk& chunk = packed.chunk;
    const Square square(plan, chunk.tile + tile, plan.tiled, 0, 0);
#pragma nounroll
    for (int64_t column = 0; column < chunk.columns; column += plan.panel) {
      const Points points = packed.panel_at(column);
#pragma nounroll
      for (int64_t c = 0; c < points.tile_step; c += kLine) {
        transform_square<kTile, kSide, outputs_to_points>(
            [&](int y, int x) PYNEEDLE_INLINE_LAMBDA {
              return square.read(grad + chunk.column + column + c, y, x);
            },
            [&](int y, int x, Line value) {
              simd::store(points.at(tile, (y * kSide) + x) + c, value);
            });
      }
    }
  }
};

template <typename T>
struct PointsToResult {
  Plan plan;
  Chunk chunk;
  Points points;
  gemm::Output<T> output;

  PYNEEDLE_INLINE void operator()(int64_t tile) const {
    const Square square(plan, chunk.tile + tile, plan.tiled, 0, 0);
#pragma nounroll
    for (int64_t c = 0; c < chunk.columns; c += kLine) {
      const int64_t column = chunk.column + c;
      Line values[kTile][kTile];
      transform_square<kSide, kTile, points_to_outputs>(
          [&](int y, int x) { return simd::load(points.at(tile, (y * kSide) + x) + c); },
          [&](int y, int x, Line value) { values[y][x] = value; });
      const auto for_each = [&](const auto& visit) PYNEEDLE_INLINE_LAMBDA {
#pragma unroll
        for (int i = 0; i < kTile * kTile; ++i) {
          const int y = i / kTile;
          const int x = i % kTile;
          if (square.has(y, x)) visit(values[y][x], square.offset(y, x) + column);
        }
      };
      if (output.bias != nullptr) {
        const Line bias = simd::load<float>(output.bias + column);
        for_each([&](Line& value, int64_t /*at*/) { value += bias; });
      }
      if (output.addend != nullptr) {
        gemm::visit(output.addend, [&](const auto* addend) PYNEEDLE_INLINE_LAMBDA {
          for_each([&](Line& value, int64_t at)
                       PYNEEDLE_INLINE_LAMBDA { value += simd::load<float>(addend + at); });
        });
      }
      gemm::visit(output.data, [&](auto* result) PYNEEDLE_INLINE_LAMBDA {
        for_each([&](const Line& value, int64_t at) PYNEEDLE_INLINE_LAMBDA {
          simd::store(result + at, output.relu ? simd::relu(value) : value);
        });
      });
    }
  }
};

}  // namespace pyneedle::winograd
