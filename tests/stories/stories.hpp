// The trained story models, on each kernel set.
#pragma once

#include "engine/engine.hpp"
#include "engine/generator.hpp"
#include "pass/executor.hpp"
#include "support/kernel_sets.hpp"

namespace spillway::test {

using Keys = std::vector<std::pair<std::string, std::string>>;

inline constexpr std::string_view story_start = "Once upon a time";

std::string story_model(const std::string& name);

// With one kernel set and no draft, unless `keys` say otherwise.
Pipeline story_pipeline(const std::string& model, const Keys& keys = {},
                        const std::string& kernels = "cpu");

// The same for one of support/converted_model.hpp.
Pipeline converted_pipeline(const std::string& model, Keys keys = {},
                            const std::string& kernels = "cpu");
// Seeded tokens, decoded greedily to the full length.
Request random_prompt(size_t length, uint64_t tokens, uint32_t seed = 1);

Request greedy(const Engine& engine, uint64_t tokens, std::string_view prompt = story_start);

// All that each request gave, in the order of the requests.
std::vector<Output> generate(Generator& generator, const std::vector<Request>& requests);
Output generate(Engine& engine, const Request& request);

class Stories : public testing::Test {
 protected:
  void SetUp() override { REQUIRE_TEST_DATA(); }
};

// Skips a kernel set that this machine cannot run.
class StoriesOnEach : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  static Pipeline pipeline(const std::string& model, const Keys& keys = {}) {
    return story_pipeline(model, keys, GetParam());
  }
};

}  // namespace spillway::test
