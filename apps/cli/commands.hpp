// Each command is a file of its own, and returns the exit status.
#pragma once

#include "flags.hpp"

namespace spillway::cli {

int run_command(const Arguments& arguments);
int chat_command(const Arguments& arguments);
int serve_command(const Arguments& arguments);
int batch_command(const Arguments& arguments);
int models_command(const Arguments& arguments);
int plan_command(const Arguments& arguments);
int bench_command(const Arguments& arguments);
int synth_command(const Arguments& arguments);
int replay_command(const Arguments& arguments);
int tokenize_command(const Arguments& arguments);
int perplexity_command(const Arguments& arguments);
int calibrate_command(const Arguments& arguments);
int plugins_command(const Arguments& arguments);
int nvme_command(const Arguments& arguments);
int doctor_command(const Arguments& arguments);

}  // namespace spillway::cli
