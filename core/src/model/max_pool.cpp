#include <fmt/core.h>

#include "model/layer.hpp"

namespace tenon {

Layer read_max_pool(Section& keys) {
  const Extent size =
      read_extent(keys.require("size", "for example, {type: max_pool, size: 2}"), 1);
  const std::optional<Value> given_stride = keys.find("stride");
  const Extent stride = given_stride ? read_extent(*given_stride, 1) : size;

  return [=](const Scope& scope, const Activation& x) {
    scope.require_image(x);
    const Shape shape = {x.shape[0], window_count(x.shape[1], size[0], stride[0]),
                         window_count(x.shape[2], size[1], stride[1])};
    if (elements(shape) == 0) {
      scope.place.fail(fmt::format("has a {}×{} window, but its input is {}", size[0], size[1],
                                   to_string(x.shape)),
                       "drop it, or add `padding` to a convolution before it");
    }
    Activation y = scope.output(shape);
    Tensor winners = scope.training() ? scope.temporary("winners", Type::i32, shape) : nullptr;
    scope.add(TENON_OP_MAX_POOL, tenon_max_pool_args{x.tensor, y.tensor, winners, size[0], size[1],
                                                     stride[0], stride[1]});
    return y;
  };
}

}  // namespace tenon
