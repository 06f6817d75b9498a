"""gpt-oss on archwheel's ops, inside other frameworks. Importing this loads none of them."""

FLOAT16_WARNING = (
    "gpt-oss was trained in bfloat16, and its hidden states can overflow float16, which gives NaN "
    "or nonsense. Use bfloat16 if the GPU has it (SM 8.0 or later)."
)
