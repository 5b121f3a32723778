#include "launch/slicing.hpp"

#include <numeric>

namespace pyneedle {

Cut::Cut(const Launch& record, std::initializer_list<Share> shares, int64_t finest_rows)
    : finest_rows_(finest_rows) {
  axes_.fill(kWhole);
  for (const Share share : shares) add(record, share);
}

void Cut::add(const Launch& record, Share share) {
  const auto operands = std::ssize(record.operands);
  if (share.operand == kNoOperand || share.operand >= operands || !record.array(share.operand)) {
    return;
  }
  axes_.at(share.operand) = static_cast<std::int16_t>(share.axis);
  if (share.axis >= 0) coarsen(record.array(share.operand).extent(share.axis));
}

void Cut::coarsen(int64_t count) { rows_ = std::gcd(rows_, count); }

std::optional<int> first_long_axis(const Array& array, int count) {
  for (int axis = 0; axis < count; ++axis) {
    if (array.extent(axis) > 1) return axis;
  }
  return std::nullopt;
}

}  // namespace pyneedle
