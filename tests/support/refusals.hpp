// What a function throws, for EXPECT_THAT(refusal_of([&] { ... }), has_all({"cut short", path})).
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

namespace spillway::test {

// The message of the Failure that `body` throws. The test fails if there is none of that kind.
std::string refusal_of(const std::function<void()>& body);  // exit status 2
std::string failure_of(const std::function<void()>& body);  // exit status 1

testing::Matcher<const std::string&> has_all(const std::vector<std::string>& parts);

}  // namespace spillway::test
