#include "conv.hpp"

#include <bit>

namespace tenon::cpu {
namespace {

// Enough pixels to repay bringing the weights into the L1 cache, or if they are large, the L2.
Index bundle_for(const Convolution& conv, Index batch) {
  const Index pixels = conv.filters * conv.depth() > (128 << 10) ? 512 : 256;
  const auto images = static_cast<Index>(std::bit_ceil<uint64_t>(ceil_div(pixels, conv.stops())));
  return std::min({batch, images, INT32_MAX / conv.padded_size()});
}

// The transforms must be small beside the products that they save.
bool winograd_pays(const Convolution& conv) {
  const auto suits = [](const Slide& slide) {
    return slide.window == 3 && slide.stride == 1 && (slide.stops() >= 4 || slide.stops() == 2);
  };
  return suits(conv.down) && suits(conv.across) && conv.channels >= 16 && conv.filters >= 16 &&
         conv.bundle * conv.stops() >= 128;
}

void add(std::vector<int32_t>& table, Index offset) {
  table.push_back(static_cast<int32_t>(offset));
}

}  // namespace

Convolution::Convolution(const Windows& windows, Index filter_count, Index vector_lanes,
                         Index batch)
    : Windows(windows),
      filters(filter_count),
      lanes(vector_lanes),
      bundle(bundle_for(*this, batch)) {
  const bool tiled = winograd_pays(*this);
  for (Index n = 0; n < bundle; ++n) {
    for (Index p = 0; p < down.stops(); ++p) {
      for (Index q = 0; q < across.stops(); ++q) {
        if (tiled && p % 2 == 0 && q % 2 == 0) {
          tiles.push_back({std::ssize(origins), std::min<Index>(2, down.stops() - p),
                           std::min<Index>(2, across.stops() - q)});
        }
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

PlanarConvolution::PlanarConvolution(const Convolution& conv, bool with_pooling)
    : Windows(conv),
      filters(conv.filters),
      pooled(with_pooling),
      height(down.stops() - (pooled ? down.stops() % 2 : 0)),
      width(across.stops() - (pooled ? across.stops() % 2 : 0)) {
  for (Index c = 0; c < channels; ++c) {
    for (Index r = 0; r < down.window; ++r) {
      for (Index s = 0; s < across.window; ++s) {
        add(taps, (c * down.padded() + r) * across.padded() + s);
      }
    }
  }
  for (Index p = 0; pooled && p < height; p += 2) {
    for (Index q = 0; q < width; q += 2) add(corners, p * across.stops() + q);
  }
  corners.resize(corners.size() + kLine);
}

// Counts multiply-adds of vectors, and one for each element that may have to change its layout.
bool PlanarConvolution::pays(const Convolution& conv, const Windows* pool) {
  if (conv.lanes == 1 || conv.winograd() || conv.across.stride != 1) return false;
  if (pool != nullptr && !(pool->down.halves() && pool->across.halves())) return false;
  constexpr Index kFewestFilters = 4;  // that keep a core's multipliers busy
  constexpr Index kPooling = 8;        // what it costs more for each vector, channels-last
  const Index turned = (pool != nullptr ? pool->stops() : conv.stops()) * conv.filters +
                       (conv.channels > 1 ? conv.size() : 0);
  const Index vectors = round_up(conv.down.stops(), 2) * ceil_div(conv.across.stops(), conv.lanes);
  return vectors * std::max(conv.filters, kFewestFilters) * conv.depth() + turned <
         conv.stops() * ceil_div(conv.filters, conv.lanes) *
             (conv.depth() + (pool != nullptr ? kPooling : 0));
}

}  // namespace tenon::cpu
