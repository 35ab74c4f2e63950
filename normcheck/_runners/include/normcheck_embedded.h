/* The part of normcheck.h that judges a kernel by itself, under -DNORMCHECK_EMBEDDED. It uses no
 * heap and no formatted output of the C library. normcheck_cases.h has the cases.
 *
 * Optional definitions, before normcheck.h is included:
 *     NORMCHECK_PRINT(text)   prints a string. By default to standard output, through write(1, ...)
 *                             on a board
 *     NORMCHECK_VERBOSE       prints every case's id before it runs, and then its verdict
 */
#ifndef NORMCHECK_EMBEDDED_H
#define NORMCHECK_EMBEDDED_H

#if !defined(NORMCHECK_PRINT) && NCI_HOSTED
#define NORMCHECK_PRINT(text) (fputs(text, stdout), fflush(stdout))
#elif !defined(NORMCHECK_PRINT)
#include <unistd.h>
#define NORMCHECK_PRINT(text) (void)!write(1, text, strlen(text))
#endif

/* The right values of one output, in logical order. */
typedef struct nci_answer {
    const char *name;
    /* The least and the most. Two NaNs ask for a NaN, and one admits anything. */
    const void *low, *high;
    /* If truncation would show: each answer cut toward zero, and whether that changes it (1), and
     * is the first of its size to be changed (2). */
    const void *cut, *kinds;
    size_t scale_width; /* for codes with scales of the kernel's own: the channels of one scale */
    unsigned char is_saved, is_conclusive, pads_with_zeros;
} nci_answer;

typedef struct nci_case {
    const char *lines; /* as on the wire, but with floats in hexadecimal */
    const void *const *inputs, *const *clean_inputs; /* the second without poison, or NULL */
    const nci_answer *answers;
    int answer_count, op;
    /* Of the cases with one number, most have to be decided. With 0, none has to. */
    int family;
    unsigned char is_required; /* it must not be unsupported */
} nci_case;

#include "normcheck_cases.h"

enum { NCI_PASS, NCI_FAIL, NCI_ERRED, NCI_DECLINED, NCI_UNDECIDED, NCI_VERDICTS };
enum { NCI_AS_IT_IS, NCI_SECOND_FILL, NCI_CLEAN_PADDING };

/* ---- In place of the C library ------------------------------------------------------------- */

static union {
    uint64_t alignment;
    unsigned char bytes[NCI_TENSOR_BYTES + NCI_TENSORS * (NCI_MARGIN + sizeof(nc_tensor) + 8) + 8];
} nci_arena;
static size_t nci_arena_used;

static inline void *nci_allocate(size_t bytes) {
    void *memory = nci_arena.bytes + nci_arena_used;
    if (bytes > sizeof nci_arena.bytes - nci_arena_used) return NULL;
    nci_arena_used += (bytes + 7) / 8 * 8;
    return memory;
}

/* Reads a whole number, inf, or a float such as 0x1bp-3. */
static inline double nci_number(const char *text, char **end) {
    const char *at = text + (*text == ' '), *first;
    const int is_negative = *at == '-';
    double value = 0, power;
    first = at += is_negative;
    if (!strncmp(at, "inf", 3)) {
        at += 3, value = nci_from_bits((uint64_t)0x7FF << 52);
    } else if (!strncmp(at, "0x", 2)) {
        char *rest;
        at += 2, value = (double)nci_hexadecimal(&at);
        for (power = nci_number(at + 1, &rest); power < 0; power++) value /= 2;
        for (at = rest; power > 0; power--) value *= 2;
    }
    for (; *at >= '0' && *at <= '9'; at++) value = 10 * value + (*at - '0');
    if (end) *end = (char *)(uintptr_t)(at == first ? text : at);
    return is_negative ? -value : value;
}

static inline char *nci_digits(char *end, uint64_t number) {
    do *--end = (char)('0' + number % 10);
    while ((number /= 10) != 0);
    return end;
}

