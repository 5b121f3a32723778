#include "kernels/gather/carries.hpp"

#include "launch/submission.hpp"

namespace pyneedle::lookup {
namespace {

using Counter =
    sycl::atomic_ref<std::int32_t, sycl::memory_order::relaxed, sycl::memory_scope::device,
                     sycl::access::address_space::global_space>;

/// One pick in 2**kSampleBits is counted.
constexpr int kSampleBits = 4;
/// At least this many values go to an average bucket, so that the counts are small beside them.
constexpr int64_t kBucketValues = 16;

/// The pick that stands for its group. The golden ratio keeps it out of step with any period.
PYNEEDLE_INLINE int64_t sampled_pick(int64_t group) {
  return (group << kSampleBits) +
         ((static_cast<std::uint32_t>(group) * 0x9E3779B9U) >> (32 - kSampleBits));
}

}  // namespace

CarryLayout::CarryLayout(const Table& table, int64_t picks, DType dtype) {
  const int64_t most_slots = (picks >> kSampleBits) / Bucket::kManySamples;
  if (!table.add || !is_floating(dtype) || most_slots == 0) return;
  if (table.rows == 0 || table.width == 0) return;
  const auto buckets = [&] { return ((table.rows - 1) >> row_bits) + 1; };
  while (buckets() > picks * table.width / kBucketValues) ++row_bits;
  errors_at = round_up(kBucketsAt + (buckets() * static_cast<int64_t>(sizeof(Bucket))), 64);
  bytes =
      errors_at + ((smaller(buckets(), most_slots) << row_bits) * table.width * item_size(dtype));
}

void submit_pick_counts(const Submission& submission, const CarryLayout& layout) {
  if (layout.bytes == 0) return;
  const int64_t rows = submission.params<Table>().rows;
  const auto* positions = submission.data<int64_t>(1);
  const int64_t groups = submission.array(1).size() >> kSampleBits;
  auto* const words = submission.scratch<std::int32_t>().data();
  const int64_t word_count = layout.bytes / 4;
  const Carries<std::byte> carries(layout, submission.scratch<std::byte>());
  const auto bucket_of = [=](int64_t group) {
    const int64_t row = positions[sampled_pick(group)];
    return row < 0 || row >= rows ? nullptr : carries.buckets + (row >> carries.row_bits);
  };

  if (!submission.on_gpu_schedule()) {
    return submission.for_each_task(1, [=](int64_t /*task*/) {
      for (int64_t i = 0; i < word_count; ++i) words[i] = 0;
#pragma nounroll
      for (int64_t group = 0; group < groups; ++group) {
        Bucket* const bucket = bucket_of(group);
        if (bucket == nullptr || bucket->samples == Bucket::kManySamples) continue;
        if (++bucket->samples == Bucket::kManySamples) bucket->slot = (*carries.taken)++;
      }
    });
  }

  submission.for_each_item(word_count, [=](int64_t i) { words[i] = 0; });
  // Which slot a bucket gets varies from run to run, but no sum depends on it.
  submission.for_each_item(groups, [=](int64_t group) {
    Bucket* const bucket = bucket_of(group);
    if (bucket == nullptr) return;
    const Counter samples(bucket->samples);
    if (samples.load() < Bucket::kManySamples && samples.fetch_add(1) + 1 == Bucket::kManySamples) {
      bucket->slot = Counter(*carries.taken).fetch_add(1);
    }
  });
}

}  // namespace pyneedle::lookup
