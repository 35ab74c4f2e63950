/* l2_norm of float32 rows, on a board whose troubles are chosen by the case's name. The parent of
 * the runner stands for the link. With "once" in the name, the trouble does not come back. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <signal.h>

#include "normcheck.h"

static int named(nc_call *call, const char *word) { return strstr(nc_case_id(call), word) != NULL; }

static int is_first_time(nc_call *call) {
    const char *marker = strchr(nc_case_id(call), '/') + 1;
    return access(marker, F_OK) && !fclose(fopen(marker, "w"));
}

static void make_trouble(nc_call *call) {
    if (named(call, "power")) kill((pid_t)atoi(nc_option(call, "server")), SIGKILL);
    if (named(call, "power") || named(call, "drop")) {
        kill(getppid(), SIGKILL);
        _exit(0);
    }
    if (named(call, "segfault")) raise(SIGSEGV);
    if (named(call, "killed")) raise(SIGKILL);
    if (named(call, "exit")) exit(3);
    if (named(call, "hang")) pause();
}

static int kernel(nc_call *call) {
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    double epsilon;
    if (!nc_is_op(call, "l2_norm") || !nc_is(x, "float32", "NC") || !nc_is(y, "float32", "NC"))
        return nc_unsupported(call, "only l2_norm of float32 rows");
    epsilon = nc_float(call, "epsilon");
    if (!named(call, "once") || is_first_time(call)) make_trouble(call);
    for (size_t row = 0; row < x->count; row += x->c) {
        double sum = named(call, "wrong");
        for (size_t c = 0; c < x->c; c++) sum += pow(nc_get(x, row + c), 2);
        for (size_t c = 0; c < x->c; c++)
            nc_set(y, row + c, nc_get(x, row + c) / fmax(sqrt(sum), epsilon));
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
