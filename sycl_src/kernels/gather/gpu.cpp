#include "kernels/common/dispatch.hpp"
#include "kernels/common/fast_divisor.hpp"
#include "kernels/common/indices.hpp"
#include "kernels/common/lanes.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/common/team_scan.hpp"
#include "kernels/gather/carries.hpp"
#include "kernels/gather/record.hpp"
#include "launch/submission.hpp"

namespace pyneedle::lookup {
namespace {

using FullTeam = Team<kTeamSize>;

/// A team takes a list a tile at a time, and each member this many entries of it.
constexpr int kShare = 8;
constexpr int kTile = kShare * kTeamSize;

/// A list, cut into so few parts that one team can combine a value from each.
struct Parts {
  static constexpr int64_t kMost = 1024;

  int64_t size;
  int64_t length;
  int64_t count;

  explicit Parts(int64_t entries)
      : size(entries),
        length(round_up(larger(ceil_div(entries, kMost), 1), kTile)),
        count(larger(ceil_div(entries, length), 1)) {}

  [[nodiscard]] int64_t begin(int64_t part) const { return part * length; }
  [[nodiscard]] int64_t end(int64_t part) const { return smaller(begin(part + 1), size); }
};

/// Combines `value(i)` for each i in [begin, end), in any order. Every member gets the result.
template <typename Combine, typename Value>
PYNEEDLE_INLINE int64_t fold_range(const FullTeam& team, int64_t* local, int64_t begin, int64_t end,
                                   int64_t identity, const Combine& combine, const Value& value) {
  int64_t own = identity;
  for (int64_t i = begin + team.member(); i < end; i += kTeamSize) own = combine(own, value(i));
  return team_scan(team, local, own, identity, combine).total;
}

/// An Indexer that neither divides nor indexes its arrays at run time. Innermost axis first.
struct ItemIndexer {
  FastDivisor extents[kMaxRank];
  int64_t strides[kMaxRank] = {};
  int rank;

  explicit ItemIndexer(const Indexer& indexer) : rank(indexer.rank) {
    for (int axis = 0; axis < rank; ++axis) {
      extents[axis] = FastDivisor(indexer.shape[rank - 1 - axis]);
      strides[axis] = indexer.strides[rank - 1 - axis];
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t offset(int64_t index) const {
    int64_t result = 0;
    unrolled_while<kMaxRank>([&](auto axis) PYNEEDLE_INLINE_LAMBDA {
      const bool is_last = axis + 1 == rank;
      result += (is_last ? index : extents[axis].peel(index)) * strides[axis];
      return !is_last;
    });
    return result;
  }
};

/// Each work-item copies the bits of one unit: an element, or 16 bytes of an aligned row.
struct UnitGatherer {
  std::byte* out;
  const std::byte* source;
  const int64_t* positions;
  ItemIndexer rows;
  ItemIndexer columns;
  FastDivisor row_units;
  int64_t row_count;
  int64_t item_bytes;
  int64_t unit_bytes;

  PYNEEDLE_INLINE void operator()(int64_t unit) const {
    int64_t pick = unit;
    const int64_t column = row_units.peel(pick);
    const int64_t row = positions[pick];
    const bool exists = row >= 0 && row < row_count;
    const int64_t offset =
        (rows.offset(exists ? row : 0) * item_bytes) + (columns.offset(column) * unit_bytes);
    const auto copy = [&]<typename Bits>(Bits zero) {
      reinterpret_cast<Bits*>(out)[unit] =
          exists ? *reinterpret_cast<const Bits*>(source + offset) : zero;
    };
    if (unit_bytes == 16) return copy(simd::Vec<std::int32_t, 4>(0));
    if (unit_bytes == 8) return copy(int64_t{0});
    if (unit_bytes == 4) return copy(std::int32_t{0});
    if (unit_bytes == 2) return copy(std::uint16_t{0});
    copy(std::uint8_t{0});
  }
};

/// A row's lowest bits name its band, and the next ones its owner within the band's team. The team
/// lists its picks in order, and each owner's members apply its own, a column each. So an element
/// has one writer, and gets its values in the order of the positions.
template <typename T>
struct BandScatterer {
  static constexpr int kBatch = 8;

  struct Shared {
    int64_t rows[kTile];
    std::uint16_t picks[kTile];  ///< counted from the tile's first
    int scan[kTeamSize];
  };

  /// One member's column, with the row that it last changed kept in a register.
  struct Cursor {
    int64_t column;
    int64_t row = kNoRow;
    T value = 0;
    /// The rounding error of `value`, if the row is picked often.
    T error = 0;
    bool has_error = false;
  };

  T* out;
  const T* values;
  const int64_t* positions;
  int64_t count;
  Table table;
  int band_bits;
  int column_bits;
  Carries<T> carries;

  PYNEEDLE_INLINE void operator()(const FullTeam& team, int64_t task, std::byte* local) const {
    Shared& shared = *reinterpret_cast<Shared*>(local);
    const int owner = team.member() >> column_bits;
    Cursor cursor{((task >> band_bits) << column_bits) + low_bits(team.member(), column_bits)};
#pragma nounroll
    for (int64_t first = 0; first < count; first += kTile) {
      const int listed = list_picks(team, shared, first, low_bits(task, band_bits));
      if (cursor.column < table.width) apply_picks(shared, listed, first, owner, cursor);
    }
    flush(cursor);
  }

  static int64_t low_bits(int64_t number, int bits) { return number & ((int64_t{1} << bits) - 1); }

  PYNEEDLE_INLINE int list_picks(const FullTeam& team, Shared& shared, int64_t first,
                                 int64_t band) const {
    const int own_first = team.member() * kShare;
    int64_t rows[kShare];
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      rows[i] = first + own_first + i < count ? positions[first + own_first + i] : kNoRow;
    }
    const auto in_band = [&](int64_t row) {
      return low_bits(row, band_bits) == band && row >= 0 && row < table.rows;
    };
    int found = 0;
#pragma unroll
    for (const int64_t row : rows) found += in_band(row) ? 1 : 0;
    // The scan's barriers also wait for the members that still read the last tile's list.
    const Scanned<int> scanned = team_scan(team, shared.scan, found, 0, std::plus());
    int at = scanned.before;
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      if (!in_band(rows[i])) continue;
      shared.rows[at] = rows[i];
      shared.picks[at++] = own_first + i;
    }
    team.barrier();
    return scanned.total;
  }

