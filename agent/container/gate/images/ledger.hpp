// What the node remembers about one name of an image in the engine, which all jobs share.
#pragma once

#include <optional>

#include "agent/container/gate/engine.hpp"
#include "support/process.hpp"

namespace gpu_runner::gate {

// Its owner alone, among all jobs, may look at or move that name in the engine.
class LedgerEntry {
 public:
  // Waits for other owners, unless `gives_up`. Undoes a borrow() that was never given back.
  [[nodiscard]] static Result<LedgerEntry> open(const fs::path& state_folder, const Engine& engine,
                                                const std::string& name, const StopCheck& gives_up);

  // What the name stands for in the engine; null for nothing.
  [[nodiscard]] Answer<Value> inspect() const;

  // Such an image came with one job's credentials or for another platform, and others must pull it
  // for themselves.
  [[nodiscard]] bool is_hidden() const { return hidden_; }
  [[nodiscard]] Result<> set_hidden(bool hidden);

  // Whether it is the runner that brought the name into the engine.
  [[nodiscard]] bool is_runners() const { return !sizes_.empty(); }
  [[nodiscard]] Result<> note_pull(const Value& image);
  // No image that had this name is pruned while the descriptor is open.
  [[nodiscard]] Result<Fd> use() const;

  // A push needs the name itself on the job's image.
  [[nodiscard]] Answer<> borrow(const std::string& image_id);
  [[nodiscard]] Answer<> give_back();

  // Removes what the runner pulled under this name and no job uses: the images that the name has
  // moved away from, and with Prune::all the present one too. Gives the bytes that remain.
  enum class Prune { superseded, all };
  [[nodiscard]] std::uint64_t prune(Prune what);

 private:
  LedgerEntry(const Engine& engine, std::string name, fs::path file, Fd lock)
      : engine_(&engine), name_(std::move(name)), file_(std::move(file)), lock_(std::move(lock)) {}

  [[nodiscard]] Result<> load();
  [[nodiscard]] Result<> save() const;
  [[nodiscard]] Answer<> tag(const std::string& image_id) const;
  [[nodiscard]] bool remove_image(const std::string& id, const std::string& present) const;

  const Engine* engine_;
  std::string name_;
  fs::path file_;
  Fd lock_;
  bool hidden_ = false;
  // By id, of the images that the runner pulled.
  std::map<std::string, std::uint64_t> sizes_;
  // While the name is borrowed, the id that it had before, or "" for none.
  std::optional<std::string> lender_;
};

// Prunes the least recently used names until the runner's images fit into `budget`. Blocks.
void prune_images(const fs::path& state_folder, const Engine& engine, std::uint64_t budget);

}  // namespace gpu_runner::gate
