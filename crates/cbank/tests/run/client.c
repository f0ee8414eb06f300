// Loads modules as programs do: `client WAY FILE WAY FILE ...`. It prints the driver's status for each.
// Built with -DEMBEDDED='"FILE"', it holds a fatbin, and loads that as the CUDA runtime would.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int cuModuleLoad(), cuModuleLoadData(), cuModuleLoadDataEx(), cuModuleLoadFatBinary();
int cuLibraryLoadData(), cuLibraryLoadFromFile(), cuGetProcAddress_v2();
int cuLinkCreate_v2(), cuLinkAddData_v2(), cuLinkAddFile_v2(), cuLinkComplete(), cuLinkDestroy();
typedef int (*Function)();

static void *handle;

#ifdef EMBEDDED
__asm__(".section .rodata\n.balign 8\nembedded: .incbin \"" EMBEDDED "\"\n.text");
extern const char embedded[] __attribute__((visibility("hidden")));
#else
static const char *const embedded;
#endif

static Function look_up(int version) {
  Function get_address, function;
  cuGetProcAddress_v2("cuGetProcAddress", &get_address, 12000, 0L, NULL);
  get_address("cuLibraryLoadData", &function, version, 0L, NULL);
  return function;
}

static char *contents(const char *path) {
  char *bytes = calloc(1, 1 << 24);
  FILE *file = fopen(path, "r");
  if (file) fread(bytes, 1, 1 << 24, file), fclose(file);
  return bytes;
}

static int as_the_runtime(const void *fatbin, const void *units) {
  static struct { int magic, version; const void *fatbin, *units; } wrapper;
  wrapper.magic = 0x466243b1, wrapper.version = units ? 2 : 1, wrapper.fatbin = fatbin, wrapper.units = units;
  int is_preserved = 1;
  void *yes = &is_preserved;
  return look_up(13000)(&handle, &wrapper, NULL, NULL, 0, &is_preserved, &yes, 1);
}

static int with_option(const char *image, int option, intptr_t value) {
  return cuModuleLoadDataEx(&handle, image, 1, &option, &value);
}

// It links PTX with a limit of 24 registers, and with a library if one is named.
static int linked(const char *ptx, const char *library) {
  enum { kPtx = 1, kLibrary = 4 };
  int most_registers = 0;
  intptr_t count = 24;
  void *link, *cubin;
  size_t size;
  return cuLinkCreate_v2(1, &most_registers, &count, &link) ||
         cuLinkAddData_v2(link, kPtx, ptx, strlen(ptx) + 1, "", 0, NULL, NULL) ||
         (library && cuLinkAddFile_v2(link, kLibrary, library, 0, NULL, NULL)) ||
         cuLinkComplete(link, &cubin, &size) || cuModuleLoadData(&handle, cubin) || cuLinkDestroy(link);
}

static void *on_thread(void *image) { return (void *)(intptr_t)cuModuleLoadData(&handle, image); }

// Each has the least stack that a thread can have.
static int on_threads(char *image) {
  pthread_t threads[8];
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 16384);
  int status = 0;
  for (int i = 0; i < 8; i++) status |= pthread_create(&threads[i], &small, on_thread, image);
  for (int i = 0; i < 8; i++) {
    void *result;
    status |= pthread_join(threads[i], &result) | (intptr_t)result;
  }
  return status;
}

static int in_child(const char *image) {
  int status;
  if (fork() == 0) _exit(cuModuleLoadData(&handle, image));
  return wait(&status), status;
}

// The load must leave no child process and no open file.
static int unnoticed(const char *image) {
  int first_free = dup(0), status = (close(first_free), cuModuleLoadData(&handle, image));
  return status || wait(NULL) != -1 || errno != ECHILD || dup(0) != first_free;
}

#define WAY(name, call) if (strcmp(way, name) == 0) return call

int load(const char *way, const char *path) {
  WAY("file", cuModuleLoad(&handle, path));
  static const char *units[3];
  char *image = contents(path);
  units[0] = contents("1.fatbin"), units[1] = contents("2.fatbin");
  WAY("data", cuModuleLoadData(&handle, image));
  WAY("fatbin", cuModuleLoadFatBinary(&handle, image));
  WAY("logged", with_option(image, 4, 100));
  WAY("40-registers", with_option(image, 0, 40));
  WAY("unoptimized", with_option(image, 7, 0));
  WAY("targeted", with_option(image, 9, 90));
  WAY("linked", linked(image, NULL));
  WAY("linked-with-library", linked(image, "library.a"));
  WAY("library", cuLibraryLoadData(&handle, image, NULL, NULL, 0, NULL, NULL, 0));
  WAY("library-file", cuLibraryLoadFromFile(&handle, path, NULL, NULL, 0, NULL, NULL, 0));
  WAY("dlsym", ((Function)dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuModuleLoadData"))(&handle, image));
  WAY("runtime", as_the_runtime(embedded ? embedded : image, NULL));
  WAY("device-linked", as_the_runtime(image, units));
  WAY("cuda-14", look_up(14000)(image));
  WAY("null", cuModuleLoadData(&handle, NULL));
  WAY("threads", on_threads(image));
  WAY("child", in_child(image));
  WAY("unnoticed", unnoticed(image));
  // Any other way names a library that was built from this file.
  return ((Function)dlsym(dlopen(way, RTLD_NOW | RTLD_DEEPBIND), "load"))(*image ? "data" : "runtime", path);
}

int main(int count, char **words) {
  for (int i = 1; i + 1 < count; i += 2) printf("%d\n", load(words[i], words[i + 1])), fflush(stdout);
}
