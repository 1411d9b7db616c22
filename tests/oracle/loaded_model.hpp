#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "engine/engine.hpp"
#include "model/json_document.hpp"
#include "support/kernel_sets.hpp"

namespace spillway::test {

// Runs once for each kernel set, and skips one that this machine cannot run.
class OnEachKernelSet : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  static Pipeline pipeline_for(const std::string& model, std::vector<Override> overrides = {});

  // As far as transformers itself strays in the coarsest type that the kernel set computes in:
  // 16 bits in the CPU's KV cache, and bfloat16 in the GPU's tensor cores.
  static double allowed_error(const JsonValue& expected);
};

// A file of tests/oracle/fixtures.
JsonDocument read_expected(const std::string& relative);
// What transformers computes with a model of tests/oracle/converted.
JsonDocument read_converted_expected(const std::string& name);
std::vector<Token> tokens_in(const JsonValue& list);

// The logits at each token. The first `at_once` share a pass, and the others take one each.
std::vector<std::vector<float>> logits_of(Engine& engine, std::span<const Token> tokens,
                                          size_t at_once);

// The largest distance from an expected logit, or NaN, with the last tokens decoded one by one.
double worst_error(Engine& engine, const JsonValue& expected, size_t at_once);
double worst_error(const std::vector<std::vector<float>>& computed, const JsonValue& expected);

}  // namespace spillway::test
