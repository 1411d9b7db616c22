#include "batch/progress.hpp"

#include <gtest/gtest.h>

namespace spillway::test {
namespace {

TEST(BatchProgress, PromisesNothingBeforeTheFirstToken) {
  EXPECT_EQ((BatchProgress{.lines = 9, .lines_done = 2, .seconds = 5}).text(), "2 of 9 lines");
}

// 100 lines of 200 tokens, less the 500 so far, at 5 a second: 3,900 s.
TEST(BatchProgress, GoesByTheLimitsUntilALineEnds) {
  const BatchProgress progress{
      .lines = 100, .running = 10, .running_tokens = 500, .running_limit = 2000, .seconds = 100};
  EXPECT_EQ(progress.text(), "0 of 100 lines, 5.0 tok/s, about 1 h 05 min left");
}

// Half came from an earlier run. The other 30 lines take 50 tokens each, at 100 a second.
TEST(BatchProgress, GoesByThisRunsAnswersAfterThat) {
  const BatchProgress progress{
      .lines = 100, .lines_done = 70, .answered = 20, .answered_tokens = 1000, .seconds = 10};
  EXPECT_EQ(progress.text(), "70 of 100 lines, 100.0 tok/s, about 15 s left");
}

}  // namespace
}  // namespace spillway::test
