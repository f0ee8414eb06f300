// A stand-in for libcuda.so.1. Loading a module writes its image to `loaded/PID-N`.
//
// MOCK_GPUS lists the architectures, as in "90,80", and MOCK_VERSION is the driver's. With MOCK_REFUSE, it
// refuses rewritten code. A library whose image is preserved is read only at exit, as with lazy loading.
#define _GNU_SOURCE
#include <elf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { kInvalidValue = 1, kInvalidImage = 200, kNotFound = 301, kLogSize = 4, kIsPreserved = 1, kMajor = 75 };

static int loads;
static const char *preserved;

static const char *setting(const char *name, const char *otherwise) { return getenv(name) ? getenv(name) : otherwise; }

static size_t size_of(const char **image) {
  if (memcmp(*image, "\xb1\x43\x62\x46", 4) == 0) *image = ((const char *const *)*image)[1];
  if (memcmp(*image, "\x50\xed\x55\xba", 4) == 0) return 16 + ((const uint64_t *)*image)[1];
  if (memcmp(*image, ELFMAG, 4) != 0) return strlen(*image);
  const Elf64_Ehdr *elf = (const Elf64_Ehdr *)*image;
  size_t segments = elf->e_phoff + elf->e_phnum * elf->e_phentsize;
  size_t sections = elf->e_shoff + elf->e_shnum * elf->e_shentsize;
  return segments > sections ? segments : sections;
}

static int load(const char *image) {
  if (!image) return kInvalidValue;
  size_t size = size_of(&image);
  if (size > 1 << 30 || (getenv("MOCK_REFUSE") && memmem(image, size, "__cbank_rewritten", 17))) return kInvalidImage;
  char name[64];
  snprintf(name, sizeof name, "loaded/%09d-%03d", getpid(), __atomic_fetch_add(&loads, 1, __ATOMIC_SEQ_CST));
  mkdir("loaded", 0777);
  FILE *file = fopen(name, "w");
  fwrite(image, 1, size, file);
  return fclose(file);
}

static int load_file(const char *path) {
  FILE *file = fopen(path, "r");
  if (!file) return kNotFound;
  char *image = calloc(1, 1 << 24);
  return fread(image, 1, 1 << 24, file) ? load(image) : kInvalidImage;
}

__attribute__((destructor)) static void load_lazily(void) { load(preserved); }

int cuDriverGetVersion(int *version) { return *version = atoi(setting("MOCK_VERSION", "13000")), 0; }
int cuDeviceGetCount(int *count) { return *count = strchr(setting("MOCK_GPUS", "90"), ',') ? 2 : 1, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  const char *gpus = setting("MOCK_GPUS", "90");
  int arch = atoi(device ? strchr(gpus, ',') + 1 : gpus);
  return *value = attribute == kMajor ? arch / 10 : arch % 10, 0;
}

int cuModuleLoad(void **module, const char *path) { return load_file(path); }
int cuModuleLoadData(void **module, const void *image) { return load(image); }
int cuModuleLoadFatBinary(void **module, const void *image) { return load(image); }
int cuLibraryLoadFromFile(void **library, const char *path) { return load_file(path); }

// Like the driver, it writes the log's length over the buffer's size.
int cuModuleLoadDataEx(void **module, const void *image, unsigned count, int *options, void **values) {
  for (unsigned i = 0; i < count; i++) {
    if (options[i] != kLogSize) continue;
    if (!values[i]) return kInvalidValue;
    values[i] = 0;
  }
  return load(image);
}

static int load_library(void **library, const void *image, int *jit_options, void **jit_values, unsigned jit_count,
                        int *options, void **values, unsigned count) {
  if (count == 1 && options[0] == kIsPreserved && values[0]) return preserved = image, 0;
  return count == 0 ? load(image) : kInvalidValue;
}
int cuLibraryLoadData() __attribute__((alias("load_library")));

// Every link gives made.cubin.
int cuLinkCreate_v2(unsigned count, int *options, void **values, void **link) { return *link = malloc(1), 0; }
int cuLinkAddData_v2() { return 0; }
int cuLinkAddFile_v2() { return 0; }
int cuLinkDestroy(void *link) { return free(link), 0; }

int cuLinkComplete(void *link, void **cubin, size_t *size) {
  *cubin = malloc(1 << 24);
  return *size = fread(*cubin, 1, 1 << 24, fopen("made.cubin", "r")), 0;
}

// It hands out an address that no symbol gives, and for CUDA 14 a function with other parameters.
static int load_library_of_14(const void *image) { return load(image); }
static int get_address(const char *name, void **address, int version, uint64_t flags, int *status) {
  *address = NULL;
  if (strcmp(name, "cuGetProcAddress") == 0) *address = get_address;
  if (strcmp(name, "cuLibraryLoadData") == 0) *address = version < 14000 ? (void *)load_library : load_library_of_14;
  if (status) *status = !*address;
  return 0;
}
int cuGetProcAddress_v2() __attribute__((alias("get_address")));
