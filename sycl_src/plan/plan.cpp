// Making a plan. replay.cpp runs it.

#include "plan/plan.hpp"

#include "plan/rewrites.hpp"

namespace pyneedle::plan {
namespace {

Layout layout_of(const Structure& structure, const PlanOptions& options) {
  Program program(structure);
  const RewriteCounts early = run_rewrites(program, options, false);
  Layout layout = choose_layout(program, options);
  layout.facts.rewrites.insert(layout.facts.rewrites.begin(), early.begin(), early.end());
  return layout;
}

}  // namespace

Plan::Plan(Structure structure, const PlanOptions& options)
    : structure_(std::move(structure)), layout_(layout_of(structure_, options)) {}

std::shared_ptr<Buffer> blank_for(const Layout::Place& place, const Call& call) {
  if (!place.original) {
    return std::make_shared<Buffer>(*place.slot.device, place.slot.bytes, place.slot.kind);
  }
  const Buffer& whole = *call.bindings[*place.original].buffer;
  Label label = whole.label();
  if (place.is_slice && label.rank > 0) {
    // As a matrix of as many of the whole's innermost rows as it has room for.
    const int64_t columns = label.shape().back();
    const std::size_t row_bytes = whole.bytes() / (Dims::of(label.shape()).product() / columns);
    label.extents = {static_cast<int64_t>(ceil_div(place.slot.bytes, row_bytes)), columns};
    label.rank = 2;
  }
  return whole.twin(place.slot.bytes, label);
}

}  // namespace pyneedle::plan
