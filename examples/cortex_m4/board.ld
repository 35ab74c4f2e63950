/* The board has more of both. These are the sizes of a small part. */
MEMORY {
    flash (rx) : ORIGIN = 0, LENGTH = 512K
    ram (rw) : ORIGIN = 0x20000000, LENGTH = 64K
}
ENTRY(reset)

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.ARM.exidx*) } > flash
    /* First, so that a stack that overflows leaves the RAM and faults. */
    .stack (NOLOAD) : { . += 4K; stack_top = .; } > ram
    .data : { data_start = .; *(.data*) data_end = .; } > ram AT > flash
    .bss (NOLOAD) : { *(.bss*) *(COMMON) . = ALIGN(8); bss_end = .; } > ram
    data_source = LOADADDR(.data);
}
