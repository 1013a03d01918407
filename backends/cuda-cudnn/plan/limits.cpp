#include "limits.hpp"

#include <algorithm>
#include <string>
#include <support/boundary.hpp>
#include <support/dataflow.hpp>

#include "../kernels/kernel.hpp"

namespace tenon::gpu {
namespace {

using support::args_of;

void require_at_most(int64_t limit, int64_t value, const std::string& what) {
  if (value <= limit) return;
  throw support::Failure(TENON_UNSUPPORTED, what + " may be at most " + std::to_string(limit) +
                                                ", not " + std::to_string(value));
}

void require_indexable(support::Tensors tensors) {
  for (const tenon_tensor* tensor : tensors) {
    require_at_most(kMaxElements, tenon_elements(tensor), "the elements of a tensor");
  }
}

template <class Args>
int64_t longest_stride(const tenon_op& op) {
  return std::max(args_of<Args>(op).stride_h, args_of<Args>(op).stride_w);
}

template <class Args>
int64_t longest_stride_or_padding(const tenon_op& op) {
  const auto& args = args_of<Args>(op);
  return std::max({longest_stride<Args>(op), args.padding_h, args.padding_w});
}

int64_t longest_stride_or_padding(const tenon_op& op) {
  switch (op.id) {
    case TENON_OP_CONV2D:
      return longest_stride_or_padding<tenon_conv2d_args>(op);
    case TENON_OP_CONV2D_BACKWARD_INPUT:
      return longest_stride_or_padding<tenon_conv2d_backward_input_args>(op);
    case TENON_OP_CONV2D_BACKWARD_WEIGHT:
      return longest_stride_or_padding<tenon_conv2d_backward_weight_args>(op);
    case TENON_OP_MAX_POOL:
      return longest_stride<tenon_max_pool_args>(op);
    case TENON_OP_MAX_POOL_BACKWARD:
      return longest_stride<tenon_max_pool_backward_args>(op);
    default:
      return 0;
  }
}

}  // namespace

void require_supported(const tenon_op& op) {
  if (op.id < TENON_OP_GATHER || op.id > TENON_OP_ADVANCE) {
    throw support::Failure(TENON_UNSUPPORTED, std::string(op.name) + " is not implemented");
  }
  if (op.precision != TENON_PRECISION_FP32) {
    throw support::Failure(TENON_UNSUPPORTED, "only fp32 is implemented");
  }
  // A data set may be of any size.
  if (op.id != TENON_OP_GATHER && op.id != TENON_OP_GATHER_LABELS) {
    require_indexable(support::reads_of(op));
  }
  require_indexable(support::writes_of(op));
  require_at_most(kMaxStrideOrPadding, longest_stride_or_padding(op), "a stride or padding");
}

}  // namespace tenon::gpu
