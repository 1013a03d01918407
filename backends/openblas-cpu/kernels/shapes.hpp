// The geometry that kernels are told about. All sizes count elements.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tenon::cpu {

using Index = int64_t;

constexpr Index kLineBytes = 64;
constexpr Index kLine = kLineBytes / 4;  // floats in a cache line; no vector holds more

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// For optional arrays: null stays null.
template <class T>
constexpr T* advanced(T* array, Index offset) {
  return array != nullptr ? array + offset : nullptr;
}

// A row-major matrix, whose rows are `pitch` elements apart.
template <class T>
struct Rows {
  T* data;
  Index pitch;

  T* operator[](Index row) const { return data + row * pitch; }
};

// A matrix cut into upright strips, each contiguous, so that a kernel can keep a row of one in
// registers. The last strip is filled up to whole vectors with zeros.
struct Panels {
  Index rows;
  Index columns;
  Index width;  // of a full panel
  Index lanes;

  [[nodiscard]] Index count() const { return ceil_div(columns, width); }
  [[nodiscard]] Index size() const { return rows * round_up(columns, lanes); }
  [[nodiscard]] Index columns_in(Index panel) const {
    return std::min(width, columns - panel * width);
  }
  [[nodiscard]] Index pitch(Index panel) const { return round_up(columns_in(panel), lanes); }
  [[nodiscard]] Index offset(Index panel, Index row = 0) const {
    return panel * width * rows + row * pitch(panel);
  }
  bool operator==(const Panels&) const = default;
};

// A window that slides along one axis of an image.
struct Slide {
  Index extent;
  Index window;
  Index stride;
  Index padding = 0;

  [[nodiscard]] Index padded() const { return extent + 2 * padding; }
  [[nodiscard]] Index stops() const { return (padded() - window) / stride + 1; }
};

// Images are channels-last, [H, W, C], unless they are called planar.
struct Windows {
  Index channels;
  Slide down;
  Slide across;

  [[nodiscard]] Index pixels() const { return down.extent * across.extent; }
  [[nodiscard]] Index size() const { return pixels() * channels; }
  [[nodiscard]] Index stops() const { return down.stops() * across.stops(); }
};

// A convolution as a matrix product whose left side is never built: its element (output pixel,
// tap) lies at origins[pixel] + taps[tap] in the zero-padded input.
struct Convolution : Windows {
  Convolution(const Windows& windows, Index filter_count, Index vector_lanes, Index batch)
      : Windows(windows), filters(filter_count), lanes(vector_lanes) {
    constexpr Index kPixelsAtOnce = 256;  // enough to repay bringing the weights into cache
    bundle = std::min(batch, ceil_div(kPixelsAtOnce, stops()));
    const auto add = [](std::vector<int32_t>& table, Index offset) {
      table.push_back(static_cast<int32_t>(offset));
    };
    for (Index n = 0; n < bundle; ++n) {
      for (Index p = 0; p < down.stops(); ++p) {
        for (Index q = 0; q < across.stops(); ++q) {
          add(origins, n * padded_size() + p * down.stride * line() + q * across.stride * channels);
        }
      }
    }
    for (Index r = 0; r < down.window; ++r) {
      for (Index i = 0; i < run(); ++i) {
        add(taps, r * line() + i);
        add(sources, (i % channels * down.window + r) * across.window + i / channels);
        if (i % lanes == 0) add(strips, r * line() + i);
      }
    }
  }

  Index filters;
  Index lanes;
  Index bundle;                  // how many images a kernel takes at once
  std::vector<int32_t> origins;  // [bundle, P, Q]
  std::vector<int32_t> taps;     // [R, S, C]
  std::vector<int32_t> sources;  // [R, S, C]: each tap's place in a filter stored as [C, R, S]
  std::vector<int32_t> strips;   // where each of the vectors that cover a window begins

  [[nodiscard]] bool has_padding() const { return down.padding > 0 || across.padding > 0; }
  [[nodiscard]] Index line() const { return across.padded() * channels; }
  [[nodiscard]] Index padded_size() const { return down.padded() * line(); }
  [[nodiscard]] Index depth() const { return down.window * run(); }
  // One row of a window is contiguous in the input.
  [[nodiscard]] Index run() const { return across.window * channels; }
  [[nodiscard]] Index run_pitch() const { return round_up(run(), lanes); }

  // Weights and their gradients come in two forms. By tap, [depth + 1, tap_pitch] with the bias
  // last, has vectors across the filters; the pitch avoids strides that crowd a few cache sets.
  [[nodiscard]] Index tap_pitch() const {
    const Index pitch = round_up(filters, lanes);
    return pitch % (8 * kLine) == 0 ? pitch + kLine : pitch;
  }
  [[nodiscard]] Index by_tap_size() const { return round_up((depth() + 1) * tap_pitch(), kLine); }
  // By filter, [filters, R, run_pitch], has vectors along the input.
  [[nodiscard]] Index filter_pitch() const { return down.window * run_pitch(); }
  [[nodiscard]] Index by_filter_size() const { return round_up(filters * filter_pitch(), kLine); }
};

// Hands out aligned pieces of a thread's scratch memory. Given none, it only adds up their sizes,
// so that one description of a kernel's needs serves both the planner and the kernel.
class Workspace {
 public:
  explicit Workspace(float* memory = nullptr) : memory_(memory) {}

  // A piece may be overrun by one vector.
  template <class T = float>
  T* take(Index count) {
    static_assert(sizeof(T) == sizeof(float));
    const Index start = used_;
    used_ += round_up(count, kLine) + kLine;
    return memory_ != nullptr ? reinterpret_cast<T*>(memory_ + start) : nullptr;
  }

  template <class Pieces, class... Shape>
  static Index size_of(const Shape&... shape) {
    Workspace counter;
    [[maybe_unused]] const Pieces pieces(counter, shape...);
    return counter.used_;
  }

 private:
  float* memory_;
  Index used_ = 0;
};

}  // namespace tenon::cpu
