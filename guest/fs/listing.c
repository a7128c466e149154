// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * Reading directories. A reader that starts at the beginning gets the cached listing, if that still
 * stands, and then needs no request. Otherwise it reads from the server, and what it reads from the
 * beginning to the end becomes the cached listing.
 */
#include "node.h"

/* With the call, it fills an allocation of 16 KiB. */
#define LISTING_SIZE (SZ_16K - 512)
#define MANY_LOOKUPS 16

/* An open directory. The VFS lets one task at a time list it. */
struct reader {
	struct pvfs_handle *handle; /* NULL until the server is needed */

	/* At most one of these two is set. */
	struct pvfs_listing *cached;
	struct pvfs_call *reply;
	unsigned int listed; /* the byte at which its next entry lies, */
	loff_t position;     /* which is this place in the directory */

	struct pvfs_listing *collected; /* all entries up to the reply's end, or NULL */
};

/* Returns the entry at `*at` and steps over it, or returns NULL at the end or at a malformed one.
 */
static const struct fuse_dirent *next_entry(const struct pvfs_call *call, unsigned int *at)
{
	size_t lead = call->header.opcode == FUSE_READDIRPLUS ? sizeof(struct fuse_entry_out) : 0;
	const struct fuse_dirent *dirent = call->out + *at + lead;

	if (*at + lead + FUSE_NAME_OFFSET > call->result || !dirent->namelen ||
	    dirent->namelen > NAME_MAX || *at + lead + FUSE_DIRENT_SIZE(dirent) > call->result ||
	    memchr(dirent->name, '/', dirent->namelen))
		return NULL;
	*at += lead + FUSE_DIRENT_SIZE(dirent);
	return dirent;
}

/* Returns NULL if the server has counted no lookup. */
static const struct fuse_entry_out *entry_of(const struct fuse_dirent *dirent)
{
	const struct fuse_entry_out *entry =
		&container_of(dirent, struct fuse_direntplus, dirent)->entry_out;

	return entry->nodeid && !name_is_dot_dotdot(dirent->name, dirent->namelen) ? entry : NULL;
}

void pvfs_disown_listing(struct pvfs_call *call)
{
	const struct fuse_dirent *dirent;

	for (unsigned int at = 0; (dirent = next_entry(call, &at));) {
		if (entry_of(dirent))
			pvfs_forget(call->share, entry_of(dirent)->nodeid, 1);
	}
}

/* Saves the LOOKUP that is likely to follow. */
static void remember(struct dentry *parent, const struct fuse_dirent *dirent, u64 tick)
{
	const struct fuse_entry_out *entry = entry_of(dirent);
	struct qstr name = QSTR_INIT(dirent->name, dirent->namelen);
	DECLARE_WAIT_QUEUE_HEAD_ONSTACK(waiters);
	struct dentry *dentry;

	if (!entry)
		return;
	name.hash = full_name_hash(parent, name.name, name.len);
	dentry = begin_lookup(parent, &name, &waiters);
	if (IS_ERR(dentry)) {
		pvfs_forget(parent->d_sb->s_fs_info, entry->nodeid, 1);
		return;
	}

	if (d_in_lookup(dentry)) {
		struct dentry *alias = pvfs_splice_entry(dentry, entry, tick);

		d_lookup_done(dentry);
		drop_alias(alias);
	} else if (d_really_is_positive(dentry) &&
		   pvfs_inode_confirm(d_inode(dentry), entry, tick)) {
		pvfs_renew_name(dentry, entry, tick);
	} else {
		pvfs_expire_name(dentry);
		pvfs_forget(parent->d_sb->s_fs_info, entry->nodeid, 1);
	}
	dput(dentry);
}

/*
 * Attributes come with the first entries, and then for as long as someone stats them. But a program
 * that has looked at many files by name, as git does before it lists them, has those that it wants.
 */
static bool wants_attributes(struct inode *directory, loff_t position)
{
	struct pvfs_node *node = pvfs_node_of(directory);
	bool wanted = READ_ONCE(node->wants_attributes);
	bool has_them = READ_ONCE(node->lasts) && READ_ONCE(node->single_lookups) >= MANY_LOOKUPS;

	WRITE_ONCE(node->wants_attributes, false);
	WRITE_ONCE(node->single_lookups, 0);
	return pvfs_has(directory, FUSE_DO_READDIRPLUS) && !has_them &&
	       (wanted || !position || !pvfs_has(directory, FUSE_READDIRPLUS_AUTO));
}

static int open_on_server(struct reader *reader, struct file *file)
{
	struct pvfs_handle *handle;

	if (reader->handle)
		return 0;
	handle = pvfs_open_handle(file_inode(file), file->f_flags);
	if (IS_ERR(handle))
		return PTR_ERR(handle);
	smp_store_release(&reader->handle, handle); /* fsync() reads it without the VFS's lock */
	return 0;
}

static void drop_entries(struct reader *reader)
{
	pvfs_listing_put(reader->cached);
	if (reader->reply)
		pvfs_call_put(reader->reply);
	reader->cached = NULL;
	reader->reply = NULL;
	reader->listed = 0;
}

