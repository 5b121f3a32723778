#pragma once

// Memory that crosses to or from another SYCL library.

#include <optional>

#include "array/array.hpp"
#include "interop/aliasing.hpp"

namespace pyneedle::interop {

/// A sycl::queue of another library, behind a pointer so that this header needs no SYCL.
using ForeignQueue = std::shared_ptr<void>;

/// `queue` points to a sycl::queue. The result is a handle of its own on the same queue.
ForeignQueue copy_queue(const void* queue);
ForeignQueue queue_of(Device& device);
void wait_for(const ForeignQueue& queue);

/// Whether pointers of `device`'s pool are valid on `queue`.
bool shares_context(Device& device, const ForeignQueue& queue);

/// Keeps an array's buffer out of the pool while another library uses it.
class Loan {
 public:
  /// `consumer`, if given, is the queue on which the other library works.
  explicit Loan(Array array, ForeignQueue consumer = {});
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  /// Orders the buffer's next user after the consumer's queued work.
  ~Loan();

  [[nodiscard]] const Array& array() const { return array_; }

 private:
  Array array_;
  SharedBuffer shared_;
  ForeignQueue consumer_;
};

/// Another library's array. Strides count elements, and `first` is the element at index 0.
struct Offer {
  std::byte* first = nullptr;
  int64_t item_bytes = 1;
  Dims shape;
  Dims strides;
  bool read_only = false;
};

/// The kind of USM that `address` is on `device`, or nothing if the device cannot use it.
std::optional<UsmKind> usm_kind(Device& device, const void* address);

/// Views the offer's memory as `dtype`. If that is smaller than an item, a last axis is added.
/// `owner` is dropped after the last view and the last kernel that uses one.
Array borrow(Device& device, const Offer& offer, DType dtype, std::shared_ptr<void> owner);

/// Whether the device's memory and the host's are one, so that each may use the other's pointers.
bool shares_host_memory(const Device& device);

/// An array laid out as `layout`, with its first element at `first` in the host's memory. It has no
/// owner: the caller keeps that memory until the device has finished with it.
Array on_host_memory(const Array& layout, std::byte* first);

}  // namespace pyneedle::interop
