#pragma once

#include "text/dialect.hpp"

namespace spillway {

Dialect gemma4_dialect();
Dialect glm_dialect();
Dialect harmony_dialect();
Dialect llama3_dialect();
Dialect mistral_dialect();
Dialect mistral_reasoning_dialect();
Dialect qwen_dialect();

}  // namespace spillway
