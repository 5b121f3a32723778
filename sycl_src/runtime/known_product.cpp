#include "runtime/known_product.hpp"

#include "base/errors.hpp"
#include "runtime/usm.hpp"

namespace pyneedle {
namespace {

constexpr int kSide = 16;
constexpr int kTile = kSide * kSide;
constexpr int kGroups = 2;

/// A group multiplies one tile of `left` by `right`.
struct Matrices {
  float left[kGroups * kTile];
  float right[kTile];
  float product[kGroups * kTile];
};

struct Operands {
  Matrices* matrices;
  float scale;
};

void queue_product(sycl::handler& handler, const Operands& operands) {
  const sycl::local_accessor<float> left(kTile, handler);
  const sycl::local_accessor<float> right(kTile, handler);
  handler.parallel_for(
      sycl::nd_range<1>(kGroups * kTile, kTile), [operands, left, right](sycl::nd_item<1> item) {
        const std::size_t at = item.get_local_id(0);
        left[at] = operands.matrices->left[item.get_global_id(0)];
        right[at] = operands.matrices->right[at];
        sycl::group_barrier(item.get_group());
        float sum = 0;
        for (std::size_t k = 0; k < kSide; ++k) {
          sum += left[(at / kSide * kSide) + k] * right[(k * kSide) + (at % kSide)];
        }
        operands.matrices->product[item.get_global_id(0)] = operands.scale * sum;
      });
}

}  // namespace

std::optional<std::string> error_in_known_product(sycl::queue& queue) {
  // Small whole numbers, so that every sum is exact, and positive, so that none is the initial 0.
  constexpr float kScale = 3;
  Matrices host{};
  for (int i = 0; i < kGroups * kTile; ++i) host.left[i] = static_cast<float>(1 + (i % 7));
  for (int i = 0; i < kTile; ++i) host.right[i] = static_cast<float>(1 + (i % 5));

  const UsmPointer<Matrices> device(sycl::malloc_device<Matrices>(1, queue), {queue.get_context()});
  if (!device) return "it has no memory left";
  queue.memcpy(device.get(), &host, sizeof host);
  queue.submit([&](sycl::handler& handler) { queue_product(handler, {device.get(), kScale}); });
  queue.memcpy(host.product, device->product, sizeof host.product);
  queue.wait();

  for (int i = 0; i < kGroups * kTile; ++i) {
    float expected = 0;
    for (int k = 0; k < kSide; ++k) {
      expected +=
          kScale * host.left[(i / kSide * kSide) + k] * host.right[(k * kSide) + (i % kSide)];
    }
    if (host.product[i] != expected) {
      return concat("element ", i, " of a small known product is ", host.product[i], ", not ",
                    expected);
    }
  }
  return std::nullopt;
}

}  // namespace pyneedle
