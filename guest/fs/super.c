// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Mounting and unmounting. */
#include <linux/backing-dev.h>
#include <linux/fs_context.h>
#include <linux/fs_parser.h>
#include <linux/module.h>
#include <linux/seq_file.h>
#include <linux/statfs.h>

#include "mount.h"
#include "node.h"

#define DEFAULT_TIMEOUT_S 30
#define READ_AHEAD_PAGES 64U

/* The protocol that we speak, whatever the kernel's header has. virtio-fs is no older than 27. */
#define OUR_MINOR 41
#define OLDEST_MINOR 27

/*
 * O_TRUNC is left to SETATTR, which orders it after the writes that are under way. FUSE_ABORT_ERROR
 * means nothing on virtio-fs, but tells pvfs-share that we retry an open after ESTALE.
 */
#define WANTED_FEATURES                                                                            \
	(FUSE_INIT_EXT | FUSE_ASYNC_READ | FUSE_ASYNC_DIO | FUSE_BIG_WRITES | FUSE_MAX_PAGES |     \
	 FUSE_PARALLEL_DIROPS | FUSE_SETXATTR_EXT | FUSE_CREATE_SUPP_GROUP | FUSE_CACHE_SYMLINKS | \
	 FUSE_DIRECT_IO_ALLOW_MMAP | FUSE_AUTO_INVAL_DATA | FUSE_WRITEBACK_CACHE |                 \
	 FUSE_DO_READDIRPLUS | FUSE_READDIRPLUS_AUTO | FUSE_POSIX_ACL | FUSE_DONT_MASK |           \
	 FUSE_HANDLE_KILLPRIV_V2 | FUSE_FLOCK_LOCKS | FUSE_POSIX_LOCKS | FUSE_ABORT_ERROR |        \
	 PVFS_INIT_VERSIONS)

struct workqueue_struct *pvfs_workqueue;
static struct kmem_cache *nodes;

static struct inode *alloc_node(struct super_block *sb)
{
	struct pvfs_node *node = alloc_inode_sb(sb, nodes, GFP_KERNEL);

	if (!node)
		return NULL;
	memset_startat(node, 0, id);
	INIT_LIST_HEAD(&node->writers);
	mutex_init(&node->locking);
	return &node->inode;
}

static void free_node(struct inode *inode)
{
	if (S_ISLNK(inode->i_mode))
		kfree(inode->i_link);
	kmem_cache_free(nodes, pvfs_node_of(inode));
}

static void evict_node(struct inode *inode)
{
	struct pvfs_node *node = pvfs_node_of(inode);
	u64 lookups = atomic64_read(&node->lookups);

	truncate_inode_pages_final(inode->i_mapping);
	clear_inode(inode);
	pvfs_listing_put(node->listing);
	/* At an umount, DESTROY stands for all. */
	if (!lookups || !(inode->i_sb->s_flags & SB_ACTIVE))
		return;
	pvfs_forget(pvfs_share_of(inode), node->id, lookups);
	if (!inode->i_nlink && pvfs_is_large(inode))
		pvfs_hasten_forgets(pvfs_share_of(inode));
}

static int get_statistics(struct dentry *dentry, struct kstatfs *statistics)
{
	struct fuse_statfs_out out;
	int err = pvfs_ask(d_inode(dentry), FUSE_STATFS, NULL, 0, &out, sizeof(out));

	if (err)
		return err;
	statistics->f_type = FUSE_SUPER_MAGIC;
	statistics->f_bsize = out.st.bsize;
	statistics->f_frsize = out.st.frsize;
	statistics->f_blocks = out.st.blocks;
	statistics->f_bfree = out.st.bfree;
	statistics->f_bavail = out.st.bavail;
	statistics->f_files = out.st.files;
	statistics->f_ffree = out.st.ffree;
	statistics->f_namelen = min_t(u32, out.st.namelen, NAME_MAX);
	return 0;
}

static int sync_share(struct super_block *sb, int wait)
{
	struct fuse_syncfs_in in = {};
	int err = 0;

	if (wait && sb->s_root)
		err = pvfs_ask(d_inode(sb->s_root), FUSE_SYNCFS, &in, sizeof(in), NULL, 0);
	return err == -ENOSYS ? 0 : err;
}

static void disconnect(struct super_block *sb)
{
	struct pvfs_share *share = sb->s_fs_info;
	struct pvfs_call *call =
		pvfs_call_alloc(share, FUSE_DESTROY, 0, 0, 0, 0, GFP_KERNEL | __GFP_NOFAIL);

	pvfs_versions_stop(share);
	pvfs_call_run(call);
	pvfs_call_put(call);
	pvfs_unclaim(share);
}

