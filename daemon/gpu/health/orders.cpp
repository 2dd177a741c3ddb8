#include "daemon/gpu/health/orders.hpp"

#include "daemon/gpu/find_card.hpp"

namespace gpu_runner::health {
namespace {

Result<std::size_t> find_card(const Ward& ward, const std::string& name) {
  TRY_ASSIGN(const std::size_t gpu, find_gpu_on_card(ward.machine, name));
  return ward.gpu_states[gpu].card;
}

Value describe(const Ward& ward, std::size_t card) {
  Array gpus;
  for (const Gpu& gpu : ward.cards[card].gpus) {
    gpus.emplace_back(gpu.id);
  }
  const Condition condition = ward.condition(ward.card_states[card].gpus.front());
  return Object{{"id", ward.cards[card].id},
                {"pci", ward.cards[card].pci()},
                {"state", to_string(condition.kind)},
                {"detail", condition.detail},
                {"gpus", std::move(gpus)}};
}

Result<> quarantine(Ward& ward, std::size_t card, const std::string& reason) {
  CardState& state = ward.card_states[card];
  const auto earlier = std::exchange(state.quarantine, std::nullopt);
  const std::string fallback = earlier ? earlier->reason : "by the operator";
  ward.quarantine(card, reason.empty() ? fallback : reason, Remedy::person);
  if (!state.unstored) return {};
  return fail("the quarantine cannot be stored; check the state folder's rights and free space");
}

Result<Value> forget_missing_card(const Ward& ward, const std::string& id) {
  TRY(ward.records.release(id));
  return Value(
      Object{{"id", id}, {"pci", ""}, {"state", "missing"}, {"detail", ""}, {"gpus", Array()}});
}

Result<> accept_as_idle(Ward& ward, std::size_t card) {
  for (const std::size_t gpu : ward.card_states[card].gpus) {
    const bool held = ward.condition(gpu).kind == Condition::Kind::held;
    // The memory may be that of another runner's job.
    if (!held || ward.gpu_states[gpu].read_during_lease) continue;
    if (ward.gpu_states[gpu].used_unseen) TRY(ward.accept_as_idle(gpu));
  }
  return {};
}

Task<Result<>> reset(Watch& watch, std::size_t card) {
  const Ward& ward = watch.ward();
  if (ward.machine.simulated) co_return bad_input("a simulated GPU cannot be reset");
  const auto done = co_await watch.reset_now(card);
  if (done) co_return done;
  co_return fail("the reset of GPU {} failed: {}", ward.cards[card].pci(), done.error().message);
}

Task<Result<>> release(Watch& watch, std::size_t card) {
  Ward& ward = watch.ward();
  const CardState& state = ward.card_states[card];
  const bool was_quarantined = state.quarantine.has_value();
  std::vector<std::size_t> cards(1, card);
  const StopCheck impatient = after(std::chrono::seconds(10));
  co_await watch.look(std::move(cards), impatient);
  if (!was_quarantined) co_return accept_as_idle(ward, card);
  if (!state.sickness.empty()) {
    co_return fail("GPU {} stays quarantined, as it is still sick: {}", ward.cards[card].pci(),
                   state.sickness);
  }
  co_return ward.release(card, "by the operator");
}

}  // namespace

Task<Result<Value>> carry_out(Watch& watch, Value order) {
  Ward& ward = watch.ward();
  ward.reload();
  const std::string name = order["gpu"].string();
  const bool releases = order["command"].string() == "release";
  if (releases && !find_card(ward, name) && ward.records.quarantines().contains(name)) {
    co_return forget_missing_card(ward, name);
  }
  CO_TRY_ASSIGN(const std::size_t card, find_card(ward, name));
  Result<> done;
  if (releases) {
    done = co_await release(watch, card);
  } else if (order["command"].string() == "reset") {
    done = co_await reset(watch, card);
  } else {
    done = quarantine(ward, card, order["reason"].string());
  }
  watch.publish();
  CO_TRY(done);
  co_return describe(ward, card);
}

}  // namespace gpu_runner::health
