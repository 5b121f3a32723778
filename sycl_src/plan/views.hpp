#pragma once

// How the arrays of two launches relate.

#include <optional>

#include "array/array.hpp"

namespace pyneedle::plan {

/// The same view of another buffer.
inline Array moved_to(const Array& view, std::shared_ptr<Buffer> buffer) {
  return {std::move(buffer), view.dtype(), view.shape(), view.strides(), view.offset()};
}

/// Whether the two count their way through their elements alike. The stride of a unit axis means
/// nothing.
bool same_strides(const Array& a, const Array& b);
/// The same, in one dtype.
bool same_layout(const Array& a, const Array& b);
bool same_view(const Array& a, const Array& b);

/// Whether the array names every byte of its buffer, once.
bool fills_buffer(const Array& array);

/// The buffer that `array` fills, with the shape and strides of `model`, which is dense and as
/// large.
inline Array laid_out_as(const Array& model, const Array& array) {
  return array.as_strided(model.shape(), model.strides(), 0);
}

/// `input` has one element for each of `link`. This gives it one for each of `view`, which is a
/// view of the link's buffer; or nothing, if no strides can do that.
std::optional<Array> seen_through(const Array& view, const Array& link, const Array& input);

}  // namespace pyneedle::plan
