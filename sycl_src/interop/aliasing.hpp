#pragma once

// Different Buffers may lie on the same bytes: two imports of one array, or an export that comes
// back. Autograd must see a write through either as a write to both.

#include "array/array.hpp"

namespace pyneedle::interop {

/// While it lives, the buffer is known to lie on memory that another library can name.
class SharedBuffer {
 public:
  /// All of a buffer that is lent. It must outlive this object.
  explicit SharedBuffer(Buffer& buffer);

  /// A buffer that is borrowed, of which tensors reach only `elements`.
  explicit SharedBuffer(const Array& elements);

  SharedBuffer(const SharedBuffer&) = delete;
  SharedBuffer& operator=(const SharedBuffer&) = delete;
  ~SharedBuffer();

 private:
  Buffer& buffer_;
};

/// The buffer's version, which also changes after a write through any buffer that aliases it.
std::uint64_t version_with_aliases(Buffer& buffer);

}  // namespace pyneedle::interop
