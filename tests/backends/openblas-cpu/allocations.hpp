#pragma once

#include <cstdint>

namespace tenon::test {

// How often any thread of this process, plugins included, has called operator new.
int64_t allocations();

}  // namespace tenon::test
