// What a kernel set says about operations without running them. No operand here has an address.
#include <algorithm>

#include "conformance/kernels_flaws.hpp"
#include "conformance/kernels_suite.hpp"
#include "spillway/sparse_operations.h"

namespace spillway::conformance {
namespace {

constexpr uint64_t sample_types = uint64_t{1} << SPW_TYPE_Q4_K | uint64_t{1} << SPW_TYPE_F32;
constexpr size_t most_operands = SPW_INDEX_POOL_BIAS + 1;

// One valid operation of each name. All shapes grow with `tokens`.
std::vector<spw::Operation> valid_operations(const Samples& samples, uint64_t tokens,
                                             uint64_t width = 512) {
  const auto floats = std::bind_front(spw::floats, nullptr);
  const spw_operand in = floats(tokens, width);
  const spw_operand keys = floats(tokens, 128);
  const spw_operand indices = spw::integers(nullptr, tokens);
  const spw_operand packed{nullptr, tokens, width, 0, SPW_TYPE_PACKED};
  const spw_operand weights{nullptr, 2 * width, width, width / 256 * sizeof(spw::Q4_K),
                            SPW_TYPE_Q4_K};
  const spw_operand cache{nullptr, 1000, SPW_PAGE_SLOTS,
                          SPW_PAGE_SLOTS * spw_kv_slot_bytes(SPW_TYPE_KV_F16, 2, 64),
                          SPW_TYPE_KV_F16};
  const spw_attribute types{"weight_types", sample_types};
  std::vector<spw::Operation> operations{
      {SPW_EMBED, {in, {nullptr, tokens, 1, 8, SPW_TYPE_ADDRESS}}, {{"type", SPW_TYPE_Q4_K}}},
      {SPW_SELECT, {in, in, indices}, {}},
      {SPW_TOP_K, {floats(tokens, 40), spw::integers(nullptr, tokens, 40), in}, {{"scale", 1}}},
      {SPW_PACK, {packed, in}, {types}},
      {SPW_RMS_NORM, {packed, in, floats(1, width)}, {types, {"epsilon", 1e-5}}},
      {SPW_GLU, {packed, in, in}, {types}},
      {SPW_PROJECT, {floats(tokens, 2 * width), packed, weights}, {types}},
      {SPW_BLEND, {in, in}, {{"scale", 1}}},
      {SPW_ATTENTION,
       {in, in, keys, keys, cache, indices, spw::integers(nullptr, 1, 8),
        spw::integers(nullptr, 1000), floats(1, 32)},
       {{"head_size", 64},
        {"scale", 0.125},
        {"slot_bound", static_cast<double>(spw::round_up(4 * tokens + width, 256))}}}};
  for (const auto sample : samples) operations.push_back(sample(tokens, width));
  return operations;
}

void expect_refusal(KernelSet& kernels, spw::Operation operation, std::string_view flaw,
                    const std::function<void(spw::Operation&)>& spoil) {
  spoil(operation);
  spw_error error{};
  const spw_status status = spw::guard(&error, [&] { kernels.check(operation.view()); });
  if (status == SPW_OK) fail("{} with {} was accepted", operation.name, flaw);
  if (status == SPW_UNSUPPORTED && error.message[0] != '\0') return;
  fail("{} with {} got status {} and \"{}\", not SPW_UNSUPPORTED and a reason", operation.name,
       flaw, status, error.message);
}

void expect_unknowns_refused(KernelSet& kernels, const spw::Operation& valid) {
  kernels.check(valid.view());
  expect_refusal(kernels, valid, "an unknown name",
                 [](auto& it) { it.name = "operation_of_the_future"; });
  expect_refusal(kernels, valid, "an unknown attribute", [](auto& it) {
    it.attributes.push_back({"attribute_of_the_future", 1});
  });
  expect_refusal(kernels, valid, "an unknown operand", [&](auto& it) {
    it.operands.resize(most_operands, spw::absent);
    it.operands.push_back(valid.operands[0]);
  });
  for (size_t index = 0; index < valid.operands.size(); ++index) {
    expect_refusal(kernels, valid, fmt::format("operand {} of an unknown type", index),
                   [&](auto& it) { it.operands[index].type = 63; });
  }
}

void expect_misfit_outputs_refused(KernelSet& kernels, const spw::Operation& valid,
                                   bool takes_any_width = false) {
  expect_refusal(kernels, valid, "an output of too many rows",
                 [](auto& it) { it.operands[0].rows += 1; });
  if (takes_any_width) return;
  expect_refusal(kernels, valid, "an output of 32 more columns",
                 [](auto& it) { it.operands[0].columns += 32; });
}

void expect_growth(std::string_view what,
                   const std::function<uint64_t(uint64_t, uint64_t)>& bytes_of) {
  for (const uint64_t width : {512, 4096}) {
    for (uint64_t tokens = 1; tokens < 5000; tokens += 1 + tokens / 64) {
      const uint64_t base = bytes_of(tokens, width);
      const uint64_t grown =
          std::min(bytes_of(tokens + 1 + tokens / 64, width), bytes_of(tokens, 2 * width));
      if (grown >= base) continue;
      fail("the {} shrinks from {} to {} bytes as [{}, {}] grows", what, base, grown, tokens,
           width);
    }
  }
}

void expect_scratch_grows(KernelSet& kernels,
                          const std::function<spw::Operation(uint64_t, uint64_t)>& sample) {
  expect_growth(fmt::format("scratch of {}", sample(1, 512).name),
                [&](uint64_t tokens, uint64_t width) {
                  return kernels.scratch_bytes(sample(tokens, width).view());
                });
}

}  // namespace

void add_refusal_cases(KernelSuite& suite) {
  const Samples samples = suite.samples;

  suite.add("RefusesUnknownNamesOperandsAndAttributes", [=](KernelSet& kernels) {
    for (const spw::Operation& valid : valid_operations(samples, 3)) {
      expect_unknowns_refused(kernels, valid);
    }
  });

  suite.add("RefusesShapesThatDoNotFit", [=](KernelSet& kernels) {
    const std::vector<spw::Operation> operations = valid_operations(samples, 3);
    for (const spw::Operation& valid : operations) {
      expect_refusal(kernels, valid, "an operand missing", [](auto& it) {
        it.operands.pop_back();
        if (it.name == std::string_view(SPW_GLU)) it.operands.pop_back();  // its factor is optional
      });
      expect_misfit_outputs_refused(kernels, valid);
    }
    const auto named = [&](std::string_view name) {
      return *std::ranges::find(operations, name, &spw::Operation::name);
    };
    expect_refusal(kernels, named(SPW_EMBED), "an unknown weight type",
                   [](auto& it) { it.attributes[0].value = 63; });
    expect_refusal(kernels, named(SPW_TOP_K), "a scale of 0",
                   [](auto& it) { it.attributes[0].value = 0; });
    expect_refusal(kernels, named(SPW_TOP_K), "k = 40 of 39 columns",
                   [](auto& it) { it.operands[SPW_TOP_K_IN].columns = 39; });
    expect_refusal(kernels, named(SPW_ATTENTION), "33 rotary pairs in a head of 64",
                   [](auto& it) { it.operands[SPW_ATTENTION_FREQUENCIES].columns = 33; });
    expect_refusal(kernels, named(SPW_ATTENTION), "a head size of 0",
                   [](auto& it) { it.attributes[0].value = 0; });
  });

  suite.add("SizesNeverShrinkAsShapesGrow", [=](KernelSet& kernels) {
    for (size_t i = 0; i < valid_operations(samples, 1).size(); ++i) {
      expect_scratch_grows(kernels, [&](uint64_t tokens, uint64_t width) {
        return valid_operations(samples, tokens, width)[i];
      });
    }
    expect_growth("packed size", [&](uint64_t tokens, uint64_t width) {
      return kernels.packed_bytes(tokens, width, sample_types);
    });
  });
}

void add_newer_refusal_cases(KernelSuite& suite) {
  for (const FlawedSample& flawed : newer_samples()) {
    suite.add(fmt::format("RefusesFlawed{}", flawed.name), [flawed](KernelSet& kernels) {
      const spw::Operation valid = flawed.sample(3, 512);
      expect_unknowns_refused(kernels, valid);
      expect_misfit_outputs_refused(kernels, valid, flawed.takes_any_width);
      for (const Flaw& flaw : flawed.flaws) expect_refusal(kernels, valid, flaw.name, flaw.spoil);
    });
  }
  suite.add("SizesOfNewerOperationsNeverShrink", [](KernelSet& kernels) {
    for (const FlawedSample& flawed : newer_samples()) {
      kernels.check(flawed.sample(3, 512).view());
      expect_scratch_grows(kernels, flawed.sample);
    }
  });
}

}  // namespace spillway::conformance
