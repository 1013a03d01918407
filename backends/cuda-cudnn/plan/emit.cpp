#include "emit.hpp"

#include <algorithm>
#include <support/boundary.hpp>

#include "arguments.hpp"

namespace tenon::gpu {
namespace {

using Commands = std::vector<Command>;
using support::args_of;

// With few channels, cuDNN's quick filter gradients are the ones that use atomics, which we may not
// take. Up to this many pairs of input and output channels, it is not asked.
constexpr int kFewChannelPairs = 256;
// A direct filter gradient is split until it has about a large card's worth of threads.
constexpr int kWantedThreads = 1 << 18;
constexpr int kMaxShares = 256;

Command launch(const char* method, const AnyKernel& kernel) {
  return {method, [kernel](const Stream& stream, void* /*workspace*/) { stream.launch(kernel); }};
}

// The columns of a [rows, columns] matrix, which `fill(stream, matrix)` leaves in the workspace.
template <class Fill>
Command sum_partials(const char* method, int rows, int columns, float* sums, Fill fill) {
  const auto enqueue = [=](const Stream& stream, void* workspace) {
    auto* matrix = static_cast<float*>(workspace);
    fill(stream, matrix);
    stream.launch(ColumnSums{matrix, rows, columns, sums});
  };
  return {method, enqueue, sizeof(float) * rows * columns};
}

Command direct(const AnyKernel& problem) { return launch("direct kernel", problem); }

Command direct(const ConvolutionFilterGradient& problem) {
  const ConvolutionShape& shape = problem.shape;
  const int weights = shape.filter.count();
  const int shares = std::min({kWantedThreads / weights, kMaxShares, shape.y.n * shape.y.h});
  if (shares <= 1) return launch("direct kernel", problem);
  return sum_partials(
      "direct kernel in shares", shares, weights, problem.dfilter,
      [=](const Stream& stream, float* partials) {
        stream.launch(ConvolutionFilterGradient{shape, problem.x, problem.dy, partials, shares});
      });
}

template <class Args>
ConvolutionShape convolution_shape(const Args& args, const tenon_tensor* x,
                                   const tenon_tensor* filter, const tenon_tensor* y) {
  return {nchw_of(x),
          nchw_of(filter),
          nchw_of(y),
          narrow(args.stride_h),
          narrow(args.stride_w),
          narrow(args.padding_h),
          narrow(args.padding_w)};
}

struct Emitter {
  Stage stage;
  const Layout& layout;
  Device& device;
  const Options& options;

  [[nodiscard]] Commands commands() const {
    const tenon_op& op = *stage.front();
    switch (op.id) {
      case TENON_OP_GATHER:
      case TENON_OP_GATHER_LABELS:
        return {launch("gather kernel", gather_kernel(stage, layout))};
      case TENON_OP_LINEAR:
        return lower(args_of<tenon_linear_args>(op));
      case TENON_OP_LINEAR_BACKWARD_INPUT:
        return lower(args_of<tenon_linear_backward_input_args>(op));
      case TENON_OP_LINEAR_BACKWARD_WEIGHT:
        return lower(args_of<tenon_linear_backward_weight_args>(op));
      case TENON_OP_CONV2D:
        return lower(args_of<tenon_conv2d_args>(op));
      case TENON_OP_CONV2D_BACKWARD_INPUT:
        return lower(args_of<tenon_conv2d_backward_input_args>(op));
      case TENON_OP_CONV2D_BACKWARD_WEIGHT:
        return lower(args_of<tenon_conv2d_backward_weight_args>(op));
      case TENON_OP_MAX_POOL:
        return {launch("pooling kernel", pool_kernel(stage, layout))};
      case TENON_OP_MAX_POOL_BACKWARD:
        return {launch("pooling kernel", pool_backward_kernel(stage, layout))};
      case TENON_OP_RELU:
      case TENON_OP_RELU_BACKWARD:
      case TENON_OP_TANH:
      case TENON_OP_TANH_BACKWARD:
      case TENON_OP_DROPOUT:
      case TENON_OP_DROPOUT2D:
        return {launch("pointwise kernel", pointwise_kernel(stage, layout))};
      case TENON_OP_CROSS_ENTROPY:
      case TENON_OP_CROSS_ENTROPY_BACKWARD:
        return {launch("loss kernel", loss_kernel(stage, layout))};
      case TENON_OP_SGD:
      case TENON_OP_ADAM:
      case TENON_OP_ADADELTA:
        return {launch("update kernel", update_kernel(stage, layout))};
      case TENON_OP_SUM_LOSS:
      case TENON_OP_COUNT_CORRECT:
      case TENON_OP_ADVANCE:
        return {launch("tally kernel", tally_kernel(stage, layout))};
      default:
        throw support::Failure(TENON_UNSUPPORTED, std::string(op.name) + " is not implemented");
    }
  }

