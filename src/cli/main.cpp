#include <csignal>
#include <cstdio>
#include <new>

#include "cli/commands.h"
#include "cli/console.h"

namespace {

constexpr const char* output_failure = "cannot write to standard output";

}  // namespace

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape): only printing can throw
  using namespace tenon::cli;        // NOLINT(google-build-using-namespace)
  // A write past the file size limit then fails like any other, and leaves nothing behind.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  try {
    const Arguments arguments = parse_arguments(count, words);
    for (const std::filesystem::path& library : arguments.plugins) {
      tenon::load_plugins(library);
    }
    int status = 0;
    switch (arguments.command) {
      case Arguments::Command::run:
        run_command(arguments);
        break;
      case Arguments::Command::build:
        build_command(arguments);
        break;
      case Arguments::Command::bench:
        bench_command(arguments);
        break;
      case Arguments::Command::inspect:
        inspect_command(arguments);
        break;
      case Arguments::Command::verify:
        status = verify_command(arguments) ? 0 : refused;
        break;
      case Arguments::Command::convert:
        convert_command(arguments);
        break;
      case Arguments::Command::trtexec:
        trtexec_command(arguments);
        break;
    }
    if (std::fflush(stdout) != 0) {
      throw tenon::Error(output_failure);
    }
    return status;
  } catch (const Exit& exit) {
    return exit.status;
  } catch (const tenon::Error& failure) {
    print_diagnostic("error: ", failure.what());
    return refused;
  } catch (const std::bad_alloc&) {
    print_diagnostic("error: ", "out of memory");
    return refused;
  } catch (const std::exception& fault) {
    if (std::ferror(stdout) != 0) {
      print_diagnostic("error: ", output_failure);
      return refused;
    }
    print_diagnostic("internal error: ", fault.what());
    return internal_fault;
  }
}
