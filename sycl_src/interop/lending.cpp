#include "interop/lending.hpp"

#include "runtime/queue.hpp"

namespace pyneedle::interop {
namespace {

sycl::queue& native(const ForeignQueue& queue) { return *static_cast<sycl::queue*>(queue.get()); }

struct Borrowed {
  explicit Borrowed(Array elements) : array(std::move(elements)), shared(array) {}

  Array array;
  SharedBuffer shared;
};

/// The same view, whose buffer is a SharedBuffer until its last view is gone.
Array as_shared(const Array& array) {
  std::shared_ptr<Buffer> buffer(std::make_shared<Borrowed>(array), array.buffer().get());
  return {std::move(buffer), array.dtype(), array.shape(), array.strides(), array.offset()};
}

}  // namespace

ForeignQueue copy_queue(const void* queue) {
  return std::make_shared<sycl::queue>(*static_cast<const sycl::queue*>(queue));
}

ForeignQueue queue_of(Device& device) { return copy_queue(&device.queue().native()); }

void wait_for(const ForeignQueue& queue) {
  wait_for_device([&] { native(queue).wait(); });
}

bool shares_context(Device& device, const ForeignQueue& queue) {
  return native(queue).get_context() == device.queue().native().get_context();
}

Loan::Loan(Array array, ForeignQueue consumer)
    : array_(std::move(array)), shared_(*array_.buffer()), consumer_(std::move(consumer)) {}

Loan::~Loan() {
  if (!consumer_ || is_forked_child()) return;
  try {
    array_.device().queue().follow(native(consumer_));
  } catch (const std::exception&) {
    return;  // the queue is broken, and its next use says so
  }
}

std::optional<UsmKind> usm_kind(Device& device, const void* address) {
  const sycl::queue& queue = device.queue().native();
  const sycl::usm::alloc kind = sycl::get_pointer_type(address, queue.get_context());
  if (kind == sycl::usm::alloc::unknown) return std::nullopt;
  if (kind == sycl::usm::alloc::host) return UsmKind::host;
  if (sycl::get_pointer_device(address, queue.get_context()) != queue.get_device()) {
    return std::nullopt;
  }
  return kind == sycl::usm::alloc::shared ? UsmKind::shared : UsmKind::device;
}

Array borrow(Device& device, const Offer& offer, DType dtype, std::shared_ptr<void> owner) {
  const int64_t item = item_size(dtype);
  if (offer.shape.size() != offer.strides.size()) {
    fail("shape ", offer.shape, " does not match strides ", offer.strides);
  }
  if (offer.item_bytes < item || offer.item_bytes % item != 0) {
    fail("an item of ", offer.item_bytes, " bytes cannot be cut into parts of ", item);
  }
  if (checked_size(offer.shape) == 0) fail("an array with no elements has no memory to share");
  const std::optional<Reach> reach = checked_reach(offer.shape, offer.strides);
  int64_t bytes = 0;
  if (!reach || __builtin_sub_overflow(reach->last, reach->first, &bytes) ||
      __builtin_add_overflow(bytes, 1, &bytes) ||
      __builtin_mul_overflow(bytes, offer.item_bytes, &bytes)) {
    fail("an array of shape ", offer.shape, " and strides ", offer.strides, " is too large");
  }
  std::byte* base = offer.first + (reach->first * offer.item_bytes);
  const std::optional<UsmKind> kind = usm_kind(device, base);
  if (!kind || usm_kind(device, base + bytes - 1) != kind) {
    fail("an array of shape ", offer.shape, " and strides ", offer.strides,
         " reaches outside the USM of ", device.info().id());
  }

  const int64_t parts = offer.item_bytes / item;
  Dims shape = offer.shape;
  Dims strides = offer.strides;
  for (int axis = 0; axis < shape.size(); ++axis) {
    strides[axis] = shape[axis] == 1 ? 0 : strides[axis] * parts;
  }
  if (parts > 1) {
    shape.push_back(parts);
    strides.push_back(1);
  }
  // A loop that only imports would otherwise hold every earlier array until it reads a result.
  Queue& queue = device.queue();
  queue.release_retired();
  std::shared_ptr<std::byte> memory(base, [&queue, owner = std::move(owner)](std::byte*) mutable {
    if (!is_forked_child()) queue.retire(std::move(owner));
  });
  auto buffer = std::make_shared<Buffer>(device, std::move(memory), bytes, *kind, offer.read_only);
  return as_shared({std::move(buffer), dtype, shape, strides, -reach->first * parts});
}

bool shares_host_memory(const Device& device) {
  return device.info().kind == "cpu" && device.info().reaches_host_memory;
}

Array on_host_memory(const Array& layout, std::byte* first) {
  Device& device = layout.device();
  if (!shares_host_memory(device)) fail(device.info().id(), " cannot use the host's memory");
  if (first == nullptr && layout.size() > 0) fail("a tensor has no memory behind it");
  const Buffer& model = *layout.buffer();
  const std::shared_ptr<std::byte> memory(std::shared_ptr<void>(),
                                          first - (layout.offset() * item_size(layout.dtype())));
  return {std::make_shared<Buffer>(device, memory, model.bytes(), model.kind()), layout.dtype(),
          layout.shape(), layout.strides(), layout.offset()};
}

}  // namespace pyneedle::interop
