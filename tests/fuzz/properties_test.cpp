// The fuzzers' properties, on their seeds and on seeded mutations of those.
#include "fuzz/properties.hpp"

#include <sys/resource.h>

#include <random>

#include "support/workspace.hpp"

namespace tenon::test {
namespace {

std::string mutated(std::string bytes, const std::string& donor, std::mt19937& random) {
  for (auto edits = 1 + random() % 3; edits > 0 && !bytes.empty(); --edits) {
    const size_t at = random() % bytes.size();
    const auto kind = random() % 4;
    if (kind == 0) bytes[at] = static_cast<char>(random());
    if (kind == 1) bytes[at] = donor[random() % donor.size()];
    if (kind == 2) bytes.erase(at, 1 + random() % 8);
    if (kind == 3) bytes.insert(at, donor, random() % donor.size(), 1 + random() % 8);
  }
  return bytes;
}

using Readers = Workspace;

TEST_F(Readers, RefuseOrUnderstandWhateverTheyAreGiven) {
  // Mutated headers promise gigabytes, which a checking allocator would take seconds to fill.
  const rlimit small{64U << 20U, 64U << 20U};
  ASSERT_EQ(setrlimit(RLIMIT_RSS, &small), 0);

  for (const auto& [name, property] : properties()) {
    const std::filesystem::path folder = source_path("tests/fuzz/seeds") / name;
    std::vector<std::string> seeds;
    for (const std::string& file : files_in(folder)) seeds.push_back(content_of(folder / file));
    for (const std::string& seed : seeds) EXPECT_TRUE(accepts(property, seed)) << seed;

    std::mt19937 random(1);
    constexpr int rounds = 4000;
    int accepted = 0;
    for (int round = 0; round < rounds; ++round) {
      const std::string& donor = seeds.at(random() % seeds.size());
      const std::string bytes = mutated(seeds[round % seeds.size()], donor, random);
      try {
        accepted += accepts(property, bytes) ? 1 : 0;
      } catch (const std::exception& breach) {
        FAIL() << name << ": " << breach.what() << "\n" << testing::PrintToString(bytes);
      }
    }
    EXPECT_GT(accepted, rounds / 100) << name;
    EXPECT_LT(accepted, rounds) << name;
  }
}

}  // namespace
}  // namespace tenon::test
