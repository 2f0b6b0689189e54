// One run of a kernel: its plan, its arrays and XLA's threads.
#pragma once

#include <cstdint>
#include <span>

#include "xla.h"

namespace plax {

// The numbers that a kernel's planner wrote (`plan.py`), to be read once, in the same order.
class Plan {
 public:
  explicit Plan(const int64_t* words) : next_(words) {}

  int64_t number() { return *next_++; }

  // A struct of 64-bit fields.
  template <class Record>
  const Record& record() {
    return *take<Record>(1);
  }

  // A count, and then as many such structs.
  template <class Record>
  std::span<const Record> list() {
    const int64_t count = number();
    return {take<Record>(count), static_cast<size_t>(count)};
  }

 private:
  template <class Record>
  const Record* take(int64_t count) {
    static_assert(alignof(Record) == sizeof(int64_t));
    const auto* first = reinterpret_cast<const Record*>(next_);
    next_ += count * (sizeof(Record) / sizeof(int64_t));
    return first;
  }

  const int64_t* next_;
};

// Hands out consecutive pieces of a block of memory, each starting a cache line.
class Arena {
 public:
  explicit Arena(void* block) : next_(static_cast<char*>(block)) {}

  // What `take<T>(count)` uses up.
  template <class T = float>
  static constexpr int64_t bytes(int64_t count) {
    return (count * static_cast<int64_t>(sizeof(T)) + 63) / 64 * 64;
  }

  template <class T = float>
  T* take(int64_t count) {
    T* piece = reinterpret_cast<T*>(next_);
    next_ += bytes<T>(count);
    return piece;
  }

 private:
  char* next_;
};

// The tasks of a kernel, as one of its threads sees them.
class Tasks {
 public:
  // Whether there is another task, whose `index` is then this thread's to run.
  virtual bool take(int64_t& index) = 0;

 protected:
  ~Tasks() = default;
};

class Call {
 public:
  explicit Call(const XLA_FFI_CallFrame& frame) : frame_(frame) {}

  Plan plan() const;

  // The memory of an array, counting first the operands and then the results.
  void* array(int64_t position) const;

  // The memory that the plan asked for, which all tasks share. It starts a cache line.
  void* workspace() const;

  // How many threads may take tasks. No result may depend on it.
  int64_t threads() const;

  // Run `task(index, arena)` for each index below `count`, on this thread and XLA's, and wait.
  // The arena has `scratch_bytes` that are the task's own, and that its thread keeps in its cache.
  // Each core starts on its own run of indices, the same in every kernel, and then helps the
  // others.
  template <class Task>
  void parallel(int64_t count, int64_t scratch_bytes, const Task& task) {
    share(count, scratch_bytes, [&](Tasks& tasks, Arena arena) {
      for (int64_t index; tasks.take(index);) task(index, arena);
    });
  }

  // The same, for tasks that leave something for the next: each thread that takes part runs
  // `worker(tasks, arena)` once, which must take tasks until there are none.
  template <class Worker>
  void share(int64_t count, int64_t scratch_bytes, const Worker& worker) {
    const auto run = [](const void* erased, Tasks& tasks, void* scratch) {
      (*static_cast<const Worker*>(erased))(tasks, Arena(scratch));
    };
    run_tasks(count, scratch_bytes, run, &worker);
  }

  // End the run with an error, as some task was left out for want of memory.
  void fail_for_memory() { is_out_of_memory_ = true; }
  bool is_out_of_memory() const { return is_out_of_memory_; }

  using Runner = void (*)(const void* worker, Tasks& tasks, void* scratch);

 private:
  void* buffer(int64_t place) const;
  // Where an array is, for a kernel whose arrays are not all XLA's own, whole.
  struct Position {
    // Among XLA's arrays, or the complement of an offset in the slab, whose address is the first.
    int64_t place;
    // If not 0, it is a row of that array, and the first of XLA's says which.
    int64_t row_bytes;
  };
  std::span<const Position> positions() const;
  void run_tasks(int64_t count, int64_t scratch_bytes, Runner run, const void* worker);

  const XLA_FFI_CallFrame& frame_;
  bool is_out_of_memory_ = false;
};

// The time on a clock that never goes back.
int64_t nanoseconds();

// Answer XLA's question about the interface's version, or else run `kernel`.
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, void (*kernel)(Call&));

}  // namespace plax

// Export the function `void name(Call&)` as the handler `plax_name`.
#define PLAX_KERNEL(name)                                                       \
  extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* plax_##name( \
      XLA_FFI_CallFrame* frame) {                                               \
    return plax::handle(frame, plax::name);                                     \
  }
