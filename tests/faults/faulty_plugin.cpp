// The plugin named INNER, with more options that make one of its functions fail.
#include <dlfcn.h>

#include <atomic>
#include <filesystem>
#include <map>
#include <mutex>
#include <tuple>

#include "spillway/kernels.h"
#include "spillway/memory.h"
#include "spillway/plugin.hpp"
#include "spillway/storage.h"

namespace {

// One for all instances, as the last was told: a test can set it while another is at work.
struct Fault {
  std::mutex mutex;  // for the next five
  std::string function;
  uint64_t first = 0;
  uint64_t count = 0;
  uint64_t period = 0;
  uint64_t calls = 0;
  std::atomic<uint64_t> memory = 0;
  std::atomic<uint64_t> bad_byte = 0;

  bool is_in(std::string_view called) {
    const std::lock_guard lock(mutex);
    return called == function;
  }
  bool strikes(std::string_view called) {
    const std::lock_guard lock(mutex);
    if (called != function) return false;
    const uint64_t call = ++calls;
    if (call < first) return false;
    return count == 0 || (period > 0 ? (call - first) % period : call - first) < count;
  }
} fault;

const spw_plugin& inner() {
  static const spw_plugin* const plugin = [] {
    const auto build = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
    void* library = dlopen((build / "lib/spillway/" INNER ".so").c_str(), RTLD_NOW);
    return reinterpret_cast<decltype(&spw_plugin_entry)>(dlsym(library, "spw_plugin_entry"))();
  }();
  return *plugin;
}

template <auto member, class Table>
struct Faulty {
  static inline std::remove_reference_t<decltype(Table{}.*member)> real;
  static inline const char* name;
  static inline spw_status status;
};

template <auto member, class Table>
void make_faulty(Table& table, const char* name, spw_status status) {
  using Call = Faulty<member, Table>;
  Call::real = table.*member;
  Call::name = name;
  Call::status = status;
  table.*member = [](auto... arguments) -> spw_status {
    if (!fault.strikes(Call::name)) return Call::real(arguments...);
    spw_error* error = std::get<spw_error*>(std::tuple(arguments...));
    std::snprintf(error->message, sizeof error->message, "%s was made to fail", Call::name);
    return Call::status;
  };
}

// As on a card of which other programs hold the rest.
void limit_memory(spw_kernels& table) {
  static const spw_kernels real = table;
  static std::map<void*, uint64_t> regions;
  table.resize_region = [](void* self, void* region, uint64_t bytes, spw_error* error) {
    uint64_t total = bytes;
    for (const auto& [other, size] : regions) total += other != region ? size : 0;
    if (fault.memory > 0 && bytes > regions[region] && total > fault.memory) {
      std::snprintf(error->message, sizeof error->message, "the card is full");
      return spw_status{SPW_NO_MEMORY};
    }
    regions[region] = bytes;
    return real.resize_region(self, region, bytes, error);
  };
  table.release_region = [](void* self, void* region) {
    regions.erase(region);
    real.release_region(self, region);
  };
}

void make_faulty(spw_kernels& table) {
  limit_memory(table);
  make_faulty<&spw_kernels::reserve_region>(table, "reserve_region", SPW_NO_MEMORY);
  make_faulty<&spw_kernels::resize_region>(table, "resize_region", SPW_NO_MEMORY);
  make_faulty<&spw_kernels::register_memory>(table, "register_memory", SPW_NO_MEMORY);
  make_faulty<&spw_kernels::create_event>(table, "create_event", SPW_NO_MEMORY);
  // As kernels.h says, a query waits before it reports a failure of queued work.
  static const auto query_event = table.query_event;
  table.query_event = [](void* self, void* event, int32_t block, int32_t* reached,
                         spw_error* error) -> spw_status {
    const spw_status status = query_event(self, event, block, reached, error);
    if (!fault.strikes("query_event")) return status;
    std::snprintf(error->message, sizeof error->message, "query_event was made to fail");
    return SPW_FAILED;
  };
  make_faulty<&spw_kernels::copy>(table, "copy", SPW_FAILED);
  make_faulty<&spw_kernels::run>(table, "run", SPW_FAILED);
}

void make_faulty(spw_storage& table) {
  static const auto submit = table.submit;
  table.submit = [](void* self, const spw_read* const* reads, size_t count, spw_error* error) {
    std::vector<const spw_read*> kept;
    for (const spw_read* read : std::span(reads, count)) {
      const bool bad = fault.bad_byte > 0 && fault.bad_byte - read->offset < read->bytes;
      if (bad && !fault.is_in("lose")) {
        std::snprintf(error->message, sizeof error->message, "the drive has a bad block");
        return spw_status{SPW_FAILED};
      }
      if (fault.bad_byte > 0 ? !bad : !fault.strikes("lose")) kept.push_back(read);
    }
    return submit(self, kept.data(), kept.size(), error);
  };
  make_faulty<&spw_storage::register_buffer>(table, "register_buffer", SPW_NO_MEMORY);
  make_faulty<&spw_storage::submit>(table, "submit", SPW_FAILED);
  make_faulty<&spw_storage::poll>(table, "poll", SPW_FAILED);
}

void make_faulty(spw_memory& table) {
  make_faulty<&spw_memory::allocate>(table, "allocate", SPW_NO_MEMORY);
}

template <class Table>
const void* faulty_copy(const void* real) {
  static const Table table = [&] {
    Table copy = *static_cast<const Table*>(real);
    make_faulty(copy);
    return copy;
  }();
  return &table;
}

const void* find_faulty(const char* id) {
  const void* real = inner().find_interface(id);
  if (real == nullptr) return nullptr;
  if (std::string_view(id) == SPW_KERNELS_INTERFACE) return faulty_copy<spw_kernels>(real);
  if (std::string_view(id) == SPW_STORAGE_INTERFACE) return faulty_copy<spw_storage>(real);
  return faulty_copy<spw_memory>(real);
}

spw_status create_faulty(const spw_host* host, const spw_option_value* values, size_t count,
                         void** self, spw_error* error) {
  const spw::Options options({values, count});
  const std::lock_guard lock(fault.mutex);
  fault.function = options.text("fail");
  fault.first = options.integer("from_call");
  fault.count = options.integer("times");
  fault.period = options.integer("every");
  fault.memory = options.integer("memory");
  fault.bad_byte = options.integer("bad_byte");
  fault.calls = 0;
  return inner().create(host, values, inner().option_count, self, error);
}

}  // namespace

const spw_plugin* spw_plugin_entry() {
  static const auto options = [] {
    std::vector<spw_option> all(inner().options, inner().options + inner().option_count);
    all.push_back({"fail", SPW_OPTION_TEXT, "",
                   "The function that fails; or `lose`, for reads that never return"});
    all.push_back({"memory", SPW_OPTION_SIZE, "0", "What the device can hold; 0 for no limit"});
    all.push_back({"bad_byte", SPW_OPTION_INTEGER, "0", "Reads of this byte fail, or are lost"});
    all.push_back({"from_call", SPW_OPTION_INTEGER, "1", "Its first call that fails"});
    all.push_back({"times", SPW_OPTION_INTEGER, "0", "How often it fails; 0 for ever"});
    all.push_back({"every", SPW_OPTION_INTEGER, "0", "It fails so again after this many calls"});
    return all;
  }();
  static spw_plugin plugin = inner();
  plugin.options = options.data();
  plugin.option_count = options.size();
  plugin.create = create_faulty;
  plugin.find_interface = find_faulty;
  return &plugin;
}
