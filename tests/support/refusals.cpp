#include "support/refusals.hpp"

#include "base/error.hpp"

namespace spillway::test {

namespace {

std::string message_of(const std::function<void()>& body, bool refusal) {
  try {
    body();
  } catch (const Failure& failure) {
    EXPECT_EQ(is_refusal(failure), refusal) << failure.what();
    return failure.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

}  // namespace

std::string refusal_of(const std::function<void()>& body) { return message_of(body, true); }
std::string failure_of(const std::function<void()>& body) { return message_of(body, false); }

testing::Matcher<const std::string&> has_all(const std::vector<std::string>& parts) {
  std::vector<testing::Matcher<const std::string&>> matchers;
  matchers.reserve(parts.size());
  for (const std::string& part : parts) matchers.push_back(testing::HasSubstr(part));
  return testing::AllOfArray(matchers);
}

}  // namespace spillway::test
