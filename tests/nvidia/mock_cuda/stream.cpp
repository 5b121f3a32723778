#include "stream.hpp"

#include <algorithm>
#include <ctime>

namespace mock_cuda {
namespace {

constexpr size_t kMaxBacklog = 1024;
constexpr size_t kMaxHeldBytes = 256 << 20;

double now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) * 1e-6;
}

}  // namespace

void Context::finish() {
  for (const auto& stream : streams) stream->finish();
}

std::shared_ptr<Stream> Stream::create(Context& context, bool blocking) {
  std::erase_if(context.streams, [](const auto& stream) {
    return stream.use_count() == 1 && stream->backlog_.empty();
  });
  return context.streams.emplace_back(std::make_shared<Stream>(context, blocking));
}

void Stream::submit(std::function<void()> action, size_t held_bytes) {
  push({std::move(action), implicit_dependencies(), held_bytes, now()});
}

void Stream::wait_for(const Marker& marker) {
  push({[] {}, {marker}, 0, now()});
}

void Stream::finish(uint64_t count) {
  while (!finished(count)) {
    run(backlog_.front());
    held_bytes_ -= backlog_.front().held_bytes;
    backlog_.pop_front();
    ++finished_;
  }
}

bool Stream::poll(uint64_t count) {
  finish(std::min(count, polled_));
  polled_ = std::max(count, polled_);
  return finished(count);
}

std::vector<Marker> Stream::implicit_dependencies() const {
  std::vector<Marker> markers;
  for (const auto& other : context.streams) {
    const bool one_is_null = context.null_stream == other || context.null_stream.get() == this;
    if (one_is_null && blocking_ && other->blocking_ && other.get() != this &&
        !other->backlog_.empty()) {
      markers.push_back(other->mark());
    }
  }
  return markers;
}

void Stream::push(Work work) {
  while (backlog_.size() >= kMaxBacklog || held_bytes_ > kMaxHeldBytes) finish(finished_ + 1);
  held_bytes_ += work.held_bytes;
  backlog_.push_back(std::move(work));
  ++submitted_;
}

void Stream::run(const Work& work) {
  milliseconds_ = std::max(milliseconds_, work.submitted_at);
  for (const Marker& marker : work.after) {
    marker.stream->finish(marker.count);
    milliseconds_ = std::max(milliseconds_, marker.stream->milliseconds_);
  }
  if (context.fault != CUDA_SUCCESS) return;
  const double start = now();
  try {
    work.action();
  } catch (const Fault& fault) {
    complain(fault.what);
    context.fault = fault.code;
  }
  milliseconds_ += now() - start;
}

void Event::record(Stream& stream) {
  milliseconds = std::make_shared<double>();
  stream.submit([&stream, stamp = milliseconds] { *stamp = stream.milliseconds(); });
  marker = stream.mark();
}

}  // namespace mock_cuda
