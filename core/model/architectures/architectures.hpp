// Each adds its layers' blocks. describe.cpp lists them under their names.
#pragma once

#include "model/layer.hpp"

namespace spillway {

void describe_llama(ModelBuilder& model);
void describe_granitemoe(ModelBuilder& model);
void describe_qwen2(ModelBuilder& model);
void describe_qwen3(ModelBuilder& model);
void describe_qwen3moe(ModelBuilder& model);
void describe_qwen35(ModelBuilder& model);
void describe_qwen35moe(ModelBuilder& model);
void describe_gpt_oss(ModelBuilder& model);
void describe_gemma3(ModelBuilder& model);
void describe_gemma4(ModelBuilder& model);
void describe_glm4moe(ModelBuilder& model);
void describe_qwen4exp(ModelBuilder& model);
void describe_glm5_next(ModelBuilder& model);
void describe_deepseek2(ModelBuilder& model);
void describe_deepseek32(ModelBuilder& model);
void describe_glm_dsa(ModelBuilder& model);
void describe_deepseek4(ModelBuilder& model);
void describe_deepseek41(ModelBuilder& model);
void describe_minimax_m2(ModelBuilder& model);
void describe_minimax_m3(ModelBuilder& model);
void describe_mimo2(ModelBuilder& model);
void describe_mistral3(ModelBuilder& model);

}  // namespace spillway
