// The few CUDA calls that torch's C++ makes outside any operator: in autograd, device guards and DDP's
// timer. There is one device, and its streams and events have nothing to do.

#define SUCCEEDS(name) \
  int name() { return 0; }

extern "C" {

int cudaGetDeviceCount(int* count) {
  *count = 1;
  return 0;
}

int cudaGetDevice(int* device) {
  *device = 0;
  return 0;
}

int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return 0;
}

int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = *greatest = 0;
  return 0;
}

int cudaEventElapsedTime(float* milliseconds) {
  *milliseconds = 0;
  return 0;
}

int cudaStreamIsCapturing(void*, int* status) {
  *status = 0;
  return 0;
}

SUCCEEDS(cudaSetDevice)
SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaEventCreateWithFlags)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventRecordWithFlags)
SUCCEEDS(cudaEventQuery)
SUCCEEDS(cudaEventSynchronize)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaStreamCreateWithPriority)
SUCCEEDS(cudaStreamWaitEvent)
}
