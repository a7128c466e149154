/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* Timers, the scheduler and virtio, as the newest kernel has them. HAVE_* come from probes.c. */
#ifndef PVFS_COMPAT_KERNEL_H
#define PVFS_COMPAT_KERNEL_H

#include <linux/cpu.h>
#include <linux/hrtimer.h>
#include <linux/kthread.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/smpboot.h>
#include <linux/timer.h>
#include <linux/virtio_config.h>
#include <uapi/linux/sched/types.h>

#ifndef HAVE_HRTIMER_SETUP
static inline void hrtimer_setup(struct hrtimer *timer,
				 enum hrtimer_restart (*function)(struct hrtimer *),
				 clockid_t clock, enum hrtimer_mode mode)
{
	hrtimer_init(timer, clock, mode);
	timer->function = function;
}
#endif

#ifndef HAVE_TIMER_SHUTDOWN
#define timer_shutdown_sync del_timer_sync
#endif

#ifndef task_is_running
#define task_is_running(task) (READ_ONCE((task)->state) == TASK_RUNNING)
#endif

/* Under lazy preemption, need_resched() hears of an ordinary task only at the next tick. */
static inline bool cpu_is_wanted(void)
{
#ifdef TIF_NEED_RESCHED_LAZY
	if (test_thread_flag(TIF_NEED_RESCHED_LAZY))
		return true;
#endif
	return need_resched();
}

/* The thread must be parked. */
static inline void give_idle_priority(struct task_struct *thread)
{
#ifdef EXPORTS_sched_setattr_nocheck
	const struct sched_attr idle = { .sched_policy = SCHED_IDLE };

	WARN_ON(sched_setattr_nocheck(thread, &idle));
#else
	/* No run queue counts a parked thread. A change of nice has its weight worked out anew. */
	thread->policy = SCHED_IDLE;
	set_user_nice(thread, MAX_NICE);
#endif
}

/* Many kernels before 6.12 warn when they stop a per-CPU thread that is not parked. */
static inline void unregister_percpu_threads(struct smp_hotplug_thread *threads)
{
	int cpu;

	cpu_hotplug_disable();
	for_each_online_cpu(cpu)
		kthread_park(*per_cpu_ptr(threads->store, cpu));
	smpboot_unregister_percpu_thread(threads);
	cpu_hotplug_enable();
}

#ifndef VIRTIO_F_IN_ORDER
#define VIRTIO_F_IN_ORDER 35
#endif

#ifndef HAVE_VIRTIO_RESET_DEVICE
#define virtio_reset_device(vdev) ((vdev)->config->reset(vdev))
#endif

#ifndef HAVE_VIRTQUEUE_INFO
struct virtqueue_info {
	const char *name;
	vq_callback_t *callback;
};

static inline int find_vqs_by_info(struct virtio_device *vdev, unsigned int count,
				   struct virtqueue **vqs, const struct virtqueue_info *wanted,
				   struct irq_affinity *spread)
{
	vq_callback_t **callbacks = kcalloc(count, sizeof(*callbacks), GFP_KERNEL);
	const char **names = kcalloc(count, sizeof(*names), GFP_KERNEL);
	int err = -ENOMEM;

	if (callbacks && names) {
		for (unsigned int i = 0; i < count; i++) {
			callbacks[i] = wanted[i].callback;
			names[i] = wanted[i].name;
		}
		err = virtio_find_vqs(vdev, count, vqs, callbacks, names, spread);
	}
	kfree(callbacks);
	kfree(names);
	return err;
}
#define virtio_find_vqs find_vqs_by_info
#endif

#endif
