// Runs the `tenon` program in a folder of its own, which starts with a small model and its input.
#pragma once

#include <fmt/format.h>
#include <sys/wait.h>

#include <cstdlib>

#include "support/engines.h"
#include "support/errors.h"
#include "support/graph_def_text.h"
#include "support/temporary_folder.h"

namespace tenon::testing {

struct Outcome {
  int status;
  std::string output;
  std::string diagnostics;
};

class Command : public ::testing::Test {
 protected:
  Command() {
    folder_.write("model.pbtxt", tf::placeholder("x", {-1, 3}) + tf::node("minus", "Neg", {"x"}) +
                                     tf::node("y", "Square", {"minus"}));
    save_npy({{folder_ / "x.npy", counting({2, 3})}});
  }

  const TemporaryFolder& folder() const { return folder_; }

  Outcome run(std::string_view arguments) const {
    const std::string line = fmt::format("cd '{}' && '{}' {} >stdout 2>stderr",
                                         folder_.path().string(), TENON_PROGRAM, arguments);
    const int status = std::system(line.c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, folder_.read("stdout"),
            folder_.read("stderr")};
  }

  Outcome run_on_cpu(const std::string& arguments) const {
    return run(arguments + " --device cpu --cache cache");
  }

  void expect_refusal(const std::string& arguments, const std::string& message) const {
    const Outcome outcome = run_on_cpu(arguments);
    EXPECT_EQ(outcome.status, 1) << arguments;
    EXPECT_EQ(outcome.output, "");
    EXPECT_THAT(outcome.diagnostics, StartsWith("error: " + message));
  }

 private:
  TemporaryFolder folder_;
};

}  // namespace tenon::testing
