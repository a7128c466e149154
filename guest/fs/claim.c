// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Borrowing a virtio-fs device from the stock driver, and noticing when its server has gone. */
#include <linux/fs_context.h>
#include <linux/module.h>
#include <linux/virtio_config.h>
#include <uapi/linux/virtio_fs.h>

#include "ring/poll.h"
#include "share.h"

/* The two headers, and one page. */
#define MIN_RING_SIZE 3
#define PING_AFTER_S 2

/* Guards `claimant`, and moving a device between drivers. */
static DEFINE_MUTEX(claims);
static struct pvfs_share *claimant;

static void stop(struct pvfs_share *share)
{
	lockdep_assert_held(&share->stopping);
	WRITE_ONCE(share->stopped, true);
	pvfs_device_stop(&share->device);
}

/* A server returns this at once, however slow its files are. */
static void ping(struct pvfs_share *share)
{
	struct pvfs_call *call =
		pvfs_call_alloc(share, FUSE_INTERRUPT, 0, sizeof(struct fuse_interrupt_in), 0, 0,
				GFP_NOIO | __GFP_NOFAIL);

	pvfs_call_post(call);
	pvfs_poll_in_place();
}

/* It counts its own runs and reads no clock, so a pause of the VM counts as one second. */
static void monitor(struct work_struct *work)
{
	struct pvfs_share *share = container_of(work, struct pvfs_share, monitor.work);
	unsigned int answers = 0, pending = 0, timeout_s = READ_ONCE(share->timeout_s);
	bool broken = false;

	guard(mutex)(&share->stopping);
	if (share->stopped)
		return;
	pvfs_for_each_queue(queue, &share->device) {
		answers += READ_ONCE(queue->reaped);
		pending += READ_ONCE(queue->pending);
		broken |= virtqueue_is_broken(queue->vq);
	}
	share->silent_s =
		timeout_s && pending && answers == share->answers ? share->silent_s + 1 : 0;
	share->answers = answers;

	if (broken ||
	    (share->silent_s > PING_AFTER_S && share->silent_s - PING_AFTER_S >= timeout_s)) {
		pr_warn("pvfs: the server of %s %s: all calls fail until it is unmounted\n",
			share->tag, broken ? "has gone" : "does not answer");
		stop(share);
		return;
	}
	if (share->silent_s == PING_AFTER_S)
		ping(share);
	queue_delayed_work(pvfs_workqueue, &share->monitor, HZ);
}

static int validate(struct virtio_device *vdev)
{
	pvfs_device_limit_features(vdev);
	return virtio_has_feature(vdev, VIRTIO_F_VERSION_1) ? 0 : -ENODEV;
}

static int probe(struct virtio_device *vdev)
{
	struct pvfs_share *share = claimant;
	u32 offered;
	int err;

	virtio_cread_le(vdev, struct virtio_fs_config, num_request_queues, &offered);
	share->device.reserved = 1;
	err = pvfs_device_init(&share->device, vdev, offered, &pvfs_share_queue_ops, PVFS_MAX_PAGES) ?:
		      pvfs_device_start(&share->device);
	if (err)
		return err;

	share->max_pages = PVFS_MAX_PAGES;
	pvfs_for_each_queue(queue, &share->device) {
		if (queue->depth < MIN_RING_SIZE) {
			pvfs_device_stop(&share->device);
			return -ENODEV;
		}
		share->max_pages = min(share->max_pages, queue->depth - (MIN_RING_SIZE - 1));
	}
	return 0;
}

static void remove(struct virtio_device *vdev)
{
	struct pvfs_share *share = container_of(vdev->priv, struct pvfs_share, device);

	guard(mutex)(&share->stopping);
	stop(share);
}

/* The server would forget every open file. */
static int freeze(struct virtio_device *vdev)
{
	dev_warn(&vdev->dev, "cannot suspend while its share is mounted\n");
	return -EOPNOTSUPP;
}