  PYNEEDLE_INLINE void apply_picks(const Shared& shared, int listed, int64_t first, int owner,
                                   Cursor& cursor) const {
    const int last_owner = (kTeamSize >> column_bits) - 1;
#pragma nounroll
    for (int at = 0; at < listed; at += kBatch) {
      // A batch's loads are under way together.
      int64_t rows[kBatch];
      T batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const bool owns =
            at + i < listed && ((shared.rows[at + i] >> band_bits) & last_owner) == owner;
        rows[i] = owns ? shared.rows[at + i] : kNoRow;
        batch[i] =
            owns ? values[((first + shared.picks[at + i]) * table.width) + cursor.column] : 0;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (rows[i] == kNoRow) continue;
        if (rows[i] != cursor.row) {
          flush(cursor);
          cursor.row = rows[i];
          if (table.add) load(cursor);
        }
        apply(cursor, batch[i]);
      }
    }
  }

  PYNEEDLE_INLINE void load(Cursor& cursor) const {
    cursor.value = element(cursor);
    if constexpr (std::is_floating_point_v<T>) {
      cursor.has_error = carries.any() && carries.find(cursor.row) != kNoRow;
      if (cursor.has_error) cursor.error = carried(cursor);
    }
  }

  PYNEEDLE_INLINE void apply(Cursor& cursor, T value) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (cursor.has_error) {
        cursor.error += value;
        return settle(cursor.value, cursor.error);
      }
    }
    cursor.value = table.add ? cursor.value + value : value;
  }

  [[nodiscard]] PYNEEDLE_INLINE T& element(const Cursor& cursor) const {
    return out[(cursor.row * table.width) + cursor.column];
  }
  [[nodiscard]] PYNEEDLE_INLINE T& carried(const Cursor& cursor) const {
    return carries.errors[(carries.find(cursor.row) * table.width) + cursor.column];
  }
  PYNEEDLE_INLINE void flush(const Cursor& cursor) const {
    if (cursor.row != kNoRow) element(cursor) = cursor.value;
    if (cursor.has_error) carried(cursor) = cursor.error;
  }
};

/// The least n for which 2**n is at least `count`.
int bits_for(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1)));
}

}  // namespace

Scratch positions_scratch(const Device& device, int64_t size) {
  const Parts parts(size);
  if (device.info().schedule != Schedule::gpu || parts.count == 1) return {};
  const std::size_t bytes = parts.count * sizeof(int64_t);
  return {bytes, bytes};
}

void row_positions_on_gpu(const Submission& submission) {
  const auto range = submission.params<Range>();
  auto* out = submission.data<int64_t>(0);
  const auto* outer = submission.data<int64_t>(2);
  const Parts parts(submission.array(0).size());
  int64_t* first_bad_of_part = submission.scratch<int64_t>().data();
  IndexFault* fault = submission.fault();
  const auto least = [](int64_t a, int64_t b) { return smaller(a, b); };
  dispatch_float(submission.array(1).dtype(), [&]<typename T>() {
    const IndexList<T> indices{submission.data<std::byte>(1), submission.array(1).dtype()};
    const auto report = [=](int64_t first_bad) {
      if (first_bad == parts.size) return;
      indices.report(fault, IndexFault::Kind::index, first_bad, range.bound);
    };
    submission.for_each_team<int64_t>(
        parts.count, kTeamSize, [=](const FullTeam& team, int64_t part, int64_t* local) {
          const int64_t first_bad = fold_range(
              team, local, parts.begin(part), parts.end(part), parts.size, least, [&](int64_t i) {
                const int64_t inner = range.position(indices[i]);
                out[i] = range.row(outer == nullptr ? 0 : outer[i], inner);
                return inner == kNoRow ? i : parts.size;
              });
          if (team.member() != 0) return;
          if (parts.count == 1) return report(first_bad);
          first_bad_of_part[part] = first_bad;
        });
    if (parts.count == 1) return;
    submission.for_each_team<int64_t>(
        1, kTeamSize, [=](const FullTeam& team, int64_t /*task*/, int64_t* local) {
          const int64_t first_bad =
              fold_range(team, local, 0, parts.count, parts.size, least,
                         [&](int64_t part) { return first_bad_of_part[part]; });
          if (team.member() == 0) report(first_bad);
        });
  });
}

