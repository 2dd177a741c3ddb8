#include "daemon/app/suggest/proposal.hpp"

#include <algorithm>
#include <cctype>
#include <tuple>
#include <utility>

#include "config/values.hpp"
#include "daemon/app/suggest/grants.hpp"
#include "daemon/node/scheduler/kinds.hpp"
#include "daemon/node/scheduler/pools_in_force.hpp"
#include "protocol/workflow/script.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using PoolOrigin = ProposedPool::Origin;

bool has_need(const RunnerDemand& demand, NeedKind kind) {
  return std::ranges::count(demand.needs, kind, &Need::kind) > 0;
}

bool is_hosted(const RunnerDemand& demand) {
  const RunsOn& runs_on = demand.runs_on;
  return runs_on.group.empty() && runs_on.labels.size() == 1 && is_hosted_label(runs_on.labels[0]);
}

Labels with_group(const RunsOn& runs_on) {
  Labels names = runs_on.labels;
  if (!runs_on.group.empty()) names.push_back(runs_on.group);
  return names;
}

// Without those that every pool has.
Labels uncommon_labels(const RunsOn& runs_on) {
  Labels labels = runs_on.labels;
  std::erase_if(labels, [](const std::string& label) {
    return includes_ignoring_case({"self-hosted", "linux", "x64", "arm64"}, label);
  });
  return labels;
}

// Those that GitHub could give the job to.
std::vector<Pool> pools_for(std::vector<Pool> pools, const RunsOn& runs_on) {
  std::erase_if(pools, [&](const Pool& pool) {
    return !has_labels(pool, runs_on.labels) ||
           (!runs_on.group.empty() && !equals_ignoring_case(pool.group, runs_on.group));
  });
  return pools;
}

Result<> check_names(const RunsOn& runs_on) {
  constexpr std::size_t longest = 256;
  const auto is_odd = [](const std::string& name) {
    return name.size() > longest || harmless_text(name) != name || trim(name) != name;
  };
  if (std::ranges::any_of(with_group(runs_on), is_odd) || contains(runs_on.group, "/") ||
      !std::ranges::all_of(runs_on.labels,
                           [](const auto& each) { return check_label(each).has_value(); })) {
    return fail("no runner can have such a label or group");
  }
  return {};
}

std::string describe_kinds(const std::vector<GpuKind>& kinds) {
  const auto texts = texts_of(kinds, [](const GpuKind& kind) {
    return fmt::format("{} {}", kind.gpus.size(), kind_name(kind.model, kind.profile));
  });
  return texts.empty() ? "no GPUs" : join(texts, " and ");
}

// The `model` of its pool, which is empty if any of the node's will do.
Result<std::string> choose_model(DemandAnswer& answer, const std::vector<GpuKind>& kinds) {
  const WantedMachine& wanted = answer.wanted;
  if (wanted.gpus == 0) return "";
  const auto is_vendors = [&](const GpuKind& kind) {
    return wanted.vendor.empty() || vendor_name(kind.vendor) == wanted.vendor;
  };
  if (!kinds.empty() && std::ranges::none_of(kinds, is_vendors)) {
    return fail("it asks for a GPU of {}, and this node has {}", to_upper(wanted.vendor),
                describe_kinds(kinds));
  }
  const auto all = kinds_for({.gpus = wanted.gpus}, kinds);
  auto usable = all;
  std::erase_if(usable, [&](const GpuKind* kind) { return !is_vendors(*kind); });
  if (usable.empty()) {
    return fail("it asks for {}{}, and this node has {}", counted(wanted.gpus, "GPU"),
                wanted.guess.empty() ? "" : " (a guess)", describe_kinds(kinds));
  }
  const auto meant = std::ranges::find_if(
      usable, [&](const GpuKind* kind) { return is_model_meant(kind->model, wanted.model); });
  if (!wanted.model.empty() && meant != usable.end()) return all.size() > 1 ? (*meant)->model : "";
  if (!wanted.model.empty()) {
    answer.doubts.push_back(
        fmt::format("It asks for {}, and gets {}.", wanted.model, usable.front()->model));
  }
  for (const Need& need : answer.demand->needs) {
    const bool is_amd = usable.front()->vendor == Vendor::amd;
    if (need.kind != NeedKind::gpu || !wanted.vendor.empty() ||
        !matches_any(is_amd ? "nvidia-smi" : "rocm* amd-smi", need.subject)) {
      continue;
    }
    answer.doubts.push_back(
        fmt::format("It runs {}, and so may be for another vendor.", need.subject));
    break;
  }
  return usable.size() < all.size() ? usable.front()->model : "";
}

