// libFuzzer's entry point. TENON_FUZZ names the reader.
#include <cstdint>
#include <cstdlib>

#include "fuzz/properties.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tenon::test;
  static const char* name = std::getenv("TENON_FUZZ");
  accepts(properties().at(name != nullptr ? name : "config"), {data, data + size});
  return 0;
}
