#pragma once

#include "cuda_adapter/context.hpp"

/// One stream, so commands run in order whatever the queue's properties.
struct ur_queue_handle_t_ : pyneedle::cuda::CountedHandle {
  explicit ur_queue_handle_t_(ur_context_handle_t owner);

  pyneedle::cuda::Reference<ur_context_handle_t_> context;
  pyneedle::cuda::Owned<CUstream> stream;
};

/// The end of all that its queue held when it was made.
struct ur_event_handle_t_ : pyneedle::cuda::CountedHandle {
  /// The queue's context must be current.
  explicit ur_event_handle_t_(ur_queue_handle_t queue);

  pyneedle::cuda::Reference<ur_context_handle_t_> context;
  pyneedle::cuda::Owned<CUevent> native;
};

namespace pyneedle::cuda {

/// The last three arguments of every `urEnqueue` function.
struct Ordering {
  std::uint32_t count;
  const ur_event_handle_t* after;
  ur_event_handle_t* done;  ///< null if nobody will wait for this command
};

template <typename Command>
void enqueue(ur_queue_handle_t queue, const Ordering& ordering, const Command& command) {
  const CurrentContext current(queue->context->native());
  for (std::uint32_t i = 0; i < ordering.count; ++i) {
    driver().cuStreamWaitEvent(queue->stream.get(), ordering.after[i]->native.get(), 0);
  }
  command(queue->stream.get());
  if (ordering.done != nullptr) hand_over(ordering.done, queue);
}

}  // namespace pyneedle::cuda
