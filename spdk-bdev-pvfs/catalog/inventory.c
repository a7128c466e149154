/* SPDX-License-Identifier: BSD-3-Clause */
#include "inventory.h"

#include "health.h"
#include "pool/capacity.h"
#include "pvfs/inventory.h"
#include "records.h"
#include "volume/counters.h"

#define TAKE_EVERY_US 1000000

static struct spdk_poller *timer;

/* Held only to swap the pointer or to count a reference. The reactor never waits for it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pvfs_inventory *latest;

struct pvfs_inventory *pvfs_inventory_get(void)
{
	pthread_mutex_lock(&lock);
	struct pvfs_inventory *inventory = latest;

	if (inventory)
		inventory->references++;
	pthread_mutex_unlock(&lock);
	return inventory;
}

void pvfs_inventory_put(struct pvfs_inventory *inventory)
{
	if (!inventory || --inventory->references)
		return;
	for (unsigned int i = 0; i < inventory->volume_count; i++)
		counters_put(inventory->volumes[i].counters);
	free(inventory->vms);
	free(inventory->volumes);
	free(inventory->pools);
	free(inventory->drives);
	free(inventory->jobs);
	free(inventory);
}

static void add_vm(struct pvfs_inventory *inventory, struct vm *vm)
{
	struct pvfs_vm_facts *facts = &inventory->vms[inventory->vm_count];
	struct sched_policy policy = sched_vm_policy(&vm->sched);

	vm->inventory_index = inventory->vm_count++;
	memcpy(facts->name, vm->name, sizeof(facts->name));
	facts->priority = vm_priority_name(policy.priority);
	facts->weight = policy.weight;
	facts->max_iops = policy.max_iops;
	facts->max_mbps = policy.max_mbps;
	facts->latency_target_us = policy.latency_us;
	facts->last_backup = vm->backups.last;
	facts->backup_due = vm_backup_due(vm);
}

static void add_volume(struct pvfs_inventory *inventory, const struct volume_record *record)
{
	struct pvfs_volume_facts *facts = &inventory->volumes[inventory->volume_count++];
	const struct pvfs_volume *volume = record->volume;

	*facts = (struct pvfs_volume_facts){
		.vm = &inventory->vms[record->vm->inventory_index],
		.counters = record->counters,
		.size = volume_record_size(record),
		.online = volume != NULL,
		.thin = record->thin,
	};
	record->counters->references++;
	memcpy(facts->name, record->name, sizeof(facts->name));
	memcpy(facts->serial, record->serial, sizeof(facts->serial));
	if (record->pool)
		memcpy(facts->pool, record->pool->name, sizeof(facts->pool));
	if (!volume)
		return;
	memcpy(facts->device, flow_drive_name(volume->dispatcher.flow), sizeof(facts->device));
	if (record->disk)
		facts->allocated = disk_allocated_bytes(record->disk);
	else if (volume->own_device.lease)
		facts->lease = lease_state_name(volume->own_device.lease);
	else
		health_watch(&volume->own_device);
}

static void add_pool(struct pvfs_inventory *inventory, const struct pool_record *record)
{
	struct pvfs_pool_facts *facts = &inventory->pools[inventory->pool_count++];
	struct pool_space space =
		record->stack ? pool_space(record->stack->pool) : (struct pool_space){ 0 };

	*facts = (struct pvfs_pool_facts){
		.size = space.size,
		.used = space.used,
		.reserved = space.reserved,
		.available = space.available,
		.health = stack_health(record->stack),
		.drives = record->mirror.bdev ? 2 : 1,
		.current_drives = record->stack != NULL,
		.online = record->stack != NULL,
		.failed = record->stack && stack_failure(record->stack),
	};
	memcpy(facts->name, record->name, sizeof(facts->name));
	if (!record->stack)
		return;
	for (unsigned int i = 0; i < 2; i++) {
		if (stack_member_at(record->stack, i))
			health_watch(&stack_member_at(record->stack, i)->device);
	}

	const struct scrub_record *scrub = stack_scrub_record(record->stack);

	facts->scrubbed_at = scrub->ended_at;
	facts->differing_blocks = scrub->differing;
	facts->unreadable_blocks = scrub->unreadable;
	if (record->stack->mirror) {
		facts->current_drives =
			(unsigned int)__builtin_popcount(current_in(record->stack->mirror->roles));
		facts->repaired_blocks = record->stack->mirror->repaired_blocks;
	}
}

static void add_job(struct pvfs_inventory *inventory, const struct job *job)
{
	struct pvfs_job_facts *facts = &inventory->jobs[inventory->job_count++];

	*facts = (struct pvfs_job_facts){ .kind = job->kind,
					  .id = job->id,
					  .done_bytes = job->done_bytes,
					  .total_bytes = job->total_bytes };
	memcpy(facts->pool, job->pool, sizeof(facts->pool));
	memcpy(facts->subject, job->subject, sizeof(facts->subject));
}

static bool fill(struct pvfs_inventory *inventory)
{
	const struct volume_record *volume;
	const struct pool_record *pool;
	size_t volumes = catalog.volume_count + 1, pools = 1, jobs = 1;

	TAILQ_FOREACH(pool, &catalog.pools, link)
		pools++;
	for (const struct job *job = NULL; (job = job_next(job));)
		jobs++;
	inventory->jobs = malloc(jobs * sizeof(*inventory->jobs));
	inventory->vms = malloc(volumes * sizeof(*inventory->vms));
	inventory->volumes = malloc(volumes * sizeof(*inventory->volumes));
	inventory->pools = malloc(pools * sizeof(*inventory->pools));
	inventory->drives = malloc((volumes + 2 * pools) * sizeof(*inventory->drives));
	if (!inventory->vms || !inventory->volumes || !inventory->pools || !inventory->drives ||
	    !inventory->jobs)
		return false;

	for (struct vm *vm = NULL; (vm = vm_next(vm));)
		add_vm(inventory, vm);
	TAILQ_FOREACH(volume, &catalog.volumes, link)
		add_volume(inventory, volume);
	TAILQ_FOREACH(pool, &catalog.pools, link)
		add_pool(inventory, pool);
	for (const struct job *job = NULL; (job = job_next(job));)
		add_job(inventory, job);
	inventory->failed_jobs = job_failures();
	inventory->drive_count = health_report(inventory->drives);
	return true;
}

void inventory_take(void)
{
	struct pvfs_inventory *inventory = timer ? calloc(1, sizeof(*inventory)) : NULL;

	if (!inventory)
		return;
	inventory->references = 1;
	if (fill(inventory) && pthread_mutex_trylock(&lock) == 0) {
		struct pvfs_inventory *old = latest;

		latest = inventory;
		pthread_mutex_unlock(&lock);
		inventory = old;
	}
	pvfs_inventory_put(inventory);
} /* NOLINT(clang-analyzer-unix.Malloc): it cannot follow an atomic count */

/* Not in the middle of a change, when a volume that is being made would look like a lost one. */
static int on_timer(void *unused)
{
	static unsigned int skipped;

	if (!catalog.lock.held || ++skipped > 2) {
		skipped = 0;
		inventory_take();
	}
	return SPDK_POLLER_IDLE;
}

void pvfs_start_measuring(void)
{
	counters_timing = true;
	timer = SPDK_POLLER_REGISTER(on_timer, NULL, TAKE_EVERY_US);
}

void inventory_stop(void)
{
	spdk_poller_unregister(&timer);
	health_stop();
}
