// Convolution by Winograd's algorithm, which takes 36 products for each tile, channel and filter.
// The tiles of one side are transformed whole, and those of the other a few vectors at a time. As
// in direct-inl.hpp, a job's pointers are those of one group.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using Tiles = std::span<const Convolution::Tile>;

// Images as [N, height, width, pitch].
template <class T>
struct Images {
  T* data;
  Index height;
  Index width;
  Index pitch;
  T* outside;  // stands for the pixels that an image lacks
};

template <class T>
HWY_INLINE Images<T> input_images(const Convolution& conv, T* data, T* outside) {
  return {data, conv.h_axis.extent, conv.w_axis.extent, conv.x_pitch(), outside};
}

template <class T>
HWY_INLINE Images<T> output_images(const Convolution& conv, T* data, T* outside) {
  return {data, conv.h_axis.output_size(), conv.w_axis.output_size(), conv.y_pitch(), outside};
}

// The addresses of a square of pixels.
template <class T, Index kPixels>
struct Square {
  HWY_INLINE Square(const Images<T>& images, Index image, Index top, Index left) {
    for (Index i = 0; i < kPixels; ++i) {
      const uint64_t width = top + i >= 0 && top + i < images.height ? images.width : 0;
      const Index first = ((image * images.height + top + i) * images.width + left) * images.pitch;
      TENON_UNROLL
      for (Index j = 0; j < kPixels; ++j) {
        const bool inside = static_cast<uint64_t>(left + j) < width;
        at[i][j] = inside ? images.data + first + j * images.pitch
                          : images.outside + (i * kPixels + j) * kLine;
      }
    }
  }

  T* at[kPixels][kPixels];
};

// Calls body(square of pixels, tile, column, lanes, the column's points) for each tile, and for
// each vector of `columns` channels or filters. A square begins `padding` before its tile.
template <Index kPixels, class T, class Body>
HWY_INLINE void for_squares(const Images<T> images, std::array<Index, 2> padding, Tiles tiles,
                            Index columns, float* points, const Points shape, const Body& body) {
  for (Index t = 0; t < std::ssize(tiles); ++t) {
    const Convolution::Tile tile = tiles[t];
    const Square<T, kPixels> square(images, tile.image, tile.row - padding[0],
                                    tile.column - padding[1]);
    for_vectors(columns, [&](Index column, Index lanes) TENON_INLINE {
      body(*opaque(&square), column, lanes, points + shape.offset(t, column));
    });
  }
}

template <class Transform>
void pixels_to_points(Images<const float> images, std::array<Index, 2> padding, Tiles tiles,
                      Index columns, float* points, const Points shape) {
  const auto transform = [&](const auto& square, Index c, Index lanes, float* to) TENON_INLINE {
    transform_square<Transform>([&](Index i, Index j)
                                    TENON_INLINE { return load(square.at[i][j] + c, lanes); },
                                PointWriter(to, shape.point));
  };
  for_squares<Transform::kIn>(images, padding, tiles, columns, points, shape, transform);
}

HWY_INLINE std::array<Index, 2> padding_of(const Convolution& conv) {
  return {conv.h_axis.padding, conv.w_axis.padding};
}

// few = all · weights at each point. make_weights(rows, vector, to) transforms late weights.
template <class MakeWeights>
HWY_INLINE void multiply_points(const Convolution& conv, const TileScratch& scratch, Extents size,
                                Index vector, const float* packed, const Points& packed_shape,
                                const MakeWeights& make_weights, Prefetcher* upcoming = nullptr) {
  const Points& all = scratch.all_shape;
  const Points& few = scratch.few_shape;
  for (Index first = 0; first < size.depth; first += Points::kDepth) {
    const Range rows = {first, std::min(size.depth, first + Points::kDepth)};
    const float* tiles = scratch.all + all.offset(0, first);
    const float* weights = scratch.weights;
    if (conv.transforms_late()) {
      for (Index v = 0; v < size.vectors; ++v) {
        make_weights(rows, vector + v, scratch.taps);
        filters_to_points(conv, scratch.taps, rows.size(),
                          scratch.weights + v * packed_shape.block(), packed_shape.point);
      }
    } else {
      weights = packed + first / Points::kDepth * packed_shape.size + vector * packed_shape.block();
    }
    for (Index point = 0; point < Points::kCount; ++point) {
      multiply(
          {size.rows, rows.size(), size.vectors},
          Operand<Every, Adjacent>{tiles + point * all.point, {all.pitch}, {}},
          Operand<Packed, Every>{weights + point * packed_shape.point, {}, {packed_shape.block()}},
          Sums<Packed, Every>{{scratch.few + point * few.point, {}, {few.block()}}, first > 0},
          upcoming);
    }
  }
}

