"""Running a function in other processes, here or on a SLURM cluster. submitit starts them."""

import os

# Importing submitit would otherwise close every logging handler of the process. Jobs inherit the variable.
os.environ.setdefault("SUBMITIT_LOG_LEVEL", "NOCONFIG")
