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

/// Counts one request.
bool must_refuse_allocation() {
  std::int64_t left = allocations_left.load(std::memory_order_relaxed);
  while (left > 0) {
    if (allocations_left.compare_exchange_weak(left, left - 1)) return false;
  }
  return left == 0;
}

BlockMap::Request tidy_request(std::size_t bytes, UsmKind kind) {
  const bool small = bytes <= kLargestSmallBlock;
  return {bytes, kind, small, small ? kUnbounded : bytes * kMaxSplitRatio};
}

Lifetime lifetime_of(const Segment& segment, const Origin& origin = {}) {
  return {.id = segment.serial,
          .is_segment = true,
          .kind = segment.kind,
          .bytes = segment.bytes,
          .requested = segment.bytes,
          .address = reinterpret_cast<std::uintptr_t>(segment.base),
          .segment = segment.serial,
          .origin = origin};
}

Lifetime lifetime_of(const BlockMap::Block& block, const Origin& origin = {}) {
  return {.id = block.id,
          .kind = block.segment.kind,
          .bytes = block.bytes,
          .requested = block.requested,
          .address = reinterpret_cast<std::uintptr_t>(block.segment.base) + block.offset,
          .segment = block.segment.serial,
          .label = block.label,
          .origin = origin};
}

}  // namespace

Allocation::~Allocation() {
  if (pool_ != nullptr) pool_->give_back(*this);
}

Label Allocation::label() const {
  if (pool_ == nullptr) return {};
  const std::scoped_lock lock(pool_->mutex_);
  return block_->label;
}

void Allocation::annotate(const Annotation& annotation) const {
  if (pool_ == nullptr || pool_->abandoned_) return;
  const std::scoped_lock lock(pool_->mutex_);
  if (!annotation.kernel.empty()) block_->label.kernel = annotation.kernel;
  for (const auto& trace : pool_->traces_) trace->annotate(block_->id, annotation);
}

std::optional<std::ptrdiff_t> Allocation::find_overrun() const {
  if (pool_ == nullptr || !pool_->has_guards()) return std::nullopt;
  return find_broken_guard(*pool_->mode_.debug, whole_block(), {data_, requested_});
}

Pool::Pool(Upstream& upstream, std::size_t limit_bytes, std::size_t max_block_bytes,
           AllocatorMode mode)
    : upstream_(upstream),
      // The cap keeps every sum and multiple of a size from overflowing.
      max_block_bytes_(std::min(max_block_bytes, kUnbounded >> 4)),
      mode_(mode),
      poisons_releases_(has_guards()) {
  stats_.limit_bytes = limit_bytes;
}

Pool::~Pool() {
  if (!abandoned_) trim_to(0);
}

std::size_t Pool::block_size(std::size_t requested) const {
  return round_up(requested, kAlignment) + (2 * guard_bytes());
}

Allocation Pool::allocate(std::size_t bytes, UsmKind kind, const Label& label,
                          const Origin& origin) {
  if (auto allocation = try_allocate(bytes, kind, label, origin)) return std::move(*allocation);
  if (bytes <= max_block_bytes_) {
    host_hooks().collect_garbage();
    if (auto allocation = try_allocate(bytes, kind, label, origin)) return std::move(*allocation);
  }
  throw explain_failure(bytes, label);
}

std::optional<Allocation> Pool::try_allocate(std::size_t bytes, UsmKind kind, const Label& label,
                                             const Origin& origin) {
  if (bytes == 0) return Allocation();
  if (bytes > max_block_bytes_ || must_refuse_allocation()) return std::nullopt;
  const Order order{bytes, tidy_request(block_size(bytes), kind), label,
                    traced_ && origin.stack == 0 ? host_hooks().locate_allocation() : origin};
  std::optional<Allocation> allocation;
  if (!mode_.bypass) allocation = take_cached(order, order.request);
  if (!allocation) {
    blocking([&] {
      const std::scoped_lock lock(driver_mutex_);
      allocation = grow(order);
    });
  }
  if (allocation && has_guards()) {
    arm_guards(*mode_.debug, allocation->whole_block(), {allocation->data(), bytes});
  }
  return allocation;
}

std::optional<Allocation> Pool::take_cached(const Order& order, const BlockMap::Request& request) {
  const std::scoped_lock lock(mutex_);
  if (const auto block = blocks_.take(request)) return hand_out(*block, order);
  return std::nullopt;
}

std::optional<Allocation> Pool::grow(const Order& order) {
  const BlockMap::Request& request = order.request;
  if (mode_.bypass) {
    // Not at the release itself, which is in a destructor and so must not wait.
    trim_to(0);
    return add_segment(order, request.bytes);
  }
  const std::size_t segment_bytes = request.small ? kSmallSegment : request.bytes;
  std::size_t ceiling = 0;
  {
    const std::scoped_lock lock(mutex_);
    const std::size_t working_set = std::max(working_set_bytes_, stats_.live_bytes + request.bytes);
    ceiling = std::min(stats_.limit_bytes, (kCacheRatio * working_set) + kCacheSlack);
  }
  trim_to(ceiling - std::min(ceiling, segment_bytes));
  if (auto allocation = add_segment(order, segment_bytes)) return allocation;

  // Memory is short: flush the cache, then give up tidiness to use any gap that fits.
  trim_to(0);
  for (const bool small : {true, false}) {
    if (auto allocation = take_cached(order, {request.bytes, request.kind, small, kUnbounded})) {
      return allocation;
    }
  }
  return add_segment(order, request.bytes);
}