static void stop_collecting(struct reader *reader)
{
	pvfs_listing_put(reader->collected);
	reader->collected = NULL;
}

/* Returns false if the reply is malformed. */
static bool take_reply(struct reader *reader, struct file *file, const struct pvfs_call *call)
{
	const struct fuse_dirent *dirent;
	unsigned int at = 0;

	while ((dirent = next_entry(call, &at))) {
		if (call->header.opcode == FUSE_READDIRPLUS)
			remember(file->f_path.dentry, dirent, call->header.unique);
		if (reader->collected && !pvfs_listing_append(reader->collected, dirent))
			stop_collecting(reader);
	}
	if (!call->result && reader->collected) {
		pvfs_listing_keep(file_inode(file), reader->collected);
		reader->collected = NULL;
	}
	return at == call->result;
}

static int fetch_entries(struct reader *reader, struct file *file)
{
	struct inode *directory = file_inode(file);
	bool plus = wants_attributes(directory, reader->position);
	struct pvfs_call *call __free(pvfs_call) =
		pvfs_call_on(directory, plus ? FUSE_READDIRPLUS : FUSE_READDIR,
			     sizeof(struct fuse_read_in), LISTING_SIZE);
	int err = call ? open_on_server(reader, file) : -ENOMEM;

	if (err)
		return err;
	/* The server has said whether it was watching the directory when it opened it. */
	if (!reader->position && pvfs_has_versions(call->share) &&
	    (reader->handle->flags & FOPEN_KEEP_CACHE)) {
		stop_collecting(reader);
		reader->collected = pvfs_listing_alloc(reader->handle->tick);
	}
	*(struct fuse_read_in *)call->in =
		(struct fuse_read_in){ reader->handle->id, reader->position, LISTING_SIZE };
	call->handle = reader->handle;
	err = pvfs_call_run(call);
	if (err >= 0 && !take_reply(reader, file, call))
		err = -EIO;
	if (err < 0) {
		stop_collecting(reader);
		return err;
	}
	drop_entries(reader);
	reader->reply = no_free_ptr(call);
	return 0;
}

static const struct fuse_dirent *next_to_list(const struct reader *reader, unsigned int *at)
{
	const struct fuse_dirent *dirent;

	if (!reader->cached)
		return next_entry(reader->reply, at);
	if (*at == reader->cached->size)
		return NULL;
	dirent = reader->cached->entries + *at;
	*at += FUSE_DIRENT_SIZE(dirent);
	return dirent;
}

static int list(struct file *file, struct dir_context *context)
{
	struct reader *reader = file->private_data;
	const struct fuse_dirent *dirent;

	if (!context->pos || reader->position != context->pos) {
		drop_entries(reader);
		stop_collecting(reader);
		reader->position = context->pos;
		if (!context->pos)
			reader->cached = pvfs_listing_get(file_inode(file));
	}
	if (!reader->cached && (!reader->reply || reader->listed == reader->reply->result)) {
		int err = fetch_entries(reader, file);

		if (err)
			return err;
	}
	for (unsigned int at = reader->listed; (dirent = next_to_list(reader, &at));) {
		if (!dir_emit(context, dirent->name, dirent->namelen, dirent->ino,
			      dirent->type & S_DT_MASK))
			break;
		reader->listed = at;
		reader->position = context->pos = dirent->off;
	}
	return 0;
}

static int open_directory(struct inode *directory, struct file *file)
{
	struct reader *reader __free(kfree) = kzalloc(sizeof(*reader), GFP_KERNEL_ACCOUNT);
	int err;

	if (!reader)
		return -ENOMEM;
	reader->cached = pvfs_listing_get(directory);
	err = reader->cached ? 0 : open_on_server(reader, file);
	if (!err)
		file->private_data = no_free_ptr(reader);
	return err;
}

static int release_directory(struct inode *directory, struct file *file)
{
	struct reader *reader = file->private_data;

	drop_entries(reader);
	stop_collecting(reader);
	if (reader->handle)
		pvfs_handle_put(reader->handle);
	kfree(reader);
	return 0;
}

static int sync_directory(struct file *file, loff_t start, loff_t end, int datasync)
{
	struct reader *reader = file->private_data;
	/* Acquire: see open_on_server(). */
	const struct pvfs_handle *handle = smp_load_acquire(&reader->handle);

	if (handle)
		return pvfs_sync_handle(file_inode(file), handle, datasync);

	struct pvfs_handle *own __free(pvfs_handle) =
		pvfs_open_handle(file_inode(file), file->f_flags);

	return IS_ERR(own) ? PTR_ERR(own) : pvfs_sync_handle(file_inode(file), own, datasync);
}

const struct file_operations pvfs_directory_ops = {
	.open = open_directory,
	.release = release_directory,
	.llseek = generic_file_llseek,
	.read = generic_read_dir,
	.iterate_shared = list,
	.fsync = sync_directory,
	.setlease = NO_LEASES,
};
