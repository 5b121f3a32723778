#include "kernels/transfer/streaming.hpp"

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/transfer/stream_words.hpp"
#include "launch/recording.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

constexpr int64_t kTaskWords = 65536;
constexpr int64_t kWordBytes = sizeof(std::int32_t);

int64_t bytes_of(const Array& array) { return array.size() * item_size(array.dtype()); }

void submit_streamed_copy(const Submission& submission) {
  auto* to = reinterpret_cast<std::int32_t*>(submission.array(0).data());
  const auto* from = reinterpret_cast<const std::int32_t*>(submission.array(1).data());
  const int64_t words = bytes_of(submission.array(0)) / kWordBytes;
  submission.for_each_task(ceil_div(words, kTaskWords), [=](int64_t task) {
    const int64_t first = task * kTaskWords;
    stream_words(to + first, from + first, smaller(kTaskWords, words - first));
    end_streaming();
  });
}

const Kernel kStreamedCopy{"streamed_copy", submit_streamed_copy};

bool can_stream(const Array& target, const Array& source) {
  return target.device().info().schedule == Schedule::cpu && target.dtype() == source.dtype() &&
         item_size(target.dtype()) >= kWordBytes && target.shape() == source.shape() &&
         target.is_dense(target.order()) && source.is_dense(target.order()) &&
         !target.buffer()->overlaps(*source.buffer());
}

}  // namespace

void assign_all(std::span<const Array> targets, std::span<const Array> sources) {
  if (targets.size() != sources.size()) fail("each target needs one source");
  int64_t bytes = 0;
  for (const Array& target : targets) bytes += bytes_of(target);
  // A plan can merge a plain copy with its neighbours, or drop it.
  const bool streams = bytes >= kStreamedBytes && Recording::current() == nullptr;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (streams && can_stream(targets[i], sources[i])) {
      launch({.kernel = &kStreamedCopy, .operands = {writes(targets[i]), reads(sources[i])}});
    } else {
      assign(targets[i], sources[i]);
    }
  }
}

}  // namespace pyneedle