std::optional<Allocation> Pool::add_segment(const Order& order, std::size_t bytes) {
  const BlockMap::Request& request = order.request;
  std::unique_lock lock(mutex_);
  if (stats_.reserved_bytes + bytes > stats_.limit_bytes) return std::nullopt;
  lock.unlock();
  std::byte* base = upstream_.allocate(bytes, request.kind);
  if (base == nullptr) return std::nullopt;
  lock.lock();
  stats_.reserved_bytes += bytes;
  stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, stats_.reserved_bytes);
  ++stats_.driver_allocs;
  const Segment segment{base, bytes, request.kind, request.small, ++last_id_};
  for (const auto& trace : traces_) trace->begin(lifetime_of(segment, order.origin));
  return hand_out(blocks_.add_and_take(segment, request.bytes), order);
}

Allocation Pool::hand_out(BlockMap::Handle block, const Order& order) {
  stats_.requested_bytes += order.requested;
  stats_.live_bytes += block->bytes;
  ++stats_.live_blocks;
  stats_.peak_live_bytes = std::max(stats_.peak_live_bytes, stats_.live_bytes);
  working_set_bytes_ = std::max(working_set_bytes_, stats_.live_bytes);
  block->id = ++last_id_;
  block->requested = order.requested;
  block->label = order.label;
  for (const auto& trace : traces_) trace->begin(lifetime_of(*block, order.origin));

  Allocation allocation;
  allocation.pool_ = this;
  allocation.block_ = block;
  allocation.data_ = block->segment.base + block->offset + guard_bytes();
  allocation.requested_ = order.requested;
  return allocation;
}

void Pool::give_back(const Allocation& allocation) {
  if (abandoned_) return;
  if (poisons_releases_) mode_.debug->fill(allocation.whole_block(), kPoison);
  const std::uint32_t stack = traced_ ? host_hooks().locate_release() : 0;
  const std::scoped_lock lock(mutex_);
  stats_.requested_bytes -= allocation.requested_;
  stats_.live_bytes -= allocation.block_->bytes;
  --stats_.live_blocks;
  for (const auto& trace : traces_) trace->end(allocation.block_->id, stack);
  blocks_.give_back(allocation.block_);
}

void Pool::trim_to(std::size_t reserved_bytes) {
  std::unique_lock lock(mutex_);
  if (stats_.reserved_bytes <= reserved_bytes) return;
  const auto segments = blocks_.remove_free_segments(stats_.reserved_bytes - reserved_bytes);
  for (const Segment& segment : segments) {
    stats_.reserved_bytes -= segment.bytes;
    for (const auto& trace : traces_) trace->end(segment.serial, 0);
  }
  stats_.driver_frees += segments.size();
  lock.unlock();

  if (!segments.empty()) upstream_.wait();
  for (const Segment& segment : segments) upstream_.release(segment.base);
}

void Pool::attach(std::shared_ptr<Trace> trace) {
  const std::scoped_lock lock(mutex_);
  for (const BlockMap::Block& block : blocks_.blocks()) {
    if (block.offset == 0) trace->inherit(lifetime_of(block.segment));
    if (block.used) trace->inherit(lifetime_of(block));
  }
  traces_.push_back(std::move(trace));
  traced_ = true;
}

void Pool::detach(const std::shared_ptr<Trace>& trace) {
  const std::scoped_lock lock(mutex_);
  std::erase(traces_, trace);
  traced_ = !traces_.empty();
}

std::vector<Lifetime> Pool::live_blocks() const {
  const std::scoped_lock lock(mutex_);
  if (!traces_.empty()) return traces_.front()->live_blocks();  // the oldest knows the most
  std::vector<Lifetime> live;
  for (const BlockMap::Block& block : blocks_.blocks()) {
    if (block.used) live.push_back(lifetime_of(block));
  }
  return live;
}

OutOfMemory Pool::explain_failure(std::size_t requested, const Label& label) const {
  const MemoryStats now = stats();
  const auto cause = [&] {
    if (requested > max_block_bytes_) return OomCause::block_limit;
    const std::size_t bytes = block_size(requested);
    if (now.live_bytes + bytes > now.limit_bytes) return OomCause::memory_limit;
    if (now.reserved_bytes + bytes > now.limit_bytes) return OomCause::fragmentation;
    return OomCause::driver_refusal;
  };
  return OutOfMemory({cause(), requested, max_block_bytes_, now, label, live_blocks()});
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