/* Nine digits at most, written backwards from `end`. */
static inline const char *nci_decimal(char *end, double value) {
    double size = value < 0 ? -value : value;
    int power = 8, places;
    uint64_t digits;
    if (nci_is_nan(value)) return "nan";
    if (nci_to_bits(size) >> 52 == 0x7FF) return value < 0 ? "-inf" : "inf";
    if (!(size > 0)) return "0";
    for (; size >= 1e9; size /= 10) power++;
    for (; size < 1e8; size *= 10) power--;
    digits = (uint64_t)(size + 0.5);
    places = power < -4 || power > 8 ? 8 : 8 - power;
    if (power < -4 || power > 8) {
        end = nci_digits(end, (uint64_t)(power < 0 ? -power : power));
        *--end = power < 0 ? '-' : '+', *--end = 'e';
    }
    for (; places && digits % 10 == 0; places--) digits /= 10;
    for (; places; digits /= 10) {
        *--end = (char)('0' + digits % 10);
        if (!--places) *--end = '.';
    }
    end = nci_digits(end, digits);
    if (value < 0) *--end = '-';
    return end;
}

/* One conversion of printf, without its width and precision. `*format` moves to its letter. */
static inline const char *nci_convert(char *end, const char **format, va_list *arguments) {
    int longs = 0;
    int64_t number;
    for (++*format; **format && strchr("0123456789.*+-# hlzt", **format); ++*format) {
        if (**format == 'l') longs++;
        if (strchr("zt", **format)) longs = 1 + (sizeof(size_t) > sizeof(long));
        if (**format == '*') (void)va_arg(*arguments, int);
    }
    if (**format == 's') return va_arg(*arguments, const char *);
    if (**format == 'c') return *--end = (char)va_arg(*arguments, int), end;
    if (**format && strchr("efgEFGa", **format))
        return nci_decimal(end, va_arg(*arguments, double));
    if (!**format || !strchr("diuxXop", **format)) return "%";
    number = longs > 1 ? va_arg(*arguments, long long)
             : longs || **format == 'p' ? va_arg(*arguments, long) : va_arg(*arguments, int);
    end = nci_digits(end, number < 0 ? 0 - (uint64_t)number : (uint64_t)number);
    if (number < 0) *--end = '-';
    return end;
}

static inline void nci_print_to(char *text, size_t room, const char *format, va_list arguments) {
    va_list rest;
    va_copy(rest, arguments);
    for (; *format; format += *format != '\0') {
        char own[32] = {0};
        const char *part = *format == '%' ? nci_convert(own + 31, &format, &rest) : own;
        if (part == own) own[0] = *format;
        for (; part && *part && room > 1; room--) *text++ = *part++;
    }
    *text = '\0';
    va_end(rest);
}

static inline void nci_say(const char *format, ...) {
    char text[NCI_LIST];
    va_list arguments;
    va_start(arguments, format);
    nci_print_to(text, sizeof text, format, arguments);
    va_end(arguments);
    NORMCHECK_PRINT(text);
}

/* ---- One call ------------------------------------------------------------------------------ */

static inline void nci_load_lines(nci_head *head, char *room, const char *lines) {
    for (head->text = room, head->size = 0; *lines; lines++) {
        const int is_escaped = *lines == '\\';
        lines += is_escaped;
        room[head->size++] = is_escaped && *lines == 'n' ? '\n' : *lines == '\n' ? '\0' : *lines;
    }
}

static inline int nci_run_case(nc_call *call, const nci_case *own, nc_kernel kernel, int variant) {
    static char lines[NCI_LINE_BYTES];
    const void *const *inputs = variant == NCI_CLEAN_PADDING ? own->clean_inputs : own->inputs;
    const char *problem;
    int status = NC_OK, i;
    nci_arena_used = 0;
    nci_load_lines(&call->nci_case, lines, own->lines);
    if ((problem = nci_set_up(call, &status)) != NULL) return nc_error(call, "%s", problem);
    for (i = 0; i < call->nci_count && status == NC_OK; i++) {
        nc_tensor *t = &call->nci_tensors[i];
        const int has_codes = t->itemsize == 1 || t->nci_format >= NCI_U8;
        if (!t->nci_is_output) memcpy(t->nci_base, *inputs++, t->nci_bytes);
        else if (variant == NCI_SECOND_FILL && has_codes && !t->nci_shares)
            memset(t->nci_base, NCI_SECOND_FILL_BYTE, t->nci_bytes);
    }
    return status == NC_OK ? nci_call_kernel(call, kernel) : status;
}

