/* A stand-in libnvidia-ml under the real pynvml.
 *
 * /dev/.gpu/MINOR is a card's ledger. Memory is an open-file lock at (slot << 21), one byte for each MiB, so it
 * lasts exactly as long as the open file, through forks and zombies. The file's content says, for each slot, whom
 * the driver charges: like the real one, it goes on naming a dead pid. /dev/.gpu/fault/NAME[.INDEX] sets a fault.
 * Indexes and minors differ on purpose. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, INSUFFICIENT_SIZE = 7, GPU_LOST = 15, SLOTS = 64 };
#define MIB (1ULL << 20)
#define TOTAL 150754820096ULL
#define RESERVED 644939776ULL
#define INDEX(card) ((int)(intptr_t)(card) - 1)
#define MINOR(card) (INDEX(card) ^ 1)

struct charge { uint64_t node_pid, own_pid, pid_namespace, listed; };
struct client { unsigned pid; uint64_t used; unsigned gpu_instance, compute_instance; };
struct field { unsigned id, scope; int64_t timestamp, latency; int type, status; uint64_t value; };

static long fault(const char *name, int index) {
    char path[80];
    long value = 0;
    snprintf(path, sizeof path, index < 0 ? "/dev/.gpu/fault/%s" : "/dev/.gpu/fault/%s.%d", name, index);
    FILE *file = fopen(path, "r");
    if (!file) return index < 0 ? 0 : fault(name, -1);
    if (fscanf(file, "%ld", &value) != 1) value = 0;
    fclose(file);
    return value;
}

static int open_ledger(int minor) {
    char path[32];
    snprintf(path, sizeof path, "/dev/.gpu/%d", minor);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static uint64_t slot_bytes(int ledger, int slot) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)slot << 21, .l_len = 1};
    return fcntl(ledger, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_len * MIB : 0;
}

static uint64_t used_bytes(void *card) {
    uint64_t used = fault("floor", INDEX(card)) * MIB;
    int ledger = open_ledger(MINOR(card));
    for (int slot = 0; slot < SLOTS; slot++) used += slot_bytes(ledger, slot);
    close(ledger);
    return used;
}

static int reachable(void *card) {
    while (fault("hang", INDEX(card))) usleep(50000);
    return fault("lost", INDEX(card)) ? GPU_LOST : OK;
}

const char *nvmlErrorString(int code) { return "Stand-in error"; }
int nvmlInitWithFlags(unsigned flags) { return fault("init", -1); }
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return OK; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    snprintf(text, size, fault("newer_driver", -1) ? "590.44.01" : "580.178.04");
    return OK;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    int ledger;
    for (*count = 0; (ledger = open_ledger(*count)) >= 0; ++*count) close(ledger);
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **card) {
    char path[32];
    struct stat status;
    *card = (void *)(intptr_t)(index + 1);
    snprintf(path, sizeof path, "/dev/nvidia%d", MINOR(*card));
    if (stat(path, &status) || major(status.st_rdev) != 195) return NO_PERMISSION;
    open(path, O_PATH | O_CLOEXEC); /* a client of the real library keeps the device open too */
    return reachable(*card);
}

int nvmlDeviceGetUUID(void *card, char *text, unsigned size) {
    snprintf(text, size, "GPU-1ab00000-0000-4000-8000-%012d", INDEX(card));
    return OK;
}

int nvmlDeviceGetName(void *card, char *text, unsigned size) {
    snprintf(text, size, "Stand-in H200");
    return OK;
}

int nvmlDeviceGetMinorNumber(void *card, unsigned *minor) {
    *minor = MINOR(card);
    return OK;
}

int nvmlDeviceGetMemoryInfo_v2(void *card, uint64_t memory[5]) {
    int status = reachable(card) ?: fault("memory", INDEX(card));
    memset(memory + 1, 0, 4 * sizeof *memory);
    if (status) return status;
    memory[1] = TOTAL, memory[2] = RESERVED, memory[4] = used_bytes(card), memory[3] = TOTAL - RESERVED - memory[4];
    return OK;
}

