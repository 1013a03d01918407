// Attention, for a tile of queries at a time. A tile meets only the keys that one of its queries
// sees. Vectors run along the queries, so a softmax needs no sums across lanes. The backward pass
// computes the softmax again.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// Returns whether all that it copied is finite.
HWY_INLINE bool copy_rows(Rows<const float> from, Index rows, Index columns, Rows<float> to) {
  bool finite = true;
  for (Index row = 0; row < rows; ++row) finite &= copy(from[row], columns, to[row]);
  return finite;
}

class HeadTiles {
 public:
  HeadTiles(const AttentionHead& head, Workspace space, bool backward)
      : shape_(head.shape),
        length_(head.length),
        qkv_{head.qkv, 3 * shape_.features()},
        upcoming_(head.upcoming),
        scale_(static_cast<float>(1 / std::sqrt(static_cast<double>(shape_.width)))),
        scratch_(space, shape_, backward) {
    finite_ &= copy_rows(qkv_.right(shape_.features()), length_, shape_.width, scratch_.keys);
    finite_ &= copy_rows(qkv_.right(2 * shape_.features()), length_, shape_.width, scratch_.values);
  }

  void forward(Index tile, Rows<float> y) {
    with_softmax(tile, [&]() TENON_INLINE { sum_over_keys(scratch_.scores, scratch_.values, y); });
  }

  void backward(Rows<const float> dy, Rows<float> dqkv) {
    for (const Rows<float> sums : {scratch_.dkeys, scratch_.dvalues}) {
      std::fill_n(sums.data, shape_.steps * sums.pitch, 0.0F);
    }
    for (Index step = 0; shape_.causal && step < shape_.steps; ++step) {
      finite_ &= all_finite(qkv_[step], shape_.width) && all_finite(dy[step], shape_.width);
    }
    for (Index tile = 0; tile < shape_.tiles(); ++tile) {
      with_softmax(tile, [&]() TENON_INLINE {
        dot_products(scratch_.values, dy, scratch_.dscores);
        softmax_gradient();
        sum_over_keys(scratch_.dscores, scratch_.keys, dqkv);
        sum_over_queries(scratch_.dscores, qkv_, scratch_.queries, scratch_.dkeys);
        sum_over_queries(scratch_.scores, dy, scratch_.dy, scratch_.dvalues);
      });
    }
    const auto finish = [&](Rows<float> sums, Index part) TENON_INLINE {
      copy_rows({sums.data, sums.pitch}, shape_.steps, shape_.width,
                dqkv.right(part * shape_.features()));
    };
    finish(scratch_.dkeys, 1);
    finish(scratch_.dvalues, 2);
  }

 private:
  // result[key][query] = by_key[key] · by_query[query]
  void dot_products(Rows<float> by_key, Rows<const float> by_query, Rows<float> result) const {
    transpose({by_query[queries_.first], by_query.pitch}, queries_.size(), shape_.width,
              scratch_.transposed);
    gemm({.rows = keys_,
          .depth = shape_.width,
          .columns = round_up(queries_.size(), kLanes),
          .a = {by_key.data, by_key.pitch, 1},
          .b = {scratch_.transposed.data, shape_.tile},
          .c = result,
          .upcoming = upcoming_});
  }

  // result[query] = the sum of factors[key][query] · by_key[key]
  void sum_over_keys(Rows<float> factors, Rows<float> by_key, Rows<float> result) const {
    gemm({.rows = queries_.size(),
          .depth = keys_,
          .columns = shape_.width,
          .a = {factors.data, 1, factors.pitch},
          .b = {by_key.data, by_key.pitch},
          .c = {result[queries_.first], result.pitch},
          .upcoming = upcoming_});
  }

