// The simulated kernels, behind the few functions of CUDA's driver that the op calls. Like the real
// driver, it refuses to load or launch in a thread that has no context.

#include <dlfcn.h>

#include "device.h"
// After the simulation, which defines CUDA's keywords.
#include "cuda.cu"

enum Result { kSuccess, kInvalidValue, kInvalidImage = 200, kInvalidContext, kNotFound = 500 };
using Kernel = void (*)(obj2seq::Launch);

static int primary_context;
static thread_local int pushed;

static void* own_symbol(const char* name) {
  Dl_info library;
  dladdr(&primary_context, &library);
  return dlsym(dlopen(library.dli_fname, RTLD_NOW), name);
}

extern "C" {

void* last_stream;
int contexts_pushed() { return pushed; }

Result cuGetProcAddress_v2(const char* name, void** function, int, uint64_t, void*) {
  *function = own_symbol(name);
  return kSuccess;
}

Result cuInit(unsigned) { return kSuccess; }
Result cuGetExportTable() { return kNotFound; }  // NVRTC asks for the driver's own cache.

Result cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return kSuccess;
}

Result cuDevicePrimaryCtxRetain(void** context, int) {
  *context = &primary_context;
  return kSuccess;
}

Result cuCtxPushCurrent(void* context) {
  if (context != &primary_context) return kInvalidContext;
  ++pushed;
  return kSuccess;
}

Result cuCtxPopCurrent(void**) {
  --pushed;
  return kSuccess;
}

// What NVRTC made cannot run here. The module stands for the same source, compiled into this library.
Result cuModuleLoadData(const void** module, const char* code) {
  if (!pushed) return kInvalidContext;
  *module = &primary_context;
  return std::memcmp(code, "\177ELF", 4) ? kInvalidImage : kSuccess;
}

Result cuModuleGetFunction(void** function, void*, const char* name) {
  *function = own_symbol(name);
  return *function ? kSuccess : kNotFound;
}

void run_kernel(Kernel kernel, unsigned blocks, unsigned threads, const obj2seq::Launch* parameter) {
  run_grid(blocks, threads, [&] { kernel(*parameter); });
}

Result cuLaunchKernel(Kernel kernel, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                      unsigned block_y, unsigned block_z, unsigned, void* stream, void** parameters,
                      void** extra) {
  if (!pushed) return kInvalidContext;
  if (!blocks || grid_y * grid_z * block_y * block_z != 1 || extra) return kInvalidValue;
  last_stream = stream;
  run_kernel(kernel, blocks, threads, static_cast<obj2seq::Launch*>(parameters[0]));
  return kSuccess;
}

int launch_bytes() { return sizeof(obj2seq::Launch); }
}
