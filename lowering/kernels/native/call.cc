// XLA's side of a call, through its C interface, so that no C++ runtime library is needed.
#include "call.h"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace plax {
namespace {

// A block of at least `bytes`, or null if there is none. Its thread keeps it for the next kernel,
// unless it is as large as attention over a very long sequence needs.
class Scratch {
 public:
  explicit Scratch(int64_t bytes) : block_(exchange_kept(nullptr)) {
    if (block_ != nullptr && *block_ >= bytes) return;
    std::free(block_);
    block_ = static_cast<int64_t*>(std::aligned_alloc(64, kHeader + Arena::bytes<char>(bytes)));
    if (block_ != nullptr) *block_ = bytes;
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    std::free(block_ != nullptr && *block_ <= kMaxKept ? exchange_kept(block_) : block_);
  }

  void* get() const { return block_ ? reinterpret_cast<char*>(block_) + kHeader : nullptr; }

 private:
  // The header holds the size.
  static constexpr int64_t kHeader = 64, kMaxKept = 1 << 23;

  static int64_t* exchange_kept(int64_t* block) {
    static pthread_key_t key;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] { pthread_key_create(&key, std::free); });
    void* kept = pthread_getspecific(key);
    pthread_setspecific(key, block);
    return static_cast<int64_t*>(kept);
  }

  int64_t* block_;
};

// Tell the processor that this is a loop that waits.
void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

int64_t this_core() {
#if defined(__linux__)
  return std::max(sched_getcpu(), 0);
#else
  return 0;
#endif
}

// A run of tasks that one thread starts on.
struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
  std::atomic<bool> is_claimed{false};
};

// The tasks of one kernel, followed in memory by their shares. A thread of XLA's may find it only
// after the call has returned, so it is on the heap, and whoever leaves last frees it.
struct alignas(64) Job {
  Call::Runner run;
  const void* worker;
  int64_t count, scratch_bytes, share_count;
  std::atomic<int64_t> holders;
  alignas(64) std::atomic<int64_t> done{0};

  Share* shares() { return reinterpret_cast<Share*>(this + 1); }

  // Only tasks that have begun are waited for, so a pool that is busy cannot hold up the caller.
  void wait() const {
    constexpr int kSpins = 1 << 10;
    for (int64_t turn = 0; done.load(std::memory_order_acquire) < count; ++turn) {
      turn < kSpins ? relax() : void(sched_yield());
    }
  }

  void leave() {
    if (holders.fetch_sub(1, std::memory_order_acq_rel) == 1) std::free(this);
  }
};

// The tasks of a job that one thread gets: those of its own share, and then what is left of others.
// The share goes by the core, whose cache may hold the same rows from the kernel before.
class SharedTasks final : public Tasks {
 public:
  explicit SharedTasks(Job& job) : job_(job), share_(this_core() % job.share_count) {
    for (int64_t tries = job.share_count; tries > 0; --tries, move_on()) {
      if (!job.shares()[share_].is_claimed.exchange(true, std::memory_order_relaxed)) break;
    }
  }

  // Run the job's worker if any task is left, as it may be gone otherwise.
  void work(void* scratch) {
    if (find(found_)) job_.run(job_.worker, *this, scratch);
    job_.done.fetch_add(taken_, std::memory_order_release);
  }

  bool take(int64_t& index) override {
    index = found_;
    if (taken_ > 0 && !find(index)) return false;
    ++taken_;
    return true;
  }

 private:
  void move_on() { share_ = share_ + 1 < job_.share_count ? share_ + 1 : 0; }

  bool find(int64_t& index) {
    for (; emptied_ < job_.share_count; ++emptied_, move_on()) {
      Share& share = job_.shares()[share_];
      if ((index = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end) return true;
    }
    return false;
  }

  Job& job_;
  int64_t share_, emptied_ = 0, taken_ = 0, found_ = 0;
};

class AllTasks final : public Tasks {
 public:
  explicit AllTasks(int64_t count) : count_(count) {}
  bool take(int64_t& index) override { return (index = next_++) < count_; }

 private:
  int64_t count_, next_ = 0;
};

void help(void* erased) {
  Job& job = *static_cast<Job*>(erased);
  if (const Scratch scratch(job.scratch_bytes); scratch.get()) SharedTasks(job).work(scratch.get());
  job.leave();
}

// XLA allocates its scratch memory for each run, and the C library maps a block of over 32 MiB
// afresh. Faulting that in by small pages can take as long as the program.
void ask_for_huge_pages([[maybe_unused]] const XLA_FFI_Rets& results) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kHugePage = 1 << 21;
  for (void* result : std::span(results.rets, results.size)) {
    const auto& buffer = *static_cast<XLA_FFI_Buffer*>(result);
    uintptr_t bytes = sizeof(float);
    for (const int64_t size : std::span(buffer.dims, buffer.rank)) bytes *= size;
    if (buffer.dtype != XLA_FFI_DataType_F32 || bytes < kHugePage / 2) continue;
    const auto first = reinterpret_cast<uintptr_t>(buffer.data), start = first & -kHugePage;
    madvise(reinterpret_cast<void*>(start), (first + bytes - start + kHugePage - 1) & -kHugePage,
            MADV_HUGEPAGE);
  }
#endif
}