static int show_options(struct seq_file *out, struct dentry *root)
{
	seq_printf(out, ",timeout=%u", READ_ONCE(pvfs_share_of(d_inode(root))->timeout_s));
	return 0;
}

static int show_counters(struct seq_file *out, struct dentry *root)
{
	const struct pvfs_share *share = root->d_sb->s_fs_info;
	const struct pvfs_device *device = &share->device;

	seq_printf(out,
		   "requests=%lld kicks=%lu interrupts=%lu fallbacks_busy=%lu fallbacks_late=%lu",
		   atomic64_read(&share->clock) / 2, pvfs_device_counter(device, PVFS_KICKS),
		   pvfs_device_counter(device, PVFS_INTERRUPTS),
		   pvfs_device_counter(device, PVFS_FALLBACKS_BUSY),
		   pvfs_device_counter(device, PVFS_FALLBACKS_LATE));
	return 0;
}

static const struct super_operations super_ops = {
	.alloc_inode = alloc_node,
	.free_inode = free_node,
	.evict_inode = evict_node,
	.statfs = get_statistics,
	.sync_fs = sync_share,
	.put_super = disconnect,
	.show_options = show_options,
	.show_stats = show_counters,
};

static int negotiate(struct pvfs_share *share)
{
	struct pvfs_call *call __free(pvfs_call) =
		pvfs_call_alloc(share, FUSE_INIT, 0, sizeof(struct fuse_init_in),
				sizeof(struct fuse_init_out), 0, GFP_KERNEL);

	if (!call)
		return -ENOMEM;
	*(struct fuse_init_in *)call->in = (struct fuse_init_in){
		.major = FUSE_KERNEL_VERSION,
		.minor = OUR_MINOR,
		.max_readahead = PVFS_MAX_PAGES * PAGE_SIZE,
		.flags = lower_32_bits(WANTED_FEATURES),
		.flags2 = upper_32_bits(WANTED_FEATURES),
	};

	const struct fuse_init_out *out = call->out;
	int err = pvfs_call_run(call);

	if (err < 0)
		return err;
	if (out->major != FUSE_KERNEL_VERSION || out->minor < OLDEST_MINOR ||
	    out->max_write < PAGE_SIZE)
		return -EPROTO;
	share->features = (out->flags | (u64)out->flags2 << 32) & WANTED_FEATURES;
	share->max_pages = min(share->max_pages, out->max_write >> PAGE_SHIFT);
	if (share->features & FUSE_MAX_PAGES)
		share->max_pages = clamp_t(u32, out->max_pages, 1, share->max_pages);
	return 0;
}

static int make_root(struct super_block *sb)
{
	const struct fuse_entry_out entry = { .nodeid = FUSE_ROOT_ID, .attr.mode = S_IFDIR };
	struct inode *inode = pvfs_inode_get(sb, &entry, 0);
	int err;

	if (IS_ERR(inode))
		return PTR_ERR(inode);
	pvfs_expire(inode);
	err = pvfs_refresh(inode);
	if (err) {
		iput(inode);
		return err;
	}
	sb->s_root = d_make_root(inode);
	set_default_d_op(sb, &pvfs_dentry_ops);
	return sb->s_root ? 0 : -ENOMEM;
}

static int fill_super(struct super_block *sb, struct fs_context *context)
{
	struct pvfs_share *share = sb->s_fs_info;
	int err = super_setup_bdi(sb) ?: pvfs_claim(share);

	if (err == -ENOENT)
		errorfc(context, "no virtio-fs device has the tag %s", share->tag);
	if (err == -EBUSY)
		errorfc(context, "%s is still mounted, as virtiofs or from a dead server",
			share->tag);
	if (err)
		return err;

	sb->s_op = &super_ops;
	sb->s_xattr = pvfs_xattr_handlers;
	sb->s_magic = FUSE_SUPER_MAGIC;
	sb->s_blocksize = PAGE_SIZE;
	sb->s_blocksize_bits = PAGE_SHIFT;
	sb->s_maxbytes = MAX_LFS_FILESIZE;
	sb->s_time_gran = 1;
	pvfs_events_start(sb);
	err = negotiate(share) ?: pvfs_versions_start(share);
	if (!err) {
		sb->s_flags |= SB_NOSEC | (share->features & FUSE_POSIX_ACL ? SB_POSIXACL : 0);
		sb->s_bdi->ra_pages = READ_AHEAD_PAGES;
		sb->s_bdi->io_pages = share->max_pages;
		err = make_root(sb);
	}
	if (err) {
		pvfs_versions_stop(share);
		pvfs_unclaim(share);
	}
	return err;
}

