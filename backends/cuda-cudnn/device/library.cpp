#include "library.hpp"

#include <dlfcn.h>

#include <support/boundary.hpp>

namespace tenon::gpu {
namespace {

using support::Failure;

// With RTLD_NOLOAD, glibc still searches: it sets an error only if it finds no usable file.
bool loader_finds(const std::string& path) {
  dlerror();
  void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return dlerror() == nullptr;
  dlclose(handle);
  return true;
}

std::string locate(const std::string& file) {
  if (loader_finds(file)) return file;
  std::string in_toolkit = TENON_CUDA_LIBRARIES "/" + file;
  if (loader_finds(in_toolkit)) return in_toolkit;
  throw Failure(TENON_UNAVAILABLE, file + " was not found by the loader or in " TENON_CUDA_LIBRARIES
                                          ": install it, or add its folder to LD_LIBRARY_PATH");
}

}  // namespace

void require_library(const std::string& file) { locate(file); }

// RTLD_NOW, so that parts of different versions fail here, and not by ending the process later.
Library::Library(const std::string& file)
    : handle_(dlopen(locate(file).c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) {
    throw Failure(TENON_UNAVAILABLE,
                  file + " could not be loaded (" + dlerror() +
                      "): is it damaged, or are files of two versions on the library path?");
  }
}

void* Library::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) {
    throw Failure(TENON_UNAVAILABLE,
                  std::string(dlerror()) + ": install the version that Tenon was built with");
  }
  return address;
}

}  // namespace tenon::gpu
