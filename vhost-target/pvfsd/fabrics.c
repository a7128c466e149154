/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls of SPDK's NVMe bdevs that the linker sends here, for the sake of remote volumes. */
#include "pvfs/volume.h"
#include "spdk/nvme.h"

typeof(spdk_nvme_ctrlr_disconnect) spdk_disconnect __asm__("__real_spdk_nvme_ctrlr_disconnect");
typeof(spdk_nvme_ctrlr_disconnect) disconnect __asm__("__wrap_spdk_nvme_ctrlr_disconnect");

/* Each reset and each reconnection begins with this, on the application thread. */
__attribute__((used)) int disconnect(struct spdk_nvme_ctrlr *controller)
{
	pvfs_nvme_resets(controller);
	return spdk_disconnect(controller);
}

/*
 * No time-out for requests over a network. SPDK's handler would first read a register of the
 * target, with the reactor stopped until it answers. It would then send the request again, while
 * the target may still carry out the first. A link that is dead fails the keep-alive instead.
 * SPDK's own setting is for all transports at once.
 */
typeof(spdk_nvme_ctrlr_register_timeout_callback)
	spdk_register_timeout __asm__("__real_spdk_nvme_ctrlr_register_timeout_callback");
typeof(spdk_nvme_ctrlr_register_timeout_callback)
	register_timeout __asm__("__wrap_spdk_nvme_ctrlr_register_timeout_callback");

static spdk_nvme_timeout_cb spdk_handler;

static void on_timeout(void *context, struct spdk_nvme_ctrlr *controller,
		       struct spdk_nvme_qpair *io_queue, uint16_t command)
{
	if (!io_queue)
		spdk_handler(context, controller, NULL, command);
}

__attribute__((used)) void register_timeout(struct spdk_nvme_ctrlr *controller, uint64_t io_us,
					    uint64_t admin_us, spdk_nvme_timeout_cb handler,
					    void *context)
{
	if (handler && spdk_nvme_ctrlr_is_fabrics(controller)) {
		spdk_handler = handler;
		handler = on_timeout;
	}
	spdk_register_timeout(controller, io_us, admin_us, handler, context);
}