  // result[key] += the sum of factors[key][query] · by_query[query]
  void sum_over_queries(Rows<float> factors, Rows<const float> by_query, Rows<float> packed,
                        Rows<float> result) const {
    copy_rows({by_query[queries_.first], by_query.pitch}, queries_.size(), shape_.width, packed);
    gemm({.rows = keys_,
          .depth = queries_.size(),
          .columns = round_up(shape_.width, kLanes),
          .a = {factors.data, factors.pitch, 1},
          .b = {packed.data, packed.pitch},
          .c = result,
          .add = true,
          .upcoming = upcoming_});
  }

  // Calls body() with a tile's probabilities in `scores`. A query hides a later step by a factor of
  // 0, which a NaN would survive. So where there is one, the queries are taken one by one.
  template <class Body>
  HWY_INLINE void with_softmax(Index tile, const Body& body) {
    const Range all = Range{tile, tile + 1}.scaled(shape_.tile, shape_.steps);
    const Index count = shape_.causal && !finite_ ? 1 : all.size();
    for (Index first = all.first; first < all.end; first += count) {
      queries_ = {first, first + count};
      softmax();
      body();
    }
  }

  void softmax() {
    keys_ = shape_.causal ? std::min(length_, queries_.end) : length_;
    dot_products(scratch_.keys, qkv_, scratch_.scores);
    for (Index at = 0; at < queries_.size(); at += kLanes) {
      const Index query = queries_.first + at;
      const Index seen = shape_.causal ? std::min(keys_, query + kLanes) : keys_;
      const Rows<float> scores = scratch_.scores.right(at);
      for (Index key = query + 1; shape_.causal && key < seen; ++key) {
        const auto hidden = hn::FirstN(kFloats, key - query);
        store(hn::IfThenElse(hidden, splat(-INFINITY), load(scores[key])), scores[key]);
      }
      for (Index key = seen; key < keys_; ++key) store(zero(), scores[key]);
      softmax_of_columns(scores, seen, scale_);
    }
  }

  // A NaN may miss the maximum, but it reaches the sum.
  static void softmax_of_columns(Rows<float> x, Index rows, float scale) {
    Vector most = load(x[0]);
    for (Index row = 1; row < rows; ++row) most = hn::Max(most, load(x[row]));
    Vector sum = zero();
    for (Index row = 0; row < rows; ++row) {
      const Vector power = exp_of_negative(hn::Mul(hn::Sub(load(x[row]), most), splat(scale)));
      sum = hn::Add(sum, power);
      store(power, x[row]);
    }
    const Vector factor = hn::Div(splat(1), sum);
    for (Index row = 0; row < rows; ++row) store(hn::Mul(load(x[row]), factor), x[row]);
  }

  // Turns the gradients of the probabilities into those of the dot products.
  void softmax_gradient() const {
    const Index keys = keys_;
    const Vector scale = splat(scale_);
    for (Index at = 0; at < queries_.size(); at += kLanes) {
      const Rows<float> p = scratch_.scores.right(at);
      const Rows<float> dp = scratch_.dscores.right(at);
      Vector mean = zero();
      for (Index key = 0; key < keys; ++key) {
        mean = hn::Add(mean, hn::Mul(load(p[key]), load(dp[key])));
      }
      for (Index key = 0; key < keys; ++key) {
        store(hn::Mul(hn::Mul(load(p[key]), scale), hn::Sub(load(dp[key]), mean)), dp[key]);
      }
    }
  }

  const Attention shape_;
  const Index length_;
  const Rows<const float> qkv_;
  Prefetcher* const upcoming_;
  const float scale_;
  const AttentionHead::Scratch scratch_;
  bool finite_ = true;
  Range queries_{};  // of the current tile
  Index keys_ = 0;   // those that it meets
};

void attention_forward(const AttentionHead& head, Index part, Index parts, float* y,
                       Workspace space) {
  HeadTiles tiles(head, space, false);
  for (Index tile = part; tile < head.shape.tiles(); tile += parts) {
    tiles.forward(tile, {y, head.shape.features()});
  }
}

void attention_backward(const AttentionHead& head, const float* dy, float* dqkv, Workspace space) {
  const Index features = head.shape.features();
  HeadTiles(head, space, true).backward({dy, features}, {dqkv, 3 * features});
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
