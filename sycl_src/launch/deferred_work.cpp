#include "launch/deferred_work.hpp"

#include <unordered_set>

namespace pyneedle {
namespace {

Array on(std::shared_ptr<Buffer> buffer, const Array& view) {
  return {std::move(buffer), view.dtype(), view.shape(), view.strides(), view.offset()};
}

}  // namespace

std::vector<Array> DeferredWork::waiting() const {
  std::vector<Array> arrays;
  for (const std::weak_ptr<Buffer>& made : recording_.made) {
    const auto buffer = made.lock();
    if (!buffer || !buffer->awaits(&recording_)) continue;
    arrays.emplace_back(buffer, DType::uint8, Dims{static_cast<int64_t>(buffer->bytes())}, Dims{1},
                        0);
  }
  return arrays;
}

void DeferredWork::provide(const Array& array) const {
  if (!awaits(array)) return;
  array.buffer()->back();
  array.buffer()->note_computed();
}

void DeferredWork::move_to_placeholders() {
  std::vector<Launch> recorded = recording_.launches;
  recording_.discard();
  for (Launch& record : recorded) {
    for (Operand& operand : record.operands) {
      if (!operand.array || !awaits(operand.array)) continue;
      std::shared_ptr<Buffer>& placeholder = placeholders_[buffer_of(operand)];
      if (!placeholder) {
        placeholder = operand.array.buffer()->twin();
        originals_[placeholder.get()] = operand.array.buffer();
      }
      operand.array = on(placeholder, operand.array);
    }
    launches_.push_back(std::move(record));
  }
}

/// Which launches cannot wait. The live buffers that they write are added to `wanted`.
std::vector<bool> DeferredWork::find_urgent(Buffers& wanted) const {
  std::unordered_set<const Buffer*> written;
  const auto cannot_wait = [&](const Operand& operand) {
    return operand.array &&
           (!originals_.contains(buffer_of(operand)) || written.contains(buffer_of(operand)));
  };
  std::vector<bool> urgent;
  for (const Launch& record : launches_) {
    urgent.push_back(record.kernel->effects.runs_on_host ||
                     std::ranges::any_of(record.operands, cannot_wait));
    for (const Operand& operand : record.operands) {
      if (!urgent.back() || !is_written(operand)) continue;
      written.insert(buffer_of(operand));
      const auto found = originals_.find(buffer_of(operand));
      if (found == originals_.end()) continue;
      if (auto original = found->second.lock()) wanted[found->first] = std::move(original);
    }
  }
  return urgent;
}

/// The urgent launches, and all that they and the wanted buffers depend on, in order.
std::vector<Launch> DeferredWork::launches_for(const Buffers& wanted,
                                               const std::vector<bool>& urgent) const {
  std::unordered_set<const Buffer*> needed;
  const auto is_needed = [&](const Operand& operand) {
    return is_written(operand) &&
           (wanted.contains(buffer_of(operand)) || needed.contains(buffer_of(operand)));
  };
  std::vector<Launch> launches;
  for (std::size_t at = launches_.size(); at-- > 0;) {
    const Launch& record = launches_[at];
    if (!urgent[at] && std::ranges::none_of(record.operands, is_needed)) continue;
    launches.push_back(record);
    for (const Operand& operand : record.operands) {
      if (operand.access != Access::write) needed.insert(buffer_of(operand));
    }
  }
  std::ranges::reverse(launches);
  return launches;
}

/// A placeholder that `buffers` does not list gets a temporary, which lives until its last use.
void DeferredWork::run(std::vector<Launch> launches, Buffers buffers) const {
  for (Launch& record : launches) {
    for (Operand& operand : record.operands) {
      if (!originals_.contains(buffer_of(operand))) continue;
      std::shared_ptr<Buffer>& buffer = buffers[buffer_of(operand)];
      if (!buffer) buffer = operand.array.buffer()->twin();
      operand.array = on(buffer, operand.array);
    }
  }
  buffers.clear();
  unrecorded([&] {
    for (Launch& record : launches) submit(std::exchange(record, {}));
  });
}

void DeferredWork::compute(std::span<const Array> wanted) {
  move_to_placeholders();
  Buffers results;
  for (const Array& array : wanted) {
    const auto found = placeholders_.find(array.buffer().get());
    if (awaits(array) && found != placeholders_.end()) {
      results[found->second.get()] = array.buffer();
    }
  }
  const std::vector<bool> urgent = find_urgent(results);
  std::vector<Launch> due = launches_for(results, urgent);
  std::vector<Launch> rest;
  for (std::size_t at = 0; at < launches_.size(); ++at) {
    if (!urgent[at]) rest.push_back(std::move(launches_[at]));
  }
  launches_ = std::move(rest);
  run(std::move(due), results);
  for (const auto& [placeholder, buffer] : results) buffer->note_computed();
  for (const Array& array : wanted) provide(array);  // nothing writes to it
}

}  // namespace pyneedle
