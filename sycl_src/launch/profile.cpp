#include "launch/profile.hpp"

#include <atomic>

#include "launch/cost.hpp"

namespace pyneedle {
namespace {

std::mutex profiles_mutex;  // also guards the contents of every profile
[[clang::no_destroy]] std::vector<std::shared_ptr<Profile>> running;
std::atomic<bool> has_running = false;

Profile::Case case_of(const Launch& record) {
  Profile::Case result{.kernel = std::string(record.kernel->name),
                       .device = record.device().info().id(),
                       .bytes = bytes_moved(record),
                       .flops = static_cast<int64_t>(2 * multiply_adds(record))};
  for (const auto& [array, access] : record.operands) {
    auto& shape = result.shapes.emplace_back();
    if (array) shape.emplace(array.shape().begin(), array.shape().end());
  }
  return result;
}

int64_t nanoseconds(Profile::Clock::duration duration) {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(duration).count();
}

}  // namespace

void Profile::start(std::shared_ptr<Profile> profile) {
  const std::scoped_lock lock(profiles_mutex);
  running.push_back(std::move(profile));
  has_running = true;
}

void Profile::stop(const std::shared_ptr<Profile>& profile) {
  const std::scoped_lock lock(profiles_mutex);
  std::erase(running, profile);
  has_running = !running.empty();
}

bool Profile::any_running() { return has_running.load(std::memory_order_relaxed); }

void Profile::note(const Launch& record, Clock::time_point start, Clock::time_point end) {
  const Case key = case_of(record);
  const int64_t duration = nanoseconds(end - start);
  const std::scoped_lock lock(profiles_mutex);
  for (const auto& profile : running) {
    auto& tallies = profile->tallies_;
    Tally& tally = tallies.try_emplace(key, Tally{std::ssize(tallies)}).first->second;
    ++tally.calls;
    tally.total_ns += duration;
    tally.best_ns = smaller(tally.best_ns, duration);
    if (profile->spans_.size() < profile->max_spans_) {
      profile->spans_.push_back({tally.index, nanoseconds(start - profile->start_), duration});
    }
  }
}

std::map<Profile::Case, Profile::Tally> Profile::tallies() const {
  const std::scoped_lock lock(profiles_mutex);
  return tallies_;
}

std::vector<Profile::Span> Profile::spans() const {
  const std::scoped_lock lock(profiles_mutex);
  return spans_;
}

}  // namespace pyneedle