// ---- Forward ----

// Calls put(i, j, y) for the outputs of a tile.
template <Index kTile, class Put>
HWY_INLINE void points_to_tile(const float* points, Index stride, const float* bias, Index lanes,
                               const Put& put) {
  const PointReader get(points, stride);
  transform_square<Collect<kTile>>(
      [&](Index i, Index j) TENON_INLINE {
        const bool in_every_output = i == 1 && j == 1;
        if (!in_every_output || bias == nullptr) return get(i, j);
        return add_times(get(i, j), kWinogradScale, load(bias, lanes));
      },
      [&](Index i, Index j, Vector value)
          TENON_INLINE { put(i, j, hn::Mul(value, splat(1 / kWinogradScale))); });
}

template <Index kTile>
void store_tiles(const ConvForward job, Tiles tiles, Range filters, const TileScratch& scratch) {
  const Index stride = scratch.few_shape.point;
  const auto finish = [&](const auto& square, Index k, Index lanes, float* points) TENON_INLINE {
    points_to_tile<kTile>(points, stride, offset_or_null(job.bias, filters.first + k), lanes,
                          [&](Index i, Index j, Vector y) TENON_INLINE {
                            store(job.relu ? rectify(y) : y, square.at[i][j] + k, lanes);
                          });
  };
  for_squares<kTile>(output_images(*job.shape, job.y + filters.first, scratch.discarded), {0, 0},
                     tiles, filters.size(), scratch.few, scratch.few_shape, finish);
}

// Pools each tile while it is in registers.
template <Index kTile>
void pool_tiles(const ConvForward job, Tiles tiles, Range filters, const TileScratch& scratch) {
  const Convolution& conv = *job.shape;
  const Points shape = scratch.few_shape;
  const Index line = conv.w_axis.output_size();
  const Index height = conv.h_axis.output_size() / 2;
  const Index width = line / 2;
  const Index pitch = conv.y_pitch();
  for (Index t = 0; t < std::ssize(tiles); ++t) {
    const Convolution::Tile tile = tiles[t];
    for_vectors(filters.size(), [&](Index k, Index lanes) TENON_INLINE {
      Vector y[kTile][kTile];
      points_to_tile<kTile>(scratch.few + shape.offset(t, k), shape.point,
                            offset_or_null(job.bias, filters.first + k), lanes,
                            [&](Index i, Index j, Vector value) TENON_INLINE { y[i][j] = value; });
      TENON_UNROLL
      for (Index window = 0; window < kTile * kTile / 4; ++window) {
        const Index i = window % 2 * 2;
        const Index j = window / 2 * 2;
        const Index p = (tile.row + i) / 2;
        const Index q = (tile.column + j) / 2;
        if (p >= height || q >= width) continue;
        ArgMax argmax(y[i][j]);
        argmax.update(y[i][j + 1], 1);
        argmax.update(y[i + 1][j], line);
        argmax.update(y[i + 1][j + 1], line + 1);
        const Index out = ((tile.image * height + p) * width + q) * pitch + filters.first + k;
        argmax.finish(splat_index(2 * (p * line + q)), job.relu, job.y + out,
                      offset_or_null(job.indices, out), lanes);
      }
    });
  }
}

void forward_by_winograd(const ConvForward& job, Range all_tiles, Range vectors,
                         const TileScratch& scratch) {
  const Convolution& conv = *job.shape;
  const auto make_weights = [&](Range channels, Index vector, float* to) TENON_INLINE {
    transpose_filters(conv, job.weights, vector, channels, to);
  };
  const auto finish = conv.h_axis.window == 3 ? (job.pooled ? pool_tiles<4> : store_tiles<4>)
                                              : (job.pooled ? pool_tiles<2> : store_tiles<2>);
  clear(scratch.zeros, scratch.margin);
  Prefetcher next = next_images(conv, job.x, job.images);
  for_chunks(all_tiles, conv.tiles_at_once, [&](Range some) TENON_INLINE {
    const Tiles tiles = Tiles(conv.tiles).subspan(some.first, some.size());
    pixels_to_points<InputToPoints>(input_images<const float>(conv, job.x, scratch.zeros),
                                    padding_of(conv), tiles, conv.channels, scratch.all,
                                    scratch.all_shape);
    for (Index vector = vectors.first; vector < vectors.end;) {
      const Range few = {vector, vector + next_vectors(vectors.end - vector)};
      multiply_points(conv, scratch, {some.size(), conv.channels, few.size()}, vector, job.weights,
                      conv.by_point(conv.channels, conv.filters), make_weights, if_it_pays(next));
      finish(job, tiles, few.scaled(kLanes, conv.filters), scratch);
      vector = few.end;
    }
  });
}

