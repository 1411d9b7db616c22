#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

#include "base/error.hpp"
#include "base/spelling.hpp"
#include "base/terminal_text.hpp"
#include "commands.hpp"
#include "terminal.hpp"

namespace spillway::cli {

namespace {

struct Command {
  const char* name;
  int (*main)(const Arguments&);
  const char* summary;
};

constexpr std::array commands{
    Command{"run", run_command, "Generate text from a prompt"},
    Command{"chat", chat_command, "Hold a conversation"},
    Command{"serve", serve_command, "Serve OpenAI's API"},
    Command{"batch", batch_command, "Answer a JSON Lines file"},
    Command{"models", models_command, "List, download and remove models"},
    Command{"plan", plan_command, "Show where the weights would go, and the predicted speed"},
    Command{"bench", bench_command, "Measure speed beside this machine's limit"},
    Command{"synth", synth_command, "Write a model with real shapes and random weights"},
    Command{"replay", replay_command, "Run an expert cache's policy over recorded routing"},
    Command{"tokenize", tokenize_command, "Print the tokens of a text"},
    Command{"perplexity", perplexity_command, "Score a text"},
    Command{"calibrate", calibrate_command, "Measure which blocks can be skipped, and the cost"},
    Command{"plugins", plugins_command, "List the plugins, or check one"},
    Command{"nvme", nvme_command, "Prepare a drive for the NVMe driver, or measure one"},
    Command{"doctor", doctor_command, "Say what limits this machine, and how to fix it"},
};

void print_overview() {
  print(
      "Usage: spillway COMMAND [FLAGS]\n\nRuns a language model larger than the GPU's memory.\n\n");
  for (const Command& command : commands) {
    print(fmt::format("  {:<12}{}\n", command.name, command.summary));
  }
  print(
      "\nWith no command, `run` is meant. `spillway COMMAND --help` lists the flags.\n"
      "The usual flags of llama.cpp work too, such as -hf and --temp.\n");
}

int dispatch(Arguments arguments) {
  const std::string first = arguments.empty() ? "" : arguments[0];
  if (first == "--version") {
    print("spillway " SPILLWAY_VERSION "\n");
    return 0;
  }
  if (first == "--help" || first == "-h" || first == "help") {
    print_overview();
    return 0;
  }
  if (arguments.empty() || first.starts_with('-')) return run_command(arguments);
  arguments.erase(arguments.begin());
  Arguments names;
  for (const Command& command : commands) {
    if (first == command.name) return command.main(arguments);
    names.emplace_back(command.name);
  }
  refuse("{} is not a command. The nearest is {}; --help lists all.", first,
         nearest_word(first, names));
}

int report(const char* message, int status) {
  std::fprintf(stderr, "spillway: %s\n", harmless_on(STDERR_FILENO, message).c_str());
  return status;
}

// Or the next file that is opened would stand in for one. Using it still fails.
void occupy_closed_standard_streams() {
  int lowest = 0;
  while ((lowest = open("/dev/null", O_PATH)) >= 0 && lowest <= STDERR_FILENO) {
  }
  close(lowest);
}

}  // namespace

}  // namespace spillway::cli

int main(int count, char** words) {
  using namespace spillway;
  using namespace spillway::cli;
  occupy_closed_standard_streams();
  std::signal(SIGPIPE, SIG_IGN);
  try {
    return dispatch({words + 1, words + count});
  } catch (const HelpShown&) {
    return 0;
  } catch (const OutputClosed&) {
    return 0;
  } catch (const Interrupted&) {
    std::fputc('\n', stderr);
    return 128 + SIGINT;
  } catch (const Failure& failure) {
    return report(failure.what(), is_refusal(failure) ? 2 : 1);
  } catch (const std::bad_alloc&) {
    return report("out of memory.", 1);
  } catch (const std::exception& failure) {
    return report(failure.what(), 1);
  }
}
