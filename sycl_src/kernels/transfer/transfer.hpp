#pragma once

#include <span>

#include "array/array.hpp"

namespace pyneedle {

/// Fills the contiguous array `to` from host memory, which has been read when this returns.
void upload(const Array& to, std::span<const std::byte> from);

/// Waits for the device, and copies `from` to host memory in row-major order.
void download(const Array& from, std::span<std::byte> to);

/// A copy in new memory, on any device and in any kind of USM.
Array transfer(const Array& array, Device& device, UsmKind kind);

}  // namespace pyneedle
