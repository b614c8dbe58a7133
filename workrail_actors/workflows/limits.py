"""Size and time limits for workflows, and for what an agent submits."""

MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 64
# YAML aliases can expand a small file into a huge value.
MAX_EXPANDED_BYTES = 4 * MAX_FILE_BYTES
MAX_STEPS = 10_000
MAX_PASSES = 1000
MAX_BLOCKS = 10  # refused attempts in a row at one step
MAX_CONTEXT_BYTES = 256 * 1024
MAX_RECOVERY_BYTES = 24 * 1024
# For all the regular expressions and schemas of one attempt together.
CRITERIA_SECONDS = 2.0
