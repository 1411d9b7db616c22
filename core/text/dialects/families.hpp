#pragma once

#include "text/dialect.hpp"

namespace spillway {

// A chat template, whose words tell the families and their versions apart.
struct TemplateSource {
  std::string_view text;

  bool mentions(std::string_view part) const { return text.find(part) != std::string_view::npos; }
};

Dialect deepseek_dialect(TemplateSource source);
Dialect dsml_dialect(TemplateSource source);
Dialect gemma4_dialect();
Dialect glm_dialect(TemplateSource source);
Dialect harmony_dialect();
Dialect kimi_dialect();
Dialect llama3_dialect();
Dialect minimax_m2_dialect();
Dialect minimax_m3_dialect();
Dialect mistral_dialect();
Dialect mistral_reasoning_dialect();
Dialect qwen_dialect(TemplateSource source);

// For the templates that call `enable_thinking` just `thinking`.
void copy_thinking_switch(Json& variables);

}  // namespace spillway
