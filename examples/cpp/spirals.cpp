// Trains stacked Linear layers to tell three spirals apart: spirals [DEVICE].

#include <cmath>
#include <iostream>
#include <pyneedle/pyneedle.hpp>
#include <random>
#include <vector>

namespace {

namespace ndl = pyneedle;
using ndl::Array;
using ndl::DType;
using ndl::Scalar;

constexpr int64_t kPoints = 600;
constexpr int64_t kClasses = 3;
constexpr int kSteps = 300;

// A kernel of the program's own. Pointers exist only here, when the launch is queued.
void submit_spirals(const ndl::Submission& submission) {
  auto* points = submission.data<float>(0);
  auto* labels = submission.data<int64_t>(1);
  const int64_t count = submission.array(1).size();
  submission.queue().submit([&](sycl::handler& handler) {
    handler.parallel_for(sycl::range<1>(count), [=](sycl::id<1> id) {
      const auto i = static_cast<int64_t>(id[0]);
      const float radius = 0.1F + (static_cast<float>(i) / static_cast<float>(count));
      const float angle = (6 * radius) + (2.0944F * static_cast<float>(i % kClasses));
      points[2 * i] = radius * sycl::cos(angle);
      points[(2 * i) + 1] = radius * sycl::sin(angle);
      labels[i] = i % kClasses;
    });
  });
}

const ndl::Kernel kSpirals{"spirals", submit_spirals};

template <typename T>
std::vector<T> read(const Array& array) {
  std::vector<T> values(array.size());
  ndl::download(array, std::as_writable_bytes(std::span(values)));
  return values;
}

/// A random parameter with Adam's state.
ndl::OptimizerSlot parameter(ndl::Device& device, const ndl::Dims& shape, int64_t fan_in,
                             std::mt19937& generator) {
  std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(fan_in)));
  std::vector<float> values(shape.product());
  for (float& value : values) value = normal(generator);
  const Array array = Array::empty(device, shape, DType::float32);
  ndl::upload(array, std::as_bytes(std::span(values)));
  return {.parameter = array,
          .first_moment = ndl::full(device, shape, DType::float32, Scalar::of(0.0)),
          .second_moment = ndl::full(device, shape, DType::float32, Scalar::of(0.0)),
          .steps = ndl::full(device, {}, DType::int64, Scalar::of(int64_t{0}))};
}

class Network {
 public:
  Network(ndl::Device& device, const std::vector<int64_t>& widths)
      : rate_(ndl::full(device, {}, DType::float32, Scalar::of(0.01))),
        one_(ndl::full(device, {}, DType::float32, Scalar::of(1.0))) {
    std::mt19937 generator(0);
    for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
      slots_.push_back(parameter(device, {widths[i], widths[i + 1]}, widths[i], generator));
      slots_.push_back(parameter(device, {widths[i + 1]}, widths[i], generator));
    }
  }

  /// Each layer's input, and then the logits.
  [[nodiscard]] std::vector<Array> forward(const Array& x) const {
    std::vector<Array> values{x};
    for (std::size_t at = 0; at < slots_.size(); at += 2) {
      const bool relu = at + 2 < slots_.size();
      values.push_back(
          ndl::linear(values.back(), slots_[at].parameter, slots_[at + 1].parameter, relu));
    }
    return values;
  }

  /// Returns the loss. Each activation goes back to the pool as soon as backward has passed it.
  Array train(const Array& x, const Array& labels) {
    std::vector<Array> values = forward(x);
    const auto [loss, statistics] = ndl::cross_entropy(values.back(), labels, std::nullopt);
    Array grad = ndl::cross_entropy_backward(one_, values.back(), labels, statistics, std::nullopt);
    for (std::size_t end = slots_.size(); end > 0; end -= 2) {
      const Array relu_output = end < slots_.size() ? values.back() : Array();
      values.pop_back();
      const ndl::LayerGradients gradients = ndl::linear_backward(
          grad, values.back(), slots_[end - 2].parameter, relu_output, {.wanted = end > 2}, {}, {});
      grad = gradients.input;
      slots_[end - 2].gradient = gradients.weight;
      slots_[end - 1].gradient = gradients.bias;
    }
    ndl::adam_step(slots_, rate_, {});
    return loss;
  }

 private:
  std::vector<ndl::OptimizerSlot> slots_;  // each layer's weight, then its bias
  Array rate_;
  Array one_;
};

void train(ndl::Device& device) {
  const Array points = Array::empty(device, {kPoints, 2}, DType::float32);
  const Array labels = Array::empty(device, {kPoints}, DType::int64);
  ndl::launch({.kernel = &kSpirals, .operands = {ndl::writes(points), ndl::writes(labels)}});

  Network network(device, {2, 64, 64, kClasses});
  for (int step = 0; step <= kSteps; ++step) {
    const Array loss = network.train(points, labels);
    if (step % 100 == 0) std::cout << "step " << step << ": loss " << read<float>(loss)[0] << '\n';
  }

  const std::vector<float> logits = read<float>(network.forward(points).back());
  const std::vector<int64_t> truth = read<int64_t>(labels);
  int right = 0;
  for (int64_t i = 0; i < kPoints; ++i) {
    const auto row = logits.begin() + (i * kClasses);
    right += std::max_element(row, row + kClasses) - row == truth[i] ? 1 : 0;
  }
  std::cout << right << " of " << kPoints << " points are right\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const ndl::DrainAtExit drain;
  ndl::Device& device = ndl::find_device(argc > 1 ? argv[1] : "cpu");
  const auto trace = std::make_shared<ndl::Trace>(100'000);
  device.pool().attach(trace);
  train(device);
  std::cout << ndl::summarise(trace->snapshot());
} catch (const std::exception& error) {
  std::cerr << "spirals: " << error.what() << '\n';
  return 1;
}
