/* Stands in for libcuda.so.1. A device's name in the mask says how it behaves. */
#include <stdlib.h>
#include <string.h>

static int named(const char *name) { return strstr(getenv("CUDA_VISIBLE_DEVICES"), name) != NULL; }

int cuInit(unsigned flags) {
  if (named("crashes")) abort();
  return named("absent") ? 100 : 0;
}

int cuDeviceGetCount(int *count) {
  *count = 1;
  return 0;
}

int cuDeviceGet(int *device, int index) {
  *device = index;
  return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) { return named("worn") ? 214 : 0; }
