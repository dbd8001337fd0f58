/// Leapfrog and Radau with a system in each lane.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nbody/cpu/batches.cpp"
#include "nbody/cpu/batch.hpp"
#include "nbody/ensemble/leapfrog.hpp"
#include "nbody/ensemble/radau.hpp"

HWY_BEFORE_NAMESPACE();
namespace twinkern::jobs::nbody::HWY_NAMESPACE {
namespace {

template <class T>
HWY_NOINLINE HWY_FLATTEN void leapfrog_steps(Batch<T>& batch) {
  BatchLeapfrog<Batch<T>>(batch).run();
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void radau_steps(Batch<T>& batch) {
  BatchRadau<Batch<T>>(batch, radau::tables)
      .run(batch.task.lanes[0].dt == 0, batch.task.kind == Task::Kind::run);
}

template <class T>
Index take_steps(const Task& task, int work_rows, void (*steps)(Batch<T>&)) {
  Batch<T> batch(task, work_rows);
  steps(batch);
  batch.store();
  return batch.done;
}

}  // namespace

Index leapfrog_task(const Task& task) {
  constexpr int work_rows = BatchLeapfrog<Batch<double>>::work_rows;
  return task.lanes.size() == 1 ? take_steps(task, work_rows, leapfrog_steps<double>)
                                : take_steps(task, work_rows, leapfrog_steps<Wide>);
}

Index radau_task(const Task& task) {
  return with_tangent_or_not(task, [&]<class T>(std::type_identity<T>) {
    return take_steps(task, BatchRadau<Batch<T>>::work_rows, radau_steps<T>);
  });
}

}  // namespace twinkern::jobs::nbody::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinkern::jobs::nbody {

Index run_leapfrog(const Task& task) {
  return TWINKERN_FOR_INSTRUCTION_SET(task.executor.instruction_set(), leapfrog_task)(task);
}

Index run_radau(const Task& task) {
  return TWINKERN_FOR_INSTRUCTION_SET(task.executor.instruction_set(), radau_task)(task);
}

}  // namespace twinkern::jobs::nbody
#endif
