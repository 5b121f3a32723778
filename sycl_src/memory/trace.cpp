#include "memory/trace.hpp"

#include <algorithm>

namespace pyneedle {
namespace {

std::int64_t events_of(const Lifetime& released) { return released.born == 0 ? 1 : 2; }

}  // namespace

std::int64_t Trace::now_ns() const {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(Clock::now() - start_).count();
}

void Trace::inherit(const Lifetime& lifetime) {
  const std::scoped_lock lock(mutex_);
  add(lifetime);
}

void Trace::begin(Lifetime lifetime) {
  const std::scoped_lock lock(mutex_);
  lifetime.born = ++totals_.events;
  lifetime.born_ns = now_ns();
  add(lifetime);
}

void Trace::add(const Lifetime& lifetime) {
  live_.emplace(lifetime.id, lifetime);
  (lifetime.is_segment ? reserved_bytes_ : live_bytes_) += lifetime.bytes;
  totals_.peak_reserved_bytes = std::max(totals_.peak_reserved_bytes, reserved_bytes_);
  if (live_bytes_ <= totals_.peak_live_bytes) return;
  totals_.peak_live_bytes = live_bytes_;
  totals_.peak_event = totals_.events;
  for (const Lifetime& stale : kept_for_peak_) totals_.dropped_events += events_of(stale);
  kept_for_peak_.clear();
}

void Trace::end(std::uint64_t id, std::uint32_t stack) {
  const std::scoped_lock lock(mutex_);
  const auto entry = live_.find(id);
  if (entry == live_.end()) return;
  Lifetime& lifetime = released_.emplace_back(entry->second);
  live_.erase(entry);
  lifetime.died = ++totals_.events;
  lifetime.died_ns = now_ns();
  lifetime.release_stack = stack;
  (lifetime.is_segment ? reserved_bytes_ : live_bytes_) -= lifetime.bytes;
  if (released_.size() > max_released_) forget_oldest();
}

void Trace::forget_oldest() {
  const Lifetime& oldest = released_.front();
  totals_.complete_from = oldest.died;
  if (oldest.is_live_at(totals_.peak_event)) {
    kept_for_peak_.push_back(oldest);
  } else {
    totals_.dropped_events += events_of(oldest);
  }
  released_.pop_front();
}

void Trace::annotate(std::uint64_t id, const Annotation& annotation) {
  const std::scoped_lock lock(mutex_);
  const auto entry = live_.find(id);
  if (entry == live_.end()) return;
  Lifetime& lifetime = entry->second;
  if (!annotation.kernel.empty()) lifetime.label.kernel = annotation.kernel;
  if (annotation.module != 0) lifetime.origin.module = annotation.module;
  if (annotation.role != 0) lifetime.origin.role = annotation.role;
  if (lifetime.saved_by == 0) lifetime.saved_by = annotation.saved_by;
}

std::int64_t Trace::events() const {
  const std::scoped_lock lock(mutex_);
  return totals_.events;
}

Trace::Snapshot Trace::snapshot() const {
  std::unique_lock lock(mutex_);
  Snapshot result{totals_, kept_for_peak_};
  result.totals.elapsed_ns = now_ns();
  result.lifetimes.insert(result.lifetimes.end(), released_.begin(), released_.end());
  for (const auto& entry : live_) result.lifetimes.push_back(entry.second);
  lock.unlock();
  std::ranges::sort(result.lifetimes, {}, &Lifetime::id);
  return result;
}

std::vector<Lifetime> Trace::live_blocks() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Lifetime> blocks;
  for (const auto& entry : live_) {
    if (!entry.second.is_segment) blocks.push_back(entry.second);
  }
  return blocks;
}

}  // namespace pyneedle
