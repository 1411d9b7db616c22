#pragma once

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

namespace spillway::test {

class Dice {
 public:
  explicit Dice(uint32_t seed) : random_(seed) {}
  size_t below(size_t limit) { return random_() % limit; }
  std::string one_of(const std::vector<std::string>& choices) {
    return choices[below(choices.size())];
  }

 private:
  std::mt19937 random_;
};

// With --gtest_shuffle, each run tries other seeds.
inline uint32_t first_seed(uint32_t trials) {
  return GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() * trials : 0;
}

}  // namespace spillway::test
