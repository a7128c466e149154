// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
#include "poll.h"

#include <linux/cpuhotplug.h>
#include <linux/delay.h>
#include <linux/hrtimer.h>
#include <linux/irq_work.h>
#include <linux/module.h>
#include <linux/sched/clock.h>
#include <linux/sched/stat.h>
#include <linux/smpboot.h>
#include <linux/tracepoint.h>

#ifdef CONFIG_PREEMPT_RT
#error "pvfs takes spinlocks with interrupts off, which PREEMPT_RT forbids"
#endif

static bool strict;
module_param(strict, bool, 0644);
MODULE_PARM_DESC(strict, "Never take a device interrupt; fall back to a timer (default N)");

static unsigned int late_us = 2000;
module_param(late_us, uint, 0644);
MODULE_PARM_DESC(late_us, "Stop polling after so long without an answer (default 2000)");

/* Spinning in place is charged to the task. This is enough for a read from flash. */
#define SPIN_ALONE_NS (200 * NSEC_PER_USEC)
/* Beside other work, no longer than an interrupt and two task switches would take. */
#define SPIN_CONTENDED_NS (10 * NSEC_PER_USEC)
#define SPINS_SKIPPED_AFTER_MISS 31

#define BACKOFF_MIN_NS (100 * NSEC_PER_USEC)
#define BACKOFF_MAX_NS (10 * NSEC_PER_MSEC)

/* The poller looks at the clock and the run queue at least so often. */
#define POLLER_SLICE_NS (100 * NSEC_PER_USEC)

/* A task that lives on what the watchdog finds submits after one tick, and waits for the next. */
#define NEGLECT_NS (TICK_NSEC * 3 / 4)
#define SUSPECT_STRIKES 2
#define MAX_STRIKES 12U
#define RETRY_JIFFIES (HZ / 4)

/* Used on its own vCPU alone. The list needs interrupts off, and the rest are only hints. */
struct vcpu {
	struct list_head watches; /* all that have requests, and some that had */
	u64 progress_ns;	  /* the last submission or answer */
	u64 polled_ns;		  /* the last look at the rings, by a task */
	u64 tested_ns;		  /* `polled_ns`, when the watchdog last left answers lying */
	bool spinning;		  /* a task watches the rings, with interrupts on */
	bool poller_wanted;
	bool contended; /* other work ran when we last left requests behind */
	unsigned int spins_to_skip;
	unsigned int strikes;  /* how often of late the watchdog had to step in */
	unsigned int distrust; /* submissions that will be covered at once */

	struct timer_list watchdog;
	struct hrtimer backoff;
	struct irq_work late_cover;
};

static DEFINE_PER_CPU(struct vcpu, vcpus);
static DEFINE_PER_CPU(struct task_struct *, pollers);

/* Visits the watches that have requests, and unlists the others on the way. */
#define for_each_busy_watch(watch, next, vcpu)                                                     \
	list_for_each_entry_safe(watch, next, &(vcpu)->watches, link)                              \
		if (!READ_ONCE(watch->pending))                                                    \
			list_del_init(&watch->link);                                               \
		else

static bool is_covered(const struct pvfs_watch *watch)
{
	return READ_ONCE(watch->cover) != PVFS_UNCOVERED;
}

static bool belongs_to(const struct pvfs_watch *watch, const struct task_struct *task)
{
	return READ_ONCE(watch->owner) == task && !READ_ONCE(watch->others);
}

static void uncover(struct pvfs_watch *watch)
{
	if (!is_covered(watch))
		return;
	spin_lock(&watch->queue->lock);
	pvfs_watch_set_cover(watch, PVFS_UNCOVERED);
	spin_unlock(&watch->queue->lock);
}

/* The timer adds at most a quarter to a long wait. */
static ktime_t backoff_delay(const struct vcpu *vcpu)
{
	return clamp_t(u64, (local_clock() - vcpu->progress_ns) / 4, BACKOFF_MIN_NS,
		       BACKOFF_MAX_NS);
}

