// The ops that a plan can take.
#pragma once

#include <tenon/ops.h>

namespace tenon::gpu {

// Throws TENON_UNSUPPORTED with the reason.
void require_supported(const tenon_op& op);

}  // namespace tenon::gpu
