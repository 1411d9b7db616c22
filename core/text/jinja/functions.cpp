// The global functions of Jinja and transformers.
#include <array>

#include "base/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/printing.hpp"

namespace spillway::jinja {
namespace {

Value range_function(const Arguments& arguments) {
  const bool only_stop = arguments.positional.size() == 1;
  const int64_t stop = arguments.get(only_stop ? 0 : 1, "").integer();
  const int64_t step = arguments.get(2, "", int64_t{1}).integer();
  if (step == 0) refuse("range() has a step of zero");
  List numbers;
  for (int64_t at = only_stop ? 0 : arguments.get(0, "").integer();
       step > 0 ? at < stop : at > stop;) {
    // The limit of Jinja's sandbox.
    if (numbers.size() == 100'000) refuse("range() has more than {} items", numbers.size());
    numbers.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return numbers;
}

template <Value::Type type>
Value mapping_function(const Arguments& arguments) {
  Dict entries = arguments.get(0, "", Dict()).dict();
  for (const auto& [name, value] : arguments.named) set_entry(entries, name, value);
  return {std::move(entries), type};
}

Value raise_function(const Arguments& arguments) {
  refuse("{}", excerpt(arguments.get(0, "message")));
}

Value format_time(std::time_t now, const Text& format) {
  Budget::spend(16 + format.size());
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> text{};
  const size_t bytes =
      std::strftime(text.data(), text.size(), std::string(format.view()).c_str(), &local);
  return Text({text.data(), bytes}, Origin::user);
}

}  // namespace

Dict global_functions(std::time_t now) {
  Dict functions;
  const auto add = [&](std::string_view name, Function function) {
    functions.emplace_back(Text(name), Value(std::move(function)));
  };
  add("range", range_function);
  add("dict", mapping_function<Value::Type::dict>);
  add("namespace", mapping_function<Value::Type::names>);
  add("raise_exception", raise_function);
  add("strftime_now", [now](const Arguments& arguments) {
    return format_time(now, arguments.get(0, "format").text());
  });
  return functions;
}

}  // namespace spillway::jinja
