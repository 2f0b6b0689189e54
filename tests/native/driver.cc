// Plays XLA's part in recorded calls of the kernels: driver LIBRARY CALL...
//
// Each call (`calls.py` has the format) is run with several pools of threads, and must give the
// same bits with each. Its results go to the standard output. This uses XLA's own header, so it
// also checks the kernels' `xla.h`, and no C++ runtime library, so that zig builds it in seconds.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>

#include "xla/ffi/api/c_api.h"

static thread_local bool is_in_pool = false;

#if defined(__SANITIZE_THREAD__)
using Atomic = int64_t(volatile void* at, int64_t amount, int order);
static auto* const add = reinterpret_cast<Atomic*>(dlsym(RTLD_NEXT, "__tsan_atomic64_fetch_add"));
static auto* const sub = reinterpret_cast<Atomic*>(dlsym(RTLD_NEXT, "__tsan_atomic64_fetch_sub"));

// The kernels find these two before the sanitizer's own.
#pragma GCC visibility push(default)

// A thread takes a task by an atomic addition. Resting after each makes the threads take turns,
// however short the tasks and few the cores. Otherwise one would often run them all.
extern "C" int64_t __tsan_atomic64_fetch_add(volatile void* at, int64_t amount, int order) {
  const int64_t before = add(at, amount, order);
  usleep(1);
  return before;
}

// A helper leaves a job by an atomic subtraction. If it did so before the caller, that would order
// its work before the caller's, and hide a fault in how the caller waits.
extern "C" int64_t __tsan_atomic64_fetch_sub(volatile void* at, int64_t amount, int order) {
  if (is_in_pool) usleep(2000);
  return sub(at, amount, order);
}

#pragma GCC visibility pop
#endif

namespace {

constexpr int64_t kMaxArrays = 1024, kMaxThreads = 8, kMaxQueued = 1024;

template <class... Values>
void require(bool condition, const char* message, Values... values) {
  if (condition) return;
  std::fprintf(stderr, message, values..., 0);
  std::fputc('\n', stderr);
  _exit(1);
}

#if defined(PLAX_SANITIZED)
constexpr bool kIsSanitized = true;
#else
constexpr bool kIsSanitized = false;
#endif

constexpr int64_t whole_lines(int64_t bytes) { return (bytes + 63) / 64 * 64; }

void* library;

XLA_FFI_Handler* handler_named(const char* name) {
  void* found = dlsym(library, name);
  require(found != nullptr, "The library has no %s.", name);
  return reinterpret_cast<XLA_FFI_Handler*>(found);
}

// Memory of exactly `size` bytes. It ends at a sanitizer's red zone, or else at a closed page.
class Block {
 public:
  Block() = default;
  Block(const Block&) = delete;

  ~Block() { mapped_ > 0 ? void(munmap(data_, mapped_)) : std::free(data_); }

  void* allocate(int64_t size) {
    if (kIsSanitized) {
      require(posix_memalign(&data_, 64, size) == 0, "Out of memory.");
      return data_;
    }
    const int64_t page = sysconf(_SC_PAGESIZE);
    mapped_ = (size + page - 1) / page * page + page;
    data_ = mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(data_ != MAP_FAILED, "Out of memory.");
    char* end = static_cast<char*>(data_) + mapped_ - page;
    mprotect(end, page, PROT_NONE);
    return end - size;
  }

 private:
  void* data_ = nullptr;
  int64_t mapped_ = 0;
};

// As XLA does on each of its threads.
void flush_subnormals() {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
  asm volatile("msr fpcr, %0" : : "r"(uint64_t{1} << 24));
#endif
}

template <class Runnable>
pthread_t start_thread(Runnable& runnable) {
  const auto run = [](void* erased) -> void* {
    flush_subnormals();
    static_cast<Runnable*>(erased)->run();
    return nullptr;
  };
  pthread_t thread;
  require(pthread_create(&thread, nullptr, run, &runnable) == 0, "A thread did not start.");
  return thread;
}

class Pool {
 public:
  explicit Pool(int64_t size) : size(size) {
    for (int64_t i = 0; i < size; ++i) threads_[i] = start_thread(*this);
  }

  ~Pool() {
    for (int64_t i = 0; i < size; ++i) schedule(nullptr, nullptr);
    for (int64_t i = 0; i < size; ++i) pthread_join(threads_[i], nullptr);
  }

  // A null `task` ends the thread that gets it.
  void schedule(XLA_FFI_Task* task, void* data) {
    pthread_mutex_lock(&mutex_);
    require(added_ - taken_ < kMaxQueued, "The pool's queue is full.");
    queue_[added_++ % kMaxQueued] = {task, data};
    pthread_cond_signal(&has_work_);
    pthread_mutex_unlock(&mutex_);
  }

