/* SPDX-License-Identifier: BSD-3-Clause */
#include <string.h>

#include "dax.h"
#include "mounts.h"
#include "operations.h"
#include "revalidation.h"
#include "versions.h"
#include "watcher.h"

/* virtio-fs is no older. */
#define OLDEST_MINOR 27
#define BACKGROUND_REQUESTS 256

static _Atomic uint64_t negotiated;
static _Atomic enum guest_driver driver;
static atomic_bool mounted;

uint64_t dispatch_negotiated(void)
{
	return negotiated;
}

enum guest_driver dispatch_driver(void)
{
	return driver;
}

/* Linux's own driver offers both of these flags. Ours offers only the first: see its super.c. */
static enum guest_driver driver_of(uint64_t offered)
{
	if (!(offered & FUSE_ABORT_ERROR))
		return DRIVER_OTHER;
	return offered & FUSE_ATOMIC_O_TRUNC ? DRIVER_STOCK : DRIVER_PVFS;
}

void dispatch_reset(void)
{
	mounted = false;
	watcher_reset();
	dax_unmap_all();
	handles_close_all();
	mounts_forget();
	nodes_forget_all();
}

static uint64_t wanted_flags(bool has_versions)
{
	uint64_t flags = FUSE_INIT_EXT | FUSE_ASYNC_READ | FUSE_ASYNC_DIO | FUSE_BIG_WRITES |
			 FUSE_MAX_PAGES | FUSE_ATOMIC_O_TRUNC | FUSE_PARALLEL_DIROPS |
			 FUSE_SETXATTR_EXT | FUSE_CREATE_SUPP_GROUP | FUSE_DIRECT_IO_ALLOW_MMAP;

	flags |= has_versions ? PVFS_INIT_VERSIONS : 0;
	/* A link never changes. It can only be replaced, which a version shows. */
	flags |= options.cache == CACHE_ALWAYS || (options.cache == CACHE_AUTO && has_versions) ?
			 FUSE_CACHE_SYMLINKS :
			 0;
	flags |= options.cache == CACHE_AUTO ? FUSE_AUTO_INVAL_DATA : 0;
	/* Without a cache there is nothing to write back, and the guest would only trust old sizes.
	 */
	flags |= options.writeback && caches_data() ? FUSE_WRITEBACK_CACHE : 0;
	flags |= options.readdirplus && options.cache != CACHE_NEVER ?
			 FUSE_DO_READDIRPLUS | FUSE_READDIRPLUS_AUTO :
			 0;
	flags |= options.posix_acl ? FUSE_POSIX_ACL | FUSE_DONT_MASK : 0;
	flags |= options.submounts ? FUSE_SUBMOUNTS : 0;
	flags |= options.killpriv ? FUSE_HANDLE_KILLPRIV_V2 : 0;
	flags |= dax_has_window() ? FUSE_MAP_ALIGNMENT | FUSE_HAS_INODE_DAX : 0;
	flags |= options.flock ? FUSE_FLOCK_LOCKS : 0;
	return flags | (options.posix_lock ? FUSE_POSIX_LOCKS : 0);
}

static int op_init(struct request *request)
{
	const struct fuse_init_in *in = &request->in.init;
	uint64_t offered = in->flags | (in->flags & FUSE_INIT_EXT ? (uint64_t)in->flags2 << 32 : 0);
	bool has_versions = (offered & PVFS_INIT_VERSIONS) && driver_of(offered) == DRIVER_PVFS;
	uint64_t flags = offered & wanted_flags(has_versions);

	if (in->major < FUSE_KERNEL_VERSION ||
	    (in->major == FUSE_KERNEL_VERSION && in->minor < OLDEST_MINOR))
		return -EPROTO;
	dispatch_reset();
	negotiated = flags;
	driver = driver_of(offered);
	mounted = true;
	request->out.init = (struct fuse_init_out){
		.major = FUSE_KERNEL_VERSION,
		.minor = FUSE_KERNEL_MINOR_VERSION,
		.max_readahead = in->max_readahead,
		.flags = (uint32_t)flags,
		.flags2 = (uint32_t)(flags >> 32),
		.max_background = BACKGROUND_REQUESTS,
		.congestion_threshold = BACKGROUND_REQUESTS * 3 / 4,
		.max_write = SHARE_MAX_TRANSFER,
		.max_pages = SHARE_MAX_TRANSFER / 4096,
		.time_gran = 1,
		.map_alignment = flags & FUSE_MAP_ALIGNMENT ? VHOST_WINDOW_CHUNK_SHIFT : 0,
	};
	return sizeof(request->out.init);
}

