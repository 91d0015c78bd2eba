// Stands in for libcuda and libcupti, under IREE's real CUDA runtime.
//
// The device's memory is the host's, and all work is done at once. A kernel runs emulated if
// $STAND_IN/NAME.so exists, and else does nothing. Each launch goes into $STAND_IN/log, and takes
// LAUNCH_NS on a clock of its own, on which a fill, and building a graph, take far longer.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LAUNCH_NS = 7000, FILL_NS = 900000, BUILD_NS = 50000, MAX_NODES = 256, MAX_PARAMETERS = 6 };
enum { COPY = 1, FILL = 2, KERNEL = 3, CONCURRENT_KERNEL = 10 };

typedef struct { char name[256]; void *library; } Function;
typedef struct { Function *function; unsigned grid[3], block[3], shared; void **parameters; } Launch;
typedef struct { int count; Launch launches[MAX_NODES]; void *pointers[MAX_NODES][MAX_PARAMETERS]; } Graph;
// As large as any of cupti_activity.h.
typedef union { struct { uint32_t kind, others[3]; uint64_t start, end; }; uint32_t words[80]; } Record;
enum { KERNEL_CORRELATION = 23, KERNEL_GRAPH = 39 };

static Record records[1024];
static size_t record_count;
static unsigned enabled, graph_launches, running_graph;
static uint64_t now = 1;
static void (*lend)(void **, size_t *, size_t *), (*take_back)(void *, uint32_t, void *, size_t, size_t);

#define NOTE(...)                                                        \
  do {                                                                   \
    char path[4096];                                                     \
    snprintf(path, sizeof path, "%s/log", getenv("STAND_IN"));           \
    FILE *log = fopen(path, "a");                                        \
    fprintf(log, __VA_ARGS__), fputc('\n', log), fclose(log);            \
  } while (0)

static int spend(unsigned kind, uint64_t ns) {
  if (kind == KERNEL && enabled >> CONCURRENT_KERNEL & 1) kind = CONCURRENT_KERNEL;
  if (enabled >> kind & 1) {
    Record *record = memset(&records[record_count++], 0, sizeof(Record));
    record->kind = kind, record->start = now, record->end = now + ns;
    if (kind >= KERNEL) record->words[KERNEL_CORRELATION] = record->words[KERNEL_GRAPH] = running_graph;
    NOTE("traced %u", kind);
  }
  now += ns;
  return 0;
}

static int succeed(void) { return 0; }
static int give_handle(void **handle) { return *handle = &now, 0; }

int cuGetProcAddress(const char *name, void **function) {
  Dl_info own;
  dladdr(succeed, &own);
  *function = dlsym(dlopen(own.dli_fname, RTLD_NOW), name);
  if (!*function) *function = strstr(name, "Create") || strstr(name, "Load") ? (void *)give_handle : succeed;
  return 0;
}

int cuGetProcAddress_v2(const char *name, void **function) { return cuGetProcAddress(name, function); }
int cuInit(void) { return getenv("STAND_IN_HAS_NO_DEVICE") ? 100 : 0; }
int cuGetErrorName(int code, const char **name) { return *name = code == 100 ? "CUDA_ERROR_NO_DEVICE" : "?", 0; }
// NVRTC asks for it, to reach the cache of a driver.
int cuGetExportTable(void) { return 1; }
int cuDriverGetVersion(int *version) {
  return *version = getenv("STAND_IN_VERSION") ? atoi(getenv("STAND_IN_VERSION")) : 13000, 0;
}
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device) { return *device = 0; }
int cuDeviceGetName(char *name) { return strcpy(name, "Stand-in GPU"), 0; }
int cuDeviceGetUuid(char *uuid) { return memset(uuid, 1, 16), 0; }
int cuDeviceTotalMem(size_t *bytes) { return *bytes = 1 << 26, 0; }
int cuDevicePrimaryCtxRetain(void **context) { return give_handle(context); }
int cuCtxSetCurrent(void) { return 0; }
int cuCtxSynchronize(void) { return 0; }

int cuDeviceGetAttribute(int *value, int attribute) {
  int capability = atoi(getenv("STAND_IN_CAPABILITY"));
  int known[256] = {[2] = 1024, [3] = 1024, [4] = 64, [36] = 4000000, [37] = 8192, [38] = 1 << 16,
                    [75] = capability / 10, [76] = capability % 10, [89] = 1, [97] = (capability == 90 ? 227 : 99) << 10};
  return *value = known[attribute], 0;
}

