// A fixture for running each of some named items on each backend.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "runtime/backend.hpp"

namespace tenon::test {

template <class Item>
struct OnBackend {
  std::string backend;
  Item item;

  friend std::ostream& operator<<(std::ostream& out, const OnBackend& self) {
    return out << self.item.name << " on " << self.backend;
  }
};

template <class Item>
class EachBackend : public testing::TestWithParam<OnBackend<Item>> {
 public:
  static auto with(const std::vector<Item>& items) {
    std::vector<OnBackend<Item>> pairs;
    for (const char* backend : {CHECKED_BACKENDS}) {
      for (const Item& item : items) pairs.push_back({backend, item});
    }
    return testing::ValuesIn(pairs);
  }

  static std::string name(const testing::TestParamInfo<OnBackend<Item>>& info) {
    std::string name = std::filesystem::path(info.param.backend).stem();
    if (name.starts_with("tenon-backend-")) name.erase(0, sizeof "tenon-backend");
    name += "_" + info.param.item.name;
    std::ranges::replace(name, '-', '_');
    return name;
  }

 protected:
  static const std::string& backend() { return EachBackend::GetParam().backend; }
  static const Item& item() { return EachBackend::GetParam().item; }

  // Only the lack of a GPU is a reason to skip, and not even that under TENON_REQUIRE_GPU.
  void SetUp() override {
    if (backend() != "cuda-cudnn" || std::getenv("TENON_REQUIRE_GPU") != nullptr) return;
    const Plugin plugin = load_backend(backend(), plugin_folders({}));
    try {
      devices_of(plugin);
    } catch (const Error& error) {
      GTEST_SKIP() << "no GPU to test on: " << error.what();
    }
  }
};

}  // namespace tenon::test
