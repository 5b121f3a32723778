#include "memory/pool.hpp"

#include <algorithm>
#include <limits>

#include "base/arithmetic.hpp"
#include "base/host_hooks.hpp"

namespace pyneedle {
namespace {

constexpr std::size_t kUnbounded = std::numeric_limits<std::size_t>::max();

// Small blocks share segments of their own, so that they never pin a large one.
constexpr std::size_t kLargestSmallBlock = std::size_t{128} << 10;
constexpr std::size_t kSmallSegment = std::size_t{1} << 20;

// A large block is cut only from a segment of at most this many times its size.
constexpr std::size_t kMaxSplitRatio = 4;

// Before the pool grows, it releases cache past this multiple of the working set, plus the slack.
constexpr std::size_t kCacheRatio = 2;
constexpr std::size_t kCacheSlack = std::size_t{16} << 20;

std::size_t block_size(std::size_t requested) { return round_up(requested, Pool::kAlignment); }

BlockMap::Request tidy_request(std::size_t requested, UsmKind kind) {
  const std::size_t bytes = block_size(requested);
  const bool small = bytes <= kLargestSmallBlock;
  return {bytes, kind, small, small ? kUnbounded : bytes * kMaxSplitRatio};
}

}  // namespace

Allocation::~Allocation() {
  if (pool_ != nullptr) pool_->give_back(*this);
}

Pool::Pool(Upstream& upstream, std::size_t limit_bytes, std::size_t max_block_bytes)
    // The cap keeps every sum and multiple of a size from overflowing.
    : upstream_(upstream), max_block_bytes_(std::min(max_block_bytes, kUnbounded >> 4)) {
  stats_.limit_bytes = limit_bytes;
}

Pool::~Pool() {
  if (!abandoned_) trim_to(0);
}

Allocation Pool::allocate(std::size_t bytes, UsmKind kind) {
  if (auto allocation = try_allocate(bytes, kind)) return std::move(*allocation);
  if (bytes <= max_block_bytes_) {
    host_hooks().collect_garbage();
    if (auto allocation = try_allocate(bytes, kind)) return std::move(*allocation);
  }
  throw explain_failure(bytes);
}

std::optional<Allocation> Pool::try_allocate(std::size_t bytes, UsmKind kind) {
  if (bytes == 0) return Allocation();
  if (bytes > max_block_bytes_) return std::nullopt;
  std::optional<Allocation> allocation = take_cached(bytes, tidy_request(bytes, kind));
  if (!allocation) {
    blocking([&] {
      const std::scoped_lock lock(driver_mutex_);
      allocation = grow(bytes, kind);
    });
  }
  return allocation;
}

std::optional<Allocation> Pool::take_cached(std::size_t requested,
                                            const BlockMap::Request& request) {
  const std::scoped_lock lock(mutex_);
  if (const auto block = blocks_.take(request)) return hand_out(*block, requested);
  return std::nullopt;
}

std::optional<Allocation> Pool::grow(std::size_t requested, UsmKind kind) {
  const BlockMap::Request request = tidy_request(requested, kind);
  const std::size_t segment_bytes = request.small ? kSmallSegment : request.bytes;
  std::size_t ceiling = 0;
  {
    const std::scoped_lock lock(mutex_);
    const std::size_t working_set = std::max(working_set_bytes_, stats_.live_bytes + request.bytes);
    ceiling = std::min(stats_.limit_bytes, (kCacheRatio * working_set) + kCacheSlack);
  }
  trim_to(ceiling - std::min(ceiling, segment_bytes));
  if (auto allocation = add_segment(requested, kind, segment_bytes)) return allocation;

  // Memory is short: flush the cache, then give up tidiness to use any gap that fits.
  trim_to(0);
  for (const bool small : {true, false}) {
    if (auto allocation = take_cached(requested, {request.bytes, kind, small, kUnbounded})) {
      return allocation;
    }
  }
  return add_segment(requested, kind, request.bytes);
}

std::optional<Allocation> Pool::add_segment(std::size_t requested, UsmKind kind,
                                            std::size_t bytes) {
  std::unique_lock lock(mutex_);
  if (stats_.reserved_bytes + bytes > stats_.limit_bytes) return std::nullopt;
  lock.unlock();
  std::byte* base = upstream_.allocate(bytes, kind);
  if (base == nullptr) return std::nullopt;
  lock.lock();
  stats_.reserved_bytes += bytes;
  stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, stats_.reserved_bytes);
  const BlockMap::Request request = tidy_request(requested, kind);
  const Segment segment{base, bytes, kind, request.small, stats_.driver_allocs++};
  return hand_out(blocks_.add_and_take(segment, request.bytes), requested);
}

Allocation Pool::hand_out(BlockMap::Handle block, std::size_t requested) {
  stats_.requested_bytes += requested;
  stats_.live_bytes += block->bytes;
  ++stats_.live_blocks;
  stats_.peak_live_bytes = std::max(stats_.peak_live_bytes, stats_.live_bytes);
  working_set_bytes_ = std::max(working_set_bytes_, stats_.live_bytes);

  Allocation allocation;
  allocation.pool_ = this;
  allocation.block_ = block;
  allocation.data_ = block->segment.base + block->offset;
  allocation.requested_ = requested;
  return allocation;
}

void Pool::give_back(const Allocation& allocation) {
  if (abandoned_) return;
  const std::scoped_lock lock(mutex_);
  stats_.requested_bytes -= allocation.requested_;
  stats_.live_bytes -= allocation.block_->bytes;
  --stats_.live_blocks;
  blocks_.give_back(allocation.block_);
}

void Pool::trim_to(std::size_t reserved_bytes) {
  std::unique_lock lock(mutex_);
  if (stats_.reserved_bytes <= reserved_bytes) return;
  const auto segments = blocks_.remove_free_segments(stats_.reserved_bytes - reserved_bytes);
  for (const Segment& segment : segments) stats_.reserved_bytes -= segment.bytes;
  stats_.driver_frees += segments.size();
  lock.unlock();

  if (!segments.empty()) upstream_.wait();
  for (const Segment& segment : segments) upstream_.release(segment.base);
}

OutOfMemory Pool::explain_failure(std::size_t requested) const {
  const MemoryStats now = stats();
  const auto cause = [&] {
    if (requested > max_block_bytes_) return OomCause::block_limit;
    const std::size_t bytes = block_size(requested);
    if (now.live_bytes + bytes > now.limit_bytes) return OomCause::memory_limit;
    if (now.reserved_bytes + bytes > now.limit_bytes) return OomCause::fragmentation;
    return OomCause::driver_refusal;
  };
  return OutOfMemory({cause(), requested, max_block_bytes_, now});
}

MemoryStats Pool::stats() const {
  const std::scoped_lock lock(mutex_);
  MemoryStats now = stats_;
  now.largest_free_block = blocks_.largest_free_block();
  return now;
}

void Pool::reset_peak() {
  const std::scoped_lock lock(mutex_);
  stats_.peak_live_bytes = stats_.live_bytes;
  stats_.peak_reserved_bytes = stats_.reserved_bytes;
}

void Pool::empty_cache() {
  blocking([&] {
    const std::scoped_lock driver_lock(driver_mutex_);
    trim_to(0);
    const std::scoped_lock lock(mutex_);
    working_set_bytes_ = stats_.live_bytes;
  });
}

void Pool::set_limit(std::size_t bytes) {
  blocking([&] {
    const std::scoped_lock driver_lock(driver_mutex_);
    trim_to(bytes);
    const std::scoped_lock lock(mutex_);
    stats_.limit_bytes = bytes;
  });
}

}  // namespace pyneedle