/* Under the queue's lock. Returns true if the ring needs one more look. */
static bool cover_locked(struct vcpu *vcpu, struct pvfs_watch *watch, enum pvfs_counter reason)
{
	if (!watch->pending || is_covered(watch))
		return false;
	watch->queue->counters[reason]++;
	if (!READ_ONCE(strict))
		return pvfs_watch_set_cover(watch, PVFS_COVER_INTERRUPT);

	ktime_t delay = backoff_delay(vcpu);

	/* Setting a timer costs a VM exit. One that is due soon enough will do. */
	if (!hrtimer_is_queued(&vcpu->backoff) || hrtimer_expires_remaining(&vcpu->backoff) > delay)
		hrtimer_start(&vcpu->backoff, delay, HRTIMER_MODE_REL_PINNED);
	return pvfs_watch_set_cover(watch, PVFS_COVER_TIMER);
}

static void cover_all(struct vcpu *vcpu, enum pvfs_counter reason)
{
	struct pvfs_watch *watch, *next;

	for_each_busy_watch(watch, next, vcpu) {
		spin_lock(&watch->queue->lock);
		cover_locked(vcpu, watch, reason);
		spin_unlock(&watch->queue->lock);
		pvfs_queue_reap(watch->queue);
	}
}

static void late_cover(struct irq_work *work)
{
	cover_all(this_cpu_ptr(&vcpus), PVFS_FALLBACKS_BUSY);
}

/*
 * The scheduler's tracepoint is the only place where a module learns, in time, that the vCPU is
 * going to other work. Finding out on the next tick would add milliseconds to that request.
 *
 * Kernel threads do not count: they mostly run briefly, and often on our own completions.
 *
 * The run queue is locked here, so we may wake no task and wait for no lock.
 */
static void on_task_switch(void *unused, bool preempt, struct task_struct *previous,
			   struct task_struct *task, unsigned int previous_state)
{
	struct vcpu *vcpu = this_cpu_ptr(&vcpus);
	struct pvfs_watch *watch, *next;

	if (list_empty(&vcpu->watches) || ((task->flags & PF_KTHREAD) && !is_idle_task(task)))
		return;

	for_each_busy_watch(watch, next, vcpu) {
		bool unfinished = true;

		if (belongs_to(watch, task))
			continue;
		vcpu->contended = !is_idle_task(task);
		if (is_covered(watch))
			continue;
		if (spin_trylock(&watch->queue->lock)) {
			unfinished = cover_locked(vcpu, watch, PVFS_FALLBACKS_BUSY);
			spin_unlock(&watch->queue->lock);
		}
		if (unfinished)
			irq_work_queue(&vcpu->late_cover);
	}
}

static enum hrtimer_restart on_backoff(struct hrtimer *timer)
{
	struct vcpu *vcpu = container_of(timer, struct vcpu, backoff);
	struct pvfs_watch *watch, *next;
	bool again = false;

	/* An offline vCPU's timers fire elsewhere. */
	if (vcpu != this_cpu_ptr(&vcpus))
		return HRTIMER_NORESTART;

	for_each_busy_watch(watch, next, vcpu) {
		if (pvfs_queue_reap(watch->queue))
			vcpu->progress_ns = local_clock();
		again |= READ_ONCE(watch->cover) == PVFS_COVER_TIMER;
	}
	if (!again)
		return HRTIMER_NORESTART;
	hrtimer_forward_now(timer, backoff_delay(vcpu));
	return HRTIMER_RESTART;
}

/* It rides on the tick, which a busy vCPU takes anyway, so it costs no VM exit. */
static void start_watchdog(struct vcpu *vcpu)
{
	timer_reduce(&vcpu->watchdog, jiffies);
}

static bool has_uncovered(struct vcpu *vcpu)
{
	struct pvfs_watch *watch, *next;

	for_each_busy_watch(watch, next, vcpu) {
		if (!is_covered(watch))
			return true;
	}
	return false;
}