// Whether a function of XLA's has succeeded, given what it returned.
bool succeeded(const XLA_FFI_Api& api, XLA_FFI_Error* error) {
  if (error == nullptr) return true;
  XLA_FFI_Error_Destroy_Args args{sizeof args, nullptr, error};
  api.XLA_FFI_Error_Destroy(&args);
  return false;
}

}  // namespace

Plan Call::plan() const {
  return Plan(static_cast<int64_t*>(static_cast<XLA_FFI_Array*>(frame_.attrs.attrs[0])->data));
}

int64_t nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

void* Call::buffer(int64_t place) const {
  const int64_t operands = frame_.args.size;
  void* found = place < operands ? frame_.args.args[place] : frame_.rets.rets[place - operands];
  return static_cast<XLA_FFI_Buffer*>(found)->data;
}

std::span<const Call::Position> Call::positions() const {
  if (frame_.attrs.size < 2) return {};
  const auto& numbers = *static_cast<XLA_FFI_Array*>(frame_.attrs.attrs[1]);
  return {static_cast<const Position*>(numbers.data), numbers.size / 2};
}

void* Call::array(int64_t position) const {
  if (positions().empty()) return buffer(position);
  const auto [place, row_bytes] = positions()[position];
  if (place < 0) return *static_cast<char**>(buffer(0)) + ~place;
  const int64_t row = row_bytes == 0 ? 0 : *static_cast<const int32_t*>(buffer(0));
  return static_cast<char*>(buffer(place)) + row * row_bytes;
}

void* Call::workspace() const {
  const int64_t known = frame_.args.size + frame_.rets.size;
  return array((positions().empty() ? known : std::ssize(positions())) - 1);
}

int64_t Call::threads() const {
  int64_t count = 1;
  XLA_FFI_ThreadPool_NumThreads_Args args{sizeof args, nullptr, frame_.ctx, &count};
  if (!succeeded(*frame_.api, frame_.api->XLA_FFI_ThreadPool_NumThreads(&args))) return 1;
  if (frame_.attrs.size < 3) return count;
  // The devices of a mesh run this kernel at about the same time, and share one pool.
  const auto& sharers = *static_cast<XLA_FFI_Array*>(frame_.attrs.attrs[2]);
  return std::max<int64_t>(count / *static_cast<const int64_t*>(sharers.data), 1);
}

void Call::run_tasks(int64_t count, int64_t scratch_bytes, Runner run, const void* worker) {
  const Scratch own(scratch_bytes);
  void* scratch = own.get();
  if (scratch == nullptr) is_out_of_memory_ = true;
  if (is_out_of_memory_ || count <= 0) return;

  const int64_t shares = count > 1 ? std::min(count, threads()) : 1;
  void* memory =
      shares > 1 ? std::aligned_alloc(64, sizeof(Job) + shares * sizeof(Share)) : nullptr;
  if (memory == nullptr) {
    AllTasks tasks(count);
    return run(worker, tasks, scratch);
  }
  Job* job = new (memory) Job{run, worker, count, scratch_bytes, shares, shares};
  for (int64_t i = 0; i < shares; ++i) {
    new (job->shares() + i) Share{i * count / shares, (i + 1) * count / shares};
  }
  SharedTasks tasks(*job);
  // XLA's threads spin for a while after a task, so one joins within a microsecond of the last
  // kernel.
  for (int64_t helper = 1; helper < shares; ++helper) {
    XLA_FFI_ThreadPool_Schedule_Args args{sizeof args, nullptr, frame_.ctx, help, job};
    if (!succeeded(*frame_.api, frame_.api->XLA_FFI_ThreadPool_Schedule(&args))) job->leave();
  }
  tasks.work(scratch);
  job->wait();
  job->leave();
}

XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, void (*kernel)(Call&)) {
  XLA_FFI_Extension_Base* extension = frame->extension_start;
  if (extension != nullptr && extension->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata* metadata = reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata;
    metadata->api_version = {sizeof metadata->api_version, nullptr, XLA_FFI_API_MAJOR,
                             XLA_FFI_API_MINOR};
    metadata->traits = 0;
    return nullptr;
  }
  ask_for_huge_pages(frame->rets);
  Call call(*frame);
  kernel(call);
  if (!call.is_out_of_memory()) return nullptr;
  XLA_FFI_Error_Create_Args args{sizeof args, nullptr,
                                 "Out of memory for the arrays or the scratch space of a kernel.",
                                 XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
  return frame->api->XLA_FFI_Error_Create(&args);
}

// Its result is memory that a loop will fill.
void unwritten(Call&) {}

}  // namespace plax

PLAX_KERNEL(unwritten)
