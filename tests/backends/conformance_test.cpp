// Every backend goes through the checks of `tenon check`, and must support all of fp32.
#include <gtest/gtest.h>

#include "conformance/checks.hpp"
#include "each_backend.hpp"

namespace tenon::conformance {
namespace {

std::vector<Check> fp32_checks() {
  std::vector<Check> checks = all_checks();
  std::erase_if(checks, [](const Check& check) { return check.precision != TENON_PRECISION_FP32; });
  return checks;
}

using Conformance = test::EachBackend<Check>;

TEST_P(Conformance, AgreesWithReference) {
  for (const int64_t seed : {1, 2}) {
    const Subject subject{backend(), plugin_folders({}), {.threads = 2}, seed};
    const Verdict verdict = judge(item(), subject, [](const std::string&) {});
    EXPECT_EQ(verdict.kind, Verdict::Kind::passed) << verdict.detail;
    EXPECT_EQ(verdict.detail.find("not the rest"), std::string::npos) << verdict.detail;
    EXPECT_EQ(verdict.detail.find("lacks"), std::string::npos) << verdict.detail;
  }
}

INSTANTIATE_TEST_SUITE_P(, Conformance, Conformance::with(fp32_checks()), Conformance::name);

}  // namespace
}  // namespace tenon::conformance
