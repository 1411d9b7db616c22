// Finds out what a chat template takes, by rendering short made-up histories with it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "text/dialect.hpp"

namespace spillway {

class TemplateProbe {
 public:
  // Gives the prompt for plain messages and tools, which may be null. It may refuse them.
  using Render = std::function<std::string(Json messages, const Json& tools)>;

  TemplateProbe(Render render, bool with_tools)
      : render_(std::move(render)), with_tools_(with_tools) {}

  // Whether the template accepts a history, and all of it reaches the prompt. Each letter of
  // `shape` is a message:
  //
  //   s  system    a  assistant                      c  a call
  //   u  user      e  the same, with no text         p  a call with text before it
  //   t  a tool's result                             d  two calls
  bool shows(std::string_view shape) const;

  // False if the template writes calls in another form than the dialect reads, or hides the tools.
  bool writes_calls_in(const Dialect& dialect) const;

 private:
  std::optional<std::string> complete_prompt(std::string_view shape) const;

  Render render_;
  bool with_tools_;
};

}  // namespace spillway