static int is_same_share(struct super_block *sb, struct fs_context *context)
{
	const struct pvfs_share *share = sb->s_fs_info;

	return !strcmp(share->tag, context->source) && !READ_ONCE(share->stopped);
}

static int get_tree(struct fs_context *context)
{
	struct pvfs_share *share = context->s_fs_info;
	struct super_block *sb;
	int err = 0;

	if (!context->source || strscpy(share->tag, context->source) <= 0)
		return invalfc(context, "the source must be a tag of 1 to %d bytes", PVFS_MAX_TAG);
	sb = sget_fc(context, is_same_share, set_anon_super_fc);
	if (IS_ERR(sb))
		return PTR_ERR(sb);
	if (!sb->s_root)
		err = fill_super(sb, context);
	if (err) {
		deactivate_locked_super(sb);
		return err;
	}
	sb->s_flags |= SB_ACTIVE;
	context->root = dget(sb->s_root);
	return 0;
}

static const struct fs_parameter_spec parameters[] = { fsparam_u32("timeout", 0), {} };

static int parse_parameter(struct fs_context *context, struct fs_parameter *parameter)
{
	struct pvfs_share *share = context->s_fs_info;
	struct fs_parse_result result;
	int err = fs_parse(context, parameters, parameter, &result);

	if (!err)
		share->timeout_s = result.uint_32;
	return err;
}

static int reconfigure(struct fs_context *context)
{
	struct super_block *sb = context->root->d_sb;
	struct pvfs_share *share = sb->s_fs_info, *wanted = context->s_fs_info;

	WRITE_ONCE(share->timeout_s, wanted->timeout_s);
	/* A dead server must not prevent the remount that precedes a shutdown. */
	sync_filesystem(sb);
	return 0;
}

static void free_context(struct fs_context *context)
{
	kfree(context->s_fs_info);
}

static const struct fs_context_operations context_ops = {
	.parse_param = parse_parameter,
	.get_tree = get_tree,
	.reconfigure = reconfigure,
	.free = free_context,
};

static int init_context(struct fs_context *context)
{
	struct pvfs_share *share = kzalloc(sizeof(*share), GFP_KERNEL);

	if (!share)
		return -ENOMEM;
	share->timeout_s = context->root ? pvfs_share_of(d_inode(context->root))->timeout_s :
					   DEFAULT_TIMEOUT_S;
	context->s_fs_info = share;
	context->ops = &context_ops;
	return 0;
}

static void free_share(struct rcu_head *rcu)
{
	struct pvfs_share *share = container_of(rcu, struct pvfs_share, rcu);

	pvfs_versions_free(share);
	kfree(share);
}

static void kill_share(struct super_block *sb)
{
	struct pvfs_share *share = sb->s_fs_info;

	pvfs_events_stop(share);
	kill_anon_super(sb);
	pvfs_device_destroy(&share->device);
	/* A path walk under RCU may still look at it. */
	call_rcu(&share->rcu, free_share);
}

static struct file_system_type type = {
	.owner = THIS_MODULE,
	.name = "pvfs",
	.init_fs_context = init_context,
	.parameters = parameters,
	.kill_sb = kill_share,
};
MODULE_ALIAS_FS("pvfs");

static void construct_node(void *node)
{
	inode_init_once(&((struct pvfs_node *)node)->inode);
}

int __init pvfs_fs_init(void)
{
	int err = -ENOMEM;

	nodes = kmem_cache_create("pvfs_node", sizeof(struct pvfs_node), 0,
				  SLAB_RECLAIM_ACCOUNT | SLAB_ACCOUNT, construct_node);
	if (!nodes)
		return err;
	pvfs_workqueue = alloc_workqueue("pvfs", WQ_MEM_RECLAIM | WQ_PERCPU, 0);
	if (!pvfs_workqueue)
		goto destroy_nodes;
	err = register_virtio_driver(&pvfs_share_driver);
	if (err)
		goto destroy_workqueue;
	err = register_filesystem(&type);
	if (!err)
		return 0;

	unregister_virtio_driver(&pvfs_share_driver);
destroy_workqueue:
	destroy_workqueue(pvfs_workqueue);
destroy_nodes:
	kmem_cache_destroy(nodes);
	return err;
}

void pvfs_fs_exit(void)
{
	unregister_filesystem(&type);
	unregister_virtio_driver(&pvfs_share_driver);
	destroy_workqueue(pvfs_workqueue);
	rcu_barrier(); /* for free_node() and free_share() */
	kmem_cache_destroy(nodes);
}
