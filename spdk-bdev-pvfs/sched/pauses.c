/* SPDX-License-Identifier: BSD-3-Clause */
#include "pauses.h"

#include "relaxed.h"

/* A pause is a gap between two ends that is so many times the usual one. */
#define PAUSE_GAPS 8
#define GAPS_REMEMBERED 32
#define CHANGE_ECHOES_NS 1000000000

void pauses_note_start(struct pauses *pauses, enum pvfs_op op, uint64_t now_ns)
{
	if (op != PVFS_OP_READ)
		STORE(pauses->changed_ns, now_ns);
}

void pauses_note_end(struct pauses *pauses, uint64_t now_ns)
{
	uint64_t last_ns = LOAD(pauses->last_end_ns), usual_ns = LOAD(pauses->usual_gap_ns);
	uint64_t changed_ns = LOAD(pauses->changed_ns);

	/* Those that are found together count as one. */
	if (now_ns <= last_ns)
		return;
	STORE(pauses->last_end_ns, now_ns);

	uint64_t gap_ns = now_ns - last_ns, longest_ns = PAUSE_GAPS * (usual_ns + GAPS_REMEMBERED);

	if (gap_ns > longest_ns && (!changed_ns || last_ns > changed_ns + CHANGE_ECHOES_NS)) {
		STORE(pauses->from_ns, last_ns);
		STORE(pauses->until_ns, now_ns);
	}
	gap_ns = gap_ns < longest_ns ? gap_ns : longest_ns;
	STORE(pauses->usual_gap_ns, (usual_ns * (GAPS_REMEMBERED - 1) + gap_ns) / GAPS_REMEMBERED);
}

uint64_t pauses_since(const struct pauses *pauses, uint64_t since_ns)
{
	uint64_t from_ns = LOAD(pauses->from_ns), until_ns = LOAD(pauses->until_ns);

	from_ns = from_ns > since_ns ? from_ns : since_ns;
	return until_ns > from_ns ? until_ns - from_ns : 0;
}
