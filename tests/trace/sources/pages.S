// Each function takes the address of `wanted`, in a way that compilers and linkers really use.
// None takes that of `decoy`, though each has instructions that would make it.
.macro function name
  .global \name
  .type \name, %function
\name:
  .cfi_startproc
.endm

  .text
  .balign 4096
  .hidden wanted, decoy
  nop
function wanted
  ret
  .cfi_endproc
function decoy
  ret
  .cfi_endproc

function across_a_branch
  adrp x19, wanted
  b 2f
1:
  mov x19, x0
  add x1, x19, :lo12:decoy
  ret
2:
  cbz x0, 1b
  bl puts
  add x1, x19, :lo12:wanted
  ret
  .cfi_endproc

function through_a_copy_and_a_spill
  adrp x1, wanted
  mov x2, x1
  mov xzr, x1
  stp x0, x2, [sp, #16]
  bl puts
  add x1, x2, :lo12:decoy
  ldr x3, [sp, #24]
  add x1, x3, :lo12:wanted
  ret
  .cfi_endproc

function past_a_call_that_never_returns
  adrp x19, wanted
  cbz x0, 1f
  bl abort
  add x1, x19, :lo12:decoy  // a landing pad
  ret
1:
  add x1, x19, :lo12:wanted
  ret
  .cfi_endproc

function past_an_unknown_call_that_never_returns
  cbz x1, 2f
  adrp x19, wanted
  cbz x0, 1f
  bl some_error_handler
2:
  add x1, x19, :lo12:decoy
  ret
1:
  add x1, x19, :lo12:wanted
  ret
  .cfi_endproc

function with_a_slot_that_is_used_again
  ldr x3, [sp, #24]
  add x1, x3, :lo12:decoy
  adrp x1, wanted
  str x1, [sp, #24]
  ldp x2, x3, [sp, #16]
  add x1, x3, :lo12:wanted
  str x0, [sp, #24]
  ldr x3, [sp, #24]
  add x1, x3, :lo12:decoy
  ret
  .cfi_endproc

function in_a_switch
  adrp x19, wanted
  cbz x1, 1f
  br x0
  add x1, x19, :lo12:wanted
1:
  ret
  .cfi_endproc

// At this place in a page, the linker moves the load out of line to avoid erratum 843419.
  .balign 4096
  .fill 1022, 4, 0xd503201f
function through_a_veneer
  adrp x0, slot
  str x7, [x1]
  ldr x0, [x0, :lo12:slot]
  ret
  .cfi_endproc

  .section .rodata
  .zero 2 << 20  // too far for the linker's other remedy, an adr
  .section .data.rel.ro, "aw"
  .balign 8
slot:
  .quad wanted