/* Returns true if it found answers that nothing else would have told of. */
static bool reap_all(struct vcpu *vcpu)
{
	struct pvfs_watch *watch, *next;
	bool found = false;

	for_each_busy_watch(watch, next, vcpu) {
		bool uncovered = !is_covered(watch);

		found |= pvfs_queue_reap(watch->queue) && uncovered;
	}
	return found;
}

/*
 * A task that spins on io_uring's completion queue, say, gives us no chance to poll. A vCPU that
 * the host has paused looks the same. So a suspect gets one more tick to look for itself, and only
 * then is distrusted, for longer each time.
 */
static void catch_neglect(struct vcpu *vcpu)
{
	if (!has_uncovered(vcpu)) {
		/* No interrupt comes for a request that found no memory to get on the ring. */
		reap_all(vcpu);
		if (!list_empty(&vcpu->watches))
			timer_reduce(&vcpu->watchdog, jiffies + RETRY_JIFFIES);
		return;
	}
	start_watchdog(vcpu);

	bool neglected = !vcpu->spinning && local_clock() - vcpu->polled_ns >= NEGLECT_NS;

	if (vcpu->tested_ns && (vcpu->spinning || vcpu->tested_ns != vcpu->polled_ns))
		vcpu->strikes = vcpu->tested_ns = 0;
	if (neglected && vcpu->strikes >= SUSPECT_STRIKES && !vcpu->tested_ns) {
		vcpu->tested_ns = vcpu->polled_ns;
		return;
	}
	vcpu->tested_ns = 0;

	bool found = reap_all(vcpu);

	if (!neglected) {
		vcpu->strikes -= vcpu->strikes > 0;
	} else if (found) {
		vcpu->strikes = min(vcpu->strikes + 2, MAX_STRIKES);
		if (vcpu->strikes > SUSPECT_STRIKES) {
			vcpu->distrust = 1U << vcpu->strikes;
			cover_all(vcpu, PVFS_FALLBACKS_BUSY);
		}
	}
}

static void on_watchdog(struct timer_list *timer)
{
	struct vcpu *vcpu = container_of(timer, struct vcpu, watchdog);
	unsigned long flags;

	local_irq_save(flags);
	if (vcpu == this_cpu_ptr(&vcpus))
		catch_neglect(vcpu);
	local_irq_restore(flags);
}

/* We may not sleep. Those above us, such as dm-crypt, know that only if softirqs or all are off. */
static void finish_all(struct list_head *done)
{
	bool must_tell = !list_empty(done) && !irqs_disabled();

	if (must_tell)
		local_bh_disable();
	pvfs_finish(done);
	if (must_tell)
		local_bh_enable();
}

void pvfs_submit(struct pvfs_queue *queue, struct pvfs_request *request)
{
	struct pvfs_watch *watch = this_cpu_ptr(queue->watches);
	struct vcpu *vcpu = this_cpu_ptr(&vcpus);
	u64 now = local_clock();
	unsigned long flags;
	LIST_HEAD(done);

	local_irq_save(flags);
	/* This task has the vCPU, and is the only one waiting: it needs no help for now. */
	if (!vcpu->distrust && belongs_to(watch, current))
		uncover(watch);
	pvfs_queue_add(watch, request, &done);
	if (READ_ONCE(watch->pending)) {
		if (list_empty(&watch->link))
			list_add(&watch->link, &vcpu->watches);
		vcpu->progress_ns = vcpu->polled_ns = now;
		start_watchdog(vcpu);
	}
	local_irq_restore(flags);
	finish_all(&done);
}

void pvfs_poll_later(void)
{
	unsigned long flags;

	local_irq_save(flags);

	struct task_struct *poller = __this_cpu_read(pollers);
	struct vcpu *vcpu = this_cpu_ptr(&vcpus);

	if (vcpu->distrust) {
		vcpu->distrust--;
		cover_all(vcpu, PVFS_FALLBACKS_BUSY);
	}
	vcpu->poller_wanted = true;
	if (!task_is_running(poller))
		wake_up_process(poller);
	local_irq_restore(flags);
}

/* The rings on which a look left requests. With preemption off, they stay where they are. */
struct busy_rings {
	unsigned int count; /* may be more than fit */
	struct pvfs_marker markers[8];
};

