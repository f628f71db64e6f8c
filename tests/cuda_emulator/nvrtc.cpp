// NVRTC's calls, answered by the host compiler with emulated_ptx.cuh in place of ptx.cuh.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

namespace {

namespace fs = std::filesystem;

struct Program {
  std::map<std::string, std::string> files;
  std::string log;
  std::string image;
};

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

int cluster_size(const std::string& source) {
  constexpr std::string_view attribute = "__cluster_dims__(";
  const std::size_t found = source.find(attribute);
  return found == std::string::npos ? 1 : std::stoi(source.substr(found + attribute.size()));
}

int give_size(const std::string& text, std::size_t* size) {
  *size = text.size();
  return 0;
}

int give_text(const std::string& text, char* place) {
  text.copy(place, text.size());
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter): NVRTC's own names
extern "C" {

/// No real release has this version, which keeps the two apart in a cache.
int nvrtcVersion(int* major, int* minor) {
  *major = 0;
  *minor = 0;
  return 0;
}

int nvrtcCreateProgram(Program** program, const char* source, const char*, int count,
                       const char* const* texts, const char* const* paths) {
  *program = new Program;
  auto& files = (*program)->files;
  for (int header = 0; header < count; ++header) {
    files[paths[header]] = texts[header];
  }
  files["backends/cuda/kernels/ptx.cuh"] = "#include \"emulated_ptx.cuh\"\n";
  files["kernel.cpp"] =
      source + ("EMULATED_KERNEL(" + std::to_string(cluster_size(source)) + ")\n");
  return 0;
}

int nvrtcDestroyProgram(Program** program) {
  delete *program;
  return 0;
}

int nvrtcCompileProgram(Program* program, int, const char* const*) {
  std::string folder = fs::temp_directory_path() / "tenon-kernel-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    return 1;
  }
  for (const auto& [path, text] : program->files) {
    fs::create_directories((fs::path(folder) / path).parent_path());
    std::ofstream(fs::path(folder) / path) << text;
  }
  // A misaligned vector access is an error on a GPU, so it traps here too.
  const std::string command =
      "cd '" + folder +
      "' && '" HOST_COMPILER
      "' -std=c++20 -O1 -w -shared -fPIC -fvisibility=hidden -fno-gnu-unique -nostdlib "
      "-fno-exceptions -fno-strict-aliasing -fwrapv -fsanitize=alignment "
      "-fsanitize-undefined-trap-on-error -I. '-I" EMULATOR_SOURCES
      "' -include emulated_cuda.cuh kernel.cpp -o kernel.so -lm -lc 2>log";
  const bool compiled = std::system(command.c_str()) == 0;
  program->log = read_file(fs::path(folder) / "log");
  const std::string library = read_file(fs::path(folder) / "kernel.so");
  const std::size_t length = library.size();
  program->image = std::string(reinterpret_cast<const char*>(&length), sizeof length) + library;
  fs::remove_all(folder);
  constexpr int compilation_error = 6;
  return compiled ? 0 : compilation_error;
}

int nvrtcGetProgramLogSize(const Program* program, std::size_t* size) {
  return give_size(program->log, size);
}
int nvrtcGetProgramLog(const Program* program, char* text) { return give_text(program->log, text); }
int nvrtcGetCUBINSize(const Program* program, std::size_t* size) {
  return give_size(program->image, size);
}
int nvrtcGetCUBIN(const Program* program, char* image) { return give_text(program->image, image); }
int nvrtcGetPTXSize(const Program* program, std::size_t* size) {
  return give_size(program->image, size);
}
int nvrtcGetPTX(const Program* program, char* image) { return give_text(program->image, image); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-named-parameter)
