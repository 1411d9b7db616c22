#include "openai/api_error.hpp"

#include <nlohmann/json.hpp>

#include "text/prompt_length.hpp"

namespace spillway {

ApiError::ApiError(int http_status, const std::string& message, std::string code,
                   std::string parameter)
    : Failure(http_status < 500 ? SPW_BAD_INPUT : SPW_FAILED, message),
      http_status_(http_status),
      code_(std::move(code)),
      parameter_(std::move(parameter)) {}

ApiError ApiError::from(const std::exception& problem, std::string parameter) {
  if (const auto* error = dynamic_cast<const ApiError*>(&problem)) return *error;
  // Clients shorten a conversation when they see this code.
  if (dynamic_cast<const PromptTooLong*>(&problem) != nullptr) {
    return {400, problem.what(), "context_length_exceeded", std::move(parameter)};
  }
  const auto* failure = dynamic_cast<const Failure*>(&problem);
  return {failure != nullptr && is_refusal(*failure) ? 400 : 500, problem.what(), "",
          std::move(parameter)};
}

Json ApiError::body() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const char* type = http_status_ >= 500   ? "server_error"
                     : http_status_ == 429 ? "rate_limit_error"
                                           : "invalid_request_error";
  return {{"error",
           {{"message", what()},
            {"type", type},
            {"param", or_null(parameter_)},
            {"code", or_null(code_)}}}};
}

std::string ApiError::body_text() const { return json_text(body()); }

}  // namespace spillway
