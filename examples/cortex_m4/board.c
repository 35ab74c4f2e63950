/* All that the image needs of an MPS2 board with a Cortex-M4: a start, a UART and an exit. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define CPACR (*(volatile uint32_t *)0xE000ED88)
#define UART ((volatile uint32_t *)0x40004000)
enum { DATA, STATE, CONTROL };
enum { SENDING = 1, RECEIVED = 2 };

extern char data_source[], data_start[], data_end[], bss_end[], stack_top[];
int main(int argc, char **argv);

int _write(int file, const char *bytes, int count) {
    (void)file;
    for (int i = 0; i < count; i++) {
        while (UART[STATE] & SENDING) {}
        UART[DATA] = (uint8_t)bytes[i];
    }
    return count;
}

/* For the wire; an embedded build reads nothing. */
int _read(int file, char *bytes, int count) {
    (void)file, (void)count;
    while (!(UART[STATE] & RECEIVED)) {}
    *bytes = (char)UART[DATA];
    return 1;
}

/* Through semihosting, so that the status becomes qemu's. */
void _exit(int status) {
    const uint32_t request[2] = {0x20026, (uint32_t)status};
    __asm__ volatile("mov r1, %0\n mov r0, #0x20\n bkpt 0xAB"
                     : : "r"(request) : "r0", "r1", "memory");
    for (;;) {}
}

void reset(void) {
    CPACR |= 0xFu << 20; /* the floating-point unit */
    memcpy(data_start, data_source, (size_t)(data_end - data_start));
    memset(data_end, 0, (size_t)(bss_end - data_end));
    UART[CONTROL] = 3;
    (void)UART[DATA]; /* or qemu may not notice that the UART now receives */
    _exit(main(0, NULL));
}

static void fault(void) {
    _write(1, "\nhard fault\n", 12);
    _exit(1);
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))(uintptr_t)stack_top, reset, fault, fault};
