#include "backends/cuda/compiler.h"

#include <algorithm>

#include "backends/cuda/shared_library.h"
#include "base/hash.h"
#include "base/thread_pool.h"

namespace tenon::cuda {
namespace {

struct Header {
  const char* path;
  const char* text;
};

const std::vector<Header>& headers() {
  static const std::vector<Header> embedded{
#include "kernel_headers.inc"
  };
  return embedded;
}

const std::string& headers_digest() {
  static const std::string all = [] {
    std::string text;
    for (const Header& header : headers()) {
      text += header.text;
    }
    return digest(text);
  }();
  return all;
}

struct Nvrtc {
  using Program = void*;
  using GetSize = int (*)(Program, std::size_t*);
  using GetText = int (*)(Program, char*);

  SharedLibrary library;

  int (*version)(int*, int*) = library["nvrtcVersion"];
  int (*create)(Program*, const char*, const char*, int, const char* const*,
                const char* const*) = library["nvrtcCreateProgram"];
  int (*destroy)(Program*) = library["nvrtcDestroyProgram"];
  int (*compile)(Program, int, const char* const*) = library["nvrtcCompileProgram"];
  GetSize log_size = library["nvrtcGetProgramLogSize"];
  GetText log = library["nvrtcGetProgramLog"];
  GetSize cubin_size = library["nvrtcGetCUBINSize"];
  GetText cubin = library["nvrtcGetCUBIN"];
  GetSize ptx_size = library["nvrtcGetPTXSize"];
  GetText ptx = library["nvrtcGetPTX"];

  std::pair<int, int> release() const {
    std::pair<int, int> numbers;
    version(&numbers.first, &numbers.second);
    return numbers;
  }
};

const Nvrtc& nvrtc(bool has_old_driver) {
  if (has_old_driver) {
    static const Nvrtc api{
        {{"libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so.12"},
         Error(
             "the driver is of CUDA 12, but NVRTC 12, which compiles GPU kernels, is not installed")
             .hint("install the Python extra tenon-rt[cuda12], or add the folder of libnvrtc.so.12 "
                   "to LD_LIBRARY_PATH")}};
    return api;
  }
  static const Nvrtc api{
      {{"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"},
       Error("NVRTC, which compiles GPU kernels, is not installed")
           .hint("install the CUDA toolkit or the Python extra tenon-rt[cuda], or "
                 "add the folder of libnvrtc.so to LD_LIBRARY_PATH")}};
  return api;
}

std::string fetch(Nvrtc::Program program, Nvrtc::GetSize get_size, Nvrtc::GetText get_text) {
  std::size_t size = 0;
  get_size(program, &size);
  std::string text(size, '\0');
  get_text(program, text.data());
  return text;
}

}  // namespace

Compiler::Compiler(const Target& target, bool portable, DiskCache cache)
    : options_{fmt::format("-arch=sm_{}{}", target.architecture,
                           target.has_warpgroup_products() ? "a" : ""),
               "-std=c++20", "-default-device"},
      // Code for sm_90a runs on no other architecture.
      portable_(portable && !target.has_warpgroup_products()),
      has_old_driver_(target.has_old_driver),
      cache_(std::move(cache)) {}

std::string Compiler::key_of(const std::string& source) const {
  return digest(fmt::format("{} {} {} {}", options_, portable_, headers_digest(), source));
}

void Compiler::complete(const std::vector<Launch>& launches, Binaries& binaries) const {
  std::map<std::string, const std::string*> missing;
  for (const Launch& launch : launches) {
    if (std::string key = key_of(launch.source);
        !launch.source.empty() && !binaries.contains(key)) {
      missing.emplace(std::move(key), &launch.source);
    }
  }
  if (missing.empty()) {
    return;
  }
  const std::pair release = nvrtc(has_old_driver_).release();
  const std::vector<std::pair<std::string, const std::string*>> jobs(missing.begin(),
                                                                     missing.end());
  std::vector<std::string> results(jobs.size());
  parallel_for(count_of(jobs), [&](int64_t job) {
    const std::string cache_key =
        fmt::format("kernel {}.{} {}", release.first, release.second, jobs[job].first);
    std::optional<std::string> binary = cache_.find(cache_key);
    if (!binary) {
      binary = compile(*jobs[job].second);
      cache_.store(cache_key, *binary);
    }
    results[job] = std::move(*binary);
  });
  for (std::size_t job = 0; job < jobs.size(); ++job) {
    binaries[jobs[job].first] = std::move(results[job]);
  }
}

std::string Compiler::compile(const std::string& source) const {
  const Nvrtc& api = nvrtc(has_old_driver_);
  std::vector<const char*> paths;
  std::vector<const char*> texts;
  for (const Header& header : headers()) {
    paths.push_back(header.path);
    texts.push_back(header.text);
  }
  std::vector<const char*> options(options_.size());
  std::ranges::transform(options_, options.begin(), &std::string::c_str);

  // Tenon has a cache of its own, and NVRTC's would start the driver.
  constexpr std::pair first_with_cache{12, 9};
  if (api.release() >= first_with_cache) {
    options.push_back("--no-cache");
  }

  Nvrtc::Program created = nullptr;
  ensure(api.create(&created, source.c_str(), "kernel.cu", count_of(paths), texts.data(),
                    paths.data()) == 0,
         "NVRTC accepts a program");
  const std::shared_ptr<void> program(created, [&](void* done) { api.destroy(&done); });
  if (const int status = api.compile(created, count_of(options), options.data()); status != 0) {
    const std::string log =
        fetch(created, api.log_size, api.log).c_str();  // NOLINT(*-cstr): drops its NUL
    constexpr int invalid_option = 5;
    if (status == invalid_option) {
      throw error("the installed NVRTC cannot compile with {}", options_.front()).note(log);
    }
    throw InternalError(fmt::format("a kernel does not compile:\n{}\n{}", log, source));
  }
  return portable_ ? fetch(created, api.ptx_size, api.ptx)
                   : fetch(created, api.cubin_size, api.cubin);
}

}  // namespace tenon::cuda
