#include "base/time_left.hpp"

#include <gtest/gtest.h>

namespace spillway {
namespace {

TEST(RecentRate, ForgetsTheBurstWithWhichADownloadResumes) {
  RecentRate rate;
  rate.add(0, 0);
  EXPECT_EQ(rate.seconds_left(100'000), std::nullopt);
  for (uint64_t second = 1; second <= 20; ++second) rate.add(second, 50'000 + 100 * second);
  EXPECT_EQ(rate.per_second(), 100);
  EXPECT_EQ(rate.seconds_left(100'000), 480);
}

TEST(RecentRate, PromisesNothingOnceTheWorkHasStalled) {
  RecentRate rate;
  for (const double seconds : {0, 10, 20, 30}) rate.add(seconds, seconds > 0 ? 1000 : 0);
  EXPECT_EQ(rate.seconds_left(2000), std::nullopt);
}

}  // namespace
}  // namespace spillway
