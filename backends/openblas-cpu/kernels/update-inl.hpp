// The optimizers.

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// √x + addend. AVX-512's square root would be the slowest part of an update. Its estimate has 14
// bits, and one Newton step brings that to full precision. The clamp keeps 0 exact, and an infinite
// x gives an infinity of either sign.
HWY_INLINE Vector root_plus(Vector x, Vector addend) {
  if constexpr (kLanes < 16) return hn::Add(hn::Sqrt(x), addend);
  const Vector estimate =
      hn::ApproximateReciprocalSqrt(hn::Min(hn::Max(x, splat(FLT_MIN)), splat(FLT_MAX)));
  const Vector rough = hn::Mul(x, estimate);
  return hn::MulAdd(hn::Mul(rough, splat(0.5F)), hn::NegMulAdd(rough, estimate, splat(3)), addend);
}

// The gradient [rows, columns] = left[row] · right[column].
struct OuterProduct {
  const float* left;
  Index rows;
  const float* right;
  Index columns;
};

template <Update::Rule kRule>
constexpr bool kHasFirst = kRule != Update::Rule::kSgd;
template <Update::Rule kRule>
constexpr bool kHasSecond = kRule == Update::Rule::kAdam || kRule == Update::Rule::kAdadelta;

// Returns the new weights. The gradient is already scaled.
template <Update::Rule kRule>
HWY_INLINE Vector apply_to_vector(const Update& step, const Parameters& to, Index at, Index lanes,
                                  Vector gradient) {
  using Rule = Update::Rule;
  // Every load comes before the stores. The arrays tend to have the same offsets in their pages,
  // and a load would then wait for an earlier store as if that had its address.
  const Vector first = kHasFirst<kRule> ? load(to.first + at, lanes) : zero();
  const Vector second = kHasSecond<kRule> ? load(to.second + at, lanes) : zero();
  const auto average = [&](Vector old, Update::Decay decay, Vector sample,
                           float* moment) TENON_INLINE {
    const Vector result = hn::MulAdd(sample, splat(decay.add), hn::Mul(old, splat(decay.keep)));
    store(result, moment + at, lanes);
    return result;
  };
  const Vector eps = splat(step.eps);
  Vector weight = load(to.weight + at, lanes);
  const Vector g = hn::MulAdd(weight, splat(step.weight_decay), gradient);
  Vector change = g;
  if constexpr (kRule == Rule::kMomentum) {
    change = average(first, step.mean, g, to.first);
  } else if constexpr (kRule == Rule::kNesterov) {
    change = hn::MulAdd(average(first, step.mean, g, to.first), splat(step.mean.keep), g);
  } else if constexpr (kRule == Rule::kAdam) {
    const Vector variance = average(second, step.square, hn::Mul(g, g), to.second);
    change = hn::Div(average(first, step.mean, g, to.first), root_plus(variance, eps));
  } else if constexpr (kRule == Rule::kAdadelta) {
    const Vector variance = average(first, step.square, hn::Mul(g, g), to.first);
    change = hn::Mul(root_plus(hn::Div(hn::Add(second, eps), hn::Add(variance, eps)), zero()), g);
    average(second, step.square, hn::Mul(change, change), to.second);
  }
  weight = hn::NegMulAdd(change, splat(step.rate), hn::Mul(weight, splat(step.shrink)));
  store(weight, to.weight + at, lanes);
  return weight;
}

template <Update::Rule kRule>
HWY_INLINE void apply_to_row(const Update& step, const Parameters to, const float* gradient,
                             Index count, Vector scale, FiniteCheck& check) {
  for_vectors(count, [&](Index at, Index lanes) TENON_INLINE {
    check.add(
        apply_to_vector<kRule>(step, to, at, lanes, hn::Mul(load(gradient + at, lanes), scale)));
  });
}

template <Update::Rule kRule>
bool apply(const Update step, const Parameters to, const OuterProduct gradient) {
  constexpr Index kAhead = 16 * kLine;
  FiniteCheck check;
  for (Index row = 0; row < gradient.rows; ++row) {
    const Vector scale = splat(step.grad_scale * gradient.left[row]);
    const Index first = row * gradient.columns;
    Index at = 0;
    // A long row prefetches its own lines, all but the first few. A Xeon gains nothing by that.
    for (; !kPrefetchesInLoops && at + kAhead < gradient.columns; at += kLine) {
      const Parameters line = {to.weight + first + at,
                               kHasFirst<kRule> ? to.first + first + at : nullptr,
                               kHasSecond<kRule> ? to.second + first + at : nullptr};
      prefetch_to_l2(line.weight + kAhead);
      if (kHasFirst<kRule>) prefetch_to_l2(line.first + kAhead);
      if (kHasSecond<kRule>) prefetch_to_l2(line.second + kAhead);
      apply_to_row<kRule>(step, line, gradient.right + at, kLine, scale, check);
    }
    apply_to_row<kRule>(step, to.from(first + at), gradient.right + at, gradient.columns - at,
                        scale, check);
  }
  return check.passed();
}

// Returns body.operator()<rule>(), for any rule but kSkip.
template <class Body>
HWY_INLINE bool with_rule(Update::Rule rule, const Body& body) {
  using enum Update::Rule;
  if (rule == kSgd) return body.template operator()<kSgd>();
  if (rule == kMomentum) return body.template operator()<kMomentum>();
  if (rule == kNesterov) return body.template operator()<kNesterov>();
  if (rule == kAdam) return body.template operator()<kAdam>();
  return body.template operator()<kAdadelta>();
}

// The gradient for one sample is such a product, and so need never be stored.
bool update_by_product(const Update& step, Parameters to, const OuterProduct& gradient) {
  if (step.rule == Update::Rule::kSkip)
    return all_finite(to.weight, gradient.rows * gradient.columns);
  return with_rule(step.rule, [&]<Update::Rule kRule>()
                                  TENON_INLINE { return apply<kRule>(step, to, gradient); });
}

bool update(const Update& step, Parameters to, const float* gradient, Index count) {
  constexpr float kOne = 1;
  return update_by_product(step, to, {&kOne, 1, gradient, count});
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
