// Runs a launch: block after block, and in a block each warp as far as its next barrier.
#include <cfenv>
#include <utility>

#include "errors.hpp"
#include "memory.hpp"
#include "ptx_handlers.hpp"

namespace mock_cuda::ptx {
namespace {

// The caller's thread may flush subnormals or round otherwise, and a kernel must not change it.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
  std::fenv_t saved_;
};

// Lanes of a warp that are at the same step.
struct Path {
  size_t step;
  Lanes lanes;
};

Dimensions position_in(const Dimensions& size, uint64_t index) {
  return {static_cast<uint32_t>(index % size[0]), static_cast<uint32_t>(index / size[0] % size[1]),
          static_cast<uint32_t>(index / size[0] / size[1])};
}

class WarpRunner {
 public:
  WarpRunner(const Program& program, Launch& launch, const GlobalMemory& memory,
             std::span<std::byte> shared, uint64_t first_thread)
      : steps_(program.steps),
        local_(program.local_bytes * kWarpSize),
        warp_{Registers(program.row_count), memory, launch.arguments, shared, local_} {
    Registers& registers = warp_.registers;
    for (const auto& [row, bits] : program.constants) registers.set_uniform(row, bits);
    set_uniform(kBlockSizeRows, launch.block);
    set_uniform(kGridSizeRows, launch.grid);
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      const Dimensions thread = position_in(launch.block, first_thread + lane);
      for (unsigned axis = 0; axis < 3; ++axis) {
        registers.overwrite(kThreadRows + axis, kAllLanes)[lane] = thread[axis];
      }
      registers.overwrite(kLaneRow, kAllLanes)[lane] = lane;
      if (first_thread + lane < volume(launch.block)) threads_ |= Lanes{1} << lane;
    }
  }

  void start(const Dimensions& block) {
    set_uniform(kBlockRows, block);
    std::fill(local_.begin(), local_.end(), kGarbage);
    for (auto& copies : warp_.copies.pending) copies.clear();
    waiting_ = {0, threads_};
  }

  // False once all its threads have ended.
  bool run_to_barrier() {
    schedule(waiting_);
    waiting_ = {};
    while (!ready_.empty()) {
      const Path path = ready_.back();
      ready_.pop_back();
      follow(path);
    }
    if (gathered_.lanes != 0) throw_divergence();
    return waiting_.lanes != 0;
  }

 private:
  void set_uniform(RowIndex x, const Dimensions& values) {
    for (unsigned axis = 0; axis < 3; ++axis) {
      warp_.registers.set_uniform(x + axis, values[axis]);
    }
  }

  // The path that is furthest behind goes first, so lanes that have diverged meet again.
  void schedule(Path path) {
    if (path.lanes == 0) return;
    auto place = ready_.end();
    while (place != ready_.begin() && place[-1].step <= path.step) --place;
    if (place != ready_.end() && place->step == path.step) {
      place->lanes |= path.lanes;
    } else {
      ready_.insert(place, path);
    }
  }

  Lanes enabled(const Step& step, Lanes lanes) {
    if (step.guard == kNoRow) return lanes;
    Lanes set = 0;
    if (warp_.registers.is_uniform(step.guard, lanes)) {
      set = (warp_.registers.uniform(step.guard) & 1) != 0 ? kAllLanes : 0;
    } else {
      const Row& guard = warp_.registers.row(step.guard);
      for_each_lane(lanes,
                    [&](unsigned lane) { set |= static_cast<Lanes>(guard[lane] & 1) << lane; });
    }
    return lanes & (step.guard_negated ? ~set : set);
  }

