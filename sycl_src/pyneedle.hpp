#pragma once

// All that a C++ program needs: devices, arrays, the kernels, launches of its own, plans and
// traces.

#include "kernels/attention/attention.hpp"
#include "kernels/conv/conv.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/gather/along.hpp"
#include "kernels/gather/gather.hpp"
#include "kernels/gemm/linear.hpp"
#include "kernels/gemm/matmul.hpp"
#include "kernels/join/join.hpp"
#include "kernels/norm/batch_norm.hpp"
#include "kernels/norm/group_norm.hpp"
#include "kernels/norm/layer_norm.hpp"
#include "kernels/optim/optim.hpp"
#include "kernels/padding/pad.hpp"
#include "kernels/pooling/pooling.hpp"
#include "kernels/random/distributions.hpp"
#include "kernels/random/random.hpp"
#include "kernels/reduce/reduce.hpp"
#include "kernels/resample/resample.hpp"
#include "kernels/rnn/lstm.hpp"
#include "kernels/scan/scan.hpp"
#include "kernels/scan/sequence.hpp"
#include "kernels/softmax/cross_entropy.hpp"
#include "kernels/softmax/softmax.hpp"
#include "kernels/sort/sort.hpp"
#include "kernels/transfer/transfer.hpp"
#include "launch/opcodes.hpp"
#include "launch/submission.hpp"
#include "memory/trace.hpp"
#include "plan/pause.hpp"
#include "plan/paused_replay.hpp"
#include "plan/planner.hpp"

namespace pyneedle {

/// Make one at the top of `main`: work that is still queued at exit crashes drivers.
class DrainAtExit {
 public:
  DrainAtExit() = default;
  DrainAtExit(const DrainAtExit&) = delete;
  DrainAtExit& operator=(const DrainAtExit&) = delete;
  ~DrainAtExit() {
    try {
      drain_devices();
    } catch (const std::exception&) {
      return;  // a broken queue has nothing left to wait for
    }
  }
};

}  // namespace pyneedle
