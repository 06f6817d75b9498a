// Host functions that reach their kernels in every way that real libraries do.
#pragma once

#include <cstdint>

void first(double choice);
void second(double choice);
void by_switch(double choice);
void by_virtual_call(double choice);
void by_other_virtual_call(double choice);
void by_table(double choice);
void by_next_table(double choice);
void by_kernel_table(double choice);
void by_local_function(double choice);
void by_global_function(double choice);
void by_next_global_function(double choice);
void by_map(double choice);
void by_hash_map(double choice);
void by_lazy_map(double choice);
void by_driver(double choice);
void host_only(double choice);

void set_launcher(double choice);
void call_launcher(double choice);
int64_t make_plan(double choice);
void run_plan(int64_t plan);

// Defined in another library.
void in_sibling(double choice);
void sibling_host_only(double choice);
void calls_sibling(double choice);
