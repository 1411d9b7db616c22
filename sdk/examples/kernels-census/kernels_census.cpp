// A kernel set that wraps another and counts its operations. To try a kernel of your own, take its
// operations out in `run` and pass the rest on.
#include <dlfcn.h>
#include <spillway/kernels.h>

#include <array>
#include <filesystem>
#include <map>
#include <spillway/plugin.hpp>

namespace {

// One of the plugins that came with the program. Like the host, this never unloads it.
const spw_plugin& load_plugin(const std::string& name) {
  const auto prefix = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  void* library = dlopen((prefix / "lib/spillway" / (name + ".so")).c_str(), RTLD_NOW);
  void* entry = library != nullptr ? dlsym(library, "spw_plugin_entry") : nullptr;
  if (entry == nullptr) throw spw::Failure(SPW_BAD_INPUT, dlerror());
  return *reinterpret_cast<decltype(&spw_plugin_entry)>(entry)();
}

// The options of the built-in kernel sets are whole numbers and texts.
std::vector<spw_option_value> default_values(const spw_plugin& plugin) {
  std::vector<spw_option_value> values;
  for (const spw_option& option : std::span(plugin.options, plugin.option_count)) {
    if (option.type != SPW_OPTION_INTEGER && option.type != SPW_OPTION_TEXT) {
      throw spw::Failure(SPW_UNSUPPORTED, std::string("cannot set the option ") + option.name);
    }
    const int64_t number = option.type == SPW_OPTION_INTEGER ? std::stoll(option.default_value) : 0;
    values.push_back({option.name, number, 0, option.default_value});
  }
  return values;
}

struct Census {
  Census(spw::Host services, const spw::Options& options)
      : host(services),
        plugin(load_plugin(options.text("inner"))),
        kernels(static_cast<const spw_kernels*>(plugin.find_interface(SPW_KERNELS_INTERFACE))) {
    if (kernels == nullptr) {
      throw spw::Failure(SPW_BAD_INPUT, options.text("inner") + " is no kernel set.");
    }
    if (kernels->size < sizeof(spw_kernels)) {
      throw spw::Failure(SPW_UNSUPPORTED, options.text("inner") + " is older than this plugin.");
    }
    const auto values = default_values(plugin);
    spw::call(plugin.probe, host.operator->());
    spw::call(plugin.create, host.operator->(), values.data(), values.size(), &inner);
  }
  ~Census() {
    plugin.destroy(inner);
    for (const auto& [name, count] : counts) {
      host.log(SPW_LOG_INFO,
               "kernels-census: " + name + " ran " + std::to_string(count) + " times.");
    }
  }

  void run(const spw_run& next) {
    for (const auto& operation : std::span(next.operations, next.operation_count)) {
      ++counts[operation.name];
    }
    spw::call(kernels->run, inner, &next);
  }

  spw::Host host;
  const spw_plugin& plugin;
  const spw_kernels* kernels;
  void* inner = nullptr;
  std::map<std::string, uint64_t> counts;  // only the compute queue's thread comes here
};

// Becomes a function that calls the same member of the inner table.
template <auto member>
constexpr auto pass_on = [](void* self, auto... arguments) {
  const Census& census = *static_cast<Census*>(self);
  return (census.kernels->*member)(census.inner, arguments...);
};

constexpr spw_kernels kernels_table{sizeof(spw_kernels),
                                    pass_on<&spw_kernels::describe>,
                                    pass_on<&spw_kernels::reserve_region>,
                                    pass_on<&spw_kernels::resize_region>,
                                    pass_on<&spw_kernels::release_region>,
                                    pass_on<&spw_kernels::register_memory>,
                                    pass_on<&spw_kernels::unregister_memory>,
                                    pass_on<&spw_kernels::create_event>,
                                    pass_on<&spw_kernels::destroy_event>,
                                    pass_on<&spw_kernels::record_event>,
                                    pass_on<&spw_kernels::await_event>,
                                    pass_on<&spw_kernels::query_event>,
                                    pass_on<&spw_kernels::copy>,
                                    pass_on<&spw_kernels::check>,
                                    pass_on<&spw_kernels::scratch_bytes>,
                                    pass_on<&spw_kernels::packed_bytes>,
                                    [](void* self, const spw_run* run, spw_error* error) {
                                      return spw::guard(
                                          error, [&] { static_cast<Census*>(self)->run(*run); });
                                    }};

constexpr std::array declared{
    spw_option{"inner", SPW_OPTION_TEXT, "kernels-cpu", "The kernel set that does the work"}};

}  // namespace

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<Census>(
      "kernels-census", "Counts the operations of another kernel set", declared,
      [](const char* id) -> const void* {
        return std::string_view(id) == SPW_KERNELS_INTERFACE ? &kernels_table : nullptr;
      });
  return &plugin;
}
