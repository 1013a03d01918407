// The backend on the emulated machine, under a name that `auto` never chooses.
#include <backend.hpp>
#include <string_view>

const void* tenon_plugin_query(const char* interface_name, const tenon_host* /*host*/) {
  static const tenon_backend table = [] {
    tenon_backend emulated = tenon::gpu::backend_table();
    emulated.name = "cuda-emulated";
    emulated.priority = 0;
    return emulated;
  }();
  return std::string_view(interface_name) == TENON_BACKEND_INTERFACE ? &table : nullptr;
}