int nvmlDeviceGetMemoryInfo(void *card, uint64_t memory[3]) {
    memory[0] = TOTAL, memory[2] = RESERVED + used_bytes(card), memory[1] = TOTAL - memory[2];
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *card, unsigned *count, struct client *clients) {
    char self[16] = "";
    struct stat ours;
    stat("/proc/self/ns/pid", &ours);
    int on_node = readlink("/dev/.gpu/proc/self", self, sizeof self - 1) > 0 && atoi(self) == getpid();
    unsigned room = *count;
    int ledger = open_ledger(MINOR(card));
    *count = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        struct charge charge;
        uint64_t used = slot_bytes(ledger, slot);
        if (!used || pread(ledger, &charge, sizeof charge, slot * sizeof charge) != sizeof charge) continue;
        if (!charge.listed || !(on_node || charge.pid_namespace == ours.st_ino)) continue;
        if (*count < room) clients[*count] = (struct client){on_node ? charge.node_pid : charge.own_pid, used, -1, -1};
        ++*count;
    }
    close(ledger);
    return *count > room ? INSUFFICIENT_SIZE : OK;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(void *card, unsigned *count, struct client *clients) {
    *count = 0;
    return OK;
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(void *card, unsigned *count, struct client *clients) {
    if (fault("mps", INDEX(card))) return nvmlDeviceGetComputeRunningProcesses_v3(card, count, clients);
    *count = 0;
    return OK;
}

int nvmlDeviceGetMigMode(void *card, unsigned *current, unsigned *pending) {
    *current = *pending = fault("mig", INDEX(card));
    return OK;
}

int nvmlDeviceGetPersistenceMode(void *card, unsigned *mode) {
    *mode = !fault("no_persistence", INDEX(card));
    return OK;
}

int nvmlDeviceGetUtilizationRates(void *card, unsigned rates[2]) {
    rates[0] = fault("utilisation", INDEX(card)), rates[1] = fault("memory_utilisation", INDEX(card));
    return OK;
}

int nvmlDeviceGetPowerUsage(void *card, unsigned *milliwatts) {
    *milliwatts = 1000 * (fault("watts", INDEX(card)) ?: 122);
    return fault("no_power", INDEX(card)) ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetPowerManagementDefaultLimit(void *card, unsigned *milliwatts) {
    *milliwatts = 1000 * (fault("limit", INDEX(card)) ?: 700);
    return OK;
}

struct process_sample { unsigned pid; uint64_t time; unsigned sm, memory, encoder, decoder; };

int nvmlDeviceGetProcessUtilization(void *card, struct process_sample *samples, unsigned *count, uint64_t since) {
    unsigned pid = fault("kernel_of", INDEX(card));
    *count = 1;
    if (pid && samples) *samples = (struct process_sample){.pid = pid, .sm = 50};
    return !pid ? NOT_SUPPORTED : samples ? OK : INSUFFICIENT_SIZE;
}

/* A sample is only its card. `sm` and `math` are in thousandths. */
struct metric { unsigned id, status; double value; char *names[3]; };
struct metrics { unsigned version, count; void **first, **second; struct metric each[]; };

int nvmlGpmSampleAlloc(void ***sample) {
    *sample = malloc(sizeof **sample);
    return OK;
}

int nvmlGpmSampleGet(void *card, void **sample) {
    *sample = card;
    return fault("no_counters", INDEX(card)) ? NOT_SUPPORTED : OK;
}

int nvmlGpmMetricsGet(struct metrics *query) {
    for (struct metric *at = query->each; at < query->each + query->count; at++)
        at->status = OK, at->value = fault(at->id == 2 ? "sm" : "math", INDEX(*query->first)) / 10.0;
    return OK;
}

/* Cards 0 to 3 hang on one processor and the others on the next; each even card shares a switch with the next. */
int nvmlDeviceGetTopologyCommonAncestor(void *card, void *other, unsigned *level) {
    *level = INDEX(card) / 2 == INDEX(other) / 2 ? 10 : INDEX(card) / 4 == INDEX(other) / 4 ? 40 : 50;
    return OK;
}

int nvmlDeviceGetFieldValues(void *card, int count, struct field *fields) {
    for (int at = 0; at < count; at++) {
        fields[at].status = fields[at].id == 230 ? OK : NOT_SUPPORTED;
        fields[at].type = 1, fields[at].value = fault("recovery", INDEX(card));
    }
    return OK;
}

/* After the version: a 16-byte cluster id, the status, the clique and the state. */
int nvmlDeviceGetGpuFabricInfoV(void *card, unsigned *info) {
    info[5] = fault("fabric_status", INDEX(card)), info[7] = fault("fabric", INDEX(card)) ?: 3;
    return OK;
}

int nvmlDeviceGetRemappedRows(void *card, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    *corrected = *uncorrected = *failed = 0, *pending = fault("remap_pending", INDEX(card));
    return fault("remap_error", INDEX(card));
}
