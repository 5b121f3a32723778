#include "cuda_adapter/queue.hpp"

#include <span>

#include "cuda_adapter/answer.hpp"

using pyneedle::cuda::driver;
using pyneedle::cuda::reference_to;

ur_queue_handle_t_::ur_queue_handle_t_(ur_context_handle_t owner)
    : context(reference_to(owner)), stream(nullptr, {owner->native()}) {
  const pyneedle::cuda::CurrentContext current(owner->native());
  CUstream created = nullptr;
  driver().cuStreamCreate(&created, CU_STREAM_NON_BLOCKING);
  stream.reset(created);
}

ur_event_handle_t_::ur_event_handle_t_(ur_queue_handle_t queue)
    : context(reference_to(queue->context.get())), native(nullptr, {context->native()}) {
  CUevent created = nullptr;
  driver().cuEventCreate(&created, CU_EVENT_DISABLE_TIMING);
  native.reset(created);
  driver().cuEventRecord(created, queue->stream.get());
}

namespace pyneedle::cuda {
namespace {

void create(ur_context_handle_t context, ur_device_handle_t device,
            const ur_queue_properties_t* properties, ur_queue_handle_t* out) {
  // The others that we allow are hints.
  constexpr ur_queue_flags_t kUnsupported =
      UR_QUEUE_FLAG_PROFILING_ENABLE | UR_QUEUE_FLAG_ON_DEVICE | UR_QUEUE_FLAG_ON_DEVICE_DEFAULT |
      UR_QUEUE_FLAG_USE_DEFAULT_STREAM | UR_QUEUE_FLAG_SYNC_WITH_DEFAULT_STREAM;
  require(device == context->device, UR_RESULT_ERROR_INVALID_DEVICE);
  require(properties == nullptr || (properties->flags & kUnsupported) == 0,
          UR_RESULT_ERROR_UNSUPPORTED_FEATURE);
  hand_over(out, context);
}

void describe_queue(ur_queue_handle_t queue, ur_queue_info_t query, std::size_t room, void* out,
                    std::size_t* size) {
  const Answer answer{room, out, size};
  switch (query) {
    case UR_QUEUE_INFO_CONTEXT:
      return answer.as<ur_context_handle_t>(queue->context.get());
    case UR_QUEUE_INFO_DEVICE:
      return answer.as<ur_device_handle_t>(queue->context->device);
    case UR_QUEUE_INFO_EMPTY: {
      const CurrentContext current(queue->context->native());
      return answer.as<ur_bool_t>(
          driver().cuStreamQuery.succeeds_unless(CUDA_ERROR_NOT_READY, queue->stream.get()));
    }
    default:
      Answer::unknown();
  }
}

void finish(ur_queue_handle_t queue) {
  const CurrentContext current(queue->context->native());
  driver().cuStreamSynchronize(queue->stream.get());
}

/// Every command is with the driver already.
void flush(ur_queue_handle_t /*queue*/) {}

void barrier(ur_queue_handle_t queue, std::uint32_t count, const ur_event_handle_t* after,
             ur_event_handle_t* done) {
  enqueue(queue, {count, after, done}, [](CUstream /*stream*/) {});
}

void barrier_with_hints(ur_queue_handle_t queue, const ur_exp_enqueue_ext_properties_t* /*hints*/,
                        std::uint32_t count, const ur_event_handle_t* after,
                        ur_event_handle_t* done) {
  barrier(queue, count, after, done);
}

void wait(std::uint32_t count, const ur_event_handle_t* events) {
  for (ur_event_handle_t event : std::span(events, count)) {
    const CurrentContext current(event->context->native());
    driver().cuEventSynchronize(event->native.get());
  }
}

/// After a kernel's fault nothing more will run, so its event is over. SYCL also asks this in
/// destructors, where an error would end the process; the next wait raises it.
ur_event_status_t status_of(ur_event_handle_t event) try {
  const CurrentContext current(event->context->native());
  const bool is_over = driver().cuEventQuery.attempt(event->native.get()) != CUDA_ERROR_NOT_READY;
  return is_over ? UR_EVENT_STATUS_COMPLETE : UR_EVENT_STATUS_SUBMITTED;
} catch (const Failure&) {
  return UR_EVENT_STATUS_COMPLETE;
}

void describe_event(ur_event_handle_t event, ur_event_info_t query, std::size_t room, void* out,
                    std::size_t* size) {
  const Answer answer{room, out, size};
  switch (query) {
    case UR_EVENT_INFO_CONTEXT:
      return answer.as<ur_context_handle_t>(event->context.get());
    case UR_EVENT_INFO_COMMAND_EXECUTION_STATUS:
      return answer.as<ur_event_status_t>(status_of(event));
    default:
      Answer::unknown();
  }
}

}  // namespace

void add_queue_functions(Table& table) {
  PYNEEDLE_IMPLEMENT(table, urQueueCreate, create);
  PYNEEDLE_IMPLEMENT(table, urQueueGetInfo, describe_queue);
  PYNEEDLE_IMPLEMENT(table, urQueueFinish, finish);
  PYNEEDLE_IMPLEMENT(table, urQueueFlush, flush);
  PYNEEDLE_IMPLEMENT(table, urQueueRetain, retain<ur_queue_handle_t_>);
  PYNEEDLE_IMPLEMENT(table, urQueueRelease, release<ur_queue_handle_t_>);
  PYNEEDLE_IMPLEMENT(table, urEnqueueEventsWait, barrier);
  PYNEEDLE_IMPLEMENT(table, urEnqueueEventsWaitWithBarrier, barrier);
  PYNEEDLE_IMPLEMENT(table, urEnqueueEventsWaitWithBarrierExt, barrier_with_hints);
  PYNEEDLE_IMPLEMENT(table, urEventWait, wait);
  PYNEEDLE_IMPLEMENT(table, urEventGetInfo, describe_event);
  PYNEEDLE_IMPLEMENT(table, urEventRetain, retain<ur_event_handle_t_>);
  PYNEEDLE_IMPLEMENT(table, urEventRelease, release<ur_event_handle_t_>);
}

}  // namespace pyneedle::cuda