  // ---- Linear ----

  [[nodiscard]] Commands lower(const tenon_linear_args& args) const {
    const Product product{matrix(args.x), matrix(args.weight).transpose(), landing()};
    return with_chain(multiply(product), args.bias, args.y);
  }

  [[nodiscard]] Commands lower(const tenon_linear_backward_input_args& args) const {
    return {multiply({matrix(args.dy), matrix(args.weight), layout.at(args.dx)})};
  }

  [[nodiscard]] Commands lower(const tenon_linear_backward_weight_args& args) const {
    const Factor dy = matrix(args.dy);
    const Command weights = multiply({dy.transpose(), matrix(args.x), layout.at(args.dweight)});
    if (args.dbias == nullptr) return {weights};
    const ColumnSums bias{dy.data, dy.rows, dy.columns, layout.at(args.dbias)};
    return {weights, launch("bias sums", bias)};
  }

  [[nodiscard]] Factor matrix(const tenon_tensor* tensor) const {
    return {layout.at(tensor), rows_of(tensor), columns_of(tensor), false};
  }

  [[nodiscard]] Command multiply(const Product& product) const {
    return device.cublas().plan(product).value_or(direct(product));
  }

  // ---- Convolution ----

  [[nodiscard]] Commands lower(const tenon_conv2d_args& args) const {
    const Convolution problem{convolution_shape(args, args.x, args.weight, args.y),
                              layout.at(args.x), layout.at(args.weight), landing()};
    return with_chain(convolve(problem), args.bias, args.y);
  }

  [[nodiscard]] Commands lower(const tenon_conv2d_backward_input_args& args) const {
    const ConvolutionInputGradient problem{convolution_shape(args, args.dx, args.weight, args.dy),
                                           layout.at(args.dy), layout.at(args.weight),
                                           layout.at(args.dx)};
    return {convolve(problem)};
  }

  [[nodiscard]] Commands lower(const tenon_conv2d_backward_weight_args& args) const {
    const float* dy = layout.at(args.dy);
    const ConvolutionShape shape = convolution_shape(args, args.x, args.dweight, args.dy);
    const ConvolutionFilterGradient problem{shape, layout.at(args.x), dy, layout.at(args.dweight)};
    const bool thin = options.convolutions == Options::Convolutions::kAuto &&
                      shape.filter.n * shape.filter.c <= kFewChannelPairs;
    const Command weights = thin ? direct(problem) : convolve(problem);
    if (args.dbias == nullptr) return {weights};

    const Nchw y = shape.y;
    const auto sum_planes = [=](const Stream& stream, float* sums) {
      stream.launch(RowSums{dy, y.n * y.c, y.h * y.w, sums});
    };
    return {weights, sum_partials("bias sums", y.n, y.c, layout.at(args.dbias), sum_planes)};
  }

  template <class Problem>
  [[nodiscard]] Command convolve(const Problem& problem) const {
    if (options.convolutions == Options::Convolutions::kDirect) return direct(problem);
    return device.cudnn().plan(problem).value_or(direct(problem));
  }

  // ---- After a forward product or convolution ----

  // Its raw sums land in the first tensor of the chain that is stored. The last one always is.
  [[nodiscard]] float* landing() const {
    float* address = nullptr;
    for (size_t at = 0; address == nullptr; ++at) address = layout.at(chain_output(*stage[at]));
    return address;
  }

  // One kernel then adds the bias and runs the rest of the stage, in place.
  [[nodiscard]] Commands with_chain(const Command& head, const tenon_tensor* bias,
                                    const tenon_tensor* y) const {
    Chain chain{};
    if (bias != nullptr) {
      chain.add({Link::Kind::kBias, layout.at(bias), layout.at(y), columns_of(y), plane_of(y)});
    }
    chain = extend(chain, stage.subspan(1), layout);
    if (chain.length == 0) return {head};
    return {head, launch("pointwise kernel", Pointwise{landing(), count_of(y), chain})};
  }
};

}  // namespace

std::vector<Command> emit(Stage stage, const Layout& layout, Device& device,
                          const Options& options) {
  return Emitter{stage, layout, device, options}.commands();
}

}  // namespace tenon::gpu