/* Whether the kernel has asked for, or declared, one of the words of a `needs` line. */
static inline int nci_meets(const nc_call *call, const char *words) {
    while (*words) {
        char word[96] = "";
        const size_t length = strcspn(words, " ");
        strncat(word, words, length < sizeof word ? length : sizeof word - 1);
        if (*word == '+' &&
            (nci_is_promised(word + 1) || nci_lists(call->nci_fetched, "", word + 1)))
            return 1;
        if (*word == '-' ? call->nci_gives[0] && !nci_lists(call->nci_gives, "", word + 1)
                         : nci_lists(call->nci_fetched, "", word) ||
                               nci_lists(call->nci_in_place, "", word))
            return 1;
        words += length + (words[length] != '\0');
    }
    return 0;
}

/* NC_OK, unless a kernel that returned that has still not done the case. */
static inline int nci_check_use(nc_call *call) {
    const char *line = NULL;
    int i, given = 0;
    for (i = 0; i < call->nci_count; i++) {
        const nc_tensor *t = &call->nci_tensors[i];
        given |= nci_is_sent(t);
        call->nci_cannot_share |= t->nci_shares && t->nci_is_left_out;
    }
    if (!given || call->nci_cannot_share)
        return nc_unsupported(call, "its outputs are not those that the kernel declares");
    while ((line = nci_line(&call->nci_case, "must", line)) != NULL)
        if (!nci_meets(call, line)) return nc_error(call, "the kernel never fetched %s", line);
    while ((line = nci_line(&call->nci_case, "needs", line)) != NULL)
        if (!nci_meets(call, line)) return nc_unsupported(call, "it never fetched %s", line);
    return NC_OK;
}

/* ---- The verdict --------------------------------------------------------------------------- */

static inline size_t nci_elements(const nc_tensor *t) { return t->n * t->c * t->d * t->h * t->w; }

/* The offset of the element at a logical position, whose index is stored. */
static inline size_t nci_place(const nc_tensor *t, size_t at, size_t index[5]) {
    index[4] = at % t->w, at /= t->w;
    index[3] = at % t->h, at /= t->h;
    index[2] = at % t->d, at /= t->d;
    index[1] = at % t->c, index[0] = at / t->c;
    return nc_offset(t, index[0], index[1], index[2], index[3], index[4]);
}

static inline uint64_t nci_bits_at(const nc_tensor *t, const void *data, size_t offset) {
    uint64_t bits = 0;
    memcpy(&bits, (const unsigned char *)data + offset * t->itemsize, t->itemsize);
    return bits;
}

/* Ordered as the values are, with -0 below 0. By the bits, so that -ffast-math changes nothing. */
static inline uint64_t nci_rank(double value) {
    const uint64_t bits = nci_to_bits(value);
    return bits >> 63 ? ~bits : bits | (uint64_t)1 << 63;
}

static inline int nci_is_finite(double value) { return (~nci_to_bits(value) >> 52 & 0x7FF) != 0; }

/* 0 for a right value. For a wrong one, how many widths of its interval it lies outside, plus 1. */
static inline double nci_wrongness(double value, double low, double high) {
    const double most = 1e300, distance = value < low ? low - value : value - high;
    if (nci_is_nan(low)) return nci_is_nan(high) && !nci_is_nan(value) ? most : 0;
    if (nci_is_nan(value)) return most;
    if (nci_rank(low) <= nci_rank(value) && nci_rank(value) <= nci_rank(high)) return 0;
    if (!nci_is_finite(distance)) return most;
    return 1 + (distance > 0 ? distance : 0) / (high > low ? high - low : 1e-45);
}

static inline void nci_say_element(nc_call *call, const nc_tensor *t, size_t at, size_t wrong,
                                   const double values[3]) {
    char place[80] = "", digits[24] = {0};
    const char *axis;
    size_t index[5];
    nci_place(t, at, index);
    for (axis = t->nci_axes; *axis; axis++) {
        const char name[4] = {' ', *axis, '=', '\0'};
        if (nci_axis(*axis) >= 0)
            strcat(strcat(place, name), nci_digits(digits + 23, index[nci_axis(*axis)]));
    }
    nc_error(call, "%s at%s is %g, not from %g to %g; %lu of %lu elements are wrong", t->name,
             place, values[0], values[1], values[2], (unsigned long)wrong,
             (unsigned long)nci_elements(t));
}