// ---- Backward ----

// For a few slices. `scratch.all` has the transformed dy.
HWY_NOINLINE void add_weight_gradient(const ConvBackward& job, Tiles tiles, Range slices, bool add,
                                      const TileScratch& scratch) {
  const Convolution& conv = *job.shape;
  const Range channels = conv.channels_of(slices);
  const Points& all = scratch.all_shape;
  const Points& few = scratch.few_shape;
  const Points& sums = scratch.weights_shape;
  pixels_to_points<InputToPoints>(
      input_images<const float>(conv, job.x + channels.first, scratch.zeros), padding_of(conv),
      tiles, channels.size(), scratch.few, few);
  for (Index first = 0; first < conv.filters; first += Points::kDepth) {
    const Index filters = std::min(conv.filters - first, Points::kDepth);
    const float* dy = scratch.all + all.offset(0, first);
    for (Index point = 0; point < Points::kCount; ++point) {
      multiply(
          {filters, std::ssize(tiles), slices.size()},
          Operand<Adjacent, Every>{dy + point * all.point, {}, {all.pitch}},
          Operand<Packed, Every>{scratch.few + point * few.point, {}, {few.block()}},
          Sums<Packed, Every>{{scratch.weights + point * sums.point, {}, {sums.block()}}, false});
    }
    for (Index slice = slices.first; slice < slices.end; ++slice) {
      points_to_filters(conv, scratch.weights + (slice - slices.first) * sums.block(), sums.point,
                        filters, add,
                        job.partial + slice * conv.slice_pitch() + first * conv.filter_pitch());
    }
  }
}

HWY_NOINLINE void add_input_gradient(const ConvBackward& job, Tiles tiles, Range slices,
                                     const TileScratch& scratch) {
  const Convolution& conv = *job.shape;
  const float* packed = conv.transforms_late() ? nullptr : job.weights + conv.by_filter_size();
  multiply_points(conv, scratch, {std::ssize(tiles), conv.filters, slices.size()}, slices.first,
                  packed, conv.by_point(conv.filters, conv.channels),
                  [&](Range filters, Index slice, float* to)
                      TENON_INLINE { pack_slice(conv, job.weights, slice, filters, to); });
  const Index stride = scratch.few_shape.point;
  const auto add = [&](const auto& square, Index c, Index lanes, float* points) TENON_INLINE {
    transform_square<PointsToInput>(
        PointReader(points, stride), [&](Index i, Index j, Vector value) TENON_INLINE {
          float* pixel = square.at[i][j] + c;
          store(add_times(load(pixel, lanes), 1 / kWinogradScale, value), pixel, lanes);
        });
  };
  const Range channels = conv.channels_of(slices);
  for_squares<kSide>(input_images(conv, job.dx + channels.first, scratch.discarded),
                     padding_of(conv), tiles, channels.size(), scratch.few, scratch.few_shape, add);
}

void backward_by_winograd(const ConvBackward& job, Range slices, const TileScratch& scratch) {
  const Convolution& conv = *job.shape;
  const auto transform_dy =
      conv.h_axis.window == 3 ? pixels_to_points<Evaluate<4>> : pixels_to_points<Evaluate<2>>;
  clear(scratch.zeros, scratch.margin);
  if (job.dx != nullptr) {
    const Range channels = conv.channels_of(slices);
    clear_pixels({job.dx + channels.first, conv.x_pitch()}, job.images * conv.pixels(),
                 channels.size());
  }
  const Range all_tiles = {0, std::ssize(conv.tiles) / conv.microbatch * job.images};
  for_chunks(all_tiles, conv.tiles_at_once, [&](Range some) TENON_INLINE {
    const Tiles tiles = Tiles(conv.tiles).subspan(some.first, some.size());
    transform_dy(output_images<const float>(conv, job.dy, scratch.zeros), {0, 0}, tiles,
                 conv.filters, scratch.all, scratch.all_shape);
    for (Index slice = slices.first; slice < slices.end;) {
      const Range few = {slice, slice + next_vectors(slices.end - slice)};
      if (job.partial != nullptr) {
        add_weight_gradient(job, tiles, few, !job.first || some.first > 0, scratch);
      }
      if (job.dx != nullptr) add_input_gradient(job, tiles, few, scratch);
      slice = few.end;
    }
  });
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
