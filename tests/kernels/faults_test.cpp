// The conformance cases must fail on a kernel set with a fault. This one is kernels-cpu, with its
// operations spoilt on their way in.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "conformance/kernels.hpp"
#include "spillway/compressed_operations.h"
#include "spillway/operations.hpp"
#include "subject.hpp"

namespace spillway::test {
namespace {

using Spoiler = std::function<void(spw::Operation&)>;

struct KernelFault {
  const char* name;
  std::string_view operation;
  Spoiler spoil;
  std::string_view caught_by;
};

class FaultyKernels {
 public:
  explicit FaultyKernels(const KernelFault& fault) {
    fault_ = &fault;
    entry_ = PluginLibrary(PluginLoader().files().at("kernels-cpu")).entry();
    sound_ = *static_cast<const spw_kernels*>(entry_.find_interface(SPW_KERNELS_INTERFACE));
    faulty_ = sound_;
    faulty_.run = run;
    entry_.find_interface = [](const char* /*id*/) -> const void* { return &faulty_; };
    *static_cast<const spw_plugin**>(dlsym(dlopen(RELAY_PLUGIN, RTLD_NOW), "relayed_plugin")) =
        &entry_;
    subject_ = std::make_unique<Subject>(RELAY_PLUGIN, std::map<std::string, std::string>());
  }

  KernelSet& kernels() { return *subject_->kernels; }

 private:
  static spw_status run(void* self, const spw_run* given, spw_error* error) {
    const spw_operation& first = given->operations[0];
    if (first.name != fault_->operation) return sound_.run(self, given, error);
    spw::Operation operation{first.name,
                             {first.operands, first.operands + first.operand_count},
                             {first.attributes, first.attributes + first.attribute_count}};
    fault_->spoil(operation);
    const spw_operation view = operation.view();
    const spw_run spoilt{sizeof spoilt, &view, 1, given->scratch, given->scratch_bytes};
    return sound_.run(self, &spoilt, error);
  }

