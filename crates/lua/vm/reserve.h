/* The memory that serves compiled code when malloc fails. src/allocator.rs defines these. */
#pragma once

#include <stddef.h>

/* Whether the reserve has all that compiled code may need. The first call maps it. */
int uh_is_reserve_ready(void);
void *uh_take_from_reserve(size_t size);
int uh_is_from_reserve(void *block);
void uh_return_to_reserve(void *block, size_t size);