/* Gives the worst element's wrongness, and describes it if that is above `worst_so_far`. */
static inline double nci_compare(nc_call *call, const nc_tensor *t, const nci_answer *answer,
                                 double worst_so_far) {
    const nc_tensor *scales = answer->scale_width ? nci_find(call, "scale", 1) : NULL;
    const int format = scales ? (int)NCI_F32 : (int)t->nci_format;
    size_t at, index[5], worst_at = 0, wrong = 0;
    double worst = 0, values[3], kept[3] = {0, 0, 0};
    for (at = 0; at < nci_elements(t); at++) {
        double wrongness;
        values[0] = nc_get(t, nci_place(t, at, index));
        if (scales) {
            const size_t block = index[1] / answer->scale_width;
            const size_t offset = nc_offset(scales, index[0], block, index[2], index[3], index[4]);
            values[0] = (double)((float)values[0] * (float)nc_get(scales, offset));
        }
        values[1] = nci_load(format, answer->low, at);
        values[2] = nci_load(format, answer->high, at);
        wrongness = nci_wrongness(values[0], values[1], values[2]);
        wrong += wrongness > 0;
        if (wrongness > worst) worst = wrongness, worst_at = at, memcpy(kept, values, sizeof kept);
    }
    if (worst > worst_so_far) nci_say_element(call, t, worst_at, wrong, kept);
    return worst;
}

static inline int nci_is_truncated(const nc_tensor *t, const nci_answer *answer) {
    size_t at, index[5], all[3] = {0, 0, 0}, same[3] = {0, 0, 0};
    for (at = 0; answer->cut && at < nci_elements(t); at++) {
        const unsigned char kind = ((const unsigned char *)answer->kinds)[at];
        all[kind]++;
        same[kind] += nci_bits_at(t, t->data, nci_place(t, at, index)) ==
                      nci_bits_at(t, answer->cut, at);
    }
    return answer->cut && (double)same[2] >= NCI_NEARLY_ALL * (double)all[2] &&
           same[1] + same[2] >= NCI_LEAST_TRUNCATED &&
           (double)(same[1] + same[2]) >= NCI_MOSTLY * (double)(all[1] + all[2]);
}

static inline int nci_is_zero(double value) { return nci_to_bits(value) << 1 == 0; }

static inline int nci_has_dirty_padding(const nc_tensor *t) {
    size_t at, index[5], others = 0;
    for (at = 0; at < t->count; at++)
        others += !nci_is_zero(nci_load(t->nci_format, nci_run(t, at * t->itemsize), 0));
    for (at = 0; at < nci_elements(t); at++)
        others -= !nci_is_zero(nc_get(t, nci_place(t, at, index)));
    return others != 0;
}

/* What the kernel wrote where it should not. */
static inline int nci_check_memory(nc_call *call) {
    int i;
    for (i = 0; i < call->nci_count; i++) {
        const nc_tensor *t = &call->nci_tensors[i];
        if (nci_hash_data(t) != t->nci_sealed_data)
            return nc_error(call, "the kernel changed its input %s", t->name);
        if (nci_overrun(t, 0) || nci_overrun(t, 1) ||
            (t->nci_is_output && nci_hash_gaps(t) != t->nci_sealed_gaps))
            return nc_error(call, "the kernel wrote outside the elements of %s", t->name);
    }
    return NC_OK;
}

/* The outputs of a case's first call, in logical order, for further calls to be held against. */
static union {
    uint64_t alignment;
    unsigned char bytes[NCI_KEPT_BYTES + 8];
} nci_kept;

/* Whether an element, held against its kept value, shows what this variant looks for. */
static inline int nci_shows(int variant, const nc_tensor *t, const void *kept, size_t offset,
                            double largest) {
    const double before = nci_load(t->nci_format, kept, 0), now = nc_get(t, offset);
    const double gap = before > now ? before - now : now - before;
    const uint64_t first = nci_bits_at(t, kept, 0), second = nci_bits_at(t, t->data, offset);
    if (variant == NCI_SECOND_FILL)
        return !t->nci_shares && first == t->nci_fill && (second & 0xFF) == NCI_SECOND_FILL_BYTE;
    if (t->nci_format >= NCI_U8) return gap > 1;
    return nci_is_finite(now) && (!nci_is_finite(gap) || gap > NCI_MATERIAL_SHARE * largest);
}

