#include "poisson/direct/planned_transform.hpp"

#include "exec/map.hpp"
#include "poisson/direct/in_place.hpp"

namespace twinkern::jobs::poisson {
namespace {

void run_stockham(Executor& executor, const LinePass& pass) {
  on_device(
      executor, [&](auto& e) { run_lines_on_cpu(e, pass); }, [&](auto& e) { run_lines_on_gpu(e, pass); });
}

void run_in_place_on_cpu(Executor& executor, const LinePass& pass, const InPlaceTransform& transform,
                         const InPlaceBlocks& blocks) {
  parallel_for(executor, pass.items * blocks.per_item.value, ceil_div(cpu::points_per_piece, blocks.slots()),
               [&](Index begin, Index end) {
                 std::vector<Slot> memory(blocks.slots());
                 with_kind_of_line(pass, [&](auto from, auto assembles) {
                   for (Index block = begin; block < end; ++block)
                     InPlaceLine<decltype(from), decltype(assembles)::value>(
                         pass, transform, blocks, static_cast<int>(block), 0, memory.data())
                         .run();
                 });
               });
}

}  // namespace

PlannedTransform::PlannedTransform(Executor& executor, std::shared_ptr<const TransformPlan> plan, Use use)
    : plan_(std::move(plan)) {
  const InPlacePlan& in_place = plan_->in_place;
  const bool may_be_in_place = use == Use::alone && in_place.transform.step_count > 0;
  if (!executor.on_gpu() || !may_be_in_place) stockham_ = stockham_on(executor);
  if (!may_be_in_place) return;
  if (executor.on_gpu()) in_place_tables_ = executor.upload(in_place.tables);
  in_place_ = in_place.pointing_to(executor.on_gpu() ? in_place_tables_.get() : in_place.tables.data());
}

PlannedTransform::Tables PlannedTransform::stockham_on(Executor& executor) const {
  const FourierPlan& plan = plan_->stockham;
  if (!executor.on_gpu()) return {plan.transform()};
  Tables tables{plan.transform(), executor.upload(plan.steps), executor.upload(plan.terms),
                executor.upload(plan.twiddles)};
  Transform& transform = tables.transform;
  transform.last = tables.terms.get() + (transform.last - transform.terms);
  transform.steps = tables.steps.get();
  transform.terms = tables.terms.get();
  transform.twiddles = tables.twiddles.get();
  return tables;
}

void PlannedTransform::run(Executor& executor, LinePass pass) const {
  pass.transform = plan_->stockham.transform();
  if (const auto blocks = plan_blocks(executor, pass, in_place_)) {
    return on_device(
        executor, [&](auto& e) { run_in_place_on_cpu(e, pass, in_place_, *blocks); },
        [&](auto& e) { run_in_place_on_gpu(e, pass, in_place_, *blocks); });
  }
  const Tables tables = stockham_.transform.steps != nullptr ? stockham_ : stockham_on(executor);
  pass.transform = tables.transform;
  run_stockham(executor, pass);
}

void PlannedTransform::convolve(Executor& executor, LinePass pass, const PlannedTransform& inverse) const {
  pass.transform = stockham_.transform;
  pass.inverse = inverse.stockham_.transform;
  run_stockham(executor, pass);
}

}  // namespace twinkern::jobs::poisson
