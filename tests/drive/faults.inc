/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Ways for QEMU's NVMe controller to be as unkind as a real one. mk/lab-qemu includes this in the
 * controller's source and places the calls. Each fault is a property, which can be given with
 * -device or changed with qom-set. With none, the controller is QEMU's own.
 */

enum { ZEROES_WORK, ZEROES_REFUSED, ZEROES_IGNORED };

/* What a range held before a command that is still in the cache. */
typedef struct Undo {
	const NvmeRequest *request; /* NULL once it has completed */
	uint64_t offset, size;
	uint8_t old[];
} Undo;

struct NvmeFaults {
	uint32_t reset_ms;	  /* the next reset takes so long, even if it is begun again */
	uint32_t write_zeroes;	  /* ZEROES_* */
	uint32_t zeroes_limit;	  /* a longer Write Zeroes is refused; in bytes, or 0 */
	uint32_t deallocate_noop; /* as the specification allows */
	uint32_t dlfeat;	  /* what it promises of deallocated blocks, from its next reset */
	uint32_t cache_bytes;	  /* to be read: what a reset would lose now */
	uint32_t lost_bytes;	  /* likewise: what resets have lost */
	int64_t ready_at_ms;
	int file; /* the raw image, if every reset loses the cache; or -1 */
	GQueue undo;
};

static void faults_remember(struct NvmeFaults *faults, NvmeRequest *request, uint64_t offset,
			    uint64_t size)
{
	Undo *undo = g_malloc0(sizeof(*undo) + size);

	*undo = (Undo){ request, offset, size };
	if (pread(faults->file, undo->old, size, offset) < 0)
		abort();
	faults->cache_bytes += size;
	g_queue_push_head(&faults->undo, undo);
}

static void faults_remember_ranges(NvmeCtrl *n, NvmeRequest *request)
{
	NvmeDsmRange ranges[256];
	uint32_t count = (le32_to_cpu(request->cmd.cdw10) & 0xff) + 1;

	if (nvme_h2c(n, (uint8_t *)ranges, count * sizeof(*ranges), request))
		return;
	nvme_sg_unmap(&request->sg);
	for (uint32_t i = 0; i < count; i++)
		faults_remember(n->faults, request, nvme_l2b(&n->namespace, ranges[i].slba),
				nvme_l2b(&n->namespace, ranges[i].nlb));
}

/* Only commands that have completed become durable. */
static void faults_flush(NvmeCtrl *n)
{
	for (GList *link = n->faults->undo.head, *next; link; link = next) {
		Undo *undo = link->data;

		next = link->next;
		if (!undo->request) {
			n->faults->cache_bytes -= undo->size;
			g_free(undo);
			g_queue_delete_link(&n->faults->undo, link);
		}
	}
}

/* Returns whether the command is answered already, with `*status`. */
static bool faults_intercept(NvmeCtrl *n, NvmeRequest *request, uint16_t *status)
{
	struct NvmeFaults *faults = n->faults;
	const NvmeRwCmd *rw = (const NvmeRwCmd *)&request->cmd;
	uint64_t size = nvme_l2b(&n->namespace, le16_to_cpu(rw->nlb) + 1);
	bool zeroes = rw->opcode == NVME_CMD_WRITE_ZEROES, deallocates = rw->opcode == NVME_CMD_DSM;

	*status = NVME_SUCCESS;
	if (zeroes && faults->write_zeroes == ZEROES_REFUSED)
		*status = NVME_INVALID_OPCODE | NVME_DNR;
	else if (zeroes && faults->zeroes_limit && size > faults->zeroes_limit)
		*status = NVME_INVALID_FIELD | NVME_DNR;
	if (*status || (zeroes && faults->write_zeroes == ZEROES_IGNORED) ||
	    (deallocates && faults->deallocate_noop))
		return true;

	if (faults->file < 0)
		return false;
	if (rw->opcode == NVME_CMD_FLUSH)
		faults_flush(n);
	else if (deallocates)
		faults_remember_ranges(n, request);
	else if (zeroes || rw->opcode == NVME_CMD_WRITE)
		faults_remember(faults, request, nvme_l2b(&n->namespace, rw->slba), size);
	return false;
}

static void faults_completed(NvmeCtrl *n, const NvmeRequest *request)
{
	for (GList *link = n->faults->undo.head; link; link = link->next) {
		Undo *undo = link->data;

		if (undo->request == request)
			undo->request = NULL;
	}
}

/* After a reset of any kind, and as the drive is pulled. */
static void faults_reset(NvmeCtrl *n)
{
	struct NvmeFaults *faults = n->faults;

	for (Undo *undo; (undo = g_queue_pop_head(&faults->undo)); g_free(undo)) {
		if (pwrite(faults->file, undo->old, undo->size, undo->offset) < 0)
			abort();
	}
	faults->lost_bytes += faults->cache_bytes;
	faults->cache_bytes = 0;
	if (faults->reset_ms)
		faults->ready_at_ms = qemu_clock_get_ms(QEMU_CLOCK_REALTIME) + faults->reset_ms;
	faults->reset_ms = 0;
	n->namespace.id_ns.dlfeat = faults->dlfeat;
}

static uint64_t faults_register(NvmeCtrl *n, hwaddr address, uint64_t value)
{
	bool late = qemu_clock_get_ms(QEMU_CLOCK_REALTIME) < n->faults->ready_at_ms;

	return address == NVME_REG_CSTS && late ? value & ~NVME_CSTS_READY : value;
}

static void faults_set_file(Object *object, const char *path, Error **error)
{
	NVME(object)->faults->file = qemu_open(path, O_RDWR, error);
}

static void faults_init(Object *object)
{
	struct NvmeFaults *faults = NVME(object)->faults = g_new0(struct NvmeFaults, 1);
	const struct {
		const char *name;
		uint32_t *value;
	} numbers[] = {
		{ "x-reset-ms", &faults->reset_ms },
		{ "x-write-zeroes", &faults->write_zeroes },
		{ "x-zeroes-limit", &faults->zeroes_limit },
		{ "x-deallocate-noop", &faults->deallocate_noop },
		{ "x-dlfeat", &faults->dlfeat },
		{ "x-cache-bytes", &faults->cache_bytes },
		{ "x-lost-bytes", &faults->lost_bytes },
	};

	faults->file = -1;
	faults->dlfeat = 0x9;
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		object_property_add_uint32_ptr(object, numbers[i].name, numbers[i].value,
					       OBJ_PROP_FLAG_READWRITE);
	object_property_add_str(object, "x-volatile-file", NULL, faults_set_file);
}
