// Each adds its layers' blocks. describe.cpp lists them under their names.
#pragma once

#include "model/builder.hpp"

namespace spillway {

void describe_llama(ModelBuilder& model);
void describe_qwen2(ModelBuilder& model);
void describe_qwen3(ModelBuilder& model);

}  // namespace spillway
