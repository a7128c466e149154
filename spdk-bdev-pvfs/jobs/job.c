/* SPDX-License-Identifier: BSD-3-Clause */
#include "job.h"

#include "spdk/log.h"

#define REMEMBERED 256

static TAILQ_HEAD(, job) jobs = TAILQ_HEAD_INITIALIZER(jobs);
const struct pvfs_error job_cancelled = { -ECANCELED, "the job was cancelled" };

static struct ended_job ended[REMEMBERED];
static uint64_t ended_count, failures;

void job_begin(struct job *job, const char *kind, const char *pool, const char *subject)
{
	static uint64_t last_id;

	*job = (struct job){ .kind = kind, .id = ++last_id };
	snprintf(job->pool, sizeof(job->pool), "%s", pool);
	snprintf(job->subject, sizeof(job->subject), "%s", subject);
	TAILQ_INSERT_TAIL(&jobs, job, link);
}

void job_end(struct job *job, const struct pvfs_error *failure)
{
	if (!job->id)
		return;
	TAILQ_REMOVE(&jobs, job, link);
	if (*job->subject || failure)
		ended[ended_count++ % REMEMBERED] =
			(struct ended_job){ *job, failure ? *failure : (struct pvfs_error){ 0 } };
	if (failure && failure->code != -ECANCELED) {
		SPDK_WARNLOG("the %s of %s has failed: %s\n", job->kind,
			     *job->subject ? job->subject : job->pool, failure->text);
		failures++;
	}
	job->id = 0;
}

struct job *job_next(const struct job *previous)
{
	return previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&jobs);
}

const struct ended_job *job_ended(unsigned int age)
{
	return age < REMEMBERED && age < ended_count ?
		       &ended[(ended_count - 1 - age) % REMEMBERED] :
		       NULL;
}

struct job *job_find(uint64_t id, struct pvfs_error *error)
{
	const struct ended_job *past;

	for (struct job *job = NULL; (job = job_next(job));) {
		if (job->id == id)
			return job;
	}
	pvfs_fail(error, -ENODEV, "there is no job %lu: it may have ended", id);
	for (unsigned int age = 0; (past = job_ended(age)); age++) {
		if (past->job.id == id && past->failure.code)
			*error = past->failure;
	}
	return NULL;
}

uint64_t job_failures(void)
{
	return failures;
}