int cuMemAlloc(void **pointer, size_t bytes) { return posix_memalign(pointer, 256, bytes); }
int cuMemAllocManaged(void **pointer, size_t bytes) { return cuMemAlloc(pointer, bytes); }
int cuMemHostAlloc(void **pointer, size_t bytes) { return cuMemAlloc(pointer, bytes); }
int cuMemFree(void *pointer) { return free(pointer), 0; }
int cuMemFreeHost(void *pointer) { return cuMemFree(pointer); }
int cuMemHostGetDevicePointer(void **device, void *host) { return *device = host, 0; }
int cuMemcpyAsync(void *to, void *from, size_t bytes) { return memcpy(to, from, bytes), spend(COPY, FILL_NS); }
int cuMemcpyHtoDAsync(void *to, void *from, size_t bytes) { return cuMemcpyAsync(to, from, bytes); }
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) { return function(data), 0; }

int cuMemsetD8(void *to, unsigned char value, size_t bytes) {
  NOTE("fill %zu", bytes);
  return memset(to, value, bytes), spend(FILL, FILL_NS);
}

int cuModuleGetFunction(Function **function, void *module, const char *name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s.so", getenv("STAND_IN"), name);
  *function = calloc(1, sizeof(Function));
  strncpy((*function)->name, name, sizeof((*function)->name) - 1);
  (*function)->library = dlopen(path, RTLD_NOW);
  return 0;
}

// A real driver knows their number from the PTX. IREE keeps their values right behind them.
static void copy_pointers(void **pointers, void **parameters) {
  for (int i = 0; i < MAX_PARAMETERS && i < (void **)parameters[0] - parameters; ++i) pointers[i] = *(void **)parameters[i];
}

static int run(const Launch *launch, void **pointers, const char *how) {
  const Function *function = launch->function;
  NOTE("%s %s %u %u %u", how, function->name, launch->grid[0], launch->block[0], launch->shared);
  if (function->library) {
    void (*emulate)(void *, unsigned, unsigned, unsigned, void **) = dlsym(function->library, "emulate");
    emulate(dlsym(function->library, function->name), launch->grid[0], launch->block[0], launch->shared, pointers);
  }
  return spend(KERNEL, LAUNCH_NS);
}

int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned ty,
                   unsigned tz, unsigned shared, void *stream, void **parameters) {
  void *pointers[MAX_PARAMETERS] = {0};
  copy_pointers(pointers, parameters);
  return run(&(Launch){function, {x, y, z}, {threads, ty, tz}, shared, parameters}, pointers, "stream");
}

int cuGraphCreate(Graph **graph) { return *graph = calloc(1, sizeof(Graph)), 0; }
int cuGraphInstantiate(Graph **executable, Graph *graph) { return *executable = graph, now += BUILD_NS, 0; }
int cuGraphExecDestroy(Graph *graph) { return free(graph), 0; }
int cuGraphAddEmptyNode(void **node) { return give_handle(node); }

int cuGraphAddKernelNode(void **node, Graph *graph, void *after, size_t count, const Launch *launch) {
  copy_pointers(graph->pointers[graph->count], launch->parameters);
  graph->launches[graph->count++] = *launch;
  return give_handle(node);
}

// A CUDA_MEMCPY3D, in words. It is done at once, which is right for a graph of one copy.
int cuGraphAddMemcpyNode(void **node, Graph *graph, void *after, size_t count, const size_t *copy) {
  enum { FROM_OFFSET = 0, FROM_HOST = 5, FROM = 6, TO_OFFSET = 11, TO = 17, BYTES = 22 };
  char *from = (char *)(copy[FROM] ?: copy[FROM_HOST]) + copy[FROM_OFFSET];
  memcpy((char *)copy[TO] + copy[TO_OFFSET], from, copy[BYTES]);
  return give_handle(node);
}

int cuGraphLaunch(Graph *graph) {
  running_graph = ++graph_launches;
  if (enabled) NOTE("timed-graph");
  for (int i = 0; i < graph->count; ++i) run(&graph->launches[i], graph->pointers[i], "graph");
  return running_graph = 0;
}

int cuptiGetResultString(int code, const char **name) { return *name = "?", 0; }
int cuptiActivityRegisterCallbacks(void *request, void *complete) { return lend = request, take_back = complete, 0; }
int cuptiGetVersion(unsigned *version) { return *version = 130400, 0; }
int cuptiActivityEnable(unsigned kind) { return enabled |= 1 << kind, 0; }
int cuptiActivityDisable(unsigned kind) { return enabled &= ~(1 << kind), 0; }

int cuptiActivityFlushAll(void) {
  void *buffer;
  size_t size, most, used = record_count * sizeof(Record);
  lend(&buffer, &size, &most);
  memcpy(buffer, records, used), record_count = 0;
  take_back(NULL, 0, buffer, size, used);
  return 0;
}

int cuptiActivityGetNextRecord(Record *buffer, size_t used, Record **record) {
  *record = *record ? *record + 1 : buffer;
  return (char *)*record < (char *)buffer + used ? 0 : 12;
}