/* Keeps the outputs; or for another variant, gives the name of one that shows something. */
static inline const char *nci_hold_against_first(nc_call *call, int variant) {
    unsigned char *kept = nci_kept.bytes;
    size_t at, index[5];
    int i;
    for (i = 0; i < call->nci_count; i++) {
        const nc_tensor *t = &call->nci_tensors[i];
        double largest = 0;
        if (!nci_is_sent(t)) continue;
        for (at = 0; variant == NCI_CLEAN_PADDING && at < nci_elements(t); at++) {
            const double value = nc_get(t, nci_place(t, at, index));
            if (nci_is_finite(value) && (value < 0 ? -value : value) > largest)
                largest = value < 0 ? -value : value;
        }
        for (at = 0; at < nci_elements(t); at++, kept += t->itemsize) {
            const size_t offset = nci_place(t, at, index);
            if (variant == NCI_AS_IT_IS)
                memcpy(kept, (unsigned char *)t->data + offset * t->itemsize, t->itemsize);
            else if (nci_shows(variant, t, kept, offset, largest))
                return t->name;
        }
        kept += (8 - (size_t)(kept - nci_kept.bytes) % 8) % 8;
    }
    return NULL;
}

/* 1 if a float still holds its fill. 2 if a code does, which it may by right. */
static inline int nci_holds_fill(const nc_tensor *t) {
    size_t at, index[5];
    for (at = 0; !t->nci_shares && at < nci_elements(t); at++)
        if (nci_bits_at(t, t->data, nci_place(t, at, index)) == t->nci_fill)
            return t->itemsize == 1 || t->nci_format >= NCI_U8 ? 2 : 1;
    return 0;
}

typedef struct nci_findings {
    double worst;
    int fails, holds_fill, is_undecided;
} nci_findings;

/* All that the first call's outputs show by themselves. The reason is left in `call`. */
static inline nci_findings nci_examine(nc_call *call, const nci_case *own) {
    nci_findings found = {0, 0, 0, 0};
    int i, has_main = 0, seen = 0;
    for (i = 0; i < own->answer_count; i++) {
        const nci_answer *answer = &own->answers[i];
        const nc_tensor *t = nci_find(call, answer->name, 1);
        double worst;
        if (t->nci_is_left_out) continue;
        if (!seen++) has_main = i == 0;
        if (answer->scale_width && nci_find(call, "scale", 1)->nci_is_left_out) {
            found.fails = nc_error(call, "output scale is missing");
            continue;
        }
        worst = nci_compare(call, t, answer, found.worst);
        found.worst = worst > found.worst ? worst : found.worst;
        found.holds_fill |= nci_holds_fill(t);
        found.is_undecided |= !answer->is_conclusive && !(answer->is_saved && has_main);
        if (!(found.worst > 0) && nci_is_truncated(t, answer))
            found.fails = nc_error(call, "%s is truncated, not rounded to nearest", t->name);
        if (!(found.worst > 0) && answer->pads_with_zeros && nci_has_dirty_padding(t))
            found.fails = nc_error(call, "the padding of %s is not zero", t->name);
    }
    found.fails |= found.worst > 0;
    return found;
}

/* Adds to the reason of a failure each part of the op's core that the kernel did not fetch. */
static inline void nci_name_unfetched(nc_call *call, char *reason) {
    const char *line = NULL;
    while ((line = nci_line(&call->nci_case, "core", line)) != NULL) {
        if (nci_meets(call, line)) continue;
        nc_error(call, "%s; the kernel never fetched %s", reason, line);
        strcpy(reason, call->nci_reason);
    }
}

/* As `normcheck verify` would. `reason` gets the cause of any verdict but a pass. */
static inline int nci_judge(nc_call *call, const nci_case *own, nc_kernel kernel, char *reason) {
    int status = nci_run_case(call, own, kernel, NCI_AS_IT_IS), tripped, variant;
    nci_findings found;
    if (status == NC_OK) status = nci_check_use(call);
    strcpy(reason, call->nci_reason);
    if (status != NC_OK) return status == NC_UNSUPPORTED ? NCI_DECLINED : NCI_ERRED;
    found = nci_examine(call, own);
    tripped = nci_check_memory(call) != NC_OK;
    if (found.holds_fill & 1) tripped = nc_error(call, "elements of an output were not written");
    strcpy(reason, call->nci_reason);
    if (found.holds_fill & 2 || own->clean_inputs) nci_hold_against_first(call, NCI_AS_IT_IS);
    for (variant = NCI_SECOND_FILL; variant <= NCI_CLEAN_PADDING; variant++) {
        const char *name;
        if (variant == NCI_SECOND_FILL ? !(found.holds_fill & 2) : !own->clean_inputs) continue;
        if (nci_run_case(call, own, kernel, variant) != NC_OK)
            return strcpy(reason, call->nci_reason), NCI_ERRED;
        if ((name = nci_hold_against_first(call, variant)) == NULL) continue;
        tripped = variant == NCI_SECOND_FILL
                      ? nc_error(call, "elements of %s were not written", name)
                      : nc_error(call, "%s depends on what the input's padding holds", name);
        strcpy(reason, call->nci_reason);
    }
    if (tripped) return NCI_FAIL;
    if (found.fails) return nci_name_unfetched(call, reason), NCI_FAIL;
    strcpy(reason, found.is_undecided ? "too few elements have a meaningful bound" : "");
    return found.is_undecided ? NCI_UNDECIDED : NCI_PASS;
}