  // Runs until the path branches, stops, or catches up with another.
  void follow(Path path) {
    const size_t meeting = ready_.empty() ? steps_.size() : ready_.back().step;
    while (path.step != meeting) {
      const Step& step = steps_[path.step++];
      const Lanes lanes = enabled(step, path.lanes);
      if (lanes == 0) continue;
      if (step.flow == Flow::next || (step.flow == Flow::whole_warp && lanes == kAllLanes)) {
        step.handler(step, warp_, lanes);
        continue;
      }
      if (step.flow == Flow::branch && lanes == path.lanes && ready_.empty()) {
        path.step = step.immediate;
        continue;
      }
      if (step.flow == Flow::branch) schedule({static_cast<size_t>(step.immediate), lanes});
      if (step.flow == Flow::whole_warp) gather({path.step - 1, lanes});
      if (step.flow == Flow::barrier) arrive({path.step, lanes});
      path.lanes &= ~lanes;
      break;
    }
    schedule(path);
  }

  // On a card, such a warp hangs or gets garbage.
  [[noreturn]] static void throw_divergence() {
    throw Fault{CUDA_ERROR_LAUNCH_FAILED, "only part of a warp reached an mma, ldmatrix or shfl"};
  }

  void gather(Path path) {
    if (gathered_.lanes != 0 && gathered_.step != path.step) throw_divergence();
    gathered_ = {path.step, gathered_.lanes | path.lanes};
    if (gathered_.lanes == kAllLanes) schedule(std::exchange(gathered_, {}));
  }

  void arrive(Path path) {
    if (waiting_.lanes != 0 && waiting_.step != path.step) {
      throw Fault{CUDA_ERROR_LAUNCH_FAILED, "the threads of a warp wait at different barriers"};
    }
    waiting_ = {path.step, waiting_.lanes | path.lanes};
  }

  std::span<const Step> steps_;
  std::vector<std::byte> local_;
  Warp warp_;
  Lanes threads_ = 0;
  std::vector<Path> ready_;  // By falling step.
  Path waiting_{};
  Path gathered_{};  // At a step that needs the whole warp.
};

}  // namespace

void compute(const Step& step, Warp& warp, Lanes lanes) {
  Registers& registers = warp.registers;
  const Operation& operation = *step.operation;
  const RowIndex result = step.rows[0];
  const std::span sources(&step.rows[1], operation.source_count);

  uint64_t values[kMaxSources];
  size_t count = 0;
  for (; count < sources.size() && registers.is_uniform(sources[count], lanes); ++count) {
    values[count] = registers.uniform(sources[count]);
  }
  if (count == sources.size()) return registers.set_uniform(result, operation.once(values), lanes);

  const uint64_t* rows[kMaxSources];
  bool in_place = false;
  for (size_t i = 0; i < sources.size(); ++i) {
    rows[i] = registers.row(sources[i]).data();
    in_place |= sources[i] == result;
  }
  Row& target = registers.overwrite(result, lanes);
  if (lanes == kAllLanes && !in_place) return operation.in_all_lanes(rows, target.data());
  Row results;
  operation.in_all_lanes(rows, results.data());
  for_each_lane(lanes, [&](unsigned lane) { target[lane] = results[lane]; });
}

void set_rounding(const Step& step, Warp&, Lanes) {
  std::fesetround(static_cast<int>(step.immediate));
}

void trap(const Step&, Warp&, Lanes) { throw Fault{CUDA_ERROR_LAUNCH_FAILED, "a trap"}; }

void execute(const Program& program, Launch& launch, const GlobalMemory& memory) {
  const DefaultFloatEnvironment environment;
  std::vector<std::byte> shared(program.static_shared_bytes + launch.dynamic_shared_bytes);
  std::vector<WarpRunner> warps;
  for (uint64_t thread = 0; thread < volume(launch.block); thread += kWarpSize) {
    warps.emplace_back(program, launch, memory, shared, thread);
  }
  for (uint64_t block = 0; block < volume(launch.grid); ++block) {
    std::fill(shared.begin(), shared.end(), kGarbage);
    for (WarpRunner& warp : warps) warp.start(position_in(launch.grid, block));
    for (bool waiting = true; waiting;) {
      waiting = false;
      // Odd blocks take their warps backwards, so a missing barrier shows whichever is ahead.
      for (size_t i = 0; i < warps.size(); ++i) {
        waiting |= warps[block % 2 == 0 ? i : warps.size() - 1 - i].run_to_barrier();
      }
    }
  }
}

}  // namespace mock_cuda::ptx
