// Runs the bytecode of fused primitives. Highway includes this file once for each instruction set.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>

#include "bytecode.hpp"
#include "prefetcher.hpp"
#include "targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "openblas-cpu/kernels/interpreter.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
#include "vectors-inl.hpp"
#include "math-inl.hpp"
#include "transpose-inl.hpp"
#include "tiles-inl.hpp"
// clang-format on

namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// Calls body(array), with the array as a pointer to its type.
template <class Body>
HWY_INLINE void with_type(Element type, std::byte* array, const Body& body) {
  if (type == Element::kF32) return body(reinterpret_cast<float*>(array));
  if (type == Element::kF64) return body(reinterpret_cast<double*>(array));
  if (type == Element::kU8) return body(reinterpret_cast<uint8_t*>(array));
  if (type == Element::kI32) return body(reinterpret_cast<int32_t*>(array));
  body(reinterpret_cast<int64_t*>(array));
}

// Calls body.operator()<opcode>() if there is such an output for the type T.
template <class T, class Body>
HWY_INLINE void with_output(Opcode opcode, const Body& body) {
  if (opcode == Opcode::kStore) return body.template operator()<Opcode::kStore>();
  if constexpr (kIsFloat<T> || sizeof(T) == sizeof(double)) {
    if (opcode == Opcode::kSum) return body.template operator()<Opcode::kSum>();
    if (opcode == Opcode::kMax) return body.template operator()<Opcode::kMax>();
  }
  if constexpr (std::is_same_v<T, int64_t>) body.template operator()<Opcode::kMin>();
}

// ---- Arithmetic ----

template <class T>
struct Operand {
  const T* values;
  Index step;  // 0 for a scalar, and otherwise 1
};

template <class T, class Function, class... Operands>
HWY_INLINE void map(Index count, T* y, const Function& function, Operands... x) {
  const hn::CappedTag<T, kLine> d;
  constexpr Index kWidth = hn::MaxLanes(hn::CappedTag<T, kLine>());
  for (const T* end = y + count; y < end; y += kUnroll * kWidth) {
    TENON_UNROLL
    for (Index at = 0; at < kUnroll * kWidth; at += kWidth) {
      hn::StoreU(function(hn::LoadU(d, x.values + at)...), d, y + at);
    }
    ((x.values += x.step * kUnroll * kWidth), ...);
  }
}

template <Vector (*kFunction)(Vector)>
HWY_NOINLINE void map_function(Index count, float* y, Operand<float> x) {
  map(
      count, y, [](Vector value) TENON_INLINE { return kFunction(value); }, x);
}

template <Opcode kOpcode>
HWY_INLINE Vector apply(Vector a, Vector b) {
  if constexpr (kOpcode == Opcode::kAdd) return hn::Add(a, b);
  if constexpr (kOpcode == Opcode::kSubtract) return hn::Sub(a, b);
  return hn::Mul(a, b);
}

template <class Body>
HWY_INLINE void with_pairable(Opcode opcode, const Body& body) {
  if (opcode == Opcode::kAdd) return body.template operator()<Opcode::kAdd>();
  if (opcode == Opcode::kSubtract) return body.template operator()<Opcode::kSubtract>();
  body.template operator()<Opcode::kMultiply>();
}

class Interpreter {
 public:
  explicit Interpreter(const BytecodeCall& call)
      : call_(call), code_(*call.code), instructions_(code_.instructions.data()) {}

  void run() {
    for (size_t i = 0; i < code_.instructions.size(); ++i) call_.frames[i].count = 0;
    run_axis(0, call_.rows);
  }

 private:
  void run_axis(size_t axis, Index extent) {
    Index& at = coordinates_[axis];
    if (axis + 1 < code_.extents.size()) {
      for (at = 0; at < extent; ++at) run_axis(axis + 1, code_.extents[axis + 1]);
      return;
    }
    for (at = 0; at < extent; at += code_.lines) {
      count_ = std::min(code_.lines, extent - at) * code_.line_points;
      whole_groups_ = count_ % (kUnroll * kLanes) == 0;
      Frame* frame = call_.frames;
      for (const Instruction& instruction : code_.instructions) execute(instruction, *frame++);
    }
  }

  HWY_INLINE void execute(const Instruction& instruction, Frame& frame) {
    if (is_arithmetic(instruction.opcode)) {
      if (instruction.type == Element::kF32) return compute<float>(instruction, frame);
      return compute<double>(instruction, frame);
    }
    if (instruction.opcode == Opcode::kLoad) return read(instruction, frame);
    if (instruction.opcode == Opcode::kConstant) {
      if (frame.count == 0) set_constant(instruction, frame);
    } else if (is_output(instruction.opcode) && instruction.opcode != Opcode::kScatterAdd) {
      write(instruction, frame);
    } else {
      run_by_line(instruction, frame);
    }
  }

  // The place of the tile's first point.
  [[nodiscard]] HWY_INLINE Index place_of(const Instruction& instruction) const {
    Index place = instruction.offset;
    if (!instruction.by_row) place += call_.first_row * instruction.strides[0];
    for (size_t axis = 0; axis < instruction.strides.size(); ++axis) {
      place += coordinates_[axis] * instruction.strides[axis];
    }
    return place;
  }