  void run() {
    is_in_pool = true;
    for (Work work; (work = take()).task != nullptr;) work.task(work.data);
  }

  const int64_t size;

 private:
  struct Work {
    XLA_FFI_Task* task;
    void* data;
  };

  Work take() {
    pthread_mutex_lock(&mutex_);
    while (taken_ == added_) pthread_cond_wait(&has_work_, &mutex_);
    const Work work = queue_[taken_++ % kMaxQueued];
    pthread_mutex_unlock(&mutex_);
    return work;
  }

  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t has_work_ = PTHREAD_COND_INITIALIZER;
  pthread_t threads_[kMaxThreads];
  Work queue_[kMaxQueued];
  int64_t added_ = 0, taken_ = 0;
};

// XLA's functions, for a context that is a `Pool`.
XLA_FFI_Api mock_api() {
  XLA_FFI_Api api{};
  api.XLA_FFI_ThreadPool_NumThreads = [](auto* args) -> XLA_FFI_Error* {
    *args->num_threads = reinterpret_cast<Pool*>(args->ctx)->size;
    return nullptr;
  };
  api.XLA_FFI_ThreadPool_Schedule = [](auto* args) -> XLA_FFI_Error* {
    reinterpret_cast<Pool*>(args->ctx)->schedule(args->task, args->data);
    return nullptr;
  };
  api.XLA_FFI_Error_Create = [](auto* args) -> XLA_FFI_Error* {
    require(false, "%s", args->message);
    return nullptr;
  };
  return api;
}

// A call's file. Its arrays are the operands, the results and then any workspace.
class Recording {
 public:
  explicit Recording(const char* path) : file_(std::fopen(path, "rb")) {
    require(file_ != nullptr, "%s cannot be read.", path);
    char name[64];
    read(name, sizeof name);
    handler = handler_named(name);
    operands = number(), results = number(), arrays = number();
    require(arrays <= kMaxArrays, "The call has too many arrays.");
    read(sizes, arrays * sizeof(int64_t));
    const size_t words = number();
    plan = {static_cast<int64_t*>(read(plan_block_, words * sizeof(int64_t))), words};
    for (int64_t i = 0; i < operands; ++i) contents[i] = read(blocks_[i], sizes[i]);
  }

  ~Recording() { std::fclose(file_); }

  void read(void* to, size_t bytes) {
    require(std::fread(to, 1, bytes, file_) == bytes, "The call's file is cut short.");
  }

  int64_t number() {
    int64_t x;
    read(&x, sizeof x);
    return x;
  }

  XLA_FFI_Handler* handler;
  int64_t operands, results, arrays, sizes[kMaxArrays];
  std::span<const int64_t> plan;
  // The operands as recorded, and the results of the first run.
  void* contents[kMaxArrays] = {};

  // Keep the result at `position` if it is the first run's. Says whether it is the same as that.
  bool agrees(int64_t position, const void* result) {
    const int64_t size = sizes[position];
    if (contents[position] == nullptr) {
      contents[position] = std::memcpy(blocks_[position].allocate(size), result, size);
    }
    return std::memcmp(contents[position], result, size) == 0;
  }

 private:
  void* read(Block& block, size_t bytes) {
    void* data = block.allocate(bytes);
    read(data, bytes);
    return data;
  }

  std::FILE* file_;
  Block plan_block_, blocks_[kMaxArrays];
};

// Call `handler` as XLA would. The first `operands` of the `arrays` are those, and the rest
// results.
void invoke(XLA_FFI_Handler* handler, Pool& pool, std::span<void* const> arrays, int64_t operands,
            std::initializer_list<std::span<const int64_t>> attributes) {
  XLA_FFI_Buffer buffers[kMaxArrays] = {};
  XLA_FFI_Array lists[2];
  void *buffer_pointers[kMaxArrays], *list_pointers[] = {lists, lists + 1};
  for (size_t i = 0; i < arrays.size(); ++i) {
    buffers[i].data = arrays[i], buffer_pointers[i] = buffers + i;
  }
  const XLA_FFI_Api api = mock_api();
  XLA_FFI_CallFrame frame{};
  frame.api = &api, frame.ctx = reinterpret_cast<XLA_FFI_ExecutionContext*>(&pool);
  frame.args.size = operands, frame.args.args = buffer_pointers;
  frame.rets.size = arrays.size() - operands, frame.rets.rets = buffer_pointers + operands;
  frame.attrs.attrs = list_pointers;
  for (const auto numbers : attributes) {
    void* data = const_cast<int64_t*>(numbers.data());
    lists[frame.attrs.size++] = {XLA_FFI_DataType_S64, numbers.size(), data};
  }
  handler(&frame);
}

// One way to run a call. It runs on threads of its own, as the scratch memory of an earlier call
// could be larger than this one asks for.
class Run {
 public:
  Run(Recording& call, int filler)
      : call_(call),
        pool_(call.number()),
        callers_(call.number()),
        is_in_slab_(call.number()),
        filler_(filler) {
    call.read(places_, call.arrays * sizeof(int64_t));
  }