static int op_destroy(struct request *request)
{
	/* A reboot may follow, which QEMU 11.1 survives only with an empty window. */
	if (!dax_unmap_all())
		return MUST_WAIT;
	dispatch_reset();
	return 0;
}

static void forget_nodes(const struct message *in)
{
	if (in->header.opcode == FUSE_FORGET) {
		node_forget(in->header.nodeid, in->forget.nlookup);
		return;
	}
	for (size_t i = 0; i < in->batch_forget.count; i++) {
		struct fuse_forget_one one;

		memcpy(&one, in->list + i * sizeof(one), sizeof(one));
		node_forget(one.nodeid, one.nlookup);
	}
}

static int op_forget(struct request *request)
{
	forget_nodes(&request->in);
	nodes_tidy();
	return 0;
}

int dispatch_without_waiting(struct request *request)
{
	if (opcode_has_reply(request->in.header.opcode))
		return MUST_WAIT;
	forget_nodes(&request->in);
	return 0;
}

enum { NODE = 1, HANDLE = 2, CHANGES = 4, FRESH_PATH = 8 };

static const struct operation {
	int (*run)(struct request *request);
	unsigned int needs;
	enum share_op kind;
} operations[] = {
	[FUSE_INIT] = { op_init, 0, SHARE_OTHER },
	[FUSE_DESTROY] = { op_destroy, 0, SHARE_OTHER },
	[FUSE_FORGET] = { op_forget, 0, SHARE_OTHER },
	[FUSE_BATCH_FORGET] = { op_forget, 0, SHARE_OTHER },
	[FUSE_LOOKUP] = { op_look_up, NODE, SHARE_LOOKUP },
	[FUSE_GETATTR] = { op_get_attributes, NODE, SHARE_GETATTR },
	[FUSE_STATX] = { op_statx, NODE, SHARE_GETATTR },
	[FUSE_SETATTR] = { op_set_attributes, NODE | CHANGES, SHARE_CHANGE },
	[FUSE_STATFS] = { op_statfs, NODE, SHARE_OTHER },
	[FUSE_READLINK] = { op_read_link, NODE, SHARE_LOOKUP },
	[FUSE_SYMLINK] = { op_make, NODE | CHANGES | FRESH_PATH, SHARE_CHANGE },
	/* Linux does not retry the bind() of a socket. */
	[FUSE_MKNOD] = { op_make, NODE | CHANGES, SHARE_CHANGE },
	[FUSE_MKDIR] = { op_make, NODE | CHANGES | FRESH_PATH, SHARE_CHANGE },
	[FUSE_LINK] = { op_link, NODE | CHANGES, SHARE_CHANGE },
	[FUSE_UNLINK] = { op_remove, NODE | CHANGES, SHARE_CHANGE },
	[FUSE_RMDIR] = { op_remove, NODE | CHANGES, SHARE_CHANGE },
	[FUSE_RENAME] = { op_rename, NODE | CHANGES, SHARE_CHANGE },
	[FUSE_RENAME2] = { op_rename, NODE | CHANGES, SHARE_CHANGE },
	[FUSE_CREATE] = { op_create, NODE | CHANGES | FRESH_PATH, SHARE_CHANGE },
	[FUSE_TMPFILE] = { op_create, NODE | CHANGES, SHARE_CHANGE },
	[FUSE_OPEN] = { op_open, NODE | FRESH_PATH, SHARE_OPEN },
	[FUSE_OPENDIR] = { op_open, NODE, SHARE_OPEN },
	[FUSE_RELEASE] = { op_release, 0, SHARE_OTHER },
	[FUSE_RELEASEDIR] = { op_release, 0, SHARE_OTHER },
	[FUSE_FLUSH] = { op_flush, HANDLE, SHARE_OTHER },
	[FUSE_READ] = { op_read, HANDLE, SHARE_READ },
	[FUSE_READDIR] = { op_read_directory, HANDLE, SHARE_READDIR },
	[FUSE_READDIRPLUS] = { op_read_directory, HANDLE, SHARE_READDIR },
	[FUSE_WRITE] = { op_write, HANDLE | CHANGES, SHARE_WRITE },
	[FUSE_FSYNC] = { op_fsync, HANDLE, SHARE_FLUSH },
	[FUSE_FSYNCDIR] = { op_fsync, HANDLE, SHARE_FLUSH },
	[FUSE_SYNCFS] = { op_syncfs, NODE, SHARE_FLUSH },
	[FUSE_FALLOCATE] = { op_fallocate, HANDLE | CHANGES, SHARE_CHANGE },
	[FUSE_LSEEK] = { op_lseek, HANDLE, SHARE_OTHER },
	[FUSE_COPY_FILE_RANGE] = { op_copy_range, HANDLE | CHANGES, SHARE_CHANGE },
	[FUSE_SETXATTR] = { op_set_xattr, NODE | CHANGES, SHARE_CHANGE },
	[FUSE_GETXATTR] = { op_get_xattr, NODE, SHARE_GETATTR },
	[FUSE_LISTXATTR] = { op_list_xattrs, NODE, SHARE_GETATTR },
	[FUSE_REMOVEXATTR] = { op_remove_xattr, NODE | CHANGES, SHARE_CHANGE },
	[FUSE_GETLK] = { op_get_lock, HANDLE, SHARE_LOCK },
	[FUSE_SETLK] = { op_set_lock, HANDLE, SHARE_LOCK },
	[FUSE_SETLKW] = { op_set_lock, HANDLE, SHARE_LOCK },
	[FUSE_SETUPMAPPING] = { op_map, NODE | CHANGES, SHARE_OTHER },
	[FUSE_REMOVEMAPPING] = { op_unmap, 0, SHARE_OTHER },
	[PVFS_ATTACH_TABLE] = { op_attach_table, 0, SHARE_OTHER },
	[PVFS_SUBSCRIBE] = { op_subscribe, NODE, SHARE_OTHER },
	[PVFS_UNSUBSCRIBE] = { op_unsubscribe, NODE, SHARE_OTHER },
	[PVFS_READ_EVENTS] = { op_read_events, 0, SHARE_OTHER },
};