class Proposer {
 public:
  Proposer(const ThisNode& node, std::string project)
      : node_(node), project_(std::move(project)), kinds_(kinds_of(node.machine)) {}

  Result<Proposal> run(const Survey& survey) && {
    TRY(add_existing_pools());
    TRY_ASSIGN(const auto existing, pools_as_proposed());
    for (const Pool& pool : existing) {
      add_labels(names_, pool.labels);
    }
    for (const RunnerDemand& demand : survey.demands) {
      const auto use = has_need(demand, NeedKind::gpu) ? GpuUse::seen : GpuUse::unseen;
      DemandAnswer answer{&demand, read_labels(with_group(demand.runs_on), use)};
      if (is_hosted(demand)) answer.wanted = {};
      names_.insert(names_.end(), demand.runs_on.labels.begin(), demand.runs_on.labels.end());
      proposal_.answers.push_back(std::move(answer));
    }
    // Whoever asks about workflows without a runner of their own means to bring them here.
    takes_hosted_ = std::ranges::all_of(proposal_.answers, [](const DemandAnswer& answer) {
      return is_hosted(*answer.demand) || !answer.wanted.foreign.empty();
    });
    std::vector<DemandAnswer*> served;
    for (DemandAnswer& answer : proposal_.answers) {
      if (!pools_for(existing, answer.demand->runs_on).empty() || add_to_pool(answer)) {
        served.push_back(&answer);
      }
    }
    TRY(keep_off_gpus(served));
    TRY(meet_needs(served));
    return std::move(proposal_);
  }

 private:
  Result<> add_existing_pools() {
    const Settings& settings = node_.settings;
    TRY_ASSIGN(const auto in_force, pools_in_force(settings, node_.machine));
    TRY_ASSIGN(const auto defaults, pools_in_force({}, node_.machine));
    for (const PoolSettings& each : in_force) {
      ProposedPool pool{PoolOrigin::written, each};
      if (settings.pools.empty()) {
        pool.origin = PoolOrigin::by_default;
        pool.own_labels = std::ranges::find(defaults, each.name, &PoolSettings::name)->labels;
        name_as_overridden(pool, defaults);
      }
      proposal_.pools.push_back(std::move(pool));
    }
    return {};
  }

  // An override finds a default pool by a label too, but a written one only by its name.
  void name_as_overridden(ProposedPool& pool, const std::vector<PoolSettings>& defaults) const {
    for (const PoolSettings& changed : node_.settings.pool_overrides) {
      const auto has_name = [&](const PoolSettings& each) {
        return equals_ignoring_case(each.name, changed.name);
      };
      if (has_name(pool.settings)) {
        pool.origin = PoolOrigin::overridden;
      } else if (includes_ignoring_case(pool.own_labels, changed.name) &&
                 std::ranges::none_of(defaults, has_name)) {
        pool.origin = PoolOrigin::overridden;
        pool.own_labels.push_back(pool.settings.name);
        pool.settings.labels.push_back(std::exchange(pool.settings.name, changed.name));
      }
    }
  }

  [[nodiscard]] Result<std::vector<Pool>> pools_as_proposed() const {
    Settings settings = node_.settings;
    settings.pools.clear();
    for (const ProposedPool& pool : proposal_.pools) {
      settings.pools.push_back(pool.settings);
    }
    return make_pools(settings, node_.machine);
  }

  Result<std::string> check_and_choose_model(DemandAnswer& answer) {
    if (!answer.wanted.foreign.empty()) return fail("it asks for {}", answer.wanted.foreign);
    TRY(check_names(answer.demand->runs_on));
    TRY_ASSIGN(std::string model, choose_model(answer, kinds_));
    constexpr std::ptrdiff_t comment_size = 200;
    room_ -= comment_size + std::ssize(join(with_group(answer.demand->runs_on), ", "));
    if (room_ < 0) return fail("there are too many different labels for one settings file");
    return model;
  }

