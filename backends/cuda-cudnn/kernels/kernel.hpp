// What a kernel is: a struct of arguments, passed by value, whose call operator is its body. The
// bodies are plain C++, so the tests run the same code on the host.
//
// An independent kernel has `threads()` and `operator()(int thread)`.
//
// A cooperative kernel has `blocks()`, a `Shared` struct and `operator()(block, shared)`. It works
// in phases: `block.each(phase)` calls `phase(thread)` on every thread of the block, and then waits
// for them all. Threads write only within a phase, and keep values between phases only in `Shared`.
//
// No kernel uses an atomic, and the order of every sum follows from shapes alone.
#pragma once

#ifdef __CUDACC__
#define TENON_KERNEL_CODE __host__ __device__ __forceinline__
#else
#define TENON_KERNEL_CODE inline
#endif

namespace tenon::gpu {

inline constexpr int kLanes = 32;
inline constexpr int kWarps = 8;
inline constexpr int kBlockThreads = kWarps * kLanes;

// Kernels index with `int`. Within these limits, nothing that they compute overflows.
inline constexpr int kMaxElements = 1 << 30;
inline constexpr int kMaxStrideOrPadding = 1 << 28;

TENON_KERNEL_CODE int ceil_div(int count, int size) { return (count + size - 1) / size; }

// The extents of images [n, c, h, w] or of filters, or a place in them.
struct Nchw {
  int n, c, h, w;

  [[nodiscard]] TENON_KERNEL_CODE int count() const { return n * c * h * w; }
  [[nodiscard]] TENON_KERNEL_CODE int index(const Nchw& at) const {
    return ((at.n * c + at.c) * h + at.h) * w + at.w;
  }
  [[nodiscard]] TENON_KERNEL_CODE Nchw place(int i) const {
    return {i / w / h / c, i / w / h % c, i / w % h, i % w};
  }
};

template <class Kernel>
concept Cooperative = requires {
  typename Kernel::Shared;
};

template <class Kernel>
int block_count(const Kernel& kernel) {
  if constexpr (Cooperative<Kernel>) {
    return kernel.blocks();
  } else {
    return ceil_div(kernel.threads(), kBlockThreads);
  }
}

}  // namespace tenon::gpu