static struct operation operation_of(uint32_t opcode)
{
	return opcode < sizeof(operations) / sizeof(*operations) ? operations[opcode] :
								   (struct operation){ 0 };
}

enum share_op dispatch_kind(uint32_t opcode)
{
	return operation_of(opcode).kind;
}

int dispatch(struct request *request)
{
	struct operation operation = operation_of(request->in.header.opcode);
	int rc = 0;

	if (!operation.run)
		return -ENOSYS;
	if (!mounted && operation.run != op_init)
		return -ENOTCONN;
	if ((operation.needs & CHANGES) && options.read_only)
		return -EROFS;

	if (negotiated & PVFS_INIT_VERSIONS)
		versions_note_request(request->in.header.unique);
	if (revalidation_is_truncate(&request->in))
		operation.needs |= FRESH_PATH;
	request->node = NULL;
	request->handle = NULL;
	if (operation.needs & NODE)
		rc = node_get(request->in.header.nodeid, &request->node);
	if (operation.needs & HANDLE) {
		request->handle = handle_get(request->in.fh);
		rc = request->handle ? 0 : -EBADF;
	}
	if (rc == -ESTALE && (operation.needs & FRESH_PATH))
		revalidation_note_stale(&request->in.header);
	if (rc)
		return rc;

	if (operation.needs & FRESH_PATH)
		rc = revalidation_check(request);
	if (!rc) {
		rc = operation.run(request);
		revalidation_note_result(request, rc);
		if (rc == -ESTALE && (operation.needs & FRESH_PATH))
			revalidation_note_stale(&request->in.header);
	}
	if (request->node)
		node_put(request->node);
	if (request->handle && rc != MUST_TRANSFER)
		handle_put(request->handle);
	return rc == -EMFILE ? -ENFILE : rc;
}
