#include "plan/recipe.hpp"

#include <ranges>
#include <unordered_set>

#include "plan/program.hpp"

namespace pyneedle::plan {
namespace {

bool is_statistic(const Launch& record, const Operand& operand) {
  return operand.access == Access::update && record.kernel->effects.updates_only_statistics;
}

}  // namespace

std::vector<Array> Recipe::run(std::span<const Array> inputs) const {
  if (inputs.size() != inputs_.size()) fail("a recipe needs ", inputs_.size(), " inputs");
  std::unordered_map<const Buffer*, std::shared_ptr<Buffer>> buffers;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    buffers[inputs_[i].buffer().get()] = inputs[i].buffer();
  }
  std::unordered_map<const Buffer*, std::size_t> last_use;
  for (std::size_t at = 0; at < launches_.size(); ++at) {
    for (const Operand& operand : launches_[at].operands) last_use[buffer_of(operand)] = at;
  }
  for (const Array& output : outputs_) last_use[output.buffer().get()] = launches_.size();

  for (std::size_t at = 0; at < launches_.size(); ++at) {
    Launch record = launches_[at];
    for (Operand& operand : record.operands) {
      if (!operand.array) continue;
      std::shared_ptr<Buffer>& buffer = buffers[buffer_of(operand)];
      if (!buffer) buffer = provided(operand.array.buffer()->twin());
      operand.array = moved_to(operand.array, buffer);
    }
    launch(std::move(record));
    for (const Operand& operand : launches_[at].operands) {
      if (last_use[buffer_of(operand)] == at) buffers.erase(buffer_of(operand));
    }
  }
  std::vector<Array> outputs;
  outputs.reserve(outputs_.size());
  for (const Array& output : outputs_) {
    outputs.push_back(moved_to(output, buffers.at(output.buffer().get())));
  }
  return outputs;
}

Transcript::Transcript(const Recording& recording) {
  for (const Launch& record : recording.launches) {
    note(record, [](const Buffer& buffer) { return buffer.is_pending(); });
  }
}

void Transcript::follow(const std::function<void()>& work) {
  const auto is_new = [](const Buffer& buffer) { return buffer.version() == 0; };
  listen([&](const Launch& record) { note(record, is_new); }, work);
}

void Transcript::note(const Launch& record, bool (*is_new)(const Buffer&)) {
  const Effects& effects = record.kernel->effects;
  bool can_repeat = !effects.copies_with_host && !effects.runs_on_host;
  Launch& noted =
      launches_.emplace_back(Launch{record.kernel, record.params, record.operands, record.epilogue,
                                    record.scratch, record.repeatable});
  for (Operand& operand : noted.operands) {
    if (!operand.array) continue;
    const Buffer& buffer = *operand.array.buffer();
    const auto [found, is_first] = entries_.try_emplace(&buffer);
    Entry& entry = found->second;
    if (is_first) {
      entry = {operand.array.buffer(), buffer.twin()};
      by_placeholder_[entry.placeholder.get()] = &entry;
      if (keeps_origins_) entry.placeholder->locate();
      if (operand.access != Access::write || !is_new(buffer)) entry.kept = operand.array;
    }
    if (!entry.kept && buffer.is_shared()) {  // another library may have written to it
      entry.kept = operand.array;
      entry.unchanged_from = launches_.size() - 1;
    }
    can_repeat &= !entry.kept || !is_written(operand) || is_statistic(record, operand);
    operand.array = moved_to(operand.array, entry.placeholder);
  }
  for (const Operand& operand : record.operands) {
    if (!is_written(operand)) continue;
    Entry& entry = entries_.at(buffer_of(operand));
    if (!can_repeat) entry.kept = operand.array;
    entry.unchanged_from = launches_.size();
    if (!buffer_of(operand)->is_shared()) continue;
    for (auto& [buffer, alias] : entries_) {
      if (alias.kept && buffer->overlaps(*buffer_of(operand))) {
        alias.unchanged_from = launches_.size();
      }
    }
  }
}

const Transcript::Entry& Transcript::entry_of(const Operand& noted) const {
  return *by_placeholder_.at(buffer_of(noted));
}

/// For each buffer that is not kept, whether repeating the launches would give it its last values.
std::unordered_map<const Transcript::Entry*, bool> Transcript::find_remakeable() const {
  std::unordered_map<const Entry*, bool> remakeable;
  for (std::size_t at = 0; at < launches_.size(); ++at) {
    const Launch& record = launches_[at];
    const bool can_repeat = std::ranges::all_of(record.operands, [&](const Operand& operand) {
      if (!operand.array) return true;
      const Entry& entry = entry_of(operand);
      if (entry.kept) return is_statistic(record, operand) || entry.unchanged_from <= at;
      return remakeable.try_emplace(&entry, true).first->second;
    });
    for (const Operand& operand : record.operands) {
      if (is_written(operand) && !can_repeat) remakeable[&entry_of(operand)] = false;
    }
  }
  return remakeable;
}

Transcript::Extract Transcript::extract(std::span<const Array> wanted) const {
  Extract result;
  Recipe& recipe = result.recipe;
  auto remakeable = find_remakeable();
  std::unordered_set<const Entry*> needed;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const auto found = entries_.find(wanted[i].buffer().get());
    if (found == entries_.end()) continue;
    const Entry& entry = found->second;
    if (entry.kept || !remakeable[&entry] || wanted[i].buffer()->is_shared()) continue;
    needed.insert(&entry);
    result.made.push_back(i);
    recipe.outputs_.push_back(moved_to(wanted[i], entry.placeholder));
  }
  const auto fills_need = [&](const Operand& operand) {
    return is_written(operand) && !entry_of(operand).kept && needed.contains(&entry_of(operand));
  };
  for (const Launch& noted : std::views::reverse(launches_)) {
    if (std::ranges::none_of(noted.operands, fills_need)) continue;
    for (Operand& operand : recipe.launches_.emplace_back(noted).operands) {
      if (!operand.array || operand.access == Access::write) continue;
      const Entry& entry = entry_of(operand);
      if (entry.kept && is_statistic(noted, operand)) {
        operand.array = moved_to(operand.array, entry.placeholder->twin());
      } else if (needed.insert(&entry).second && entry.kept) {
        recipe.inputs_.push_back(operand.array);
        result.inputs.push_back(entry.kept);
      }
    }
  }
  std::ranges::reverse(recipe.launches_);
  return result;
}

}  // namespace pyneedle::plan