  void start_and_wait() {
    pthread_t threads[kMaxThreads];
    for (int64_t i = 0; i < callers_; ++i) threads[i] = start_thread(*this);
    for (int64_t i = 0; i < callers_; ++i) pthread_join(threads[i], nullptr);
  }

  void run() { is_in_slab_ ? run_in_slab() : run_in_blocks(); }

 private:
  void run_in_blocks() {
    Block blocks[kMaxArrays];
    void* arrays[kMaxArrays];
    for (int64_t i = 0; i < call_.arrays; ++i) {
      // A workspace must start a cache line, even if it ends at a page.
      const bool is_rounded = !kIsSanitized && i == call_.operands + call_.results;
      const int64_t size = is_rounded ? whole_lines(call_.sizes[i]) : call_.sizes[i];
      arrays[i] = places_[i] == i ? blocks[i].allocate(size) : arrays[places_[i]];
    }
    fill(arrays);
    invoke(call_.handler, pool_, {arrays, arrays + call_.arrays}, call_.operands, {call_.plan});
    check(arrays);
  }

  void run_in_slab() {
    int64_t positions[kMaxArrays], bytes[] = {0};
    for (int64_t i = 0; i < call_.arrays; ++i) {
      positions[i] = places_[i] == i ? ~bytes[0] : positions[places_[i]];
      bytes[0] += whole_lines(call_.sizes[i]);
    }
    char* slab;
    void *address[] = {&slab, &slab}, *arrays[kMaxArrays];
    invoke(handler_named("plax_take_slab"), pool_, {address, 1}, 0, {bytes});
    // Each place is followed by the bytes of a row of a stack, which none of these is.
    int64_t words[2 * kMaxArrays] = {};
    for (int64_t i = 0; i < call_.arrays; ++i) {
      arrays[i] = slab + ~positions[i];
      words[2 * i] = positions[i];
    }
    fill(arrays);
    invoke(call_.handler, pool_, address, 1, {call_.plan, {words, words + 2 * call_.arrays}});
    check(arrays);
    invoke(handler_named("plax_return_slab"), pool_, {address, 1}, 1, {bytes});
  }

  void fill(void* const* arrays) const {
    for (int64_t i = 0; i < call_.arrays; ++i) {
      if (i < call_.operands) {
        std::memcpy(arrays[i], call_.contents[i], call_.sizes[i]);
      } else if (places_[i] == i) {
        std::memset(arrays[i], filler_, call_.sizes[i]);
      }
    }
  }

  void check(void* const* arrays) const {
    for (int64_t i = 0; i < call_.operands + call_.results; ++i) {
      const bool is_overwritten = std::count(places_ + i + 1, places_ + call_.arrays, i) > 0;
      if (is_overwritten || call_.agrees(i, arrays[i])) continue;
      require(i >= call_.operands, "Operand %ld has been written to.", i);
      require(false, "Result %ld differs with %ld threads.", i - call_.operands, pool_.size);
    }
  }

  Recording& call_;
  Pool pool_;
  // How many threads run the call at once, each with arrays of its own.
  const int64_t callers_;
  const bool is_in_slab_;
  // What the results and the workspace hold at first. It differs between runs, so that it shows.
  const int filler_;
  // For each array, the one whose memory it takes.
  int64_t places_[kMaxArrays];
};

void replay(Recording& call) {
  constexpr int kFillers[] = {0xff, 0x00, 0x4b};
  for (int64_t run = 0, runs = call.number(); run < runs; ++run) {
    Run(call, kFillers[run % 3]).start_and_wait();
  }
  for (int64_t i = call.operands; i < call.operands + call.results; ++i) {
    std::fwrite(call.contents[i], 1, call.sizes[i], stdout);
  }
  std::fflush(stdout);
}

}  // namespace

int main(int count, char** arguments) {
  require(count > 1, "Usage: driver LIBRARY CALL...");
  library = dlopen(arguments[1], RTLD_NOW);
  if (library == nullptr) require(false, "%s", dlerror());
  for (int i = 2; i < count; ++i) {
    Recording call(arguments[i]);
    replay(call);
  }
}
