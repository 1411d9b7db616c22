#include "flags.hpp"

#include <boost/program_options.hpp>
#include <deque>
#include <iostream>

#include "base/error.hpp"
#include "base/spelling.hpp"
#include "llama_flags.hpp"

namespace spillway::cli {

namespace options = boost::program_options;

namespace {

constexpr unsigned help_columns = 100;

}  // namespace

struct Flags::State {
  std::string usage;
  std::string summary;
  std::deque<options::options_description> sections;
  Arguments names{"--help"};
  std::map<std::string, Arguments> values;
  Arguments words;
  std::map<std::string, bool> takes_value;  // by both spellings
  bool accepts_llama_flags = false;
  Arguments arguments;

  void declare(const std::string& name, bool with_value) {
    const size_t comma = name.find(',');
    takes_value[names.emplace_back("--" + name.substr(0, comma))] = with_value;
    if (comma != std::string::npos) takes_value["-" + name.substr(comma + 1)] = with_value;
  }
};

Flags::Flags(std::string usage, std::string summary)
    : state_(std::make_unique<State>(State{std::move(usage), std::move(summary)})) {
  section("Flags");
  add_switch("help,h", "Show this text");
}

Flags::~Flags() = default;

void Flags::section(const std::string& heading) {
  state_->sections.emplace_back(heading, help_columns);
}

void Flags::add(const std::string& name, const std::string& value_name, const std::string& help) {
  state_->declare(name, true);
  state_->sections.back().add_options()(
      name.c_str(), options::value<std::string>()->value_name(value_name), help.c_str());
}

void Flags::add_switch(const std::string& name, const std::string& help) {
  state_->declare(name, false);
  state_->sections.back().add_options()(name.c_str(), help.c_str());
}

void Flags::accept_llama_flags() { state_->accepts_llama_flags = true; }

std::optional<bool> Flags::takes_value(const std::string& flag) const {
  const auto found = state_->takes_value.find(flag);
  return found != state_->takes_value.end() ? std::optional(found->second) : std::nullopt;
}

void Flags::parse(const Arguments& arguments, size_t most_words) {
  state_->arguments =
      state_->accepts_llama_flags ? translate_llama_flags(*this, arguments) : arguments;
  options::options_description known(help_columns);
  for (const auto& section : state_->sections) known.add(section);
  // The word after a flag is its value, even if it looks like a flag: a prompt may be anything.
  const auto take_value = [&](Arguments& rest) -> std::vector<options::option> {
    const std::string& word = rest[0];
    if (rest.size() < 2 || !word.starts_with('-') || word.size() < 2 || word == "--") return {};
    const auto* flag = known.find_nothrow(word.starts_with("--") ? word.substr(2) : word, false);
    if (flag == nullptr || flag->semantic()->max_tokens() == 0) return {};
    const options::option taken(flag->long_name(), {rest[1]});
    rest.erase(rest.begin(), rest.begin() + 2);
    return {taken};
  };
  try {
    // An abbreviation would break when a later release adds a flag.
    const int style =
        options::command_line_style::unix_style & ~options::command_line_style::allow_guessing;
    auto parser = options::command_line_parser(state_->arguments).options(known).style(style);
    for (const options::option& given : parser.extra_style_parser(take_value).run().options) {
      Arguments& values =
          given.position_key >= 0 ? state_->words : state_->values[given.string_key];
      values.insert(values.end(), given.value.begin(), given.value.end());
    }
  } catch (const options::unknown_option& unknown) {
    const std::string name =
        unknown.get_option_name().substr(0, unknown.get_option_name().find('='));
    refuse("{} is not a flag of this command. The nearest is {}; --help lists all.", name,
           nearest_word(name, state_->names));
  } catch (const options::error& problem) {
    refuse("{}.", problem.what());
  }
  if (has("help")) {
    std::cout << "Usage: spillway " << state_->usage << "\n\n" << state_->summary << "\n" << known;
    throw HelpShown();
  }
  if (words().size() > most_words) {
    refuse("\"{}\" is not expected here. Usage: spillway {}", words()[most_words], state_->usage);
  }
}

const Arguments& Flags::arguments() const { return state_->arguments; }
const Arguments& Flags::words() const { return state_->words; }

bool Flags::has(const std::string& name) const { return state_->values.contains(name); }

Arguments Flags::all(const std::string& name) const {
  return has(name) ? state_->values.at(name) : Arguments{};
}

std::optional<Setting> Flags::find(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  return Setting{{state_->values.at(name).back()}, "--" + name, {}};
}

Setting Flags::get(const std::string& name) const {
  if (!has(name)) refuse("--{} is needed. Usage: spillway {}", name, state_->usage);
  return *find(name);
}

std::string Flags::text(const std::string& name, const std::string& otherwise) const {
  return has(name) ? get(name).text() : otherwise;
}

std::filesystem::path Flags::path(const std::string& name,
                                  const std::filesystem::path& otherwise) const {
  return has(name) ? get(name).path() : otherwise;
}

uint64_t Flags::integer(const std::string& name, uint64_t otherwise) const {
  return has(name) ? get(name).integer() : otherwise;
}

double Flags::real(const std::string& name, double otherwise) const {
  return has(name) ? get(name).real() : otherwise;
}

}  // namespace spillway::cli
