// Highway includes this file once for each instruction set, as it does ../kernels.cpp.
#include "kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "../prefetcher.hpp"
#include "../targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "openblas-cpu/kernels/image/kernels.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "../vectors-inl.hpp"
#include "../transpose-inl.hpp"
#include "../rows-inl.hpp"
#include "pixels-inl.hpp"
#include "pool-inl.hpp"
#include "norm-inl.hpp"
#include "product-inl.hpp"
#include "transforms-inl.hpp"
#include "filters-inl.hpp"
#include "direct-inl.hpp"
#include "winograd-inl.hpp"
#include "sparse-inl.hpp"
#include "conv-inl.hpp"
#include "planar-winograd-inl.hpp"
#include "planar-inl.hpp"
#include "depthwise-inl.hpp"
HWY_AFTER_NAMESPACE();
// clang-format on

namespace tenon::cpu::HWY_NAMESPACE {

const ImageKernels* image_table() {
  static const ImageKernels kernels = {
      .lanes = kLanes,
      .max_pool = max_pool,
      .max_pool_backward = max_pool_backward,
      .avg_pool = avg_pool,
      .avg_pool_backward = avg_pool_backward,
      .sum_deviations = sum_deviations,
      .sum_gradients = sum_gradients,
      .map_channels = map_channels,
      .conv_forward = conv_forward,
      .conv_backward = conv_backward,
      .pack_by_tap = pack_by_tap,
      .pack_by_filter = pack_by_filter,
      .sum_partials = sum_partials,
      .pack_planar = pack_planar,
      .planar_forward = planar_forward,
      .depthwise = depthwise,
      .depthwise_gradient = depthwise_gradient,
  };
  return &kernels;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
