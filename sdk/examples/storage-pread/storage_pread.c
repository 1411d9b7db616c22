/* The simplest storage: `submit` queues reads, and each `poll` carries out one with pread. */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spillway/storage.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { most_files = 256 };

typedef struct open_file {
  char* path;
  int descriptor;
} open_file;

typedef struct queued_read {
  spw_read read;
  struct queued_read* next;
} queued_read;

typedef struct storage {
  const spw_host* host;
  open_file files[most_files];
  uint32_t file_count;
  queued_read* first;
  queued_read* last;
  uint64_t bytes_read;
} storage;

static spw_status report(spw_error* error, spw_status status, const char* path, const char* cause) {
  snprintf(error->message, sizeof error->message, "cannot read %s: %s.", path, cause);
  return status;
}

/* The host's structs may be shorter or longer than ours, so none is assigned whole. */
static size_t shared_bytes(size_t theirs, size_t ours) { return theirs < ours ? theirs : ours; }

static spw_status open_shard(void* self, const char* path, spw_shard* shard, spw_error* error) {
  storage* store = self;
  if (store->file_count == most_files)
    return report(error, SPW_UNSUPPORTED, path, "too many files");
  struct stat status;
  if (stat(path, &status) != 0) return report(error, SPW_BAD_INPUT, path, strerror(errno));
  if (!S_ISREG(status.st_mode)) return report(error, SPW_BAD_INPUT, path, "it is no file");
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return report(error, SPW_BAD_INPUT, path, strerror(errno));
  char* name = strdup(path);
  if (name == NULL) {
    close(descriptor);
    return report(error, SPW_NO_MEMORY, path, "out of memory");
  }
  const uint64_t bytes = (uint64_t)status.st_size;
  store->files[store->file_count] = (open_file){name, descriptor};
  const spw_shard ours = {shard->size, store->file_count++, bytes, 1, SPW_SHARD_CACHED, NULL};
  memcpy(shard, &ours, shared_bytes(shard->size, sizeof ours));
  return SPW_OK;
}

static spw_status register_buffer(void* self, void* address, uint64_t bytes, int32_t memory,
                                  spw_error* error) {
  (void)self, (void)address, (void)bytes;
  if (memory == SPW_MEMORY_HOST) return SPW_OK;
  return report(error, SPW_UNSUPPORTED, "into the device", "pread writes only to RAM");
}

static void unregister_buffer(void* self, void* address) { (void)self, (void)address; }

static spw_status submit(void* self, const spw_read* const* reads, size_t count, spw_error* error) {
  storage* store = self;
  for (size_t i = 0; i < count; ++i) {
    queued_read* entry = calloc(1, sizeof *entry);
    if (entry == NULL) {
      return report(error, SPW_NO_MEMORY, store->files[reads[i]->shard].path, "out of memory");
    }
    memcpy(&entry->read, reads[i], shared_bytes(reads[i]->size, sizeof entry->read));
    *(store->first == NULL ? &store->first : &store->last->next) = entry;
    store->last = entry;
  }
  return SPW_OK;
}

static spw_read take_first(storage* store) {
  queued_read* entry = store->first;
  const spw_read read = entry->read;
  store->first = entry->next;
  free(entry);
  return read;
}

static spw_status poll_reads(void* self, uint64_t timeout_ns, uint64_t* tags, size_t capacity,
                             size_t* count, spw_error* error) {
  (void)timeout_ns;
  storage* store = self;
  *count = 0;
  if (store->first == NULL || capacity == 0) return SPW_OK;
  const spw_read read = take_first(store);
  const open_file* file = &store->files[read.shard];
  for (uint64_t done = 0; done < read.bytes;) {
    const ssize_t got = pread(file->descriptor, (char*)read.destination + done, read.bytes - done,
                              (off_t)(read.offset + done));
    if (got == 0) return report(error, SPW_FAILED, file->path, "it ends too soon");
    if (got < 0 && errno != EINTR) return report(error, SPW_FAILED, file->path, strerror(errno));
    if (got > 0) done += (uint64_t)got;
  }
  store->bytes_read += read.bytes;
  if (read.done_flag != NULL) __atomic_store_n(read.done_flag, 1, __ATOMIC_RELEASE);
  tags[(*count)++] = read.tag;
  return SPW_OK;
}

static void drain(void* self) {
  storage* store = self;
  while (store->first != NULL) take_first(store);
}

static const void* find_interface(const char* id) {
  static const spw_storage table = {
      sizeof table, open_shard, register_buffer, unregister_buffer, submit, poll_reads, drain};
  return strcmp(id, SPW_STORAGE_INTERFACE) == 0 ? &table : NULL;
}

static spw_status probe(const spw_host* host, spw_error* error) {
  (void)host, (void)error;
  return SPW_OK;
}

static spw_status create(const spw_host* host, const spw_option_value* values, size_t count,
                         void** self, spw_error* error) {
  (void)values, (void)count;
  storage* store = calloc(1, sizeof *store);
  if (store == NULL) return report(error, SPW_NO_MEMORY, "any file", "out of memory");
  store->host = host;
  *self = store;
  return SPW_OK;
}

static void destroy(void* self) {
  storage* store = self;
  char message[64];
  snprintf(message, sizeof message, "storage-pread read %" PRIu64 " bytes.", store->bytes_read);
  store->host->log(store->host->context, SPW_LOG_INFO, message);
  drain(store);
  for (uint32_t i = 0; i < store->file_count; ++i) {
    close(store->files[i].descriptor);
    free(store->files[i].path);
  }
  free(store);
}

const spw_plugin* spw_plugin_entry(void) {
  static const spw_plugin plugin = {.size = sizeof plugin,
                                    .revision = SPW_PLUGIN_REVISION,
                                    .name = "storage-pread",
                                    .summary = "Reads with pread, and counts the bytes",
                                    .probe = probe,
                                    .create = create,
                                    .destroy = destroy,
                                    .find_interface = find_interface};
  return &plugin;
}