/*
 * One look at this vCPU's rings: all of them, or those where `only` is alone in waiting. Returns
 * true if requests remain there. Preemption is off.
 *
 * Interrupts are off as briefly as can be, because one that finds them off costs a VM exit more.
 */
static bool look(struct vcpu *vcpu, const struct task_struct *only, struct busy_rings *rings)
{
	struct pvfs_watch *watch, *next;
	u64 now = local_clock();
	unsigned long flags;
	LIST_HEAD(done);

	rings->count = 0;
	local_irq_save(flags);
	vcpu->polled_ns = now;
	for_each_busy_watch(watch, next, vcpu) {
		if (only && !belongs_to(watch, only))
			continue;
		uncover(watch);
		if (pvfs_queue_collect(watch->queue, &done))
			vcpu->progress_ns = now;
		if (READ_ONCE(watch->pending) && rings->count++ < ARRAY_SIZE(rings->markers))
			rings->markers[rings->count - 1] = pvfs_queue_marker(watch);
	}
	if (rings->count)
		start_watchdog(vcpu);
	local_irq_restore(flags);
	finish_all(&done);
	return rings->count;
}

static bool has_news(const struct busy_rings *rings)
{
	if (rings->count > ARRAY_SIZE(rings->markers))
		return true;
	for (unsigned int i = 0; i < rings->count; i++) {
		if (pvfs_marker_passed(&rings->markers[i]))
			return true;
	}
	return false;
}

/* There is no cpu_relax(), because a run of PAUSE instructions is a VM exit. */
static void spin_on_rings(struct vcpu *vcpu, const struct busy_rings *rings, u64 deadline_ns)
{
	WRITE_ONCE(vcpu->spinning, true);
	while (!has_news(rings) && !cpu_is_wanted() && local_clock() < deadline_ns)
		;
	WRITE_ONCE(vcpu->spinning, false);
}

void pvfs_poll_once(void)
{
	struct busy_rings rings;

	preempt_disable();
	look(this_cpu_ptr(&vcpus), current, &rings);
	preempt_enable();
}

/* The run queue counts our poller too, and then we go by what ran last time. */
static u64 spin_budget_ns(struct vcpu *vcpu)
{
	if (single_task_running() ||
	    (READ_ONCE(__this_cpu_read(pollers)->on_rq) && !vcpu->contended))
		return SPIN_ALONE_NS;
	if (!vcpu->spins_to_skip)
		return SPIN_CONTENDED_NS;
	vcpu->spins_to_skip--;
	return 0;
}

static bool has_requests(struct vcpu *vcpu)
{
	struct pvfs_watch *watch, *next;
	unsigned long flags;
	bool found = false;

	local_irq_save(flags);
	for_each_busy_watch(watch, next, vcpu)
		found = true;
	local_irq_restore(flags);
	return found;
}

void pvfs_poll_in_place(void)
{
	preempt_disable();

	struct vcpu *vcpu = this_cpu_ptr(&vcpus);
	u64 budget = spin_budget_ns(vcpu), deadline = local_clock() + budget;
	struct busy_rings rings;
	bool remain;

	for (;;) {
		remain = look(vcpu, current, &rings);
		if (!remain || cpu_is_wanted() || vcpu->polled_ns >= deadline)
			break;
		spin_on_rings(vcpu, &rings, deadline);
	}

	if (remain && budget == SPIN_CONTENDED_NS)
		vcpu->spins_to_skip = SPINS_SKIPPED_AFTER_MISS;
	if (has_requests(vcpu))
		pvfs_poll_later();
	preempt_enable();
}

static int poller_should_run(unsigned int cpu)
{
	return __this_cpu_read(vcpus.poller_wanted);
}

