#include <string_view>

#include "backend.hpp"

const void* tenon_plugin_query(const char* interface_name, const tenon_host* /*host*/) {
  static const tenon_backend table = tenon::gpu::backend_table();
  return std::string_view(interface_name) == TENON_BACKEND_INTERFACE ? &table : nullptr;
}
