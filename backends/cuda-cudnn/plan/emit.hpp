// Third: turn each stage into commands, choosing between the libraries and our own kernels.
#pragma once

#include <vector>

#include "../device/device.hpp"
#include "../options.hpp"
#include "layout.hpp"

namespace tenon::gpu {

std::vector<Command> emit(Stage stage, const Layout& layout, Device& device,
                          const Options& options);

}  // namespace tenon::gpu