/* ---- The run ------------------------------------------------------------------------------- */

/* Whether less was checked than it would seem. `ops` has a bit for each verdict of each op. */
static inline int nci_is_incomplete(const unsigned long *counts, const unsigned char *ops) {
    int i, incomplete = counts[NCI_PASS] < NCI_LEAST_PASSED;
    if (incomplete)
        nci_say("%lu cases passed, of at least %lu.\n", counts[NCI_PASS], NCI_LEAST_PASSED + 0UL);
    for (i = 0; i < NCI_OPS; i++) {
        const int ran = ops[i] & ~(1 << NCI_DECLINED);
        if (ran == 1 << NCI_UNDECIDED || (!ran && NCI_OPS_ARE_NAMED)) {
            nci_say("No case of %s was decided.\n", nci_op_names[i]);
            incomplete = 1;
        }
    }
    return incomplete;
}

static inline int nc_main(int argc, char **argv, nc_kernel kernel) {
    static const char *const words[NCI_VERDICTS] = {"pass", "fail", "error", "unsupported",
                                                    "inconclusive"};
    static nc_call call;
    static char options[sizeof NCI_OPTIONS], reason[NCI_LIST];
    const uint16_t one = 1;
    unsigned long counts[NCI_VERDICTS] = {0, 0, 0, 0, 0}, missed = 0, undecided = 0;
    unsigned char ran[NCI_FAMILIES] = {0}, decided[NCI_FAMILIES] = {0};
    unsigned char ops[NCI_OPS] = {0};
    size_t i;
    int status;
    (void)argc, (void)argv;
    if (!*(const unsigned char *)&one) return nci_say("The target is big-endian.\n"), 2;
    nci_load_lines(&call.nci_start, options, NCI_OPTIONS);
    for (i = 0; i < sizeof nci_cases / sizeof *nci_cases; i++) {
        const nci_case *own = &nci_cases[i];
        int verdict, is_shown = 0;
#ifdef NORMCHECK_VERBOSE
        nci_say("%s\n", nci_case_ids[i]);
        is_shown = 1;
#endif
        verdict = nci_judge(&call, own, kernel, reason);
        counts[verdict]++, ops[own->op] |= (unsigned char)(1 << verdict);
        missed += verdict == NCI_DECLINED && own->is_required;
        if (own->family && verdict != NCI_DECLINED) {
            ran[own->family]++;
            if (verdict != NCI_UNDECIDED) decided[own->family]++;
        }
        if (!is_shown && verdict != NCI_PASS && (verdict != NCI_DECLINED || own->is_required))
            is_shown = (nci_say("%s\n", nci_case_ids[i]), 1);
        if (is_shown) nci_say("  %s%s%s\n", words[verdict], *reason ? ": " : "", reason);
    }
    if (missed) nci_say("%lu of your own cases are unsupported, and so not checked.\n", missed);
    for (i = 0; i < NCI_FAMILIES; i++) undecided += ran[i] && 2 * decided[i] <= ran[i];
    if (undecided) nci_say("%lu of your own cases are inconclusive.\n", undecided);
    status = counts[NCI_FAIL] || counts[NCI_ERRED] ? 1
             : nci_is_incomplete(counts, ops) || missed || undecided ? 2 : 0;
    nci_say("%s: %lu passed, %lu failed, %lu errors, %lu unsupported, %lu inconclusive\n",
            status == 1 ? "FAILED" : status ? "INCOMPLETE" : "PASSED", counts[NCI_PASS],
            counts[NCI_FAIL], counts[NCI_ERRED], counts[NCI_DECLINED], counts[NCI_UNDECIDED]);
    return status;
}

#endif /* NORMCHECK_EMBEDDED_H */