  // Jobs of one size, model and group share a pool, unless only some of them are to be root.
  bool add_to_pool(DemandAnswer& answer) {
    const RunnerDemand& demand = *answer.demand;
    if (is_hosted(demand) && !takes_hosted_ && !demand.is_for_gitea) {
      add_labels(proposal_.hosted, demand.runs_on.labels);
      return false;
    }
    const auto model = check_and_choose_model(answer);
    if (!model) {
      const std::string labels = describe_runs_on(demand.runs_on.labels, demand.runs_on.group);
      for (const SourceLine& source : demand.sources) {
        proposal_.impossible.insert(
            {source, fmt::format("[{}]: {}", labels, model.error().message)});
      }
      return false;
    }
    if (is_hosted(demand) && !demand.is_for_gitea) {
      answer.doubts.emplace_back(
          "GitHub has runners of its own for it. Drop the label to leave its jobs there.");
    }
    if (demand.is_inferred)
      answer.doubts.emplace_back("These labels are a guess, since no runs-on has them.");
    const int gpus = answer.wanted.gpus;
    const std::string& group = demand.runs_on.group;
    const auto [place, is_new] = positions_.try_emplace(
        {gpus, *model, to_lower(group), has_need(demand, NeedKind::root)}, proposal_.pools.size());
    if (is_new) proposal_.pools.push_back(new_pool(gpus, *model, group));
    ProposedPool& pool = proposal_.pools[place->second];
    add_labels(pool.own_labels, uncommon_labels(demand.runs_on));
    pool.settings.labels = pool.own_labels;
    added_.insert(&answer);
    return true;
  }

  ProposedPool new_pool(int gpus, const std::string& model, const std::string& group) {
    ProposedPool pool{.settings = node_.settings.pool_defaults};
    const std::string size = gpus == 0 ? "cpu" : fmt::format("{}gpu", gpus);
    const std::string stem = free_name(group.empty() ? project_ : group, {});
    pool.settings.name =
        free_name(fmt::format("{}-{}{}", stem, model.empty() ? "" : model + "-", size), names_);
    names_.push_back(pool.settings.name);
    pool.settings.labels.clear();
    pool.settings.gpus = gpus;
    pool.settings.model = model;
    if (!group.empty()) {
      pool.settings.group = group;
      pool.reasons["group"] = {"This runner group must exist on GitHub."};
    }
    return pool;
  }

  // A pool for others may have all the labels of a job that needs no GPU. That job then gets a pool
  // that is named after one of its labels, since only this outranks a pool with GPUs.
  Result<> keep_off_gpus(const std::vector<DemandAnswer*>& served) {
    TRY_ASSIGN(const auto pools, pools_as_proposed());
    Labels taken = texts_of(pools, &Pool::name);
    for (const DemandAnswer* answer : served) {
      const RunsOn& runs_on = answer->demand->runs_on;
      if (!added_.contains(answer) || answer->wanted.gpus > 0) continue;
      if (std::ranges::all_of(pools_for(pools, runs_on),
                              [](const Pool& each) { return each.gpus == 0; }))
        continue;
      const Labels labels = uncommon_labels(runs_on);
      const auto name = std::ranges::find_if(labels, [&](const std::string& label) {
        return check_word(label) && !includes_ignoring_case(taken, label);
      });
      if (name == labels.end()) continue;
      ProposedPool pool = new_pool(0, "", runs_on.group);
      pool.settings.name = taken.emplace_back(*name);
      pool.own_labels = pool.settings.labels = labels;
      proposal_.pools.push_back(std::move(pool));
    }
    return {};
  }

