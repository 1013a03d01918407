// Convolutions by cuDNN 9, in full fp32 and with the same bits on every run.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime.hpp"

namespace tenon::gpu {

class Cudnn {
 public:
  // The library's parts, each after those that it needs.
  static std::vector<std::string> files();

  static std::string version();  // loads them all and checks that they match, but needs no card

  explicit Cudnn(cudaStream_t stream);  // loads the library; its commands are for this stream
  ~Cudnn();

  // Nothing if cuDNN has no suitable algorithm, a tensor is not aligned to 16 bytes, or the padding
  // is as wide as the filter. The command must not outlive this object.
  [[nodiscard]] std::optional<Command> plan(const Convolution& problem) const;
  [[nodiscard]] std::optional<Command> plan(const ConvolutionInputGradient& problem) const;
  [[nodiscard]] std::optional<Command> plan(const ConvolutionFilterGradient& problem) const;

 private:
  struct Api;
  std::unique_ptr<const Api> api_;
};

}  // namespace tenon::gpu
