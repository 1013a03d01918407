// What the convolution kernels take. Each call handles at most Convolution::bundle images.
#pragma once

#include "shapes.hpp"

namespace tenon::cpu {

// y = relu(max_pool(x ∗ weights + bias)), where the ReLU and the pooling are optional.
struct ConvForward {
  const Convolution* shape;
  const Windows* pool;  // may be null
  bool relu;
  const float* weights;  // by tap
  Index images;
  const float* x;
  float* y;
  int32_t* winners;  // like y; may be null

  struct Scratch {
    Scratch(Workspace& space, const Convolution& conv)
        : x(space.take(conv.has_padding() ? conv.bundle * conv.padded_size() : 0)),
          y{space.take(conv.bundle * conv.stops() * conv.tap_pitch()), conv.tap_pitch()} {}
    float* x;
    Rows<float> y;
  };
};

// One task's share of a weight gradient. The sparse and the dense kernel each add to the form that
// suits them, and clear it when they first do.
struct ConvShare {
  struct Header {
    Index shares;  // how many this step has
    bool by_filter;
    bool by_tap;
  };

  ConvShare(const Convolution& conv, float* memory)
      : header(reinterpret_cast<Header*>(memory)),
        bias(memory + kLine),
        by_filter(bias + round_up(conv.filters, kLine)),
        by_tap(by_filter + conv.by_filter_size()) {}

  static Index size(const Convolution& conv) {
    return kLine + round_up(conv.filters, kLine) + conv.by_filter_size() + conv.by_tap_size();
  }

  void open(const Convolution& conv, Index shares) const {
    *header = {.shares = shares};
    std::fill_n(bias, conv.filters, 0.0F);
  }

  Header* header;
  float* bias;
  float* by_filter;
  float* by_tap;
};

// The gradient of the input, of the weights, or of both.
struct ConvBackward {
  const Convolution* shape;
  Index images;

  // With winners, dy is the gradient of a pooling of the output, and has `spots` pixels.
  const float* dy;
  bool planar;
  Index spots;
  const int32_t* winners;

  const float* x;  // null without `share`
  float* share;    // a ConvShare; may be null

  const float* weights;  // by filter; null without `dx`
  bool finite;           // whether all the weights are
  float* dx;             // may be null
  bool gated;            // whether to zero dx where x is not positive, as ReLU's gradient does

  struct Scratch {
    Scratch(Workspace& space, const Convolution& conv, Index spot_count)
        : x(space.take(conv.bundle * conv.padded_size())),
          dx(space.take(conv.bundle * conv.padded_size())),
          turned(space.take(conv.bundle * spot_count * conv.filters)),
          dy{space.take(conv.bundle * conv.stops() * conv.tap_pitch()), conv.tap_pitch()},
          values(space.take(conv.bundle * spot_count)),
          places(space.take<int32_t>(conv.bundle * spot_count)) {}
    float* x;  // these two are padded
    float* dx;
    float* turned;  // dy in its other layout
    Rows<float> dy;
    float* values;  // one filter's non-zeros
    int32_t* places;
  };
};

// For some of the filters: the sum of all the shares, in order, as [K, C, R, S] and [K].
struct ConvSum {
  const Convolution* shape;
  float* shares;
  Index first;
  Index filters;
  float* dweight;
  float* dbias;  // may be null

  struct Scratch {
    Scratch(Workspace& space, const Convolution& conv, Index count)
        : by_filter(space.take(count * conv.filter_pitch())),
          by_tap{space.take(conv.depth() * round_up(count, kLine)), round_up(count, kLine)} {}
    float* by_filter;
    Rows<float> by_tap;
  };
};

}  // namespace tenon::cpu