void true_positions_on_gpu(const Submission& submission) {
  auto* out = submission.data<int64_t>(0);
  const auto* mask = submission.data<std::uint8_t>(1);
  const int64_t count = submission.array(0).size();
  if (count == 0) return;
  const Parts parts(submission.array(1).size());
  int64_t* found_in_part = submission.scratch<int64_t>().data();
  // No part comes after the last, so none needs its count.
  submission.for_each_team<int64_t>(
      parts.count - 1, kTeamSize, [=](const FullTeam& team, int64_t part, int64_t* local) {
        const int64_t found =
            fold_range(team, local, parts.begin(part), parts.end(part), 0, std::plus(),
                       [&](int64_t i) { return mask[i] != 0 ? 1 : 0; });
        if (team.member() == 0) found_in_part[part] = found;
      });
  submission.for_each_team<int64_t>(
      parts.count, kTeamSize, [=](const FullTeam& team, int64_t part, int64_t* local) {
        int64_t found = fold_range(team, local, 0, part, 0, std::plus(),
                                   [&](int64_t earlier) { return found_in_part[earlier]; });
        for (int64_t tile = parts.begin(part); tile < parts.end(part); tile += kTile) {
          const int64_t first = tile + (team.member() * kShare);
          std::uint32_t trues = 0;
#pragma unroll
          for (int i = 0; i < kShare; ++i) {
            if (first + i < parts.size && mask[first + i] != 0) trues |= 1U << i;
          }
          const auto scanned =
              team_scan<int64_t>(team, local, sycl::popcount(trues), 0, std::plus());
          int64_t at = found + scanned.before;
#pragma unroll
          for (int i = 0; i < kShare; ++i) {
            if (((trues >> i) & 1) != 0 && at < count) out[at++] = first + i;
          }
          found += scanned.total;
        }
        if (part + 1 < parts.count) return;
        for (int64_t i = found + team.member(); i < count; i += kTeamSize) out[i] = kNoRow;
      });
}

void gather_on_gpu(const Submission& submission) {
  const auto table = submission.params<Table>();
  const Array& out = submission.array(0);
  const Array& source = submission.array(1);
  const int split = table.row_axes;
  const Indexer rows(source.shape().first(split), source.strides().first(split));
  const Indexer columns(after(source.shape(), split), after(source.strides(), split));
  const int64_t item_bytes = item_size(source.dtype());
  const auto whole_chunks = [&](int64_t items) { return items * item_bytes % 16 == 0; };
  const bool in_chunks = columns.is_flat() && whole_chunks(table.width) &&
                         std::ranges::all_of(rows.strides, whole_chunks) &&
                         simd::is_aligned(source.data()) && simd::is_aligned(out.data());
  const int64_t unit_bytes = in_chunks ? 16 : item_bytes;
  submission.for_each_item(
      out.size() * item_bytes / unit_bytes,
      UnitGatherer{out.data(), source.data(), submission.data<int64_t>(2), ItemIndexer(rows),
                   ItemIndexer(columns), FastDivisor(table.width * item_bytes / unit_bytes),
                   table.rows, item_bytes, unit_bytes});
}

void scatter_on_gpu(const Submission& submission) {
  const auto table = submission.params<Table>();
  const int64_t count = submission.array(1).size();
  if (count == 0 || submission.array(0).size() == 0) return;
  const int column_bits = bits_for(smaller(table.width, kTeamSize));
  const int64_t column_tiles = ceil_div(table.width, kTeamSize);
  // Every team reads every position, so there are no more teams than can run at once.
  const int64_t bands = ceil_div(2 * submission.info().compute_units, column_tiles);
  const int band_bits = bits_for(std::min({bands, table.rows, count}));
  const CarryLayout layout(table, count, submission.array(0).dtype());
  submit_pick_counts(submission, layout);
  dispatch_stored(submission.array(0).dtype(), [&]<typename T>() {
    submission.for_each_team<std::byte, kTeamSize, sizeof(T) == 4 ? 4 : 1>(
        column_tiles << band_bits, sizeof(typename BandScatterer<T>::Shared),
        BandScatterer<T>{submission.data<T>(0),
                         submission.data<T>(2),
                         submission.data<int64_t>(1),
                         count,
                         table,
                         band_bits,
                         column_bits,
                         {layout, submission.scratch<std::byte>()}});
  });
}

}  // namespace pyneedle::lookup
