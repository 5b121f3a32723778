#include "runtime/buffer.hpp"

namespace pyneedle {

Deferral*& Deferral::innermost() {
  thread_local Deferral* deferral = nullptr;
  return deferral;
}

std::uint64_t Deferral::next_id() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

std::shared_ptr<Buffer> Buffer::twin(std::size_t bytes, const Label& label) const {
  auto other = std::make_shared<Buffer>(device_, bytes, kind_, label);
  other->origin_ = origin_;
  other->saved_by_ = saved_by_;
  return other;
}

void Buffer::annotate(const Annotation& annotation) {
  if (!awaits(Deferral::innermost())) {
    if (!is_pending()) allocation_.annotate(annotation);
    return;
  }
  if (annotation.module != 0) origin_.module = annotation.module;
  if (annotation.role != 0) origin_.role = annotation.role;
  if (saved_by_ == 0) saved_by_ = annotation.saved_by;
}

std::shared_ptr<Buffer> provided(std::shared_ptr<Buffer> buffer) {
  Deferral* deferral = Deferral::innermost();
  if (deferral == nullptr) {
    buffer->back();
    return buffer;
  }
  buffer->await(*deferral);
  if (deferral->keeps_origins && buffer->origin().stack == 0) buffer->locate();
  deferral->made.push_back(buffer);
  return buffer;
}

}  // namespace pyneedle
