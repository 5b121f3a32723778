#include "kernels/pooling/formulas.hpp"

namespace pyneedle::pooling {
namespace {

/// Larger windows are shared by several work-items.
constexpr int64_t kMostPixelsForOne = 36;

template <typename Storage>
using ChunkPooler = Pooler<Storage, simd::ChunkAccess<simd::kChunk<typename Storage::Real>>>;

template <typename Storage>
ChunkPooler<Storage> chunk_pooler(const Submission& submission) {
  bool aligned = submission.array(0).extent(1) % ChunkPooler<Storage>::kLanes == 0;
  for (int i = 0; i < 3; ++i) aligned &= simd::is_aligned(submission.data<std::byte>(i));
  return {submission, {aligned}};
}

/// Numbers the chunks of the written operand in the order of its memory.
struct Sites {
  int lanes;
  FastDivisor chunks;
  FastDivisor width;
  FastDivisor height;
  int64_t count;

  Sites(const Array& result, int chunk_lanes)
      : lanes(chunk_lanes),
        chunks(ceil_div(result.extent(1), lanes)),
        width(result.extent(3)),
        height(result.extent(2)),
        count(result.extent(0) * height.value() * width.value() * chunks.value()) {}

  PYNEEDLE_INLINE Site operator[](int64_t number) const {
    const int64_t channel = chunks.peel(number) * lanes;
    const int64_t x = width.peel(number);
    const int64_t y = height.peel(number);
    return {number, y, x, channel};
  }
};

/// A team pools a few sites. Each window is cut into slices that follow one another in row-major
/// order, so that merging them in turn picks the same maximum as one pass does.
template <typename Storage>
struct SlicedWindows {
  using Pooled = typename ChunkPooler<Storage>::Pooled;
  static constexpr int kSliceBits = 5;
  static constexpr int kSlices = 1 << kSliceBits;
  static constexpr int kSites = kTeamSize / kSlices;

  ChunkPooler<Storage> pooler;
  Sites sites;
  /// Rows are cut into 2**column_bits pieces, only if no slice then has more than one row.
  int column_bits = 0;

  SlicedWindows(const ChunkPooler<Storage>& chunks, const Sites& all) : pooler(chunks), sites(all) {
    while (pooler.g.height.size << (column_bits + 1) <= kSlices) ++column_bits;
  }

  static PYNEEDLE_INLINE Range piece(Range whole, int index, int bits) {
    return {whole.begin + ((whole.length() * index) >> bits),
            whole.begin + ((whole.length() * (index + 1)) >> bits)};
  }

  PYNEEDLE_INLINE void operator()(const Team<kTeamSize>& team, int64_t task, Pooled* local) const {
    const PoolGeometry& g = pooler.g;
    const int slice = team.member() / kSites;
    const int64_t number = (task * kSites) + (team.member() % kSites);
    const Site site = sites[number];
    if (number < sites.count) {
      const Range rows = g.height.window(site.y).within(g.height.input);
      const Range columns = g.width.window(site.x).within(g.width.input);
      local[team.member()] =
          pooler.pool(site, piece(rows, slice >> column_bits, kSliceBits - column_bits),
                      piece(columns, slice & ((1 << column_bits) - 1), column_bits));
    }
    team.barrier();
    if (slice > 0 || number >= sites.count) return;
    Pooled pooled = local[team.member()];
    for (int i = 1; i < kSlices; ++i) {
      const Pooled later = local[(i * kSites) + team.member()];
      if (pooler.winners != nullptr) {
        pooler.keep_larger(pooled, later);
      } else {
        pooled.value += later.value;
      }
    }
    pooler.finish(site, pooled);
  }
};

}  // namespace

void forward_on_gpu(const Submission& submission) {
  dispatch_storage(submission, submission.array(0).dtype(), [&]<typename Storage>() {
    const ChunkPooler<Storage> pooler = chunk_pooler<Storage>(submission);
    const Sites sites(submission.array(0), ChunkPooler<Storage>::kLanes);
    if (pooler.g.height.size * pooler.g.width.size <= kMostPixelsForOne) {
      submission.for_each_item(sites.count, [=](int64_t i) { pooler.forward(sites[i]); });
    } else {
      using Sliced = SlicedWindows<Storage>;
      submission.for_each_team<typename Sliced::Pooled>(ceil_div(sites.count, Sliced::kSites),
                                                        kTeamSize, Sliced(pooler, sites));
    }
  });
}

void backward_on_gpu(const Submission& submission) {
  dispatch_storage(submission, submission.array(0).dtype(), [&]<typename Storage>() {
    const ChunkPooler<Storage> pooler = chunk_pooler<Storage>(submission);
    const Sites sites(submission.array(0), ChunkPooler<Storage>::kLanes);
    submission.for_each_item(sites.count, [=](int64_t i) { pooler.backward(sites[i]); });
  });
}

}  // namespace pyneedle::pooling