  static inline const KernelFault* fault_;
  static inline spw_plugin entry_;
  static inline spw_kernels sound_;
  static inline spw_kernels faulty_;
  std::unique_ptr<Subject> subject_;
};

Spoiler changing(std::string_view name, double factor, double addend = 0) {
  return [=](spw::Operation& it) {
    for (spw_attribute& attribute : it.attributes) {
      if (attribute.name == name) attribute.value = attribute.value * factor + addend;
    }
  };
}

Spoiler dropping(size_t first, size_t count = 1) {
  return [=](spw::Operation& it) {
    for (size_t i = first; i < std::min(first + count, it.operands.size()); ++i)
      it.operands[i] = spw::absent;
  };
}

Spoiler mistaking(size_t operand, size_t taken) {
  return [=](spw::Operation& it) { it.operands[operand].data = it.operands[taken].data; };
}

Spoiler repeating_first_row(size_t operand) {
  return [=](spw::Operation& it) { it.operands[operand].stride = 0; };
}

// Only the slowest pair of a rotation is left out, but the others then turn the wrong columns.
Spoiler shortening(size_t frequencies) {
  return [=](spw::Operation& it) { --it.operands[frequencies].columns; };
}

// By far less than the bounds allow, so only exact ties change.
Spoiler favouring_later_tokens(size_t operand) {
  return [=](spw::Operation& it) {
    const spw_operand& keys = it.operands[operand];
    for (uint64_t row = 0; row < keys.rows; ++row) {
      auto* const key = reinterpret_cast<float*>(static_cast<char*>(keys.data) + row * keys.stride);
      for (uint64_t i = 0; i < keys.columns; ++i) key[i] *= 1 + 1e-6F * static_cast<float>(row);
    }
  };
}

void share_first_selection(spw::Operation& attention) {
  changing("head_selections", 0)(attention);
  attention.operands[SPW_ATTENTION_SELECTION].columns /= 2;
}

// clang-format off
const KernelFault kernel_faults[] = {
  {"CompressLacksEpsilon", SPW_COMPRESS, changing("epsilon", 0), "CompressTakesAPromptAndDecodes"},
  {"CompressHasOneBias", SPW_COMPRESS, repeating_first_row(SPW_COMPRESS_BIAS),
   "CompressTakesAPromptAndDecodes"},
  {"CompressMissesAPair", SPW_COMPRESS, shortening(SPW_COMPRESS_FREQUENCIES),
   "CompressTakesAPromptAndDecodes"},
  {"CompressTakesTheOtherTables", SPW_COMPRESS,
   mistaking(SPW_COMPRESS_ENTRY_TABLES, SPW_COMPRESS_TABLES), "CompressTakesAPromptAndDecodes"},
  {"EntryIndexMissesAPair", SPW_INDEX_ENTRIES, shortening(SPW_ENTRIES_FREQUENCIES),
   "EntryIndexTakesAPromptAndDecodes"},
  {"EntryIndexHasOneRowOfWeights", SPW_INDEX_ENTRIES, repeating_first_row(SPW_ENTRIES_WEIGHTS),
   "EntryIndexTakesAPromptAndDecodes"},
  {"EntryIndexBreaksTiesLate", SPW_COMPRESS, favouring_later_tokens(SPW_COMPRESS_VALUES),
   "EntryIndexChoosesTheEarlierOfEqualEntries"},
  {"WindowIsShort", SPW_COMPRESSED_ATTENTION, changing("window", 1, -1),
   "CompressedAttentionTakesAPromptAndDecodes"},
  {"WindowIsLong", SPW_COMPRESSED_ATTENTION, changing("window", 1, 1),
   "CompressedAttentionTakesAPromptAndDecodes"},
  {"ScaleIsOffByAFewPercent", SPW_COMPRESSED_ATTENTION, changing("scale", 1.03),
   "CompressedAttentionTakesAPromptAndDecodes"},
  {"SelectionOfEntriesIsIgnored", SPW_COMPRESSED_ATTENTION, dropping(SPW_COMPRESSED_SELECTION),
   "CompressedAttentionTakesAPromptAndDecodes"},
  {"SinksAreOthers", SPW_COMPRESSED_ATTENTION, mistaking(SPW_COMPRESSED_SINKS, SPW_COMPRESSED_NORM),
   "CompressedAttentionTakesAPromptAndDecodes"},
  {"NoBlockIsLocal", SPW_INDEX_BLOCKS, changing("local", 0), "BlockIndexTakesAPromptAndDecodes"},
  {"BlocksLackEpsilon", SPW_INDEX_BLOCKS, changing("epsilon", 0),
   "BlockIndexTakesAPromptAndDecodes"},
  {"BlocksLackRotaryGain", SPW_INDEX_BLOCKS, changing("rotary_gain", 0),
   "BlockIndexTakesAPromptAndDecodes"},
  {"BlocksBreakTiesLate", SPW_INDEX_BLOCKS, favouring_later_tokens(SPW_BLOCKS_KEY),
   "BlockIndexChoosesTheEarlierOfEqualBlocks"},
  {"SmallerValuesLackSinks", SPW_ATTENTION, dropping(SPW_ATTENTION_SINKS),
   "AttentionToSmallerValuesTakesAPromptAndDecodes"},
  {"QueriesGrowATokenLate", SPW_ATTENTION, changing("growth_period", 1, 1),
   "AttentionWithGrowingQueriesTakesTheShapeOfMistral"},
  {"HeadsShareASelection", SPW_ATTENTION, share_first_selection,
   "AttentionWithHeadSelectionsTakesAPromptAndDecodes"},
  {"RootOfSoftplusIsIgnored", SPW_ROUTE, changing("root_softplus", 0), "RoutesByTheRootOfSoftplus"},
  {"TableIsIgnored", SPW_ROUTE, dropping(SPW_ROUTE_TABLE, 2), "RoutesByATableOfTokens"},
  {"AllTokensAreTheFirst", SPW_ROUTE, repeating_first_row(SPW_ROUTE_TOKENS),
   "RoutesByATableWhateverTheScores"}};
// clang-format on

class ConformanceCatches : public testing::TestWithParam<KernelFault> {};

TEST_P(ConformanceCatches, AKernelSetWhose) {
  const std::vector<KernelCase> cases = kernel_cases();
  const auto catcher = std::ranges::find(cases, GetParam().caught_by, &KernelCase::name);
  ASSERT_NE(catcher, cases.end());
  FaultyKernels faulty(GetParam());
  try {
    catcher->run(faulty.kernels());
    FAIL() << catcher->name << " passed";
  } catch (const Failure& failure) {
    // Every wrong result is reported with the right one, unlike a refusal.
    const std::string message = failure.what();
    EXPECT_TRUE(message.find("expected") != std::string::npos ||
                message.find("was chosen") != std::string::npos)
        << message;
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, ConformanceCatches, testing::ValuesIn(kernel_faults),
                         [](const auto& fault) { return fault.param.name; });

}  // namespace
}  // namespace spillway::test
