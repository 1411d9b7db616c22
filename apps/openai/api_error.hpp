#pragma once

#include <string>

#include "base/error.hpp"
#include "text/json.hpp"

namespace spillway {

// A failure with what OpenAI's error object says besides the message.
class ApiError : public Failure {
 public:
  ApiError(int http_status, const std::string& message, std::string code = {},
           std::string parameter = {});
  // A refusal becomes status 400, and whatever else went wrong 500.
  static ApiError from(const std::exception& problem, std::string parameter = {});

  int http_status() const { return http_status_; }
  const std::string& code() const { return code_; }
  // {"error": {"message": ..., "type": ..., "param": ..., "code": ...}}
  Json body() const;
  std::string body_text() const;

 private:
  int http_status_;
  std::string code_;
  std::string parameter_;
};

// Runs code that knows nothing of the API, and lays its refusal at a parameter's door.
template <class Body>
auto blaming(const char* parameter, const Body& body) {
  try {
    return body();
  } catch (const Failure& failure) {
    throw ApiError::from(failure, parameter);
  }
}

}  // namespace spillway