/* It matches no device, so the bus never offers it one. */
static const struct virtio_device_id no_ids[] = { {} };

struct virtio_driver pvfs_share_driver = {
	.driver.name = "pvfs-share",
	.driver.suppress_bind_attrs = true,
	.id_table = no_ids,
	.validate = validate,
	.probe = probe,
	.remove = remove,
	.freeze = freeze,
};

static int has_tag(struct device *dev, const void *wanted)
{
	struct virtio_device *vdev = dev_to_virtio(dev);
	char tag[PVFS_MAX_TAG + 1] = {};

	if (vdev->id.device != VIRTIO_ID_FS)
		return false;
	virtio_cread_bytes(vdev, offsetof(struct virtio_fs_config, tag), tag, PVFS_MAX_TAG);
	return !strcmp(tag, wanted);
}

/*
 * Returns -EBUSY if the stock driver has the tag mounted. It is asked for an exclusive mount, which
 * it refuses in that case. Otherwise it refuses SB_MANDLOCK, before it sends anything to the
 * server.
 */
static int ask_stock_driver(struct file_system_type *stock, const char *tag)
{
	struct fs_context *context = fs_context_for_mount(stock, SB_MANDLOCK);
	int err;

	if (IS_ERR(context))
		return PTR_ERR(context);
	context->exclusive = true;
	context->source = kstrdup(tag, GFP_KERNEL);
	err = context->source ? vfs_get_tree(context) : -ENOMEM;
	if (!err)
		up_write(&context->root->d_sb->s_umount);
	put_fs_context(context);
	return err == -EINVAL ? 0 : err;
}

/* Under `claims`. Returns 0 only if it is certain that nothing has the device mounted. */
static int check_unmounted(struct device *dev, const char *tag)
{
	struct file_system_type *stock;
	int err;

	scoped_guard(device, dev) {
		if (!dev->driver)
			return 0;
		if (strcmp(dev->driver->name, "virtiofs"))
			return -EBUSY;
	}
	stock = get_fs_type("virtiofs");
	if (!stock)
		return -EBUSY;
	err = ask_stock_driver(stock, tag);
	module_put(stock->owner);
	return err;
}

static void hand_back(struct device *dev)
{
	if (device_attach(dev) < 0)
		dev_warn(dev, "could not be handed to another driver\n");
}

int pvfs_claim(struct pvfs_share *share)
{
	guard(mutex)(&claims);

	struct device *dev __free(put_device) =
		bus_find_device(pvfs_share_driver.driver.bus, NULL, share->tag, has_tag);
	int err;

	if (!dev)
		return -ENOENT;
	err = check_unmounted(dev, share->tag);
	if (err)
		return err;

	mutex_init(&share->stopping);
	INIT_DELAYED_WORK(&share->monitor, monitor);
	pvfs_errands_init(share);
	device_release_driver(dev);
	claimant = share;
	err = device_driver_attach(&pvfs_share_driver.driver, dev);
	claimant = NULL;
	if (err) {
		/* The bus has marked it FAILED. */
		if (share->device.vdev) {
			virtio_reset_device(share->device.vdev);
			virtio_add_status(share->device.vdev, VIRTIO_CONFIG_S_ACKNOWLEDGE);
		}
		hand_back(dev);
		return err;
	}
	get_device(dev);
	queue_delayed_work(pvfs_workqueue, &share->monitor, HZ);
	return 0;
}

void pvfs_unclaim(struct pvfs_share *share)
{
	struct device *dev = &share->device.vdev->dev;

	cancel_delayed_work_sync(&share->monitor);
	scoped_guard(mutex, &claims) {
		device_release_driver(dev);
		if (device_is_registered(dev))
			hand_back(dev);
	}
	put_device(dev);
	flush_workqueue(pvfs_workqueue);
	pvfs_errands_destroy(share);
}
