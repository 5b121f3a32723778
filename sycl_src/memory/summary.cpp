#include <algorithm>
#include <iomanip>
#include <map>

#include "base/errors.hpp"
#include "memory/out_of_memory.hpp"
#include "memory/trace.hpp"

namespace pyneedle {
namespace {

struct Share {
  std::string contents;
  std::size_t bytes = 0;
  std::size_t blocks = 0;
};

std::string contents_of(const Label& label) {
  std::string text = label.is_scratch ? "scratch" : "bytes";
  if (!label.dtype.empty()) {
    std::string extents;
    for (const auto extent : label.shape()) extents += concat(extents.empty() ? "" : ", ", extent);
    text = concat(label.dtype, " (", extents, ")");
  }
  return label.kernel.empty() ? text : concat(text, " from ", label.kernel);
}

template <typename Filter>
std::string table(std::string_view title, const Trace::Snapshot& snapshot, const Filter& counts) {
  std::map<Label, Share> by_label;
  Share total;
  for (const Lifetime& life : snapshot.lifetimes) {
    if (life.is_segment || !counts(life)) continue;
    for (Share* share : {&by_label[life.label], &total}) {
      share->bytes += life.bytes;
      ++share->blocks;
    }
  }
  std::vector<Share> rows;
  rows.reserve(by_label.size());
  for (const auto& [label, share] : by_label) {
    rows.push_back({contents_of(label), share.bytes, share.blocks});
  }
  std::ranges::stable_sort(rows, std::greater(), &Share::bytes);
  std::string text = concat(title, ": ", format_bytes(total.bytes), " in ", total.blocks,
                            total.blocks == 1 ? " block\n" : " blocks\n");
  for (const Share& row : rows) {
    text += concat(std::setw(12), format_bytes(row.bytes), std::setw(6), row.blocks, " x  ",
                   row.contents, "\n");
  }
  return text;
}

}  // namespace

std::string summarise(const Trace::Snapshot& snapshot) {
  const Trace::Totals& totals = snapshot.totals;
  const auto at_peak = [&](const Lifetime& life) { return life.is_live_at(totals.peak_event); };
  const auto survives = [&](const Lifetime& life) {
    return life.born > 0 && life.is_live_at(totals.events);
  };
  return concat(totals.events, " events; at most ", format_bytes(totals.peak_reserved_bytes),
                " reserved\n", table("Live at the peak", snapshot, at_peak),
                table("New and still live", snapshot, survives));
}

}  // namespace pyneedle