  template <class T>
  HWY_INLINE T* tile_for(const Instruction& instruction, Frame& frame) const {
    T* tile = reinterpret_cast<T*>(call_.tiles + instruction.tile);
    frame.values = tile;
    return tile;
  }

  template <class T>
  [[nodiscard]] HWY_INLINE Operand<T> operand(const Instruction& instruction, size_t which) const {
    const Value value = instruction.operands[which];
    return {static_cast<const T*>(call_.frames[value].values), instructions_[value].scalar ? 0 : 1};
  }

  void set_constant(const Instruction& instruction, Frame& frame) const {
    frame.count = instruction.scalar ? kUnroll * kLanes : kTilePoints;
    if (instruction.type == Element::kF32) {
      const auto value = static_cast<float>(instruction.constant);
      load_line(&value, 0, frame.count, tile_for<float>(instruction, frame));
    } else {
      load_line(&instruction.constant, 0, frame.count, tile_for<double>(instruction, frame));
    }
  }

  HWY_INLINE void read(const Instruction& instruction, Frame& frame) const {
    const Index place = place_of(instruction);
    if (instruction.contiguous && whole_groups_ && instruction.type == Element::kF32) {
      frame.values = reinterpret_cast<const float*>(frame.array) + place;
      frame.count = 0;
      return;
    }
    const Index count = instruction.scalar ? kUnroll * kLanes : count_;
    if (instruction.keeps && count <= frame.count && place == frame.place) return;
    frame.place = place;
    frame.count = count;
    with_type(instruction.type, frame.array, [&]<class T>(T* array) TENON_INLINE {
      load_tile(instruction.levels.data(), array + place, count,
                tile_for<InTile<T>>(instruction, frame));
    });
  }

  HWY_INLINE void write(const Instruction& instruction, Frame& frame) const {
    auto* spare = reinterpret_cast<float*>(call_.tiles + code_.spare_tile);
    with_type(instruction.type, frame.array, [&]<class T>(T* array) TENON_INLINE {
      const InTile<T>* from = operand<InTile<T>>(instruction, 0).values;
      T* to = array + place_of(instruction);
      if (static_cast<const void*>(from) == to) return;  // it was computed in place
      with_output<T>(instruction.opcode, [&]<Opcode kOpcode>() TENON_INLINE {
        write_tile<kOpcode>(instruction.levels.data(), from, count_, to, spare);
      });
    });
  }

  template <class T>
  HWY_INLINE void compute(const Instruction& instruction, Frame& frame) const {
    T* y = tile_for<T>(instruction, frame);
    if (instruction.store != kNoValue && whole_groups_) {
      y = reinterpret_cast<T*>(call_.frames[instruction.store].array) +
          place_of(instructions_[instruction.store]);
      frame.values = y;
    }
    const hn::CappedTag<T, kLine> d;
    using V = hn::Vec<decltype(d)>;
    const Operand<T> a = operand<T>(instruction, 0);
    const auto binary = [&](const auto& function) TENON_INLINE {
      map(count_, y, function, a, operand<T>(instruction, 1));
    };
    switch (instruction.opcode) {
      case Opcode::kAdd:
        return binary([](V u, V v) TENON_INLINE { return hn::Add(u, v); });
      case Opcode::kSubtract:
        return binary([](V u, V v) TENON_INLINE { return hn::Sub(u, v); });
      case Opcode::kMultiply:
        return binary([](V u, V v) TENON_INLINE { return hn::Mul(u, v); });
      case Opcode::kDivide:
        return binary([](V u, V v) TENON_INLINE { return hn::Div(u, v); });
      case Opcode::kLess:
        return binary([&](V u, V v)
                          TENON_INLINE { return hn::IfThenElseZero(hn::Lt(u, v), hn::Set(d, 1)); });
      case Opcode::kEqual:
        return binary([&](V u, V v)
                          TENON_INLINE { return hn::IfThenElseZero(hn::Eq(u, v), hn::Set(d, 1)); });
      case Opcode::kWhere: {
        const auto select = [&](V condition, V u, V v) TENON_INLINE {
          return hn::IfThenElse(hn::Eq(condition, hn::Zero(d)), v, u);
        };
        return map(count_, y, select, a, operand<T>(instruction, 1), operand<T>(instruction, 2));
      }
      case Opcode::kWhereLess: {
        const auto select = [](V left, V right, V u, V v)
                                TENON_INLINE { return hn::IfThenElse(hn::Lt(left, right), u, v); };
        return map(count_, y, select, a, operand<T>(instruction, 1), operand<T>(instruction, 2),
                   operand<T>(instruction, 3));
      }
      case Opcode::kPair:
        if constexpr (kIsFloat<T>) compute_pair(instruction, y);
        return;
      default:
        return compute_unary(instruction.opcode, a, y);
    }
  }

