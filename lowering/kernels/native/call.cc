// XLA's side of a call, through its C interface, so that no C++ runtime library is needed.
#include "call.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace plax {
namespace {

// A block of at least `bytes` that this thread keeps until it ends, or null if there is none.
void* thread_scratch(int64_t bytes) {
  static pthread_key_t key;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_key_create(&key, std::free); });

  constexpr int64_t kHeader = 64;  // which holds the size
  auto* block = static_cast<int64_t*>(pthread_getspecific(key));
  if (block == nullptr || *block < bytes) {
    std::free(block);
    block = static_cast<int64_t*>(std::aligned_alloc(64, kHeader + Arena::bytes<char>(bytes)));
    pthread_setspecific(key, block);
    if (block == nullptr) return nullptr;
    *block = bytes;
  }
  return reinterpret_cast<char*>(block) + kHeader;
}

// The tasks of one `parallel`. A thread of XLA's may find it only after the call has returned, so
// it is on the heap, and whoever leaves last frees it.
struct Job {
  Call::Runner run;
  const void* task;
  int64_t count, scratch_bytes;
  std::atomic<int64_t> holders, taken{0}, done{0};

  void work() {
    if (taken.load(std::memory_order_relaxed) >= count) return;
    void* scratch = thread_scratch(scratch_bytes);
    if (scratch == nullptr) return;
    int64_t finished = 0;
    for (int64_t index; (index = taken.fetch_add(1, std::memory_order_relaxed)) < count;) {
      run(task, index, scratch);
      ++finished;
    }
    done.fetch_add(finished, std::memory_order_release);
  }

  // Only tasks that have begun are waited for, so a pool that is busy cannot hold up the caller.
  void wait() const {
    constexpr int kSpins = 1 << 14;
    for (int64_t turn = 0; done.load(std::memory_order_acquire) < count; ++turn) {
      if (turn > kSpins) sched_yield();
    }
  }

  void leave() {
    if (holders.fetch_sub(1, std::memory_order_acq_rel) == 1) std::free(this);
  }
};

// Whether a function of XLA's has succeeded, given what it returned.
bool succeeded(const XLA_FFI_Api& api, XLA_FFI_Error* error) {
  if (error == nullptr) return true;
  XLA_FFI_Error_Destroy_Args args{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
  api.XLA_FFI_Error_Destroy(&args);
  return false;
}

}  // namespace

Plan Call::plan() const {
  return Plan(static_cast<int64_t*>(static_cast<XLA_FFI_Array*>(frame_.attrs.attrs[0])->data));
}

void* Call::array(int64_t position) const {
  const int64_t operands = frame_.args.size;
  void* buffer =
      position < operands ? frame_.args.args[position] : frame_.rets.rets[position - operands];
  return static_cast<XLA_FFI_Buffer*>(buffer)->data;
}

int64_t Call::threads() const {
  int64_t count = 1;
  XLA_FFI_ThreadPool_NumThreads_Args args{XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE, nullptr,
                                          frame_.ctx, &count};
  return succeeded(*frame_.api, frame_.api->XLA_FFI_ThreadPool_NumThreads(&args)) ? count : 1;
}

void Call::run_tasks(int64_t count, int64_t scratch_bytes, Runner run, const void* task) {
  void* scratch = thread_scratch(scratch_bytes);
  if (scratch == nullptr) is_out_of_memory_ = true;
  if (is_out_of_memory_) return;

  const int64_t helpers = count > 1 ? std::min(count, threads()) - 1 : 0;
  void* memory = helpers > 0 ? std::malloc(sizeof(Job)) : nullptr;
  if (memory == nullptr) {
    for (int64_t index = 0; index < count; ++index) run(task, index, scratch);
    return;
  }
  Job* job = new (memory) Job{run, task, count, scratch_bytes, helpers + 1};
  const auto help = [](void* erased) {
    static_cast<Job*>(erased)->work();
    static_cast<Job*>(erased)->leave();
  };
  for (int64_t i = 0; i < helpers; ++i) {
    XLA_FFI_ThreadPool_Schedule_Args args{XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, nullptr,
                                          frame_.ctx, help, job};
    if (!succeeded(*frame_.api, frame_.api->XLA_FFI_ThreadPool_Schedule(&args))) job->leave();
  }
  job->work();
  job->wait();
  job->leave();
}

XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, void (*kernel)(Call&)) {
  XLA_FFI_Extension_Base* extension = frame->extension_start;
  if (extension != nullptr && extension->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata* metadata = reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata;
    metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                             XLA_FFI_API_MINOR};
    metadata->traits = 0;
    return nullptr;
  }
  Call call(*frame);
  kernel(call);
  if (!call.is_out_of_memory()) return nullptr;
  XLA_FFI_Error_Create_Args args{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr,
                                 "Out of memory for the scratch space of a kernel.",
                                 XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
  return frame->api->XLA_FFI_Error_Create(&args);
}

}  // namespace plax
