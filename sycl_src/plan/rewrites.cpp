#include "plan/rewrites.hpp"

namespace pyneedle::plan {

std::vector<std::string_view> rewrite_names() {
  std::vector<std::string_view> names;
  std::ranges::transform(kRewrites, std::back_inserter(names), &Rewrite::name);
  names.insert(names.begin() + std::ranges::count(kRewrites, false, &Rewrite::is_late),
               kRowsRewrite);
  return names;
}

RewriteCounts run_rewrites(Program& program, const PlanOptions& options, bool late) {
  for (const std::string& name : options.rewrites) {
    if (std::ranges::count(rewrite_names(), name) == 0) fail("no rewrite is named ", name);
  }
  RewriteCounts counts;
  for (const Rewrite& rewrite : kRewrites) {
    if (rewrite.is_late == late && options.has_rewrite(rewrite.name)) {
      counts.emplace_back(rewrite.name, rewrite.apply(program));
    }
  }
  return counts;
}

}  // namespace pyneedle::plan
