#include "interop/aliasing.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>
#include <mutex>
#include <unordered_map>

namespace pyneedle::interop {
namespace {

/// The bytes that tensors on a buffer can reach: runs of `item_bytes`, the lowest at `begin`.
struct Footprint {
  std::uintptr_t begin = 0;
  std::uintptr_t bytes = 0;
  std::uintptr_t item_bytes = 0;
  Dims shape;
  Dims strides;  ///< in bytes, none negative

  /// The length of the stretch from `begin` that holds every byte's address modulo `period`.
  [[nodiscard]] std::uintptr_t width(int64_t period) const {
    std::uintptr_t result = item_bytes;
    for (int axis = 0; axis < shape.size(); ++axis) {
      result += (shape[axis] - 1) * (strides[axis] % period);
    }
    return result;
  }
};

Footprint footprint_of(const Buffer& buffer) {
  return {reinterpret_cast<std::uintptr_t>(buffer.data()), buffer.bytes(), buffer.bytes(), {}, {}};
}

Footprint footprint_of(const Array& array) {
  Footprint result = footprint_of(*array.buffer());
  result.item_bytes = item_size(array.dtype());
  result.shape = array.shape();
  for (const int64_t stride : array.strides()) {
    result.strides.push_back(std::abs(stride) * item_size(array.dtype()));
  }
  return result;
}

/// False is certain. It tells apart what is interleaved, such as two columns of one matrix.
bool may_overlap(const Footprint& a, const Footprint& b) {
  if (a.begin > b.begin) return may_overlap(b, a);
  if (a.begin + a.bytes <= b.begin) return false;
  const auto separates = [&](int64_t period) {
    if (period == 0) return false;
    const auto whole = static_cast<std::uintptr_t>(period);
    const std::uintptr_t gap = (b.begin - a.begin) % whole;
    return a.width(period) <= gap && gap + b.width(period) <= whole;
  };
  return std::ranges::none_of(a.strides, separates) && std::ranges::none_of(b.strides, separates);
}

/// Launches know nothing of aliases. A buffer catches up with theirs when its version is read.
class SharedBuffers {
 public:
  void add(Buffer& buffer, const Footprint& footprint) {
    buffer.note_shared();
    const std::scoped_lock lock(mutex_);
    const auto [place, is_new] = entries_.try_emplace(&buffer, Entry{&buffer, footprint});
    Entry& entry = place->second;
    ++entry.shares;
    if (!is_new) return;
    entry.not_own = buffer.version();
    entry.seen = writes_of_aliases(entry);
    entry.place = by_size_[std::bit_width(footprint.bytes)].emplace(footprint.begin, &entry);
    is_empty_ = false;
  }

  void remove(Buffer& buffer) {
    const std::scoped_lock lock(mutex_);
    Entry& entry = entries_.find(&buffer)->second;
    if (--entry.shares > 0) return;
    catch_up(entry);
    // Both sides of an alias's comparison fall alike, so it still finds the writes it has not seen.
    if (const std::uint64_t writes = entry.writes()) {
      for_each_alias(entry, [&](Entry& alias) { alias.seen -= writes; });
    }
    by_size_[std::bit_width(entry.footprint.bytes)].erase(entry.place);
    entries_.erase(&buffer);
    is_empty_ = entries_.empty();
  }

  void catch_up(Buffer& buffer) {
    if (is_empty_) return;
    const std::scoped_lock lock(mutex_);
    if (const auto found = entries_.find(&buffer); found != entries_.end()) catch_up(found->second);
  }

 private:
  struct Entry;
  using ByAddress = std::multimap<std::uintptr_t, Entry*>;

  struct Entry {
    Buffer* buffer = nullptr;
    Footprint footprint;
    ByAddress::iterator place;
    std::size_t shares = 0;
    /// The part of the version that is from before it was shared, or from catching up.
    std::uint64_t not_own = 0;
    /// The sum of its aliases' `writes` when it last caught up.
    std::uint64_t seen = 0;

    [[nodiscard]] std::uint64_t writes() const { return buffer->version() - not_own; }
  };

  template <typename Visit>
  void for_each_alias(const Entry& entry, const Visit& visit) {
    const Footprint& own = entry.footprint;
    for (auto& [bits, entries] : by_size_) {
      const std::uintptr_t reach = std::min(own.begin, std::uintptr_t{1} << bits);
      const auto end = entries.lower_bound(own.begin + own.bytes);
      for (auto at = entries.lower_bound(own.begin - reach); at != end; ++at) {
        if (at->second != &entry && may_overlap(own, at->second->footprint)) visit(*at->second);
      }
    }
  }

  std::uint64_t writes_of_aliases(const Entry& entry) {
    std::uint64_t sum = 0;
    for_each_alias(entry, [&](const Entry& alias) { sum += alias.writes(); });
    return sum;
  }

  void catch_up(Entry& entry) {
    const std::uint64_t writes = writes_of_aliases(entry);
    if (std::exchange(entry.seen, writes) == writes) return;
    entry.buffer->bump_version();
    ++entry.not_own;
  }

  std::mutex mutex_;
  std::atomic<bool> is_empty_ = true;
  std::unordered_map<const Buffer*, Entry> entries_;
  /// By the bit width of the size, which bounds how far below a buffer an alias can begin.
  std::map<int, ByAddress> by_size_;
};

SharedBuffers& shared_buffers() {
  [[clang::no_destroy]] static SharedBuffers instance;
  return instance;
}

}  // namespace

// A forked child may have inherited the lock while it was held, and launches nothing.

SharedBuffer::SharedBuffer(Buffer& buffer) : buffer_(buffer) {
  if (!is_forked_child()) shared_buffers().add(buffer_, footprint_of(buffer));
}

SharedBuffer::SharedBuffer(const Array& elements) : buffer_(*elements.buffer()) {
  if (!is_forked_child()) shared_buffers().add(buffer_, footprint_of(elements));
}

SharedBuffer::~SharedBuffer() {
  if (!is_forked_child()) shared_buffers().remove(buffer_);
}

std::uint64_t version_with_aliases(Buffer& buffer) {
  if (!is_forked_child()) shared_buffers().catch_up(buffer);
  return buffer.version();
}

}  // namespace pyneedle::interop
