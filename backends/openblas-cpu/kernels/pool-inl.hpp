// Max pooling, with vectors across the channels.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// The largest value of a window so far, and its place counted from the window's corner.
class Contest {
 public:
  HWY_INLINE explicit Contest(Vector first) : best_(first), winner_(hn::Zero(kInts)) {}

  // Of equal values the first stays, and a NaN beats every number.
  HWY_INLINE void enter(Vector value, Index place) {
    const auto wins = hn::AndNot(hn::Le(value, best_), hn::Eq(best_, best_));
    best_ = hn::IfThenElse(wins, value, best_);
    winner_ = hn::IfThenElse(hn::RebindMask(kInts, wins), splat_index(place), winner_);
  }

  HWY_INLINE void finish(hn::Vec<Ints> corners, bool relu, float* y, int32_t* winners,
                         Index lanes) const {
    store(relu ? rectify(best_) : best_, y, lanes);
    if (winners == nullptr) return;
    store(hn::BitCast(kFloats, hn::Add(winner_, corners)), reinterpret_cast<float*>(winners),
          lanes);
  }

 private:
  Vector best_;
  hn::Vec<Ints> winner_;
};

// kSide is the side of a square window, or 0 for any window.
template <Index kSide>
void pool_windows(const Windows pool, Rows<const float> x, bool relu, float* y, int32_t* winners) {
  const Index height = kSide > 0 ? kSide : pool.down.window;
  const Index width = kSide > 0 ? kSide : pool.across.window;
  const Index down = pool.down.stops();
  const Index across = pool.across.stops();
  for_vectors(pool.channels, [&](Index channel, Index lanes) TENON_INLINE {
    Index out = channel;
    for (Index p = 0; p < down; ++p) {
      for (Index q = 0; q < across; ++q, out += pool.channels) {
        const Index corner = p * pool.down.stride * pool.across.extent + q * pool.across.stride;
        Contest contest(load(x[corner] + channel, lanes));
        HWY_UNROLL(2)
        for (Index r = 0; r < height; ++r) {
          HWY_UNROLL(2)
          for (Index s = r == 0 ? 1 : 0; s < width; ++s) {
            const Index place = r * pool.across.extent + s;
            contest.enter(load(x[corner + place] + channel, lanes), place);
          }
        }
        contest.finish(splat_index(corner), relu, y + out, advanced(winners, out), lanes);
      }
    }
  });
}

void max_pool(const Windows& pool, Rows<const float> x, bool relu, float* y, int32_t* winners) {
  if (pool.down.window == 2 && pool.across.window == 2) {
    pool_windows<2>(pool, x, relu, y, winners);
  } else {
    pool_windows<0>(pool, x, relu, y, winners);
  }
}

// dx[winners[spot, c], c] += dy[spot, c]
HWY_INLINE void add_to_winners(const float* dy, const int32_t* winners, Index spots, Index channels,
                               Rows<float> dx) {
  for (Index spot = 0; spot < spots; ++spot, dy += channels, winners += channels) {
    for (Index c = 0; c < channels; ++c) dx[winners[c]][c] += dy[c];
  }
}

void max_pool_backward(const Windows& pool, const float* dy, const int32_t* winners, float* dx) {
  std::fill_n(dx, pool.size(), 0.0F);
  add_to_winners(dy, winners, pool.stops(), pool.channels, {dx, pool.channels});
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
