// Entry points for streams and events.
#include "driver.hpp"

using namespace mock_cuda;

namespace {

void synchronise(const Marker& marker) {
  if (marker.stream == nullptr) return;
  marker.stream->finish(marker.count);
  marker.stream->context.report_fault();
}

void query(const Marker& marker) {
  if (marker.stream == nullptr) return;
  const bool ready = marker.stream->poll(marker.count);
  marker.stream->context.report_fault();
  if (!ready) throw Failure{CUDA_ERROR_NOT_READY};
}

// To wait for the null stream is to wait for the blocking streams too.
std::vector<Marker> all_work_of(Stream& stream) {
  std::vector<Marker> markers;
  if (stream.context.null_stream.get() == &stream) markers = stream.implicit_dependencies();
  markers.push_back(stream.mark());
  return markers;
}

}  // namespace

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return serve(__func__, [&](Driver& driver) {
    Context& context = driver.current();
    require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags %#x", flags);
    CUstream& result = output(handle);
    result = driver.streams.add(context, Stream::create(context, flags == CU_STREAM_DEFAULT));
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return serve(__func__, [&](Driver& driver) {
    driver.current();
    driver.streams.destroy(handle);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return serve(__func__, [&](Driver& driver) {
    for (const Marker& marker : all_work_of(driver.stream(handle))) synchronise(marker);
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return serve(__func__, [&](Driver& driver) {
    for (const Marker& marker : all_work_of(driver.stream(handle))) query(marker);
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent event_handle, unsigned flags) {
  return serve(__func__, [&](Driver& driver) {
    Stream& stream = driver.stream(stream_handle);
    const Event& event = driver.events[event_handle];
    require(flags == CU_EVENT_WAIT_DEFAULT, CUDA_ERROR_INVALID_VALUE, "unknown flags %#x", flags);
    if (event.marker.stream != nullptr) stream.wait_for(event.marker);
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return serve(__func__, [&](Driver& driver) {
    Context& context = driver.current();
    const bool timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
    const unsigned allowed = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING |
                             (timed ? CU_EVENT_DEFAULT : CU_EVENT_INTERPROCESS);
    require((flags & ~allowed) == 0, CUDA_ERROR_INVALID_VALUE, "invalid flags %#x", flags);
    CUevent& result = output(handle);
    result = driver.events.add(context, std::make_shared<Event>(Event{context, timed}));
  });
}

CUresult cuEventRecord(CUevent event_handle, CUstream stream_handle) {
  return serve(__func__, [&](Driver& driver) {
    Stream& stream = driver.stream(stream_handle);
    Event& event = driver.events[event_handle];
    require(&event.context == &stream.context, CUDA_ERROR_INVALID_HANDLE,
            "the event and the stream are of different contexts");
    event.record(stream);
  });
}

CUresult cuEventQuery(CUevent handle) {
  return serve(__func__, [&](Driver& driver) { query(driver.events[handle].marker); });
}

CUresult cuEventSynchronize(CUevent handle) {
  return serve(__func__, [&](Driver& driver) { synchronise(driver.events[handle].marker); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return serve(__func__, [&](Driver& driver) {
    const Event& start = driver.events[start_handle];
    const Event& end = driver.events[end_handle];
    require(&start.context == &end.context, CUDA_ERROR_INVALID_HANDLE,
            "the events are of different contexts");
    require(start.timed && end.timed, CUDA_ERROR_INVALID_HANDLE, "an event has timing disabled");
    require(start.marker.stream && end.marker.stream, CUDA_ERROR_INVALID_HANDLE,
            "an event was never recorded");
    query(start.marker);
    query(end.marker);
    output(milliseconds) = static_cast<float>(*end.milliseconds - *start.milliseconds);
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return serve(__func__, [&](Driver& driver) { driver.events.destroy(handle); });
}