  HWY_INLINE void compute_pair(const Instruction& instruction, float* y) const {
    with_pairable(instruction.pair[0], [&]<Opcode kFirst>() TENON_INLINE {
      with_pairable(instruction.pair[1], [&]<Opcode kSecond>() TENON_INLINE {
        const auto both = [](Vector a, Vector b, Vector c)
                              TENON_INLINE { return apply<kSecond>(apply<kFirst>(a, b), c); };
        map(count_, y, both, operand<float>(instruction, 0), operand<float>(instruction, 1),
            operand<float>(instruction, 2));
      });
    });
  }

  void compute_unary(Opcode opcode, Operand<float> x, float* y) const {
    if (opcode == Opcode::kExp) return map_function<exp_of>(count_, y, x);
    if (opcode == Opcode::kExpm1) return map_function<expm1_of>(count_, y, x);
    if (opcode == Opcode::kLog) return map_function<log_of>(count_, y, x);
    if (opcode == Opcode::kTanh) return map_function<tanh_of>(count_, y, x);
    if (opcode == Opcode::kErf) return map_function<erf_of>(count_, y, x);
    map(
        count_, y, [](Vector value) TENON_INLINE { return hn::Sqrt(value); }, x);
  }

  // Adding 0 turns -0 into the integer 0.
  void compute_unary(Opcode /*truncate*/, Operand<double> x, double* y) const {
    for (Index at = 0; at < count_; ++at) y[at] = std::trunc(x.values[at * x.step]) + 0.0;
  }

  // Conversions, and the instructions that count or have an index.
  HWY_NOINLINE void run_by_line(const Instruction& instruction, Frame& frame) const {
    if (instruction.opcode == Opcode::kConvert) {
      if (instruction.type == Element::kF32) {
        std::copy_n(operand<double>(instruction, 0).values, count_,
                    tile_for<float>(instruction, frame));
      } else {
        std::copy_n(operand<float>(instruction, 0).values, count_,
                    tile_for<double>(instruction, frame));
      }
      return;
    }
    // Calls body(point, place, count, stride) for runs of points that share their index.
    const auto visit = [&](const auto& body) TENON_INLINE {
      const auto line = [&](Index at, Index place, Index count, Index stride) TENON_INLINE {
        if (instruction.index_per_line) return body(at, place, count, stride);
        for (Index i = 0; i < count; ++i) body(at + i, place + i * stride, 1, 0);
      };
      for_lines(instruction.levels.data(), count_, 0, place_of(instruction), line);
    };
    if (instruction.opcode == Opcode::kIota) {
      auto* y = tile_for<double>(instruction, frame);
      return visit([=](Index at, Index place, Index, Index)
                       TENON_INLINE { y[at] = static_cast<double>(place); });
    }
    const bool takes = instruction.opcode == Opcode::kTake;
    const auto offset = [index = operand<double>(instruction, takes ? 0 : 1).values,
                         stride = instruction.index_stride](Index at)
                            TENON_INLINE { return static_cast<Index>(index[at]) * stride; };
    if (takes) {
      return with_type(instruction.type, frame.array, [&]<class T>(T* array) TENON_INLINE {
        auto* y = tile_for<InTile<T>>(instruction, frame);
        visit([=](Index at, Index place, Index count, Index stride) TENON_INLINE {
          const T* from = array + place + offset(at);
          if (count > 1) return load_line(from, stride, count, y + at);
          y[at] = static_cast<InTile<T>>(*from);
        });
      });
    }
    auto* y = reinterpret_cast<float*>(frame.array);
    const float* x = operand<float>(instruction, 0).values;
    visit([=](Index at, Index place, Index count, Index stride) TENON_INLINE {
      float* to = y + place + offset(at);
      if (count > 1) return write_line<Opcode::kSum>(x + at, count, to, stride);
      *to += x[at];
    });
  }

  const BytecodeCall call_;
  const Bytecode& code_;
  const Instruction* instructions_;
  Index coordinates_[64];      // every axis but the rows has an extent of at least 2
  Index count_ = 0;            // the points in this tile
  bool whole_groups_ = false;  // if not, arithmetic would overrun an array, so it uses only tiles
};

}  // namespace

void interpret(const BytecodeCall& call) { Interpreter(call).run(); }

void start_reduction(Opcode opcode, Element type, std::byte* y, Index count) {
  with_type(type, y, [&]<class T>(T* array) TENON_INLINE {
    using Limits = std::numeric_limits<T>;
    if (opcode == Opcode::kMax) {
      std::fill_n(array, count, Limits::has_infinity ? -Limits::infinity() : Limits::min());
    } else if (opcode == Opcode::kMin) {
      std::fill_n(array, count, Limits::max());
    } else {
      std::memset(array, 0, count * sizeof(T));
    }
  });
}

void finish_reduction(const Partials& partials, std::byte* y) {
  const Opcode opcode = partials.opcode == Opcode::kScatterAdd ? Opcode::kSum : partials.opcode;
  with_type(partials.type, y, [&]<class T>(T* array) TENON_INLINE {
    with_output<T>(opcode, [&]<Opcode kOpcode>() TENON_INLINE {
      for (Index row = 0; row < partials.count; ++row) {
        const auto* from = reinterpret_cast<const T*>(partials.rows[row]);
        write_line<kOpcode>(from, partials.columns, array, 1);
      }
    });
  });
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