static void poller_run(unsigned int cpu)
{
	struct vcpu *vcpu = per_cpu_ptr(&vcpus, cpu);
	struct busy_rings rings;

	preempt_disable();
	/* First, so that a wish from an interrupt meanwhile is not lost. */
	WRITE_ONCE(vcpu->poller_wanted, false);

	bool remain = look(vcpu, NULL, &rings);
	s64 waited_ns = vcpu->polled_ns - vcpu->progress_ns;

	if (remain && waited_ns > (s64)READ_ONCE(late_us) * NSEC_PER_USEC) {
		local_irq_disable();
		cover_all(vcpu, PVFS_FALLBACKS_LATE);
		local_irq_enable();
	} else if (remain) {
		WRITE_ONCE(vcpu->poller_wanted, true);
	}
	if (single_task_running())
		vcpu->contended = false;
	if (vcpu->poller_wanted && single_task_running())
		spin_on_rings(vcpu, &rings, vcpu->polled_ns + POLLER_SLICE_NS);
	preempt_enable();

	/* Even at idle priority we get a slice now and then while others wait. Give it back. */
	if (!vcpu->poller_wanted)
		return;
	if (cpu_is_wanted() || !single_task_running())
		schedule();
	else
		cond_resched();
}

static void poller_created(unsigned int cpu)
{
	give_idle_priority(per_cpu(pollers, cpu));
}

static struct smp_hotplug_thread poller_threads = {
	.store = &pollers,
	.create = poller_created,
	.thread_should_run = poller_should_run,
	.thread_fn = poller_run,
	.thread_comm = "pvfs-poll/%u",
};

/* Runs on another vCPU, and has the list to itself. */
static int drain_dead_vcpu(unsigned int cpu)
{
	struct vcpu *vcpu = per_cpu_ptr(&vcpus, cpu);
	struct pvfs_watch *watch, *next;

	while (!list_empty(&vcpu->watches)) {
		local_irq_disable();
		for_each_busy_watch(watch, next, vcpu)
			pvfs_queue_reap(watch->queue);
		local_irq_enable();
		fsleep(USEC_PER_MSEC);
	}
	return 0;
}

static struct tracepoint *switch_tracepoint;
static int hotplug_state;

static void match_tracepoint(struct tracepoint *tracepoint, void *unused)
{
	if (!strcmp(tracepoint->name, "sched_switch"))
		switch_tracepoint = tracepoint;
}

int __init pvfs_poll_init(void)
{
	int cpu, err;

	for_each_kernel_tracepoint(match_tracepoint, NULL);
	if (!switch_tracepoint) {
		pr_err("pvfs: the kernel has no sched_switch tracepoint\n");
		return -EOPNOTSUPP;
	}

	for_each_possible_cpu(cpu) {
		struct vcpu *vcpu = per_cpu_ptr(&vcpus, cpu);

		INIT_LIST_HEAD(&vcpu->watches);
		timer_setup(&vcpu->watchdog, on_watchdog, TIMER_PINNED);
		hrtimer_setup(&vcpu->backoff, on_backoff, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED);
		init_irq_work(&vcpu->late_cover, late_cover);
	}

	hotplug_state =
		cpuhp_setup_state_nocalls(CPUHP_BP_PREPARE_DYN, "pvfs:dead", NULL, drain_dead_vcpu);
	if (hotplug_state < 0)
		return hotplug_state;
	err = smpboot_register_percpu_thread(&poller_threads);
	if (err)
		goto remove_hotplug_state;
	err = tracepoint_probe_register(switch_tracepoint, on_task_switch, NULL);
	if (!err)
		return 0;

	unregister_percpu_threads(&poller_threads);
remove_hotplug_state:
	cpuhp_remove_state_nocalls(hotplug_state);
	return err;
}

void pvfs_poll_exit(void)
{
	int cpu;

	tracepoint_probe_unregister(switch_tracepoint, on_task_switch, NULL);
	tracepoint_synchronize_unregister();
	unregister_percpu_threads(&poller_threads);
	cpuhp_remove_state_nocalls(hotplug_state);

	for_each_possible_cpu(cpu) {
		struct vcpu *vcpu = per_cpu_ptr(&vcpus, cpu);

		irq_work_sync(&vcpu->late_cover);
		timer_shutdown_sync(&vcpu->watchdog);
		hrtimer_cancel(&vcpu->backoff);
	}
}