  // A job's labels may also fit a pool that was made for others, so each is routed as it would be.
  Result<> meet_needs(const std::vector<DemandAnswer*>& served) {
    TRY_ASSIGN(const auto pools, pools_as_proposed());
    std::map<std::string, Needs> needs;
    for (DemandAnswer* answer : served) {
      const auto fitting = pools_for(pools, answer->demand->runs_on);
      TRY_ASSIGN(const Pool* chosen, route(fitting, answer->demand->runs_on.labels));
      answer->pool = chosen->name;
      note_size(*answer, *chosen);
      for (const Pool& pool : fitting) {
        // GitHub chooses among those of one size.
        const bool may_get_it = pool.gpus == chosen->gpus && pool.group == chosen->group;
        if (may_get_it)
          needs[pool.name].insert(answer->demand->needs.begin(), answer->demand->needs.end());
      }
    }
    Grants grants(node_, proposal_);
    for (ProposedPool& pool : proposal_.pools) {
      // An image makes sudo needless, and a volume meets the needs below it.
      std::vector<Need> ordered(needs[pool.settings.name].begin(), needs[pool.settings.name].end());
      std::ranges::sort(ordered, {}, [](const Need& need) {
        return std::tuple(need.kind != NeedKind::root, need.subject, need.kind, need.source);
      });
      for (const Need& need : ordered) {
        grants.meet(need, pool);
      }
    }
    return {};
  }

  void note_size(DemandAnswer& answer, const Pool& pool) {
    const WantedMachine& wanted = answer.wanted;
    const auto proposed = std::ranges::find(
        proposal_.pools, pool.name, [](const ProposedPool& each) { return each.settings.name; });
    const bool is_added = proposed->origin == PoolOrigin::added;
    if (pool.gpus == wanted.gpus) {
      if (proposed->origin != PoolOrigin::written && !wanted.guess.empty()) {
        answer.doubts.insert(answer.doubts.begin(),
                             fmt::format("The size is a guess: {}.", wanted.guess));
      }
    } else if (is_added || wanted.guess.empty()) {
      const RunsOn& runs_on = answer.demand->runs_on;
      proposal_.impossible.insert(
          {*answer.demand->sources.begin(),
           fmt::format(
               "[{}]: it seems to need {}, but the pool '{}' with {} has all of these labels; "
               "give the job one that tells it apart",
               describe_runs_on(runs_on.labels, runs_on.group), counted(wanted.gpus, "GPU"),
               pool.name, pool.gpus)});
    }
  }

  const ThisNode& node_;
  std::string project_;
  std::vector<GpuKind> kinds_;
  Proposal proposal_;
  // A pool's name is a label too, so it must be none that is in use.
  Labels names_;
  std::map<std::tuple<int, std::string, std::string, bool>, std::size_t> positions_;
  // Those whose labels were given to a new pool.
  std::set<const DemandAnswer*> added_;
  bool takes_hosted_ = false;
  // In bytes, since the settings file has a limit.
  std::ptrdiff_t room_ = 100'000;
};

}  // namespace

Result<Proposal> propose_settings(const Survey& survey, const ThisNode& node,
                                  const std::string& project) {
  return Proposer(node, project).run(survey);
}

std::string free_name(std::string wish, const std::vector<std::string>& taken) {
  constexpr std::size_t longest = 48;
  std::ranges::replace_if(wish, [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  auto words = split(to_lower(wish), '-');
  std::erase(words, "");
  const std::string stem = words.empty() ? "ci" : join(words, "-").substr(0, longest);
  std::string name = stem;
  for (int number = 2; includes_ignoring_case(taken, name); ++number) {
    name = fmt::format("{}-v{}", stem, number);
  }
  return name;
}

std::string harmless_text(std::string_view text) {
  const std::string valid = repair_utf8(text);
  std::string result;
  for (std::string_view rest = valid; !rest.empty();) {
    const auto first = static_cast<unsigned char>(rest.front());
    const std::string_view letter =
        take_bytes(rest, 1 + (first >= 0xc0) + (first >= 0xe0) + (first >= 0xf0));
    const auto is_between = [&](std::string_view low, std::string_view high) {
      return letter >= low && letter <= high;
    };
    // Controls, and what breaks a line or turns its direction.
    const bool acts = first < ' ' || is_between("\x7f", "\xc2\x9f") ||
                      is_between("\xe2\x80\xa8", "\xe2\x80\xaf") ||
                      is_between("\xe2\x81\xa5", "\xe2\x81\xaf");
    result += acts ? "?" : letter;
  }
  return result;
}

}  // namespace gpu_runner
