#include "engine/engine_file.h"

#include <sys/resource.h>

#include <csignal>

#include "support/engines.h"
#include "support/errors.h"
#include "support/networks.h"
#include "support/recorded_log.h"
#include "support/temporary_folder.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

/// While it lives, writing a file fails past a length, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &original_);
    const rlimit lowered{bytes, original_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &lowered);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &original_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit original_{};
  void (*handler_)(int);
};

class SavedEngine : public ::testing::Test {
 protected:
  SavedEngine() {
    BuildOptions options = quick_options();
    options.shapes = {{"x", {1, 2}, {8, 2}}, {"x", {3, 2}}};
    build(dense_network(), options).save(path());
  }

  const TemporaryFolder& folder() const { return folder_; }
  std::filesystem::path path() const { return folder_ / "a.tenon"; }
  std::string bytes() const { return folder_.read("a.tenon"); }
  std::string warnings() { return log_[Severity::warning]; }

  Engine load() {
    BuildOptions options = quick_options();
    options.logger = log_.logger();
    return Engine::load(path(), options);
  }

  std::string refusal(std::string_view contents) {
    folder_.write("a.tenon", contents);
    return error_of([&] { load(); });
  }

 private:
  TemporaryFolder folder_;
  RecordedLog log_;
};

TEST_F(SavedEngine, KeepsItsPlansAndGivesTheSameResults) {
  const Engine engine = load();
  // Batches up to 8, 4, 2 and 1, and then the one that is named.
  ASSERT_EQ(engine.plans().size(), 5);
  EXPECT_EQ(engine.plans()[0].inputs[0].shape, (Extents{8, 2}));
  EXPECT_EQ(engine.run({{"x", counting({3, 2})}}).at("y"), dense_result(3));
  EXPECT_EQ(warnings(), "");
}

TEST_F(SavedEngine, ServesItsWholeRangeAndNoMore) {
  const Engine engine = load();
  EXPECT_EQ(engine.run({{"x", counting({5, 2})}}).at("y"), dense_result(5));
  EXPECT_THAT(error_of([&] { engine.run({{"x", counting({9, 2})}}); }),
              HasSubstr("a.tenon: input 'x': the shape [9, 2] is outside the engine's range"));
}

TEST_F(SavedEngine, CanBeSavedOverItsOwnFileUnchanged) {
  const std::string original = bytes();
  const Engine engine = load();
  engine.save(path());
  EXPECT_EQ(bytes(), original);
  EXPECT_EQ(engine.run({{"x", counting({2, 2})}}).at("y"), dense_result(2));
}

TEST_F(SavedEngine, OutlivesASaveOverItThatFailsOrIsKilled) {
  const std::string original = bytes();
  const Engine engine = load();
  // Past this limit a write fails as on a full disk, or else its signal kills the process.
  const auto save_cut_short = [&](sighandler_t handler) {
    std::ignore = std::signal(SIGXFSZ, handler);
    const rlimit limit{original.size() / 2, original.size() / 2};
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_CORE, &no_core);
    std::_Exit(error_of([&] { engine.save(path()); }).contains("cannot write it") ? 7 : 0);
  };
  EXPECT_EXIT(save_cut_short(SIG_IGN), ::testing::ExitedWithCode(7), "");
  EXPECT_EQ(folder().names().size(), 1);
  EXPECT_EXIT(save_cut_short(SIG_DFL), ::testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EQ(bytes(), original);
}

TEST_F(SavedEngine, IsPlannedAgainWithAWarningOnAnotherDevice) {
  EngineFile file = read_engine_file(path());
  file.saved.target = "cuda sm_90 132";
  write_engine_file(path(), file.portable, file.report, file.saved);
  EXPECT_EQ(load().run({{"x", counting({3, 2})}}).at("y"), dense_result(3));
  EXPECT_THAT(warnings(), HasSubstr("built for 'cuda sm_90 132', so it is planned again"));
}

TEST_F(SavedEngine, IsRefusedIfAnyByteIsChanged) {
  const std::string original = bytes();
  constexpr std::size_t magic_length = 8;
  for (std::size_t place = 0; place < original.size(); ++place) {
    std::string changed = original;
    changed[place] ^= 1;
    ASSERT_THAT(refusal(changed),
                HasSubstr(place < magic_length ? "not a Tenon engine" : "damaged"))
        << place;
  }
}

TEST_F(SavedEngine, IsRefusedIfItIsCutShortOrExtended) {
  const std::string original = bytes();
  for (const std::string& changed : {original.substr(0, 8), original.substr(0, 100),
                                     original.substr(0, original.size() - 1), original + '\0'}) {
    EXPECT_THAT(refusal(changed), HasSubstr("a.tenon: the engine file is damaged"));
  }
}

TEST_F(SavedEngine, SurvivesASaveThatFailsHalfway) {
  const std::string original = bytes();
  const Engine other = build(dense_network(1), quick_options());
  const std::string failure = error_of([&] {
    const FileSizeLimit limit(100);
    other.save(path());
  });
  EXPECT_THAT(failure, HasSubstr("a.tenon: cannot write it"));
  EXPECT_EQ(bytes(), original);
  EXPECT_EQ(folder().names(), std::vector<std::string>{"a.tenon"});
}

}  // namespace
}  // namespace tenon::testing
