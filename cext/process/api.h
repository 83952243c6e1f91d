/* The calls that Python's standard library lacks. Each returns -1 and sets errno on failure. */
long trace(int request, int tid, uintptr_t address, uintptr_t data);
int open_signal_descriptor(int signal);

/* ---- sequences.c: counts every run of `length` opcodes in a stream ---- */

/* The last eight ids, 16 bits each, the newest lowest. */
typedef struct {
    uint64_t low, high;
    uint64_t position;
} history_t;

typedef struct {
    uint64_t low, high;
    uint64_t count;
    uint64_t disjoint; /* occurrences that do not overlap, taken from the left */
    uint64_t last;     /* the position of the last of those */
} sequence_t;

typedef struct {
    sequence_t *slots;
    uint32_t capacity, used; /* the capacity is a power of two */
    int length;
} sequence_table_t;

/* Returns how many ids it took, which is fewer than `count` if the table needs to grow.
   `histories` has one entry for each loop, since a thread's loops interleave. */
uint64_t count_sequences(sequence_table_t *table, history_t *histories, const uint8_t *loop_of_id,
                         const uint16_t *ids, uint64_t count);
void move_sequences(const sequence_table_t *from, sequence_table_t *to);

/* The same for a length of 2, at a third of the cost. A pair is counted in the column of its second
   id and in row 2 * first, or the row after if the first ended a disjoint pair with itself.
   `rows` has the next row for each loop. */
void count_pairs(uint64_t *matrix, uint32_t width, uint32_t *rows, const uint8_t *loop_of_id,
                 const uint16_t *ids, uint64_t count);
