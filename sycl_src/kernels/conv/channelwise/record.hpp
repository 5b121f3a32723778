#pragma once

// Conv with few channels in a group: depthwise, finely grouped, or on a grey or colour image. As a
// matrix product it would fill a sliver of each tile. Here each vector lane, or each work-item, has
// a channel of the result to itself, and neighbouring lanes may be in different groups.

#include "base/compiler.hpp"
#include "kernels/conv/record.hpp"

namespace pyneedle::channelwise {

/// The most terms that one result may have: the taps, times the channels that a group reads.
inline constexpr int64_t kMaxTerms = 2048;

/// The channels of the images that a direction slides its window over, and of those that it makes.
/// The weight's gradient slides as the forward pass does.
struct Channels {
  int64_t groups;
  int64_t sources;  ///< in one group
  int64_t results;  ///< in one group
  /// Whether the window slides over the output's gradient, and so meets the weight transposed.
  bool is_backward;

  Channels(const ConvGeometry& g, ConvDirection direction)
      : groups(g.groups),
        sources(direction == ConvDirection::input_gradient ? g.filters : g.channels),
        results(direction == ConvDirection::input_gradient ? g.channels : g.filters),
        is_backward(direction == ConvDirection::input_gradient) {}

  [[nodiscard]] PYNEEDLE_INLINE int64_t all_sources() const { return groups * sources; }
  [[nodiscard]] PYNEEDLE_INLINE int64_t all_results() const { return groups * results; }
  [[nodiscard]] PYNEEDLE_INLINE bool is_depthwise() const { return sources == 1 && results == 1; }

  /// Elements of the weight from one tap to the next, and from one source channel to the next.
  [[nodiscard]] PYNEEDLE_INLINE int64_t tap_stride() const { return groups * sources * results; }
  [[nodiscard]] PYNEEDLE_INLINE int64_t source_stride() const {
    return is_backward ? 1 : all_results();
  }

  /// Where the weights of a group's result channel `member` start, within a tap.
  [[nodiscard]] PYNEEDLE_INLINE int64_t first_weight(int64_t group, int64_t member) const {
    return is_backward ? (member * all_sources()) + (group * sources) : (group * results) + member;
  }
};

/// Gives a record of the product's kernel to these kernels, if they are the faster. It keeps its
/// name, operands and epilogue.
void adopt(Launch& record, ConvDirection direction);

namespace cpu {
/// Whether the device's local memory holds a useful part of an image.
bool fits(const DeviceInfo& device, DType dtype, const ConvGeometry& g, ConvDirection direction);
/// How many parts of the weight's gradient are summed apart, if there is scratch for them.
int64_t wanted_splits(const DeviceInfo& device, DType dtype, const ConvGeometry& g);
void submit(const Submission& submission, ConvDirection direction);
}  // namespace cpu

namespace gpu {
int64_t wanted_splits(const DeviceInfo& device, const ConvGeometry& g);
void submit(const Submission& submission, ConvDirection direction);
}  // namespace gpu

}  // namespace pyneedle::channelwise
